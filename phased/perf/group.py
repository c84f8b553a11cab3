"""Events that the kernel schedules together and that one read returns."""

import errno
import fcntl
import functools
import os
import resource
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

from phased.perf import abi, pmu
from phased.perf.abi import Flag
from phased.perf.pmu import Code, CoreType


@dataclass(frozen=True)
class Counters:
    """What is counted beside time, and how."""

    events: Sequence[str] = ()  # hardware events first
    cores: Sequence[CoreType] = (CoreType(),)
    user_only: bool = False
    host_only: bool = False  # the PMU demands `exclude_guest`
    no_pmu: str | None = None  # why no hardware event can be counted
    taken: bool = False  # others held the whole PMU, so the counts are yet to be checked
    unproven: frozenset[str] = frozenset()  # never seen to count: a 0 may be a dead event's
    ready_time: bool = False  # each sample also has the time that its thread ran or waited to

    @property
    def obstacle(self) -> str | None:
        """Why there are no hardware counts at present."""
        return "other programs hold all the hardware counters" if self.taken else self.no_pmu

    @property
    def exclusions(self) -> int:
        return Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_HV if self.user_only else 0

    @functools.cached_property
    def codes(self) -> dict[CoreType, list[Code | None]]:
        """By the kind of core, where it matters. A thread needs a group for each entry."""
        codes = {core: [pmu.encode(name, core) for name in self.events] for core in self.cores}
        hardware = any(code and code.hardware for some in codes.values() for code in some)
        return codes if hardware else {CoreType(): codes[self.cores[0]]}


class Group(NamedTuple):
    leader: int
    fd: int  # the last member's, which is read, and which has the ring if there is one
    absent: int  # a bit for each event that this kind of core does not have

    def enable(self) -> None:
        fcntl.ioctl(self.leader, abi.IOC_ENABLE)


def software(config: int, flags: int = 0, **fields: int) -> abi.Attr:
    return abi.Attr(type=abi.TYPE_SOFTWARE, config=config, flags=flags, **fields)


def open_owned(owner: ExitStack, attr: abi.Attr, **target: int) -> int:
    """Open an event that is closed with `owner`."""
    fd = abi.open_event(attr, **target)
    owner.callback(os.close, fd)
    return fd


def open_group(
    owner: ExitStack,
    counters: Counters,
    core: CoreType,
    last: abi.Attr | None = None,
    on_exec: bool = False,
    **target: int,
) -> Group:
    """Open the counters, then the software event `last`. The group starts disabled.

    A hardware event must lead. If one joins a software leader, Linux 6.1 moves the group to another
    context, and waits 12 ms for an RCU grace period.
    """
    codes = counters.codes[core]
    members = [_member(code, counters.host_only) for code in codes]
    members.append(last or software(abi.SW_DUMMY))
    members[0].flags |= Flag.DISABLED | (Flag.ENABLE_ON_EXEC if on_exec else 0)
    members[-1].read_format = abi.READ_GROUP_WITH_TIMES
    leader = fd = -1
    for member in members:
        member.flags |= counters.exclusions
        fd = open_owned(owner, member, group=leader, **target)
        leader = fd if leader < 0 else leader
    return Group(leader, fd, sum(1 << index for index, code in enumerate(codes) if code is None))


def _member(code: Code | None, host_only: bool) -> abi.Attr:
    if code is None:
        return software(abi.SW_DUMMY)  # keeps the others' places in a reading
    flags = Flag.EXCLUDE_GUEST if host_only and code.hardware else 0
    return abi.Attr(
        type=code.type, config=code.config, config1=code.config1, config2=code.config2, flags=flags
    )


def allow_most_descriptors() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def explain_limit(error: OSError) -> str:
    """Why an event or its ring was refused to a user who may count, and the way out."""
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return "out of file descriptors. Raise `ulimit -Hn`, or LimitNOFILE in the unit."
    if error.errno in (errno.EPERM, errno.ENOMEM):
        return "out of locked memory. Raise `ulimit -l` or kernel.perf_event_mlock_kb."
    return f"{error.strerror}."
