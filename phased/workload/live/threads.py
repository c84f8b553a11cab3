"""Which of a process's threads are worth sampling, and how."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from phased.perf.procfs import TICKS_PER_SECOND, Proc, Stat

_THREADS = 4  # sampled at once
# If those use less than this much of a CPU, as in a server's pool, more are sampled.
_POOL_SHARE, _POOL_THREADS = 0.5, 32
# The kernel stops and restarts a thread's timer at each switch, which can take 3 µs.
_SHORTEST_RUN_NS, _FEW_RUNS = 100_000, 100
_LEAST_USER_SHARE = 0.01  # of a CPU; with less, costly timers would run too long for one window
_KERNEL_SHARE, _FEW_TICKS = 0.9, 50  # of the CPU time of a process that keeps to the kernel
_SCAN_SHARE = 0.0005  # of a core, for looking through one process's threads


class BusyThreads(NamedTuple):
    quiet: frozenset[int] = frozenset()  # those that run long enough for a timer to cost little
    restless: frozenset[int] = frozenset()  # the others, if they are worth the cost
    cpus: frozenset[int] = frozenset()  # where the restless ones ran last


class Threads:
    """Finds a process's busiest threads, and looks the less often the more there are."""

    def __init__(self, pid: int, proc: Proc | None = None) -> None:
        self.keep_to_kernel = False  # so that samples of their own code come slowly, if at all
        self._pid, self._proc = pid, proc or Proc()
        self._busy = BusyThreads()
        self._ticks: dict[int, int] = {}  # each one's user time at the last look
        self._runs: dict[int, tuple[int, int]] = {}  # of the busiest, at the last look
        self._looked = self._next_look = 0.0

    def busiest(self, now: float) -> BusyThreads:
        """`now` is monotonic, in seconds."""
        if now >= self._next_look:
            started = time.thread_time()
            self._busy = self._look(now - self._looked)
            self._looked = now
            self._next_look = now + (time.thread_time() - started) / _SCAN_SHARE
        return self._busy

    def _look(self, seconds: float) -> BusyThreads:
        stats = self._stats()
        gained = {tid: stat.user_ticks - self._ticks.get(tid, 0) for tid, stat in stats.items()}
        known = self._ticks.keys()  # only these gained their ticks since the last look

        def user_share(tids: Iterable[int]) -> float:
            return sum(gained[tid] for tid in known & tids) / TICKS_PER_SECOND / seconds

        ranked = sorted(stats, key=lambda tid: (stats[tid].is_running, gained[tid]), reverse=True)
        busiest = ranked[:_THREADS]
        if user_share(busiest) < _POOL_SHARE:
            busiest += [tid for tid in ranked[_THREADS:_POOL_THREADS] if user_share([tid])]
        restless = self._restless(busiest)
        worthwhile = frozenset(restless if user_share(restless) >= _LEAST_USER_SHARE else ())
        self._ticks = {tid: stat.user_ticks for tid, stat in stats.items()}
        cpu_ticks = sum(stat.cpu_ticks for stat in stats.values())
        kernel_ticks = cpu_ticks - sum(self._ticks.values())
        self.keep_to_kernel = kernel_ticks > max(_FEW_TICKS, _KERNEL_SHARE * cpu_ticks)
        cpus = frozenset(stats[tid].cpu for tid in worthwhile)
        return BusyThreads(frozenset(busiest) - restless, worthwhile, cpus)

    def _stats(self) -> dict[int, Stat]:
        found = {tid: self._proc.stat(self._pid, tid) for tid in self._proc.tids(self._pid)}
        return {tid: stat for tid, stat in found.items() if stat}

    def _restless(self, tids: list[int]) -> set[int]:
        """Those that have run briefly and often, of their own accord or because of a neighbour."""
        before, self._runs = self._runs, {tid: self._proc.runs(self._pid, tid) for tid in tids}
        restless = set()
        for tid, (cpu_ns, runs) in self._runs.items():
            earlier_ns, earlier_runs = before.get(tid, (0, 0))
            runs -= earlier_runs
            if runs >= _FEW_RUNS and cpu_ns - earlier_ns < _SHORTEST_RUN_NS * runs:
                restless.add(tid)
        return restless
