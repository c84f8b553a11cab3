"""The choice of counters on PMUs that this machine does not have, behind a stand-in system call."""

import errno
import os
import struct

import pytest

from phased.errors import PhasedError
from phased.perf import abi, group, pmu, probe
from phased.perf.pmu import CoreType

IPC = ("instructions", "cycles")


class Pmu:
    """`general` counters are free, and one more for each event in `fixed`."""

    def __init__(self, general=8, fixed=(), lacks=(), dead=(), refusal=None, **counts):
        self.general, self.refusal = general, refusal
        self.fixed, self.lacks, self.dead = (set(map(code, some)) for some in (fixed, lacks, dead))
        counts = {"instructions": 1_500_000, "cycles": 600_000} | counts
        self.counts = {code(name): count for name, count in counts.items()}
        self.members = []

    def open(self, attr, group=-1, **_):
        event, hardware = (attr.type, attr.config), attr.type != abi.TYPE_SOFTWARE
        if event in self.lacks:
            raise OSError(errno.ENOENT, "no such event")
        if hardware and bool(attr.flags & abi.Flag.EXCLUDE_GUEST) != bool(self.refusal):
            raise OSError(self.refusal or errno.EINVAL, "refused")
        self.members = [*(self.members if group >= 0 else ()), event]
        assert not hardware or self.members[0][0] != abi.TYPE_SOFTWARE, "12 ms on Linux 6.1"
        used = [event for event in self.members if event[0] != abi.TYPE_SOFTWARE]
        runs = len(used) - len(self.fixed & set(used)) <= self.general
        counts = [self.counts.get(e, 9) * (runs and e not in self.dead) for e in self.members]
        words = [len(counts), 50_000_000, 50_000_000 * runs, *counts]
        fd = os.memfd_create("reading")
        os.pwrite(fd, struct.pack(f"{len(words)}Q", *words), 0)
        return fd


def code(name):
    return pmu.encode(name, CoreType())[:2]


@pytest.fixture
def machine(monkeypatch):
    def install(virtual=False, **options):
        monkeypatch.setattr(abi, "open_event", Pmu(**options).open)
        monkeypatch.setattr(group.Group, "enable", lambda _: None)
        monkeypatch.setattr(pmu, "core_types", lambda: [CoreType()])
        monkeypatch.setattr(pmu, "miss_event", lambda *_: "cache-misses")
        monkeypatch.setattr(pmu, "under_hypervisor", lambda: virtual)
        monkeypatch.setattr(pmu, "unimplemented", lambda *_: False)

    return install


@pytest.mark.parametrize(
    ("options", "required", "events"),
    [
        ({"general": 6}, None, (*IPC, "cache-misses", "branch-misses")),
        ({"general": 5}, None, (*IPC, "cache-misses")),  # Zen, with the NMI watchdog
        ({"general": 4, "fixed": ["instructions"]}, None, (*IPC, "cache-misses")),  # Skylake, too
        ({"general": 2}, None, IPC),
        ({"general": 5}, ["branches", "cycles"], ("branches", "cycles", "instructions")),
        ({"general": 2}, ["page-faults"], ("page-faults",)),
        ({"general": 4}, ["page-faults"], (*IPC, "page-faults")),
        ({"lacks": ["cache-misses"]}, None, (*IPC, "branch-misses")),
        ({"dead": ["cache-misses"]}, None, (*IPC, "branch-misses")),
        ({"virtual": True}, None, IPC),
        ({"virtual": True}, [], ()),
        ({"virtual": True}, ["page-faults", "branches"], ("branches", "page-faults")),
    ],
)
def test_side_events_leave_two_counters_free_and_a_guest_has_none(
    machine, options, required, events
):
    machine(**options)
    assert probe.choose_counters(required).events == events


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"lacks": ["cycles"]}, "no hardware counters"),
        ({"instructions": 0}, "nonsense"),
        ({"cycles": 0}, "nonsense"),
        ({"cycles": 1 << 47}, "nonsense"),
        ({"instructions": 1 << 47}, "nonsense"),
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


def test_a_pmu_that_is_taken_is_waited_for_unless_a_metric_was_named(machine):
    machine(general=0)
    counters = probe.choose_counters()
    assert (counters.events, counters.taken, counters.no_pmu) == (IPC, True, None)
    assert probe.choose_counters(["page-faults"]).events == ("page-faults",)
    with pytest.raises(PhasedError, match="other programs hold"):
        probe.choose_counters(IPC)
    machine(cycles=0)
    assert "nonsense" in probe.check_pmu(counters, True).obstacle
    machine()
    assert probe.check_pmu(counters, True).obstacle is None


def test_required_events_that_do_not_fit_are_refused(machine):
    machine(general=2)
    with pytest.raises(PhasedError, match="cannot count instructions, cycles, branches together"):
        probe.choose_counters([*IPC, "branches"])


@pytest.mark.parametrize("name", ["cache-misses", "LLC-load-misses", "stalled-cycles-backend"])
def test_an_event_that_the_loop_causes_and_that_stays_at_zero_is_refused(machine, name):
    machine(dead=[name])
    with pytest.raises(PhasedError, match=f"cannot count {name}: it opens but never counts"):
        probe.choose_counters([name, "cycles"])


def test_an_event_that_may_only_be_rare_is_marked(machine):
    machine(dead=["r1e", "node-load-misses", "major-faults"])
    counters = probe.choose_counters(["r1e", "r1f", "node-load-misses", "major-faults"])
    assert counters.unproven == {"r1e", "node-load-misses"}


@pytest.mark.parametrize("refusal", [None, errno.EINVAL, errno.EOPNOTSUPP])  # Linux 6.1, 6.12
def test_exclude_guest_is_set_where_the_pmu_demands_it(machine, refusal):
    machine(refusal=refusal)
    counters = probe.choose_counters()
    assert (len(counters.events), counters.host_only) == (4, bool(refusal))
