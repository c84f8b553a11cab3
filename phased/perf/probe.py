"""Finding out, by trying, what this machine can count and what this user may."""

import errno
import fcntl
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from phased.errors import PhasedError
from phased.perf import abi
from phased.perf.events import (
    KERNEL_ONLY,
    CoreType,
    Counters,
    core_types,
    encode,
    is_hardware,
    miss_event,
)
from phased.perf.group import open_group, open_owned, software
from phased.perf.privileges import paranoia

MAX_EVENTS = 8
_BASIC = ("instructions", "cycles")
_LOOP = 20_000  # iterations: about half a millisecond
_PATIENCE_NS = 40_000_000  # several of the kernel's turns at multiplexing


@dataclass(frozen=True)
class Trial:
    """A group's counts over a known loop."""

    iterations: int
    enabled_ns: int
    running_ns: int
    counts: dict[str, int]

    @property
    def share(self) -> float:
        return self.running_ns / max(self.enabled_ns, 1)

    def nonsense(self) -> str | None:
        """What is wrong with the counts. Some hypervisors accept the events and invent values."""
        if not self.running_ns:
            return "the hardware counters never ran; something else holds them all"
        instructions, cycles = (self.counts[name] for name in _BASIC)
        per_iteration = instructions / (self.iterations * self.share)
        if 2 <= per_iteration <= 20_000 and instructions / 16 <= cycles <= 10 * self.running_ns:
            return None
        return (
            f"the hardware counters give nonsense ({instructions} instructions and {cycles} cycles "
            f"for a loop of {self.iterations} turns in {self.running_ns} ns)"
        )


def may_watch_machine() -> bool:
    return _refusal(0, cpu=min(os.sched_getaffinity(0))) is None


def choose_counters(required: Sequence[str] = ()) -> Counters:
    """The required events, then instructions and cycles, then the misses that fit beside them."""
    if refusal := _refusal(abi.Flag.EXCLUDE_KERNEL | abi.Flag.EXCLUDE_HV, tid=0):
        raise PhasedError(_explain(refusal))
    for name in required:
        encode(name, CoreType())
    counters = Counters(_BASIC, core_types(), user_only=_refusal(0, tid=0) is not None)
    if counters.user_only and (hidden := [name for name in required if name in KERNEL_ONLY]):
        raise PhasedError(denied(f"count {hidden[0]}, which happen in the kernel", 1))

    if fault := _fault(counters):
        if wanted := [name for name in required if is_hardware(name)]:
            raise PhasedError(
                f"cannot count {' and '.join(dict.fromkeys(wanted))}: {fault}.\n"
                "Use --metric utilization, or a machine that exposes its PMU."
            )
        return Counters(tuple(dict.fromkeys(required)), user_only=counters.user_only, no_pmu=fault)

    counters = replace(counters, events=tuple(dict.fromkeys([*_BASIC, *required])))
    share = _share(counters)
    if not share:
        raise PhasedError(
            f"this CPU cannot count {', '.join(counters.events)} together.\n"
            "Check them with `perf list`, or ask for fewer metrics."
        )
    for name in miss_event(), "branch-misses":
        more = replace(counters, events=(*counters.events, name))
        if name not in counters.events and share > 0.99 and _share(more) > 0.99:
            counters = more
    return counters


def denied(action: str, level: int) -> str:
    """The message for an action that needs perf_event_paranoid to be at most `level`."""
    return (
        f"cannot {action}: kernel.perf_event_paranoid is {paranoia()}.\n"
        f"Run as root, or allow it with `sudo sysctl kernel.perf_event_paranoid={level}`."
    )


def _explain(refusal: OSError) -> str:
    level = paranoia()
    if level is None:
        return "this kernel has no perf events.\nBoot one built with CONFIG_PERF_EVENTS."
    if level > 2:
        return denied("count any thread", 2)
    return (
        f"perf_event_open is refused ({refusal.strerror}) although kernel.perf_event_paranoid is "
        f"{level}.\nA seccomp filter or security module blocks it: in a container, add the PERFMON "
        "capability; in a systemd unit, add perf_event_open to SystemCallFilter."
    )


def _refusal(flags: int, **target: int) -> OSError | None:
    try:
        with ExitStack() as owner:
            open_owned(owner, software(abi.SW_DUMMY, flags), **target)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.ENOSYS):
            raise
        return error
    return None


def _fault(counters: Counters) -> str | None:
    try:
        return next(filter(None, (trial.nonsense() for trial in _trials(counters))), None)
    except OSError:
        return "this machine has no hardware counters, like most virtual machines"


def _share(counters: Counters) -> float:
    """How much of the time the group is on the PMU, on the worst kind of core."""
    if len(counters.events) > MAX_EVENTS:
        return 0
    try:
        return min((trial.share for trial in _trials(counters)), default=1)
    except OSError:
        return 0


def _trials(counters: Counters) -> Iterator[Trial]:
    """Count a loop on each kind of core that this process may run on."""
    for core in counters.cores:
        with ExitStack() as owner:
            fd = open_group(owner, software(abi.SW_DUMMY), counters, core, tid=0)
            if cpus := set(filter(core.has, os.sched_getaffinity(0))):
                with _confined(cpus):
                    trial = _count_loop(fd, counters.events)
                yield trial


def _count_loop(fd: int, events: Sequence[str]) -> Trial:
    layout = struct.Struct(f"{4 + len(events)}Q")
    iterations = 0
    fcntl.ioctl(fd, abi.IOC_ENABLE)
    while True:
        for _ in range(_LOOP):
            pass
        iterations += _LOOP
        _, enabled, running, _, *counts = layout.unpack(os.read(fd, layout.size))
        if running > enabled / 8 or enabled > _PATIENCE_NS:
            return Trial(iterations, enabled, running, dict(zip(events, counts, strict=True)))


@contextmanager
def _confined(cpus: set[int]) -> Iterator[None]:
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
