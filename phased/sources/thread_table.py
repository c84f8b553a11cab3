"""The threads that a sampler knows: their slots, their names, and when they begin and end."""

import cython
from cython.cimports.phased.batch import Batch
from cython.cimports.phased.perf.layout import PerEvent
from cython.cimports.phased.perf.ring import Ring
from cython.cimports.phased.sources.waiting import Waiting

from phased.batch import BUSY_NS, Thread
from phased.perf import abi
from phased.perf.procfs import decode_name
from phased.sources.names import Names

_SECOND = cython.declare(cython.longlong, 1_000_000_000)
_NAME_LIFE = cython.declare(cython.longlong, 10 * _SECOND)
_LAST_SLICE = cython.declare(cython.longlong, _SECOND // 10)  # may come this long after an exit
_DORMANT = cython.declare(cython.longlong, 60 * _SECOND)  # asleep this long, it is forgotten
_RECENT_MASK = cython.declare(cython.int, 1023)
_KTHREADD = 2  # in the first PID namespace

_LOST = cython.declare(cython.uint, abi.Record.LOST)
_COMM = cython.declare(cython.uint, abi.Record.COMM)
_EXIT = cython.declare(cython.uint, abi.Record.EXIT)
_FORK = cython.declare(cython.uint, abi.Record.FORK)
_EXEC = cython.declare(cython.uint, abi.MISC_COMM_EXEC)


class Window:
    """One thread between its birth or exec and its end, with the sums for its next sample.

    Times are CLOCK_MONOTONIC.
    """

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
        self.is_open = self.forked = self.executed = self.ending = self.admitted = False
        self.waiting = Waiting()
        self.comm: str | None = None
        self.thread: Thread | None = None


def _worth(window: Window) -> int:
    return -1 if window.ending and not window.is_open else window.activity + window.cpu_ns


class ThreadTable:
    """Keeps the batch's `threads`, `named` and `ended`."""

    def __init__(self, batch: Batch, names: Names) -> None:
        self._batch, self._capacity, self._names = batch, batch.capacity, names
        self._filters_cgroups = names.filters_cgroups
        self._identified_from_ns = 0 if names.identifies_all else BUSY_NS  # of a sample's CPU time
        stat = names.proc.stat(_KTHREADD, _KTHREADD)
        self._kthreadd = _KTHREADD if stat and stat.is_kernel else -1
        self._by_tid: dict[int, Window] = {}
        # In front of it, by a tid's low bits: every switch looks up a thread, and a key costs more.
        self._recent: list[Window | None] = [None] * (_RECENT_MASK + 1)
        self.by_slot: list[Window | None] = []
        self._free: list[int] = []
        self._ended: list[int] = []
        self.lost = self.evicted = self._swept_ns = 0

    def get(self, tid: cython.int) -> Window | None:
        window: Window | None = self._recent[tid & _RECENT_MASK]
        if window is None or window.tid != tid:
            window = self._recent[tid & _RECENT_MASK] = self._by_tid.get(tid)
        return window

    def find(self, pid: cython.int, tid: cython.int, time_ns: cython.longlong) -> Window:
        window: Window | None = self.get(tid)
        if window is None or window.pid != pid:
            return self._replace(pid, tid, time_ns)
        return window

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
            for window in self.by_slot:
                if window is not None and not window.ending:
                    window.comm, window.named_ns = None, 0  # a new name may be among them

    def begin(
        self,
        pid: cython.int,
        tid: cython.int,
        time_ns: cython.longlong,
        parent: cython.int,
        comm: str | None,
        forked: cython.bint,
    ) -> Window:
        """A thread, with its name or None. `forked` says that it has only just come to be."""
        window: Window = self._replace(pid, tid, time_ns)
        window.parent, window.comm, window.forked = parent, comm, forked
        if forked:
            window.waiting.begin(time_ns)
        return window

    def end(self, tid: cython.int) -> cython.void:
        """The thread is exiting. It stays listed a moment, for the slice in which it does so."""
        window: Window | None = self.get(tid)
        if window is not None:
            window.ending = True

    def tick(self, now_ns: cython.longlong) -> cython.void:
        """Start the next batch, with the threads that have ended since the last."""
        slot: int
        if now_ns - self._swept_ns >= _SECOND:
            self._sweep(now_ns)
        if self._filters_cgroups:
            self._names.forget()
        if self._batch.ended or self._batch.named:
            self._batch.clear()
        if self._ended:
            for slot in self._ended:
                if self._batch.threads.pop(slot, None):
                    self._batch.ended.append(slot)
            self._ended.clear()

    def name(self, window: Window, now_ns: cython.longlong) -> cython.void:
        """Before a sample: look up who the thread is and whether it is admitted, if that is due."""
        identify: cython.bint = window.cpu_ns >= self._identified_from_ns and not window.ending
        identify &= not window.identified_ns or now_ns - window.identified_ns > _NAME_LIFE
        stale: cython.bint = not window.named_ns or now_ns - window.named_ns > _NAME_LIFE
        if identify or stale or self._filters_cgroups:
            self._describe(window, now_ns, identify)

    def _replace(self, pid: cython.int, tid: cython.int, time_ns: cython.longlong) -> Window:
        """Start the tid afresh in another slot; its earlier holder still gets its last sample."""
        self.end(tid)
        if not self._free:
            if len(self.by_slot) < self._capacity:
                self._free.append(len(self.by_slot))
                self.by_slot.append(None)
            else:
                self._evict()
        window: Window = Window(self._free.pop(), pid, tid, time_ns)
        self._by_tid[tid] = self._recent[tid & _RECENT_MASK] = self.by_slot[window.slot] = window
        return window

    def _forked(self, ring: Ring, time_ns: cython.longlong) -> cython.void:
        pid: cython.int = cython.cast(cython.int, ring.word(1))
        tid: cython.int = cython.cast(cython.int, ring.word(2))
        known: Window | None = self.get(tid)
        if tid <= 0 or (known is not None and known.born_ns > time_ns):
            return  # outside our PID namespace, or already met in a ring that was read later
        parent: cython.int = cython.cast(cython.int, ring.word(1) >> 32)
        creator: Window | None = self.get(cython.cast(cython.int, ring.word(2) >> 32))
        comm = creator.comm if creator is not None and parent != self._kthreadd else None
        self.begin(pid, tid, time_ns, parent, comm, True).waiting.leave(time_ns, True)

    def _exited(self, ring: Ring, time_ns: cython.longlong) -> cython.void:
        pid: cython.int = cython.cast(cython.int, ring.word(1))
        tid: cython.int = cython.cast(cython.int, ring.word(2))
        if tid > 0:
            window: Window = self.find(pid, tid, time_ns)
            if not (window.executed and self._names.proc.is_alive(pid, tid)):
                window.ending = True

    def _renamed(self, ring: Ring, time_ns: cython.longlong) -> cython.void:
        pid: cython.int = cython.cast(cython.int, ring.word(1))
        tid: cython.int = cython.cast(cython.int, ring.word(1) >> 32)
        other: Window | None
        if tid <= 0:
            return
        window: Window = self.find(pid, tid, time_ns)
        if ring.misc & _EXEC:
            before: Window = window
            same_task: cython.bint = not before.ending  # or another thread took the leader's tid
            window = self._replace(pid, tid, time_ns)
            window.parent, window.executed = before.parent, True
            if same_task:
                window.waiting, window.forked = before.waiting, before.forked
        elif tid == pid:
            for other in self.by_slot:
                if other is not None and other.pid == pid:
                    other.named_ns = 0
        # A kernel thread's name is left to /proc, which tells it from a user's.
        window.comm = None if window.parent == self._kthreadd else decode_name(ring.text(2)[:15])
        window.named_ns = 0

    def _describe(
        self, window: Window, now_ns: cython.longlong, identify: cython.bint
    ) -> cython.void:
        before: Thread | None = window.thread
        if before and window.ending and window.comm in (None, before.comm):
            replaced: cython.bint = self.get(window.tid) is not window
            if replaced or not (self._filters_cgroups and window.admitted):
                return  # /proc may by now describe the tid's next holder
        leader: Window | None = self.get(window.pid)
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
            self._batch.threads[window.slot] = thread
            self._batch.named.append(window.slot)
        elif self._batch.threads.pop(window.slot, None):
            self._batch.ended.append(window.slot)

    def _sweep(self, now_ns: cython.longlong) -> cython.void:
        window: Window | None
        self._swept_ns = now_ns
        self._names.forget()
        for window in self.by_slot:
            if window is not None:
                window.activity //= 2
                patience: cython.longlong = _LAST_SLICE if window.ending else _DORMANT
                if not window.is_open and now_ns - window.last_ns > patience:
                    self._release(window)

    def _evict(self) -> cython.void:
        """Make room for many at once, so that a storm of forks costs one sort per many."""
        window: Window
        for window in sorted(filter(None, self.by_slot), key=_worth)[: self._capacity // 16 + 1]:
            self.evicted += _worth(window) >= 0
            self._release(window)

    def _release(self, window: Window) -> cython.void:
        if self.get(window.tid) is window:
            del self._by_tid[window.tid]
            self._recent[window.tid & _RECENT_MASK] = None
        window.is_open = False
        self.by_slot[window.slot] = None
        self._free.append(window.slot)
        self._ended.append(window.slot)
