"""The thread table: slices of counts go in, and windows of about 10 ms of CPU time come out.

A thread's windows follow one another without a break, so its wall times add up. They close only
at a tick, which is what makes a sample young when it is published.
"""

import os
from collections import Counter

import cython
import numpy as np
from cython.cimports.libc.math import NAN
from cython.cimports.phased.perf.layout import RUNNING, PerEvent
from cython.cimports.phased.perf.meter import Meter
from cython.cimports.phased.perf.ring import Ring
from numpy.typing import NDArray

from phased.batch import BUSY_NS, CPU_TIME, PERIOD_NS, WALL_TIME, Batch, Thread
from phased.perf import abi
from phased.perf.group import Counters
from phased.perf.meter import MAX_EVENTS
from phased.perf.procfs import decode_name
from phased.sources.names import Names

_PERIOD = cython.declare(cython.longlong, PERIOD_NS)
_BUSY = cython.declare(cython.longlong, BUSY_NS)
_WALL_LIMIT = cython.declare(cython.longlong, 100_000_000)  # for a thread that runs little
_SECOND = cython.declare(cython.longlong, 1_000_000_000)
_NAME_LIFE = cython.declare(cython.longlong, 10 * _SECOND)
_DORMANT = cython.declare(cython.longlong, 60 * _SECOND)  # asleep this long, it is forgotten
_KTHREADD = 2  # in the first PID namespace

_LOST = cython.declare(cython.uint, abi.Record.LOST)
_COMM = cython.declare(cython.uint, abi.Record.COMM)
_EXIT = cython.declare(cython.uint, abi.Record.EXIT)
_FORK = cython.declare(cython.uint, abi.Record.FORK)
_EXEC = cython.declare(cython.uint, abi.MISC_COMM_EXEC)


class Window:
    """One thread between its birth or exec and its end. Times are CLOCK_MONOTONIC."""

    counts: PerEvent

    def __init__(
        self, slot: cython.int, pid: cython.int, tid: cython.int, time_ns: cython.longlong
    ) -> None:
        self.slot, self.pid, self.tid = slot, pid, tid
        self.parent = 0
        self.cpu = -1
        self.born_ns = self.last_ns = time_ns
        self.start_ns = 0  # the end of the previous window
        self.woke_ns = 0  # the start of this window's first slice
        self.named_ns = 0  # 0 while the name is due
        self.identified_ns = 0  # when its program was last looked up
        self.cpu_ns = self.running_ns = 0  # on a CPU, and with its counters on the PMU
        self.cgroup_id = 0  # at the end of its newest slice, if a sample said
        self.spent_ns = 0  # CPU time since `busiest`
        self.activity = 0  # CPU time, halved every second
        self.is_open = self.executed = self.ending = self.admitted = False
        self.comm: str | None = None
        self.thread: Thread | None = None


def _worth(window: Window) -> int:
    return -1 if window.ending and not window.is_open else window.activity + window.cpu_ns


class Windows:
    def __init__(self, counters: Counters, capacity: int, names: Names) -> None:
        if len(events := counters.events) > MAX_EVENTS:
            raise ValueError(f"a sample has at most {MAX_EVENTS} events")
        self.batch = batch = Batch((CPU_TIME, WALL_TIME, *events), capacity)
        self._slots, self._cpus, self._ends = batch.slot, batch.cpu, batch.end_ns
        self._counts = batch.counts
        self._events = len(events)
        self._capacity = capacity
        self._names = names
        self._filters, self._filters_cgroups = names.filters, names.filters_cgroups
        self._sums_cpus = False
        self._own_pid = os.getpid()
        stat = names.proc.stat(_KTHREADD, _KTHREADD)
        self._kthreadd = _KTHREADD if stat and stat.is_kernel else -1
        self._unproven = sum([1 << events.index(name) for name in counters.unproven])
        self.withholding = counters.taken  # all counts, until the PMU has been checked
        self.has_counted = False  # whether the counters have ever been on the PMU
        self._by_tid: dict[int, Window] = {}
        self._by_slot: list[Window | None] = []
        self._free: list[int] = []
        self._open: list[Window] = []
        self._ended: list[int] = []
        self.gap_ns = self._swept_ns = 0
        self.lost = self.gaps = self.evicted = 0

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
    ) -> cython.void:
        """Add a slice of CPU time, and the meter's delta if the counts for it are known."""
        event: cython.int
        window: Window = self._window(pid, tid, time_ns)
        if not window.is_open:
            if cpu_ns <= 0:
                return
            window.is_open = True
            window.woke_ns = time_ns - cpu_ns
            window.start_ns = window.start_ns or window.woke_ns
            window.cpu_ns = window.running_ns = 0
            for event in range(self._events):
                window.counts[event] = 0
            self._open.append(window)
        window.cpu, window.last_ns, window.cgroup_id = cpu, time_ns, cgroup_id
        window.cpu_ns += cpu_ns
        if self._sums_cpus and (window.admitted or not self._filters):
            self._charge_cpu(cpu, cpu_ns, meter)
        if meter is None:
            self.gaps += self._events > 0
            return
        window.running_ns += meter.delta(RUNNING)
        for event in range(self._events):
            window.counts[event] += meter.count(event)

    def note(self, ring: Ring, time_ns: cython.longlong) -> cython.void:
        """Take in a record about a thread's life, or about lost records."""
        window: Window | None
        if ring.kind == _FORK:
            self._forked(ring, time_ns)
        elif ring.kind == _COMM:
            self._renamed(ring, time_ns)
        elif ring.kind == _EXIT:
            self._exited(ring, time_ns)
        elif ring.kind == _LOST:
            self.lost += ring.word(2) & 0xFFFFFFFF
            for window in self._by_slot:
                if window is not None and not window.ending:
                    window.comm, window.named_ns = None, 0  # a new name may be among them

    def gap(self, time_ns: cython.longlong) -> cython.void:
        """Records up to this time are lost: any thread may have run unseen."""
        self.gaps += 1
        self.gap_ns = max(self.gap_ns, time_ns)

    def begin(
        self,
        pid: cython.int,
        tid: cython.int,
        time_ns: cython.longlong,
        parent: cython.int,
        comm: str | None,
    ) -> cython.void:
        """A new thread, with its name or None."""
        window: Window = self._replace(pid, tid, time_ns)
        window.parent, window.comm = parent, comm

    def end(self, tid: cython.int) -> cython.void:
        """The thread is exiting. It stays listed a moment, for the slice in which it does so."""
        window: Window | None = self._by_tid.get(tid)
        if window is not None:
            window.ending = True

    def flush(self, now_ns: cython.longlong, unix_offset_ns: cython.longlong) -> cython.bint:
        """Refill the batch with the windows that are due. Returns whether any thread is busy."""
        window: Window
        slot: int
        kept: cython.Py_ssize_t = 0
        rows: cython.int = 0
        busy: cython.bint = False
        if now_ns - self._swept_ns >= _SECOND:
            self._sweep(now_ns)
        if self._filters_cgroups:
            self._names.forget()
        if self.batch.ended or self.batch.named:
            self.batch.clear()
        for slot in self._ended:
            if self.batch.threads.pop(slot, None):
                self.batch.ended.append(slot)
        self._ended.clear()

        for window in self._open:
            if not window.is_open:
                continue  # evicted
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
            identify: cython.bint = window.cpu_ns >= _BUSY and not window.ending
            identify &= not window.identified_ns or now_ns - window.identified_ns > _NAME_LIFE
            if (
                identify
                or self._filters_cgroups
                or not window.named_ns
                or now_ns - window.named_ns > _NAME_LIFE
            ):
                self._name(window, now_ns, identify)
            if window.admitted:
                self._write(window, rows, end_ns, unix_offset_ns)
                rows += 1
                busy |= full and window.pid != self._own_pid
                window.spent_ns += window.cpu_ns
                window.activity += window.cpu_ns
            window.is_open, window.start_ns, window.cpu_ns = False, end_ns, 0
        del self._open[kept:]
        self.batch.size = rows
        return busy

    def busiest(self, least_ns: int = PERIOD_NS) -> list[int]:
        """The processes that used this much CPU time since the last call, busiest first."""
        window: Window | None
        spent: Counter[int] = Counter()
        for window in self._by_slot:
            if window is not None and window.spent_ns:
                if not window.ending and window.pid != self._own_pid:
                    spent[window.pid] += window.spent_ns
                window.spent_ns = 0
        return [pid for pid, cpu_ns in spent.most_common() if cpu_ns >= least_ns]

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

    def _window(self, pid: cython.int, tid: cython.int, time_ns: cython.longlong) -> Window:
        window: Window | None = self._by_tid.get(tid)
        if window is None or window.pid != pid:
            return self._replace(pid, tid, time_ns)
        return window

    def _replace(self, pid: cython.int, tid: cython.int, time_ns: cython.longlong) -> Window:
        """Start the tid afresh in another slot; its earlier holder still gets its last sample."""
        self.end(tid)
        if not self._free:
            if len(self._by_slot) < self._capacity:
                self._free.append(len(self._by_slot))
                self._by_slot.append(None)
            else:
                self._evict()
        window: Window = Window(self._free.pop(), pid, tid, time_ns)
        self._by_tid[tid] = self._by_slot[window.slot] = window
        return window

    def _forked(self, ring: Ring, time_ns: cython.longlong) -> cython.void:
        pid: cython.int = cython.cast(cython.int, ring.word(1))
        tid: cython.int = cython.cast(cython.int, ring.word(2))
        known: Window | None = self._by_tid.get(tid)
        if tid <= 0 or (known is not None and known.born_ns > time_ns):
            return  # outside our PID namespace, or already met in a ring that was read later
        parent: cython.int = cython.cast(cython.int, ring.word(1) >> 32)
        creator: Window | None = self._by_tid.get(ring.word(2) >> 32)
        comm = creator.comm if creator is not None and parent != self._kthreadd else None
        self.begin(pid, tid, time_ns, parent, comm)

    def _exited(self, ring: Ring, time_ns: cython.longlong) -> cython.void:
        pid: cython.int = cython.cast(cython.int, ring.word(1))
        tid: cython.int = cython.cast(cython.int, ring.word(2))
        if tid > 0:
            window: Window = self._window(pid, tid, time_ns)
            if not (window.executed and self._names.proc.is_alive(pid, tid)):
                window.ending = True

    def _renamed(self, ring: Ring, time_ns: cython.longlong) -> cython.void:
        pid: cython.int = cython.cast(cython.int, ring.word(1))
        tid: cython.int = cython.cast(cython.int, ring.word(1) >> 32)
        other: Window | None
        if tid <= 0:
            return
        window: Window = self._window(pid, tid, time_ns)
        if ring.misc & _EXEC:
            parent: cython.int = window.parent
            window = self._replace(pid, tid, time_ns)
            window.parent, window.executed = parent, True
        elif tid == pid:
            for other in self._by_slot:
                if other is not None and other.pid == pid:
                    other.named_ns = 0
        # A kernel thread's name is left to /proc, which tells it from a user's.
        window.comm = None if window.parent == self._kthreadd else decode_name(ring.text(2)[:15])
        window.named_ns = 0

    def _name(self, window: Window, now_ns: cython.longlong, identify: cython.bint) -> cython.void:
        before: Thread | None = window.thread
        if before and window.ending and window.comm in (None, before.comm):
            replaced: cython.bint = self._by_tid.get(window.tid) is not window
            if replaced or not (self._filters_cgroups and window.admitted):
                return  # /proc may by now describe the tid's next holder
        leader: Window | None = self._by_tid.get(window.pid)
        process = leader.comm if leader is not None else None
        thread, guessed = self._names.describe(
            window.pid,
            window.tid,
            window.comm,
            process,
            window.parent,
            window.cgroup_id,
            before,
            identify,
        )
        if identify:
            window.identified_ns = now_ns
        window.named_ns = now_ns
        if window.tid != window.pid or thread.comm == thread.process:
            window.comm = thread.comm
        if thread == before:
            return
        window.thread, window.admitted = thread, self._names.admits(thread, guessed)
        if window.admitted:
            self.batch.threads[window.slot] = thread
            self.batch.named.append(window.slot)
        elif self.batch.threads.pop(window.slot, None):
            self.batch.ended.append(window.slot)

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

    def _count(self, window: Window, event: cython.int) -> cython.double:
        """An event that the probe could not provoke may be dead: 0 is a gap until it counts."""
        if self._unproven >> event & 1:
            if not window.counts[event] > 0:
                return NAN
            self._unproven ^= 1 << event
        return window.counts[event]

    def _sweep(self, now_ns: cython.longlong) -> cython.void:
        window: Window | None
        self._swept_ns = now_ns
        self._names.forget()
        for window in self._by_slot:
            if window is not None:
                window.activity //= 2
                patience: cython.longlong = _WALL_LIMIT if window.ending else _DORMANT
                if not window.is_open and now_ns - window.last_ns > patience:
                    self._release(window)

    def _evict(self) -> cython.void:
        """Make room for many at once, so that a storm of forks costs one sort per many."""
        window: Window
        for window in sorted(filter(None, self._by_slot), key=_worth)[: self._capacity // 16 + 1]:
            self.evicted += _worth(window) >= 0
            self._release(window)

    def _release(self, window: Window) -> cython.void:
        if self._by_tid.get(window.tid) is window:
            del self._by_tid[window.tid]
        window.is_open = False
        self._by_slot[window.slot] = None
        self._free.append(window.slot)
        self._ended.append(window.slot)
