"""Hearing of every fork below some threads, without the right to watch the whole machine.

A thread's own ring misses the forks of a child that is not attached yet, and if that child then
exits, /proc no longer shows whose its orphans are. An inherited event misses none, but the kernel
gives it a ring only if it is bound to a CPU.
"""

import contextlib
import fcntl
import mmap
import os
from asyncio import AbstractEventLoop
from collections.abc import Callable
from contextlib import ExitStack

from phased.perf import abi
from phased.perf.abi import Flag, Record
from phased.perf.group import open_owned, software
from phased.perf.ring import Ring
from phased.sources.live import hung_up

_RING_BYTES = 2 * mmap.PAGESIZE
_FLAGS = Flag.INHERIT | Flag.TASK | Flag.WATERMARK | Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_HV


class Forks:
    def __init__(
        self, loop: AbstractEventLoop, forked: Callable[[int, int], None], descriptors: int
    ) -> None:
        """`forked` gets each new thread's pid and tid. Beyond `descriptors`, `add` does nothing."""
        self._loop, self._forked, self._descriptors = loop, forked, descriptors
        self._cpus = range(os.sysconf("SC_NPROCESSORS_CONF"))
        self._rings: dict[int, tuple[int, Ring]] = {}  # by CPU
        self._owner = ExitStack()
        self.used = 0  # descriptors

    def add(self, tid: int) -> None:
        if self.used + 2 * len(self._cpus) > self._descriptors:
            return
        for cpu in self._cpus:
            with contextlib.suppress(OSError):  # a CPU offline, a thread gone, or a limit
                self._open(tid, cpu)

    def drain(self) -> None:
        for _, ring in list(self._rings.values()):
            if ring.moved():
                self._read(ring)

    def close(self) -> None:
        self._rings.clear()
        self._owner.close()

    def _open(self, tid: int, cpu: int) -> None:
        attr = software(abi.SW_DUMMY, _FLAGS, wakeup_watermark=1)
        fd = open_owned(self._owner, attr, tid=tid, cpu=cpu)
        self.used += 1
        if cpu in self._rings:
            fcntl.ioctl(fd, abi.IOC_SET_OUTPUT, self._rings[cpu][0])
            return
        self._rings[cpu] = fd, (ring := Ring(abi.map_ring(fd, _RING_BYTES)))
        self.used += 1
        self._loop.add_reader(fd, self._readable, fd, ring)
        self._owner.callback(self._loop.remove_reader, fd)

    def _readable(self, fd: int, ring: Ring) -> None:
        if not ring.moved() and hung_up(fd):
            self._loop.remove_reader(fd)  # other threads' forks now wait for `drain`
        self._read(ring)

    def _read(self, ring: Ring) -> None:
        ring.begin()
        while ring.advance():
            if ring.kind == Record.FORK:
                self._forked(ring.word(1) & 0xFFFFFFFF, ring.word(2) & 0xFFFFFFFF)
