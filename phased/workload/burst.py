"""One burst of sampling: timers on a process's busiest threads, until a window is full."""

import contextlib
import select
import time
from collections.abc import Container

import numpy as np

from phased.perf.procfs import Proc
from phased.workload import processes
from phased.workload.features import Addresses
from phased.workload.sampling import Hit, Tap, open_timer

_THREADS = 4  # sampled at once
# The kernel stops and restarts a thread's timer at each switch, which can take 3 µs.
_SHORTEST_RUN_NS, _FEW_RUNS = 100_000, 100
_SCAN_SHARE = 0.0005  # of a core, for looking through one process's threads


class Threads:
    """Finds a process's busiest threads, and looks the less often the more there are."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._busiest: list[int] = []
        self._ticks: dict[int, int] = {}  # each one's user time at the last look, if it had any
        self._runs: dict[int, tuple[int, int]] = {}  # of the busiest, at the last look
        self._next_look = 0.0

    def busiest(self) -> list[int]:
        if time.monotonic() >= self._next_look:
            started = time.thread_time()
            self._busiest = self._calm(self._look())
            self._next_look = time.monotonic() + (time.thread_time() - started) / _SCAN_SHARE
        return self._busiest

    def _calm(self, tids: list[int]) -> list[int]:
        """Those that have not been switching too often to be worth a timer."""
        before, self._runs = self._runs, {tid: Proc().runs(self._pid, tid) for tid in tids}
        calm = []
        for tid, (cpu_ns, runs) in self._runs.items():
            earlier_ns, earlier_runs = before.get(tid, (0, 0))
            runs -= earlier_runs
            if runs < _FEW_RUNS or cpu_ns - earlier_ns >= _SHORTEST_RUN_NS * runs:
                calm.append(tid)
        return calm

    def _look(self) -> list[int]:
        tids = processes.threads(self._pid)
        if len(tids) <= _THREADS:
            return tids
        now = {tid: processes.activity(self._pid, tid) for tid in tids}
        tids.sort(key=lambda t: (now[t][0], now[t][1] - self._ticks.get(t, 0)), reverse=True)
        self._ticks = {tid: ticks for tid, (_, ticks) in now.items() if ticks}
        return tids[:_THREADS]


class Burst:
    """Its timers wake `poller` when they have samples worth reading."""

    def __init__(self, pid: int, threads: Threads, size: int, poller: select.epoll) -> None:
        self.started = time.monotonic()
        self._pid, self._threads, self._size, self._poller = pid, threads, size, poller
        self._taps: dict[int, Tap] = {}  # by tid
        self._hits: list[Hit] = []

    def aim(self) -> None:
        """Move the timers to the threads that are busiest now."""
        tids = self._threads.busiest()
        for tid in self._taps.keys() - tids:
            self._release(tid)
        for tid in set(tids) - self._taps.keys():
            share = -(-self._size // len(tids))
            with contextlib.suppress(ProcessLookupError):
                tap = Tap(open_timer(tid, wake_after=share), samples=1 << share.bit_length())
                self._taps[tid] = tap
                self._poller.register(tap.fd, select.EPOLLIN)

    @property
    def filled(self) -> float:
        return min(1, len(self._hits) / self._size)

    def release_ended(self, ended: Container[int]) -> bool:
        """Drop the timers with these descriptors. Returns whether there were any."""
        tids = [tid for tid, tap in self._taps.items() if tap.fd in ended]
        for tid in tids:
            self._release(tid)
        return bool(tids)

    def window(self) -> Addresses | None:
        """The code addresses, once there are enough."""
        for tap in self._taps.values():
            self._hits += tap.read()
        if len(self._hits) < self._size:
            return None
        pointers = np.array([hit.pointer for hit in sorted(self._hits)], np.uint64)
        return processes.CodeMap.of(self._pid).locate(pointers)[: self._size]

    def close(self) -> None:
        for tid in list(self._taps):
            self._release(tid)

    def _release(self, tid: int) -> None:
        with contextlib.closing(self._taps.pop(tid)) as tap:
            self._hits += tap.read()
