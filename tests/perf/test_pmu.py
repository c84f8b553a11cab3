"""PMUs as sysfs describes them, on fixture trees."""

import pytest

from phased.errors import PhasedError
from phased.perf import pmu
from phased.perf.pmu import Code, CoreType, core_types, encode, miss_event

# As arch/x86/events has them for AMD's event, and for the rest on Intel.
X86 = {
    "format/event": "config:0-7,32-35",
    "format/umask": "config:8-15",
    "format/edge": "config:18",
    "format/cmask": "config:24-31",
    "format/ldlat": "config1:0-15",
    "events/mem-loads": "event=0xcd,umask=0x1,ldlat=3",
    "events/mem-loads.scale": "2",
}
ARM = {"cpus": "0-3", "format/event": "config:0-15", "events/stall_backend_mem": "event=0x4005"}


def add_pmu(root, name, kind, **files):
    folder = root / "bus/event_source/devices" / name
    folder.mkdir(parents=True)
    for file, text in {"type": kind, **files}.items():
        (folder / file).parent.mkdir(exist_ok=True)
        (folder / file).write_text(f"{text}\n")


def test_a_hybrid_cpu_has_a_pmu_for_each_core_type(tmp_path):
    add_pmu(tmp_path, "cpu_core", 4, cpus="0-3")
    add_pmu(tmp_path, "uncore_imc", 17, cpumask="0")
    assert core_types(tmp_path) == [CoreType()]
    add_pmu(tmp_path, "cpu_atom", 10, cpus="4-5,8")
    atom, core = core_types(tmp_path)
    assert (atom.cpus, core.cpus) == ({4, 5, 8}, {0, 1, 2, 3})
    # As in perf's own documentation of hybrid CPUs.
    assert encode("cycles", core)[:2] == (0, 0x400000000)
    assert encode("instructions", atom)[:2] == (0, 0xA00000001)
    assert encode("r00c4", atom)[:2] == (10, 0xC4)


def test_event_names():
    assert encode("LLC-load-misses", CoreType())[:2] == (3, 0x10002)
    assert encode("L1-dcache-stores", CoreType())[:2] == (3, 0x100)
    assert encode("page-faults", CoreType("x", 10))[:2] == (1, 2)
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
    ("alias", "pmus", "codes"),
    [
        ("x86,ven0000fam0006mod0055", {"cpu": {}}, [0x060006A3]),  # Skylake
        (
            "x86,ven0000fam0006mod0097",
            {"cpu_atom": {"cpus": 8}, "cpu_core": {"cpus": 0}},
            [0x434, 0x060006A3],
        ),
        ("x86,ven0000fam0006mod003F", {"cpu": {}}, None),  # Haswell
        ("x86,ven0002fam0019mod0055", {"cpu": {}}, None),
        ("aarch64", {"armv8_pmuv3_0": ARM}, [0x4005]),
        ("aarch64", {"armv8_pmuv3_0": ARM, "armv8_pmuv3_1": {"cpus": 4}}, None),
    ],
)
def test_stalled_cycles_are_counted_where_every_core_can(tmp_path, alias, pmus, codes):
    (cpu := tmp_path / "devices/system/cpu").mkdir(parents=True)
    (cpu / "modalias").write_text(f"cpu:type:{alias}:feature:,0000,0001\n")
    for kind, (name, files) in enumerate(pmus.items(), 8):
        add_pmu(tmp_path, name, kind, **files)
    assert pmu.counts_stalls(tmp_path) == bool(codes)
    if codes:
        found = [encode("memory-stall-cycles", core, tmp_path) for core in core_types(tmp_path)]
        assert [code.config for code in found] == codes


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
    monkeypatch.setattr(pmu, "miss_event", lambda _: "ll_cache_miss_rd")
    assert encode("ll_cache_miss_rd", CoreType())[:2] == (4, 0x37)
    with pytest.raises(PhasedError, match="unknown event"):
        encode("ls_dmnd_fills_from_sys.dram_io_all", CoreType())


@pytest.mark.parametrize(
    ("name", "configs"),
    [
        ("cpu/event=0xa3,umask=0x06,cmask=6/", (0x060006A3, 0)),
        ("cpu/event=0x28f,umask=3/", (0x20000038F, 0)),  # the example in perf-list(1)
        ("cpu/event=60,edge,name=mine/", (0x4003C, 0)),
        ("cpu/config=0x1234,config1=7/", (0x1234, 7)),
        ("cpu/mem-loads/", (0x1CD, 3)),
        ("cpu/ldlat=30,mem-loads/", (0x1CD, 30)),
        ("MEM-LOADS", (0x1CD, 3)),
    ],
)
def test_a_pmu_s_own_events(tmp_path, name, configs):
    add_pmu(tmp_path, "cpu", 4, **X86)
    assert encode(name, CoreType(), tmp_path) == Code(4, *configs)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cpu/evnt=1/", "Did you mean event"),
        ("cpu/umask=0x100/", "Give 0 to 0xff"),
        ("cpu/umask=-1/", "Give 0 to 0xff"),
        ("gpu/event=1/", "no PMU named gpu.\nIt has cpu, uncore_imc"),
        ("uncore_imc/event=1/", "belong to no thread"),
        ("cpu/event=1/u", "modifiers"),
        ("cycles:u", "modifiers"),
        ("mem-load", "Did you mean mem-loads"),
    ],
)
def test_mistakes_in_them_are_named(tmp_path, name, message):
    add_pmu(tmp_path, "cpu", 4, **X86)
    add_pmu(tmp_path, "uncore_imc", 17, cpumask="0", **X86)
    with pytest.raises(PhasedError, match=message):
        encode(name, CoreType(), tmp_path)


def test_on_a_hybrid_cpu_an_event_may_belong_to_one_kind_of_core(tmp_path):
    add_pmu(tmp_path, "cpu_core", 4, cpus="0-3", **X86)
    add_pmu(tmp_path, "cpu_atom", 10, cpus="4-7", **{"format/event": "config:0-7"})

    def types(name):
        codes = (encode(name, core, tmp_path) for core in core_types(tmp_path))
        return [code and code.type for code in codes]

    assert types("cpu/event=1/") == [10, 4]
    assert types("cpu_core/event=1,umask=2/") == types("mem-loads") == [None, 4]


def test_an_arm_core_lists_the_common_events_that_it_has(tmp_path):
    add_pmu(tmp_path, "armv8_pmuv3", 8, **ARM)
    names = ["stall_backend_mem", "r4005", "r37", "cpu/event=0x37/", "r100", "cycles"]
    codes = [encode(name, CoreType(), tmp_path) for name in names]
    lacks = [pmu.unimplemented(code, CoreType(), tmp_path) for code in codes]
    assert lacks == [False, False, True, True, False, False]


@pytest.mark.parametrize(
    ("files", "virtual"),
    [
        ({"devices/system/cpu/modalias": "cpu:type:x86,ven0000:feature:,0000,009F"}, True),
        ({"devices/system/cpu/modalias": "cpu:type:x86,ven0000:feature:,0000,009E"}, False),
        ({"firmware/devicetree/base/compatible": "linux,dummy-virt"}, True),
        ({"firmware/devicetree/base/compatible": "raspberrypi,5-model-b"}, False),
        ({"class/dmi/id/sys_vendor": "Amazon EC2", "class/dmi/id/product_name": "c7g.large"}, True),
        (
            {"class/dmi/id/sys_vendor": "Amazon EC2", "class/dmi/id/product_name": "c7g.metal"},
            False,
        ),
    ],
)
def test_hypervisors(tmp_path, files, virtual):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert pmu.under_hypervisor(tmp_path) == virtual
