"""Finding out, by trying, what this machine can count and what this user may."""

import errno
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from phased.errors import PhasedError
from phased.perf import abi, pmu
from phased.perf.events import CATALOGUE, IPC_EVENTS, Kind
from phased.perf.group import Counters, explain_limit, open_owned, software
from phased.perf.meter import MAX_EVENTS
from phased.perf.privileges import paranoia
from phased.perf.trial import trials

_NO_PMU = "this machine has no hardware counters, like most virtual machines"
_LIMITS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


def may_watch_machine() -> bool:
    return _refusal(0, cpu=min(os.sched_getaffinity(0))) is None


def choose_counters(required: Sequence[str] | None = None, cpu_wide: bool = False) -> Counters:
    """The events that the metrics need, or by default IPC's if they work, then side events.

    `cpu_wide` says that they are for the per-CPU sampler.
    """
    if refusal := _refusal(abi.Flag.EXCLUDE_KERNEL | abi.Flag.EXCLUDE_HV, tid=0):
        raise PhasedError(_explain(refusal))
    user_only = _refusal(0, tid=0) is not None
    basic = Counters(IPC_EVENTS, pmu.core_types(), user_only)
    hardware, others = _sort(required or (), basic)
    basic = check_pmu(basic, cpu_wide)
    if hardware and (fault := basic.obstacle):
        cure = "Stop other profilers" if basic.taken else "Use a machine that exposes its PMU"
        raise PhasedError(
            f"cannot count {' and '.join(hardware)}: {fault}.", f"{cure}, or --metric utilization."
        )
    if required is None and not basic.no_pmu:
        return basic if basic.taken else _add_side_events(basic)
    if hardware and len(basic.cores) > 1:  # so that each kind of core has an event to lead with
        hardware = list(dict.fromkeys(["cycles", *hardware]))
    counters = _prove(replace(basic, events=(*hardware, *others), taken=False), cpu_wide)
    return counters if basic.obstacle else _add_side_events(counters)


def check_pmu(counters: Counters, cpu_wide: bool) -> Counters:
    """`counters`, with what a trial of instructions and cycles says of the PMU."""
    # Apple's PMU refuses an event that would count in guests too. Others refuse one that would not.
    for host_only in (False, True):
        tried = replace(counters, host_only=host_only)
        try:
            done = trials(replace(tried, events=IPC_EVENTS), cpu_wide)
        except OSError as error:
            if error.errno in _LIMITS:
                raise PhasedError(f"cannot try the counters: {explain_limit(error)}") from None
            continue
        nonsense = next(filter(None, (one.nonsense() for one in done if one.running_ns)), None)
        taken = not nonsense and not all(one.running_ns for one in done)
        return replace(tried, no_pmu=nonsense, taken=taken)
    return replace(counters, no_pmu=_NO_PMU, taken=False)


def _sort(required: Sequence[str], counters: Counters) -> tuple[list[str], list[str]]:
    """The events that take a hardware counter, and the others."""
    hardware: list[str] = []
    others: list[str] = []
    for name in dict.fromkeys(required):
        if counters.user_only and name in CATALOGUE and CATALOGUE[name].kernel_only:
            raise PhasedError(denied(f"count {name}, which happen in the kernel", 1))
        code = pmu.encode(name, counters.cores[0])
        (others if code and not code.hardware else hardware).append(name)
    return hardware, others


def _prove(counters: Counters, cpu_wide: bool) -> Counters:
    """Refuse events that do not fit or are dead, and mark those that the loop cannot judge."""
    names = ", ".join(counters.events)
    if len(counters.events) > MAX_EVENTS:
        raise PhasedError(
            f"cannot count {names}: the limit is {MAX_EVENTS}.", "Ask for fewer metrics."
        )
    doubtful = {
        name
        for name in counters.events
        if name not in CATALOGUE or CATALOGUE[name].kind != Kind.SOFTWARE
    }
    if not doubtful:
        return counters
    cure = "Check the events with `perf stat`, ask for fewer metrics, or stop other profilers."
    try:
        done = trials(counters, cpu_wide)
    except OSError as error:
        raise PhasedError(f"this CPU cannot count {names} ({error.strerror}).", f"{cure}") from None
    if not all(one.running_ns for one in done):
        raise PhasedError(f"this CPU cannot count {names} together.", f"{cure}")

    silent: set[str] = set()
    for one in done:
        for name, code in zip(counters.events, counters.codes[one.core], strict=True):
            if code is None or one.counts[name] or name not in doubtful:
                continue
            if name in one.dead or pmu.unimplemented(code, one.core):
                raise PhasedError(
                    f"cannot count {name}: it opens but never counts. The CPU lacks it, or a "
                    "hypervisor filters it.",
                    "Choose another event or metric.",
                )
            silent.add(name)
    return replace(counters, unproven=frozenset(silent))


def _add_side_events(counters: Counters) -> Counters:
    """Add what helps the predictors, as far as two general counters stay free for other profilers.

    A guest gets none: there, each reading of each counter is an exit to the hypervisor.
    """
    if pmu.under_hypervisor():
        return counters
    hardware, others = _sort(counters.events, counters)
    for name in (*IPC_EVENTS, pmu.miss_event(), "branch-misses"):
        if name in hardware or len(hardware) + len(others) == MAX_EVENTS:
            continue
        # The first instructions and cycles may get fixed counters, but a second pair cannot.
        crowded = (*dict.fromkeys([*IPC_EVENTS, *hardware, name]), *IPC_EVENTS)
        try:
            done = trials(replace(counters, events=crowded), patient=False)
        except OSError:
            continue
        if all(one.share > 0.99 and not one.dead for one in done):
            hardware.append(name)
    return replace(counters, events=(*hardware, *others))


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
