"""Events that the kernel schedules together and that one read returns."""

import errno
import os
import resource
from contextlib import ExitStack

from phased.perf import abi
from phased.perf.events import CoreType, Counters, encode


def software(config: int, flags: int = 0, **fields: int) -> abi.Attr:
    return abi.Attr(type=abi.TYPE_SOFTWARE, config=config, flags=flags, **fields)


def open_owned(owner: ExitStack, attr: abi.Attr, **target: int) -> int:
    """Open an event that is closed with `owner`."""
    fd = abi.open_event(attr, **target)
    owner.callback(os.close, fd)
    return fd


def open_group(
    owner: ExitStack, leader: abi.Attr, counters: Counters, core: CoreType, **target: int
) -> int:
    """Open the counters behind a software leader, whose descriptor is returned, disabled."""
    leader.read_format = abi.READ_GROUP_WITH_TIMES
    leader.flags |= abi.Flag.DISABLED | counters.exclusions
    fd = open_owned(owner, leader, **target)
    for name in counters.events:
        kind, config = encode(name, core)
        member = abi.Attr(type=kind, config=config, flags=counters.exclusions)
        open_owned(owner, member, group=fd, **target)
    return fd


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
