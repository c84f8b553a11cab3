"""Samples the instruction pointer, which every machine can do, PMU or not."""

import mmap
import os
from typing import NamedTuple

from phased.perf import abi
from phased.perf.abi import Flag, Record, SampleType
from phased.perf.ring import Ring
from phased.workload.models.features import LIVE_RATE

ANY = -1  # thread or CPU
WITH_EXECS = Flag.COMM | Flag.COMM_EXEC
_SAMPLE_REGS_USER, _EXCLUDE_IDLE = 1 << 12, 1 << 7
_POINTER_REGISTER = {"x86_64": 8, "aarch64": 32}  # in <asm/perf_regs.h>
_RECORD = 32  # bytes: the header, the pointer, pid and tid, the time


class CodeSample(NamedTuple):
    """Sorts by process, then thread, then time."""

    pid: int
    tid: int
    time: int
    pointer: int


def open_timer(
    tid: int,
    cpu: int = ANY,
    flags: int = 0,
    wake_after: int = 0,
    period_ns: int = 10**9 // LIVE_RATE,
    in_kernel: bool = False,
) -> int:
    """Samples a thread or a CPU in user space. It is readable after each `wake_after` samples.

    With `in_kernel`, time in the kernel counts too, for the code that entered it.
    """
    attr = abi.Attr(
        type=abi.TYPE_SOFTWARE,
        config=abi.SW_CPU_CLOCK if tid == ANY else abi.SW_TASK_CLOCK,
        sample_period=period_ns,
        sample_type=SampleType.IP | SampleType.TID | SampleType.TIME,
        flags=flags | Flag.EXCLUDE_HV | Flag.WATERMARK,
        wakeup_watermark=max(0, wake_after * _RECORD - 1),
    )
    if in_kernel:
        attr.sample_type |= _SAMPLE_REGS_USER
        attr.sample_regs_user = 1 << _POINTER_REGISTER.get(os.uname().machine, 0)
        attr.flags |= _EXCLUDE_IDLE
    else:
        attr.flags |= Flag.EXCLUDE_KERNEL
    return abi.open_event(attr, tid=tid, cpu=cpu)


class SampleRing:
    """A timer's ring. Takes over the descriptor."""

    def __init__(self, fd: int, samples: int) -> None:
        """`samples` is the room in the ring, a power of two."""
        self.fd = fd
        try:
            self._memory: mmap.mmap = abi.map_ring(fd, samples * _RECORD)
        except OSError:
            os.close(fd)
            raise
        self._ring = Ring(self._memory)
        self._execs: set[int] = set()

    def read(self) -> list[CodeSample]:
        """The samples since the last call. Lost ones only make a window span more time."""
        ring, samples = self._ring, []
        sample = int(Record.SAMPLE)
        ring.begin()
        while ring.advance():
            if ring.kind == sample:
                ids = ring.word(2)
                # Any registers come last: their ABI, 0 for a kernel thread, then the pointer.
                pointer = ring.word(1 if ring.length == _RECORD // 8 else ring.length - 1)
                samples.append(CodeSample(ids & 0xFFFFFFFF, ids >> 32, ring.word(3), pointer))
            elif ring.kind == Record.COMM and ring.misc & abi.MISC_COMM_EXEC:
                self._execs.add(ring.word(1) & 0xFFFFFFFF)
        return samples

    def take_execs(self) -> set[int]:
        """The pids that have called exec, if the timer was opened WITH_EXECS."""
        execs, self._execs = self._execs, set()
        return execs

    def close(self) -> None:
        del self._ring  # its view would keep the memory mapped, and that the event alive
        self._memory.close()
        os.close(self.fd)
