"""perf_event_open(2): the constants and the call, as in <linux/perf_event.h>."""

import ctypes
import errno
import mmap
import os
import time
from enum import IntEnum, IntFlag

from phased.errors import PhasedError
from phased.perf import privileges

TYPE_HARDWARE, TYPE_SOFTWARE, TYPE_HW_CACHE, TYPE_RAW = 0, 1, 3, 4
SW_CPU_CLOCK, SW_TASK_CLOCK, SW_CONTEXT_SWITCHES, SW_DUMMY = 0, 1, 3, 9
IOC_ENABLE, IOC_DISABLE, IOC_REFRESH, IOC_SET_OUTPUT = 0x2400, 0x2401, 0x2402, 0x2405

# A read gives the number of events, time enabled, time running, then each event's count.
READ_GROUP_WITH_TIMES = 1 | 2 | 8

_SYSCALL = {"x86_64": 298, "aarch64": 241}
_PID_CGROUP, _FD_CLOEXEC = 4, 8
_libc = ctypes.CDLL(None, use_errno=True)


class Flag(IntFlag):
    DISABLED = 1 << 0
    INHERIT = 1 << 1
    EXCLUDE_KERNEL = 1 << 5
    EXCLUDE_HV = 1 << 6
    COMM = 1 << 9
    ENABLE_ON_EXEC = 1 << 12
    TASK = 1 << 13
    WATERMARK = 1 << 14
    SAMPLE_ID_ALL = 1 << 18
    EXCLUDE_GUEST = 1 << 20
    COMM_EXEC = 1 << 24
    USE_CLOCKID = 1 << 25
    CONTEXT_SWITCH = 1 << 26
    WRITE_BACKWARD = 1 << 27
    CGROUP = 1 << 32


class SampleType(IntFlag):
    IP = 1 << 0
    TID = 1 << 1
    TIME = 1 << 2
    READ = 1 << 4
    CPU = 1 << 7
    CGROUP = 1 << 21


class Record(IntEnum):
    LOST = 2
    COMM = 3
    EXIT = 4
    THROTTLE = 5
    FORK = 7
    SAMPLE = 9
    SWITCH_CPU_WIDE = 15
    CGROUP = 19


MISC_COMM_EXEC = MISC_SWITCH_OUT = 1 << 13
MISC_SWITCH_OUT_PREEMPT = 1 << 14


class Attr(ctypes.Structure):
    """struct perf_event_attr, up to the last field that is used here."""

    _fields_ = (
        ("type", ctypes.c_uint32),
        ("size", ctypes.c_uint32),
        ("config", ctypes.c_uint64),
        ("sample_period", ctypes.c_uint64),
        ("sample_type", ctypes.c_uint64),
        ("read_format", ctypes.c_uint64),
        ("flags", ctypes.c_uint64),
        ("wakeup_watermark", ctypes.c_uint32),
        ("bp_type", ctypes.c_uint32),
        ("config1", ctypes.c_uint64),
        ("config2", ctypes.c_uint64),
        ("branch_sample_type", ctypes.c_uint64),
        ("sample_regs_user", ctypes.c_uint64),
        ("sample_stack_user", ctypes.c_uint32),
        ("clockid", ctypes.c_int32),
    )


def open_event(
    attr: Attr, *, tid: int = -1, cpu: int = -1, group: int = -1, cgroup: int | None = None
) -> int:
    """A descriptor for the event, or OSError. `cgroup` is an open cgroup directory.

    Every event stamps its records with CLOCK_MONOTONIC; a group's members must agree on that.
    """
    machine = os.uname().machine
    if machine not in _SYSCALL:
        raise PhasedError(f"cannot sample on {machine}: only x86-64 and arm64 are supported.")
    attr.size = ctypes.sizeof(Attr)
    attr.flags |= Flag.USE_CLOCKID
    attr.clockid = time.CLOCK_MONOTONIC
    target, flags = (tid, _FD_CLOEXEC) if cgroup is None else (cgroup, _FD_CLOEXEC | _PID_CGROUP)
    arguments = map(ctypes.c_long, (target, cpu, group, flags))
    with privileges.raised():
        fd: int = _libc.syscall(ctypes.c_long(_SYSCALL[machine]), ctypes.byref(attr), *arguments)
        code = ctypes.get_errno()
    if fd < 0:
        raise OSError(code, os.strerror(code))
    return fd


def map_ring(fd: int, size: int) -> mmap.mmap:
    """The event's ring, with `size` bytes of data or as many as locked memory allows."""
    while True:
        try:
            return mmap.mmap(fd, mmap.PAGESIZE + max(size, mmap.PAGESIZE))
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOMEM) or size <= mmap.PAGESIZE:
                raise
            size //= 2
