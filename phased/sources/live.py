"""What the two live samplers share: the thread table, and the pace of the ticks."""

import logging
import select
from abc import abstractmethod
from asyncio import AbstractEventLoop
from collections.abc import Callable, Iterator
from pathlib import Path

import cython
from cython.cimports.phased.perf.clock import monotonic_ns, time_ns
from cython.cimports.phased.sources.windows import Windows

from phased.batch import PERIOD_NS
from phased.errors import PhasedError
from phased.perf import probe
from phased.perf.group import Counters
from phased.sources.base import Losses, Source
from phased.sources.cpu_grid import CpuGrid
from phased.sources.names import Names
from phased.system import cpufreq

log = logging.getLogger(__name__)

# Objects, so that `poll` need make none.
_BUSY_PERIOD: int = cython.declare(object, PERIOD_NS)
_IDLE_PERIOD: int = cython.declare(object, 85_000_000)  # while no thread is busy
_LINGER = cython.declare(cython.longlong, 150_000_000)  # after the last busy thread's sample
_NOTICEABLE = 0.02  # of a CPU
_UPKEEP = cython.declare(cython.longlong, 1_000_000_000)


@cython.cclass
class _Poller:
    """What a live source does at every tick. With cold caches, only fields in C are cheap."""

    finished = cython.declare(cython.bint, visibility="public")
    _windows = cython.declare(Windows, visibility="public")
    _grid = cython.declare(object, visibility="public")
    _busy_ns = cython.declare(cython.longlong, visibility="public")  # 0 until the first tick
    _tick = cython.declare(object, visibility="public")
    _upkeep_ns: cython.longlong

    def __init__(self, windows: Windows) -> None:
        self._windows, self._upkeep_ns = windows, monotonic_ns()

    def poll(self) -> int:
        if monotonic_ns() - self._upkeep_ns >= _UPKEEP:
            self._upkeep_ns = monotonic_ns()
            self._every_second()
        now_ns: cython.longlong = monotonic_ns()
        # Windows are timed by the monotonic clock, so a step of the wall clock moves only stamps.
        unix_offset_ns: cython.longlong = time_ns() - monotonic_ns()
        self._tick()
        if self._windows.flush(now_ns, unix_offset_ns) or not self._busy_ns:
            self._busy_ns = now_ns
        if self._grid is not None:
            self._grid.fill(now_ns, unix_offset_ns, self._windows.gap_ns)
        if self.finished:
            return 0
        busy: cython.bint = self._grid is not None or now_ns - self._busy_ns < _LINGER
        return _BUSY_PERIOD if busy else _IDLE_PERIOD

    def _every_second(self) -> None:
        raise NotImplementedError


class LiveSource(_Poller, Source):
    counters: Counters
    _windows: Windows
    _grid: CpuGrid | None  # if CPUs are sampled too
    _tick: Callable[[], None]  # charges the windows with everything counted so far

    def __init__(
        self, loop: AbstractEventLoop, counters: Counters, names: Names, max_threads: int
    ) -> None:
        super().__init__(Windows(counters, max_threads, names))
        self._loop = loop
        self.counters = counters
        self.top_hz = cpufreq.top_hz(Path("/sys"))
        self._names = names
        self.batch = self._windows.batch
        self._asked_ns = monotonic_ns()

    def busiest(self) -> list[int]:
        before_ns, self._asked_ns = self._asked_ns, monotonic_ns()
        return self._windows.busiest(
            max(PERIOD_NS // 10, int(_NOTICEABLE * (self._asked_ns - before_ns)))
        )

    def excludes(self, pid: int, name: str) -> bool:
        return self._names.excludes_process(pid, name)

    def losses(self) -> Losses:
        gaps, threads = self._windows.gaps, self._windows.threads
        return Losses(threads.lost, gaps, threads.evicted, unseen=self._names.unchecked)

    def late_waits(self) -> Iterator[tuple[int, int]]:
        windows = self._windows
        return zip(slots := windows.unread_waits(), map(windows.read_wait, slots), strict=True)

    def _every_second(self) -> None:
        self._upkeep()
        if self.counters.taken and self._windows.has_counted:
            self._check_pmu()

    def _check_pmu(self) -> None:
        """The kernel has put our counters on a PMU that was taken at the start. Are they sound?"""
        try:
            self.counters = probe.check_pmu(self.counters, self.name == "per-cpu")
        except PhasedError:  # out of descriptors, for now
            return
        if self.counters.no_pmu:
            log.warning("%s: ipc is not forecast", self.counters.no_pmu)
        elif not self.counters.taken:
            log.info("the hardware counters are free: forecasting ipc")
            self._windows.withholding = False

    @abstractmethod
    def _upkeep(self) -> None:
        """Once a second: follow changes that no record announces."""


def hung_up(fd: int) -> bool:
    """Whether the event is over. It then stays readable for ever, and must not be waited on."""
    poller = select.poll()
    poller.register(fd, 0)
    return bool(poller.poll(0))
