"""One burst of sampling: timers on a process's threads or their CPUs, until a window is full."""

import contextlib
import select
import time
from collections.abc import Container

import numpy as np

from phased.workload.live import processes
from phased.workload.live.sampling import ANY, Hit, Tap, open_timer
from phased.workload.live.threads import Aim
from phased.workload.models.features import Addresses

Place = tuple[int, int]  # a tid and a CPU, one of which is ANY


class Burst:
    """Its timers wake `poller` when they have samples worth reading."""

    def __init__(self, pid: int, size: int, poller: select.epoll) -> None:
        self.started = time.monotonic()
        self._pid, self._size, self._poller = pid, size, poller
        self._taps: dict[Place, Tap] = {}
        self._hits: list[Hit] = []

    def point(self, aim: Aim) -> None:
        """Move the timers there."""
        places = {(tid, ANY) for tid in aim.tids} | {(ANY, cpu) for cpu in aim.cpus}
        for place in self._taps.keys() - places:
            self._release(place)
        for place in places - self._taps.keys():
            share = -(-self._size // len(places))
            with contextlib.suppress(ProcessLookupError):
                tap = Tap(open_timer(*place, wake_after=share), samples=1 << share.bit_length())
                self._taps[place] = tap
                self._poller.register(tap.fd, select.EPOLLIN)

    def leave_cpus(self) -> None:
        self.point(Aim(frozenset(tid for tid, _ in self._taps if tid != ANY)))

    @property
    def filled(self) -> float:
        return min(1, len(self._hits) / self._size)

    def release_ended(self, ended: Container[int]) -> bool:
        """Drop the timers with these descriptors. Returns whether there were any."""
        places = [place for place, tap in self._taps.items() if tap.fd in ended]
        for place in places:
            self._release(place)
        return bool(places)

    def window(self) -> Addresses | None:
        """The code addresses, once there are enough."""
        for place in self._taps:
            self._read(place)
        if len(self._hits) < self._size:
            return None
        pointers = np.array([hit.pointer for hit in sorted(self._hits)], np.uint64)
        return processes.CodeMap.of(self._pid).locate(pointers)[: self._size]

    def close(self) -> None:
        self.point(Aim())

    def _read(self, place: Place) -> None:
        hits = self._taps[place].read()
        if place[0] == ANY:  # it also hits strangers, and threads that have their own timer
            hits = [h for h in hits if h.pid == self._pid and (h.tid, ANY) not in self._taps]
        self._hits += hits

    def _release(self, place: Place) -> None:
        self._read(place)
        self._taps.pop(place).close()
