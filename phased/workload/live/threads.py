"""Which of a process's threads are worth sampling, and how."""

import time
from typing import NamedTuple

from phased.perf.procfs import TICKS_PER_SECOND, Proc, Stat

_THREADS = 4  # sampled at once
# The kernel stops and restarts a thread's timer at each switch, which can take 3 µs.
_SHORTEST_RUN_NS, _FEW_RUNS = 100_000, 100
_LEAST_USER_SHARE = 0.1  # of a CPU; with less, timers on CPUs would run long for one window
_SCAN_SHARE = 0.0005  # of a core, for looking through one process's threads


class TimerTargets(NamedTuple):
    """Where timers belong."""

    tids: frozenset[int] = frozenset()
    cpus: frozenset[int] = frozenset()  # of the threads that switch too often for their own


class Threads:
    """Finds a process's busiest threads, and looks the less often the more there are."""

    def __init__(self, pid: int, proc: Proc | None = None) -> None:
        self._pid, self._proc = pid, proc or Proc()
        self._targets = TimerTargets()
        self._ticks: dict[int, int] = {}  # each one's user time at the last look, if it had any
        self._runs: dict[int, tuple[int, int]] = {}  # of the busiest, at the last look
        self._looked = self._next_look = 0.0

    def targets(self, now: float) -> TimerTargets:
        """`now` is monotonic, in seconds."""
        if now >= self._next_look:
            started = time.thread_time()
            self._targets = self._look(now - self._looked)
            self._looked = now
            self._next_look = now + (time.thread_time() - started) / _SCAN_SHARE
        return self._targets

    def _look(self, seconds: float) -> TimerTargets:
        stats = self._stats()
        gained = {tid: stat.user_ticks - self._ticks.get(tid, 0) for tid, stat in stats.items()}
        busiest = sorted(stats, key=lambda t: (stats[t].is_running, gained[t]))[-_THREADS:]
        known = self._runs.keys() & busiest  # only these gained their ticks since the last look
        restless = self._restless(busiest)
        self._ticks = {tid: stat.user_ticks for tid, stat in stats.items() if stat.user_ticks}
        user_seconds = sum(gained[tid] for tid in restless & known) / TICKS_PER_SECOND
        worthwhile = user_seconds >= _LEAST_USER_SHARE * seconds
        cpus = frozenset(stats[tid].cpu for tid in restless if worthwhile)
        return TimerTargets(frozenset(busiest) - restless, cpus)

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
