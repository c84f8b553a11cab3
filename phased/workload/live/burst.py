"""One burst of sampling: timers on a process's threads or their CPUs, until a window is full."""

import contextlib
import select
import time
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from phased.workload.live import processes
from phased.workload.live.sampling import ANY, CodeSample, SampleRing, open_timer
from phased.workload.models.features import Addresses

Place = tuple[int, int]  # a tid and a CPU, one of which is ANY


class TimerTargets(NamedTuple):
    tids: frozenset[int] = frozenset()
    cpus: frozenset[int] = frozenset()


class Burst:
    """Its timers wake `poller` when they have samples worth reading."""

    def __init__(self, pid: int, size: int, poller: select.epoll) -> None:
        self.started = time.monotonic()
        self._pid, self._size, self._poller = pid, size, poller
        self._first_map = processes.CodeMap.of(pid)  # a short process's is gone by the end
        self._rings: dict[Place, SampleRing] = {}
        self._samples: list[CodeSample] = []

    def point(self, targets: TimerTargets) -> None:
        """Move the timers there."""
        places = {(tid, ANY) for tid in targets.tids} | {(ANY, cpu) for cpu in targets.cpus}
        for place in self._rings.keys() - places:
            self._release(place)
        for place in places - self._rings.keys():
            share = -(-self._size // len(places))
            with contextlib.suppress(ProcessLookupError):
                ring = SampleRing(
                    open_timer(*place, wake_after=share), samples=1 << share.bit_length()
                )
                self._rings[place] = ring
                self._poller.register(ring.fd, select.EPOLLIN)

    def release_ended(self, ended: Container[int]) -> bool:
        """Drop the timers with these descriptors. Returns whether there were any."""
        places = [place for place, ring in self._rings.items() if ring.fd in ended]
        for place in places:
            self._release(place)
        return bool(places)

    @property
    def count(self) -> int:
        """Of the samples that have been read."""
        return len(self._samples)

    def is_full(self) -> bool:
        for place in self._rings:
            self._read(place)
        return len(self._samples) >= self._size

    def finish(self) -> Addresses:
        """Drop the timers, and return the code addresses that they found."""
        self.point(TimerTargets())
        pointers = np.array([sample.pointer for sample in sorted(self._samples)], np.uint64)
        found = self._first_map.locate(pointers)
        if len(found) < len(pointers):  # it has mapped more code since
            with contextlib.suppress(OSError):
                found = max(found, processes.CodeMap.of(self._pid).locate(pointers), key=len)
        return found

    def _read(self, place: Place) -> None:
        samples = self._rings[place].read()
        if place[0] == ANY:  # it also samples strangers, and threads that have their own timer
            samples = [h for h in samples if h.pid == self._pid and (h.tid, ANY) not in self._rings]
        self._samples += samples

    def _release(self, place: Place) -> None:
        self._read(place)
        self._rings.pop(place).close()
