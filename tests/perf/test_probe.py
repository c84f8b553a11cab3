"""Event names, core types, and the choice of counters on PMUs that this machine does not have."""

import errno

import pytest
from phased.perf.events import CoreType, core_types, encode, miss_event

from phased.errors import PhasedError
from phased.perf import events, probe
from phased.perf.probe import Trial


def pmu(root, name, kind, **files):
    folder = root / "bus/event_source/devices" / name
    folder.mkdir(parents=True)
    for file, text in {"type": kind, **files}.items():
        (folder / file).write_text(f"{text}\n")


def test_a_hybrid_cpu_has_a_pmu_for_each_core_type(tmp_path):
    pmu(tmp_path, "cpu_core", 4, cpus="0-3")
    pmu(tmp_path, "uncore_imc", 17, cpumask="0")
    assert core_types(tmp_path) == [CoreType()]
    pmu(tmp_path, "cpu_atom", 10, cpus="4-5,8")
    atom, core = core_types(tmp_path)
    assert (atom.cpus, core.cpus) == ({4, 5, 8}, {0, 1, 2, 3})
    # As in perf's own documentation of hybrid CPUs.
    assert encode("cycles", core) == (0, 0x400000000)
    assert encode("instructions", atom) == (0, 0xA00000001)
    assert encode("r00c4", atom) == (10, 0xC4)


def test_event_names():
    assert encode("LLC-load-misses", CoreType()) == (3, 0x10002)
    assert encode("L1-dcache-stores", CoreType()) == (3, 0x100)
    assert encode("page-faults", CoreType("x", 10)) == (1, 2)
    with pytest.raises(PhasedError, match="Did you mean cache-misses"):
        encode("cache-mises", CoreType())


@pytest.mark.parametrize(
    ("alias", "event"),
    [
        ("x86,ven0000fam0006mod008F", "cache-misses"),  # Sapphire Rapids
        ("x86,ven0002fam0015mod0002", "cache-misses"),  # Piledriver
        ("x86,ven0002fam0017mod0031", "ls_dmnd_fills_from_sys.dram_io_all"),  # Zen 2
        ("x86,ven0002fam001Amod0002", "ls_dmnd_fills_from_sys.dram_io_all"),  # Zen 5
        ("aarch64", "cache-misses"),  # without a PMU
    ],
)
def test_the_miss_event_follows_the_vendor(tmp_path, alias, event):
    (cpu := tmp_path / "devices/system/cpu").mkdir(parents=True)
    (cpu / "modalias").write_text(f"cpu:type:{alias}:feature:,0000,0001\n")
    assert miss_event(tmp_path) == event


@pytest.mark.parametrize(
    ("big", "little", "event"),
    [
        ("l2d_cache_refill ll_cache_miss_rd", "ll_cache_miss_rd", "ll_cache_miss_rd"),
        ("l2d_cache_refill ll_cache_miss_rd", "l2d_cache_refill", "l2d_cache_refill"),
        ("l1d_cache_refill", "l1d_cache_refill", "LLC-load-misses"),
    ],
)
def test_on_arm_it_is_the_outermost_that_all_cores_count(tmp_path, big, little, event):
    for core, names in {"armv9_cortex_a710": big, "armv8_pmuv3_1": little}.items():
        (folder := tmp_path / f"bus/event_source/devices/{core}/events").mkdir(parents=True)
        for name in names.split():
            (folder / name).touch()
    assert miss_event(tmp_path) == event


def test_a_vendor_s_event_is_encoded_on_its_own_cpus_only(monkeypatch):
    monkeypatch.setattr(events, "miss_event", lambda: "ll_cache_miss_rd")
    assert encode("ll_cache_miss_rd", CoreType()) == (4, 0x37)
    with pytest.raises(PhasedError, match="unknown event"):
        encode("ls_dmnd_fills_from_sys.dram_io_all", CoreType())


@pytest.fixture
def machine(monkeypatch):
    """Stands in a PMU that holds `slots` events and answers the loop with these counts."""

    def install(slots=6, lacks=(), instructions=1_500_000, cycles=600_000):
        def trials(counters):
            if set(lacks) & set(counters.events):
                raise OSError(errno.ENOENT, "no such event")
            running = 200_000 * (len(counters.events) <= slots)
            yield Trial(20_000, 200_000, running, {"instructions": instructions, "cycles": cycles})

        monkeypatch.setattr(probe, "miss_event", lambda: "cache-misses")
        monkeypatch.setattr(probe, "_trials", trials)
        monkeypatch.setattr(probe, "_refusal", lambda *_, **__: None)

    return install


@pytest.mark.parametrize(
    ("options", "required", "extra"),
    [
        ({}, [], ["cache-misses", "branch-misses"]),
        ({"slots": 3}, [], ["cache-misses"]),
        ({"slots": 3}, ["branches", "cycles"], ["branches"]),
        ({"lacks": ["cache-misses"]}, [], ["branch-misses"]),
    ],
)
def test_misses_are_counted_where_they_fit(machine, options, required, extra):
    machine(**options)
    assert probe.choose_counters(required).events == ("instructions", "cycles", *extra)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"lacks": ["cycles"]}, "no hardware counters"),
        ({"slots": 0}, "never ran"),
        ({"instructions": 0}, "nonsense"),
        ({"cycles": 0}, "nonsense"),
        ({"cycles": 1 << 47}, "nonsense"),
        ({"instructions": 1 << 47, "cycles": 1 << 47}, "nonsense"),
    ],
)
def test_counters_that_cannot_be_trusted_are_not_used(machine, options, cause):
    machine(**options)
    counters = probe.choose_counters()
    assert counters.events == ()
    assert cause in counters.no_pmu
    with pytest.raises(PhasedError, match=f"cannot count instructions: .*{cause}"):
        probe.choose_counters(["instructions"])


def test_required_events_that_do_not_fit_are_refused(machine):
    machine(slots=2)
    with pytest.raises(PhasedError, match="cannot count instructions, cycles, branches together"):
        probe.choose_counters(["branches"])
