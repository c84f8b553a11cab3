"""What the two live samplers share: the thread table, and the pace of the ticks."""

import select
from abc import abstractmethod
from asyncio import AbstractEventLoop

import cython
from cython.cimports.phased.perf.clock import monotonic_ns, time_ns
from cython.cimports.phased.sources.windows import Windows

from phased.batch import PERIOD_NS
from phased.perf.events import Counters
from phased.sources.base import Losses, Source
from phased.sources.names import Names

_BUSY_PERIOD = cython.declare(cython.longlong, PERIOD_NS)
_IDLE_PERIOD = cython.declare(cython.longlong, 85_000_000)  # while no thread is busy
_LINGER = cython.declare(cython.longlong, 150_000_000)  # after the last busy thread's sample
_NOTICEABLE = 0.02  # of a CPU
_UPKEEP = cython.declare(cython.longlong, 1_000_000_000)


class LiveSource(Source):
    def __init__(
        self, loop: AbstractEventLoop, counters: Counters, names: Names, max_threads: int
    ) -> None:
        self._loop = loop
        self._counters = counters
        self._windows = Windows(counters.events, max_threads, names)
        self.batch = self._windows.batch
        self._upkeep_ns = self._asked_ns = monotonic_ns()
        self._busy_ns = 0  # until the first tick, after which ticks start fast

    def poll(self) -> int:
        windows: Windows = self._windows
        upkeep_ns: cython.longlong = self._upkeep_ns
        if monotonic_ns() - upkeep_ns >= _UPKEEP:
            self._upkeep_ns = monotonic_ns()
            self._upkeep()
        now_ns: cython.longlong = monotonic_ns()
        # Windows are timed by the monotonic clock, so a step of the wall clock moves only stamps.
        unix_offset_ns: cython.longlong = time_ns() - monotonic_ns()
        self._tick()
        if windows.flush(now_ns, unix_offset_ns) or not self._busy_ns:
            self._busy_ns = now_ns
        busy_ns: cython.longlong = self._busy_ns
        return _BUSY_PERIOD if now_ns - busy_ns < _LINGER else _IDLE_PERIOD

    def busiest(self) -> list[int]:
        before_ns, self._asked_ns = self._asked_ns, monotonic_ns()
        return self._windows.busiest(
            max(PERIOD_NS, int(_NOTICEABLE * (self._asked_ns - before_ns)))
        )

    def losses(self) -> Losses:
        return Losses(self._windows.lost, self._windows.gaps, self._windows.evicted)

    @abstractmethod
    def _tick(self) -> None:
        """Charge the windows with everything counted so far."""

    @abstractmethod
    def _upkeep(self) -> None:
        """Once a second: follow changes that no record announces."""


def hung_up(fd: int) -> bool:
    """Whether the event is over. It then stays readable for ever, and must not be waited on."""
    poller = select.poll()
    poller.register(fd, 0)
    return bool(poller.poll(0))
