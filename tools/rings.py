"""Ring bytes as the kernel writes them, for machines and faults that cannot be had for real."""

import mmap
import struct
from collections.abc import Sequence

from phased.perf import abi
from phased.perf.abi import Record

_HEAD, _TAIL = 1024, 1032


class RingWriter:
    def __init__(self, size: int = 1 << 16, start: int = 0) -> None:
        self.memory = bytearray(mmap.PAGESIZE + size)
        self.size = size
        self.head = 0
        self.write(b"\0" * start)

    def write(self, data: bytes) -> None:
        at = self.head % self.size
        first, rest = data[: self.size - at], data[self.size - at :]
        self.memory[mmap.PAGESIZE + at : mmap.PAGESIZE + at + len(first)] = first
        self.memory[mmap.PAGESIZE : mmap.PAGESIZE + len(rest)] = rest
        self.head += len(data)
        struct.pack_into("Q", self.memory, _HEAD, self.head)

    @property
    def unread(self) -> int:
        return self.head - int(struct.unpack_from("Q", self.memory, _TAIL)[0])


def pair(low: int, high: int) -> int:
    return low & 0xFFFFFFFF | (high & 0xFFFFFFFF) << 32


def record(kind: int, *words: int, misc: int = 0) -> bytes:
    return struct.pack(f"IHH{len(words)}Q", kind, misc, 8 + 8 * len(words), *words)


def reading(enabled: int, running: int, switches: int, counts: Sequence[int]) -> list[int]:
    return [1 + len(counts), enabled, running, *counts, switches]


def sample(pid: int, tid: int, time: int, values: Sequence[int] = ()) -> bytes:
    return record(Record.SAMPLE, pair(pid, tid), time, *values)


def switch(pid: int, tid: int, time: int, out: bool, preempted: bool = False) -> bytes:
    misc = abi.MISC_SWITCH_OUT * out | abi.MISC_SWITCH_OUT_PREEMPT * preempted
    return record(Record.SWITCH_CPU_WIDE, 0, pair(pid, tid), time, misc=misc)


def comm(pid: int, tid: int, time: int, name: bytes, executed: bool = False) -> bytes:
    padded = name.ljust(len(name) // 8 * 8 + 8, b"\0")
    words = struct.unpack(f"{len(padded) // 8}Q", padded)
    misc = abi.MISC_COMM_EXEC if executed else 0
    return record(Record.COMM, pair(pid, tid), *words, pair(pid, tid), time, misc=misc)


def task(kind: Record, pid: int, tid: int, time: int, parent: int = 1) -> bytes:
    """A fork or an exit."""
    return record(kind, pair(pid, parent), pair(tid, parent), time, pair(parent, parent), time)


def lost(count: int, time: int) -> bytes:
    return record(Record.LOST, 0, count, 0, time)
