"""`--protect`: the CPUs that must not be capped, because a chosen process may wake there."""

import contextlib
import os
from collections.abc import Collection, Sequence

from phased.batch import Thread
from phased.client import Forecasts
from phased.perf.procfs import Proc
from phased.sources.names import Names

_MOST_THREADS = 65536


class ProtectedProcesses:
    """A sample comes too late to spare a thread, so every CPU that it is allowed on is spared."""

    def __init__(self, patterns: Sequence[str], proc: Proc | None = None) -> None:
        self.patterns = patterns
        self.allowed: set[int] = set()  # by the affinities that `scan` found
        self._proc = proc or Proc()
        self._names = Names(exclude=patterns, proc=self._proc)
        self._seen: dict[int, set[int]] = {}  # by tid, the CPUs of its samples
        self._verdicts: dict[tuple[int, str, str], bool] = {}

    def cpus(self) -> set[int]:
        return self.allowed.union(*self._seen.values())

    def take(self, message: Forecasts) -> None:
        """For a process that is newer than the last scan, or is not on this machine's /proc."""
        for row in message.threads if self.patterns else ():
            key = row.pid, row.comm, row.process or row.comm
            if key not in self._verdicts:
                if len(self._verdicts) >= _MOST_THREADS:
                    self._verdicts.clear()
                self._verdicts[key] = self._matches(row.pid, row.tid, *key[1:])
            if self._verdicts[key] and len(self._seen) < _MOST_THREADS:
                self._seen.setdefault(row.tid, set()).add(row.cpu)

    def end(self, tids: Collection[int]) -> None:
        for tid in tids:
            self._seen.pop(tid, None)

    def scan(self) -> set[int]:
        """The CPUs that protected threads may run on. It reads all of /proc: use a thread."""
        cpus: set[int] = set()
        by_thread = any(text.lower().lstrip().startswith("thread") for text in self.patterns)
        for pid in self._proc.pids():
            if not (leader := self._proc.stat(pid, pid)):
                continue
            whole = self._matches(pid, pid, leader.name, leader.name)
            for tid in self._proc.tids(pid) if whole or by_thread else ():
                stat = self._proc.stat(pid, tid) if by_thread else leader
                if stat and self._matches(pid, tid, stat.name, leader.name):
                    with contextlib.suppress(OSError):
                        cpus |= os.sched_getaffinity(tid)
        return cpus

    def _matches(self, pid: int, tid: int, comm: str, process: str) -> bool:
        """As for `exclude`: what is in doubt, or inside a matching cgroup, matches."""
        cgroup = self._proc.cgroup(pid) if self._names.filters_cgroups else None
        return not self._names.admits(Thread(pid, tid, comm, process, cgroup or ""))
