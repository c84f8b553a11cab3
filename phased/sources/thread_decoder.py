"""Reading the counters of the watched threads that have run, and of no others.

Each thread has a small ring of its switches, which the kernel overwrites. Only the newest record
matters: it says that the thread has run, where, and whether it still does.
"""

from collections.abc import Callable

import cython
from cython.cimports.phased.perf.clock import monotonic_ns
from cython.cimports.phased.perf.layout import ENABLED
from cython.cimports.phased.perf.meter import Meter
from cython.cimports.phased.perf.ring import Ring
from cython.cimports.phased.sources.thread_table import Window
from cython.cimports.phased.sources.windows import Windows

from phased.perf import abi

SAMPLE_TYPE = abi.SampleType.TIME | abi.SampleType.CPU  # a switch record is (header, time, CPU)
_SWITCH_BYTES = cython.declare(cython.double, 2 * 24)  # a record out, and one in
_OUT = cython.declare(cython.uint, abi.MISC_SWITCH_OUT)
_HOT_NS = cython.declare(cython.longlong, 1_000_000_000)  # checked at every tick for this long
_ROUND_NS = cython.declare(cython.longlong, 50_000_000)  # the time to check all others in
_LEAST_CHECKED = cython.declare(cython.int, 64)


@cython.final
@cython.no_gc
@cython.cclass
class Watch:
    pid = cython.declare(cython.int, visibility="readonly")
    tid = cython.declare(cython.int, visibility="public")
    active_ns = cython.declare(cython.longlong, visibility="readonly")  # when it last ran
    cpu: cython.int
    running: cython.bint
    hot: cython.bint
    index: cython.Py_ssize_t  # in the list of all watches; -1 once removed
    life = cython.declare(Ring, visibility="readonly")  # its forks, names and exit
    switches: Ring
    meters: list[Meter]  # one per kind of core

    def __init__(
        self, pid: int, tid: int, cpu: int, life: Ring, switches: Ring, meters: list[Meter]
    ) -> None:
        self.pid, self.tid, self.cpu = pid, tid, cpu
        self.life, self.switches, self.meters = life, switches, meters


@cython.final
@cython.cclass
class ThreadDecoder:
    switches = cython.declare(cython.double, visibility="readonly")
    _windows: Windows
    _life_changed: Callable[[Watch], None]
    _all: list[Watch]
    _hot: list[Watch]
    _cursor: cython.Py_ssize_t
    _ticked_ns: cython.longlong

    def __init__(self, windows: Windows, life_changed: Callable[[Watch], None]) -> None:
        """`life_changed` must take in a thread's waiting records, which may tell of its exit."""
        self._windows, self._life_changed = windows, life_changed
        self._all, self._hot = [], []

    def add(self, watch: Watch, running: bool) -> None:
        watch.index, watch.running = len(self._all), running
        self._all.append(watch)
        if running:
            self._heat(watch)

    def remove(self, watch: Watch) -> None:
        last: Watch = self._all.pop()
        if last is not watch:
            self._all[watch.index], last.index = last, watch.index
        watch.index = -1

    def tick(self) -> None:
        watch: Watch
        now_ns: cython.longlong = monotonic_ns()
        kept: cython.Py_ssize_t = 0
        self._find_woken(min(now_ns - self._ticked_ns, _ROUND_NS))
        self._ticked_ns = now_ns
        for watch in self._hot:
            if watch.index >= 0 and watch.life.moved():
                self._life_changed(watch)
            if watch.index < 0:
                continue
            if watch.running or watch.switches.moved():
                self.read(watch, 0)
            watch.hot = now_ns - watch.active_ns < _HOT_NS
            if watch.hot:
                self._hot[kept] = watch
                kept += 1
        del self._hot[kept:]

    @cython.ccall
    def read(self, watch: Watch, exit_ns: cython.longlong) -> cython.void:
        """`exit_ns` is when the thread ended, or 0."""
        meter: Meter
        timed: cython.bint = True  # every group is enabled for all the CPU time: take it once
        ring: Ring = watch.switches
        written: cython.longlong = ring.written_backward()
        if written and ring.newest():
            self.switches += written / _SWITCH_BYTES
            watch.running = not ring.misc & _OUT
            watch.cpu = cython.cast(cython.int, ring.word(2))
        for meter in watch.meters:
            if meter.fetch():
                meter.accept()
                cpu_ns: cython.longlong = meter.delta(ENABLED) if timed else 0
                if timed and cpu_ns <= 0:
                    watch.running = False
                    return
                watch.active_ns = monotonic_ns()
                time_ns: cython.longlong = watch.active_ns if watch.running else ring.word(1)
                window: Window = self._windows.charge(
                    watch.pid, watch.tid, watch.cpu, exit_ns or time_ns, cpu_ns, meter, 0
                )
                window.waiting.unsure |= written > 0
            timed = False

    @cython.cfunc
    def _find_woken(self, elapsed_ns: cython.longlong) -> cython.void:
        watch: Watch
        count: cython.Py_ssize_t = len(self._all)
        for _ in range(min(count, _LEAST_CHECKED + count * elapsed_ns // _ROUND_NS)):
            self._cursor = (self._cursor + 1) % count
            watch = self._all[self._cursor]
            if not watch.hot and watch.switches.moved():
                self._heat(watch)

    @cython.cfunc
    def _heat(self, watch: Watch) -> cython.void:
        watch.hot, watch.active_ns = True, monotonic_ns()
        self._hot.append(watch)
