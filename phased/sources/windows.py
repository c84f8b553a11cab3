"""Making samples: slices of counts go in, and windows of about 10 ms of CPU time come out.

A thread's windows follow one another without a break, so its wall times add up. They close only
at a tick, which is what makes a sample young when it is published.
"""

import os
from collections import Counter

import cython
import numpy as np
from cython.cimports.libc.math import NAN
from cython.cimports.phased.batch import Batch
from cython.cimports.phased.perf.clock import monotonic_ns
from cython.cimports.phased.perf.layout import RUNNING
from cython.cimports.phased.perf.meter import Meter
from cython.cimports.phased.sources.thread_table import ThreadTable, Window
from numpy.typing import NDArray

from phased.batch import CPU_TIME, PERIOD_NS, READY_TIME, WALL_TIME
from phased.perf.group import Counters
from phased.perf.meter import MAX_EVENTS
from phased.sources.names import Names

_PERIOD = cython.declare(cython.longlong, PERIOD_NS)
_WALL_LIMIT = cython.declare(cython.longlong, 100_000_000)  # for a thread that runs little
# An exit takes the schedstat with it, so a new thread's is read after each such part of its age.
_UNREAD_PART = cython.declare(cython.int, 16)


class Windows:
    def __init__(self, counters: Counters, capacity: int, names: Names) -> None:
        if len(events := counters.events) > MAX_EVENTS:
            raise ValueError(f"a sample has at most {MAX_EVENTS} events")
        self._ready_time = counters.ready_time
        columns = [CPU_TIME, WALL_TIME, *events] + [READY_TIME] * counters.ready_time
        self.batch = batch = Batch(columns, capacity)
        self.threads = ThreadTable(batch, names)
        self._slots, self._cpus, self._ends = batch.slot, batch.cpu, batch.end_ns
        self._counts, self._waits, self._wakeups = batch.counts, batch.wait_ns, batch.wakeups
        self._events = len(events)
        self._proc, self._filters = names.proc, names.filters
        self._sums_cpus = False
        self._own_pid = os.getpid()
        self._unproven = sum([1 << events.index(name) for name in counters.unproven])
        self.withholding = counters.taken  # all counts, until the PMU has been checked
        self.has_counted = False  # whether the counters have ever been on the PMU
        self._open: list[Window] = []  # the first `_open_count`: a tick should not resize it
        self._open_count = self.gap_ns = self.gaps = 0

    def sum_by_cpu(self, totals: NDArray[np.float64]) -> None:
        """From now on, add the slices of reported threads to their CPU's row of a `CpuGrid`."""
        self._by_cpu, self._sums_cpus = totals, True

    def charge(
        self,
        pid: cython.int,
        tid: cython.int,
        cpu: cython.int,
        time_ns: cython.longlong,
        cpu_ns: cython.longlong,
        meter: Meter | None,
        cgroup_id: cython.ulonglong,
    ) -> Window:
        """Add a slice of CPU time, and the meter's delta if the counts for it are known."""
        event: cython.int
        window: Window = self.threads.find(pid, tid, time_ns)
        if not window.is_open:
            if cpu_ns <= 0:
                return window
            window.is_open = True
            window.woke_ns = time_ns - cpu_ns
            window.start_ns = window.start_ns or window.woke_ns
            window.cpu_ns = window.running_ns = 0
            for event in range(self._events):
                window.counts[event] = 0
            if self._open_count == len(self._open):
                self._open.append(window)
            self._open[self._open_count] = window
            self._open_count += 1
        window.cpu, window.last_ns, window.cgroup_id = cpu, time_ns, cgroup_id
        window.cpu_ns += cpu_ns
        window.waiting.arrive(time_ns - cpu_ns, self.gap_ns)
        if self._sums_cpus and (window.admitted or not self._filters):
            self._charge_cpu(cpu, cpu_ns, meter)
        if meter is None:
            self.gaps += self._events > 0
            return window
        window.running_ns += meter.delta(RUNNING)
        for event in range(self._events):
            window.counts[event] += meter.count(event)
        return window

    def attach(self, pid: int, tid: int, parent: int, comm: str | None, forked: bool) -> None:
        """A thread whose counters have just been opened. `forked` says that it is new."""
        window: Window = self.threads.begin(pid, tid, monotonic_ns(), parent, comm, forked)
        if not forked:
            self._read_wait(window)

    def leave(
        self, tid: cython.int, time_ns: cython.longlong, preempted: cython.bint
    ) -> cython.void:
        """The thread has left its CPU, to wait for one or to sleep."""
        window: Window | None = self.threads.get(tid)
        if window is not None and time_ns >= window.last_ns:  # or it has run elsewhere since
            window.waiting.leave(time_ns, preempted)

    def gap(self, time_ns: cython.longlong) -> cython.void:
        """Records up to this time are lost: any thread may have run unseen."""
        self.gaps += 1
        self.gap_ns = max(self.gap_ns, time_ns)

    def flush(self, now_ns: cython.longlong, unix_offset_ns: cython.longlong) -> cython.bint:
        """Refill the batch with the windows that are due. Returns whether any thread is busy."""
        window: Window
        index: cython.Py_ssize_t
        kept: cython.Py_ssize_t = 0
        rows: cython.int = 0
        busy: cython.bint = False
        self.threads.tick(now_ns)
        for index in range(self._open_count):
            window = self._open[index]
            if not window.is_open:
                continue  # evicted
            if not window.waiting.read_ns:  # what it had waited before it was seen must not count
                self._read_wait(window)
            # A thread that has ended has no time after its last slice.
            end_ns: cython.longlong = (
                window.last_ns if window.ending else max(now_ns, window.last_ns)
            )
            age: cython.longlong = max(now_ns - window.woke_ns, window.cpu_ns)
            # Full, if at its present pace it would be further from the period at the next tick.
            full: cython.bint = window.cpu_ns * (1 + 0.5 * _PERIOD / age) >= _PERIOD
            full &= 2 * window.cpu_ns >= _PERIOD
            if not (full or window.ending or age >= _WALL_LIMIT):
                self._open[kept] = window
                kept += 1
                continue
            self.threads.name(window, now_ns)
            if window.admitted:
                self._settle_wait(window, now_ns)
                self._write(window, rows, end_ns, unix_offset_ns)
                rows += 1
                busy |= full and window.pid != self._own_pid
                window.spent_ns += window.cpu_ns
                window.activity += window.cpu_ns
            window.is_open, window.start_ns, window.cpu_ns = False, end_ns, 0
        self._open_count, self.batch.size = kept, rows
        return busy

    def busiest(self, least_ns: int = PERIOD_NS) -> list[int]:
        """The processes that used this much CPU time since the last call, busiest first."""
        window: Window | None
        spent: Counter[int] = Counter()
        for window in self.threads.by_slot:
            if window is not None and window.spent_ns:
                if not window.ending and window.pid != self._own_pid:
                    spent[window.pid] += window.spent_ns
                window.spent_ns = 0
        return [pid for pid, cpu_ns in spent.most_common() if cpu_ns >= least_ns]

    def unread_waits(self) -> list[int]:
        """The slots of the threads that may have waited for longer than their samples said."""
        window: Window | None
        slots = []
        for window in self.threads.by_slot:
            if window is not None and window.admitted and window.waiting.unsure:
                slots.append(window.slot)
        return slots

    def read_wait(self, slot: int) -> int:
        """Ask the kernel. Returns the nanoseconds of waiting that no sample has held, or will."""
        window: Window | None = self.threads.by_slot[slot]
        if window is None or window.ending or not window.admitted:
            return 0
        self._read_wait(window)
        return window.waiting.report()

    def _charge_cpu(
        self, cpu: cython.int, cpu_ns: cython.longlong, meter: Meter | None
    ) -> cython.void:
        event: cython.int
        if cpu >= self._by_cpu.shape[0]:
            return
        self._by_cpu[cpu, 0] += cpu_ns
        if meter is not None and not self.withholding:
            self._by_cpu[cpu, 1] += meter.delta(RUNNING)
            for event in range(self._events):
                self._by_cpu[cpu, 2 + event] += (
                    NAN if self._unproven >> event & 1 else meter.count(event)
                )

    def _settle_wait(self, window: Window, now_ns: cython.longlong) -> cython.void:
        """Bring its wait up to a sample's end, and ask the kernel if that cannot be put off."""
        if window.ending:
            return
        window.waiting.accrue(now_ns, self.gap_ns)
        unread_ns: cython.longlong = now_ns - window.waiting.read_ns
        overdue: cython.bint = window.forked and unread_ns * _UNREAD_PART > now_ns - window.born_ns
        if window.waiting.unsure and (self._ready_time or overdue):
            self._read_wait(window)

    def _read_wait(self, window: Window) -> cython.void:
        kernel_ns: cython.longlong = self._proc.waited_ns(window.pid, window.tid)
        window.waiting.correct(kernel_ns, monotonic_ns())

    def _write(
        self,
        window: Window,
        row: cython.int,
        end_ns: cython.longlong,
        unix_offset_ns: cython.longlong,
    ) -> cython.void:
        event: cython.int
        wall_ns: cython.double = max(end_ns - window.start_ns, window.cpu_ns)
        if window.start_ns < self.gap_ns and window.cpu_ns < 0.95 * wall_ns:
            wall_ns = NAN  # it may have run, unseen, for the rest of that time
        scale: cython.double = 1
        self.has_counted |= window.running_ns > 0
        if window.running_ns <= 0 or self.withholding:
            scale = NAN
        elif window.running_ns < 0.99 * window.cpu_ns:  # multiplexed, or partly unknown
            scale = cython.cast(cython.double, window.cpu_ns) / window.running_ns
        self._slots[row], self._cpus[row] = window.slot, window.cpu
        self._ends[row] = end_ns + unix_offset_ns
        self._counts[row, 0], self._counts[row, 1] = window.cpu_ns, wall_ns
        for event in range(self._events):
            self._counts[row, 2 + event] = scale * self._count(window, event)
        if self._ready_time:
            waited_ns: cython.double = window.waiting.sample(wall_ns - window.cpu_ns)
            self._counts[row, 2 + self._events] = window.cpu_ns + waited_ns
        self._waits[row], self._wakeups[row] = window.waiting.report(), window.waiting.wakeups
        window.waiting.wakeups = 0

    def _count(self, window: Window, event: cython.int) -> cython.double:
        """An event that the probe could not provoke may be dead: 0 is a gap until it counts."""
        if self._unproven >> event & 1:
            if not window.counts[event] > 0:
                return NAN
            self._unproven ^= 1 << event
        return window.counts[event]
