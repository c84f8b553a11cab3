"""One burst of sampling: timers on a process's threads or their CPUs, until a window is full."""

import contextlib
import select
import time
from collections.abc import Container

import numpy as np

from phased.workload.live import processes
from phased.workload.live.sampling import ANY, CodeSample, SampleRing, open_timer
from phased.workload.live.threads import TimerTargets
from phased.workload.models.features import Addresses

Place = tuple[int, int]  # a tid and a CPU, one of which is ANY


class Burst:
    """Its timers wake `poller` when they have samples worth reading."""

    def __init__(self, pid: int, size: int, poller: select.epoll) -> None:
        self.started = time.monotonic()
        self._pid, self._size, self._poller = pid, size, poller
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

    def leave_cpus(self) -> None:
        self.point(TimerTargets(frozenset(tid for tid, _ in self._rings if tid != ANY)))

    @property
    def filled(self) -> float:
        return min(1, len(self._samples) / self._size)

    def release_ended(self, ended: Container[int]) -> bool:
        """Drop the timers with these descriptors. Returns whether there were any."""
        places = [place for place, ring in self._rings.items() if ring.fd in ended]
        for place in places:
            self._release(place)
        return bool(places)

    def window(self) -> Addresses | None:
        """The code addresses, once there are enough."""
        for place in self._rings:
            self._read(place)
        if len(self._samples) < self._size:
            return None
        pointers = np.array([sample.pointer for sample in sorted(self._samples)], np.uint64)
        return processes.CodeMap.of(self._pid).locate(pointers)[: self._size]

    def close(self) -> None:
        self.point(TimerTargets())

    def _read(self, place: Place) -> None:
        samples = self._rings[place].read()
        if place[0] == ANY:  # it also samples strangers, and threads that have their own timer
            samples = [h for h in samples if h.pid == self._pid and (h.tid, ANY) not in self._rings]
        self._samples += samples

    def _release(self, place: Place) -> None:
        self._read(place)
        self._rings.pop(place).close()
