"""What the two live samplers share: the thread table, and the pace of the ticks."""

import select
import time
from abc import abstractmethod
from asyncio import AbstractEventLoop

from phased.batch import PERIOD_NS
from phased.perf.events import Counters
from phased.sources.base import Losses, Source
from phased.sources.names import Names
from phased.sources.windows import Windows

IDLE_PERIOD_NS = 70_000_000  # between ticks while no thread is busy
_LINGER_NS = 300_000_000  # ticks stay fast this long after the last busy thread
_UPKEEP_NS = 1_000_000_000


class LiveSource(Source):
    def __init__(
        self, loop: AbstractEventLoop, counters: Counters, names: Names, max_threads: int
    ) -> None:
        self._loop = loop
        self._counters = counters
        self._windows = Windows(counters.events, max_threads, names)
        self.batch = self._windows.batch
        self._busy_ns = self._upkeep_ns = time.monotonic_ns()

    def poll(self) -> int:
        now = time.monotonic_ns()
        if now - self._upkeep_ns >= _UPKEEP_NS:
            self._upkeep_ns = now
            self._upkeep()
            now = time.monotonic_ns()
        self._tick()
        # Windows are timed by the monotonic clock, so a step of the wall clock moves only stamps.
        if self._windows.flush(now, time.time_ns() - time.monotonic_ns()):
            self._busy_ns = now
        return PERIOD_NS if now - self._busy_ns < _LINGER_NS else IDLE_PERIOD_NS

    def busiest(self) -> list[int]:
        return self._windows.busiest()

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
