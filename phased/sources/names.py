"""Naming threads, and choosing by name which of them are reported."""

import fnmatch
import re
from collections.abc import Callable, Sequence

from phased import cgroups
from phased.batch import Thread
from phased.perf.procfs import Proc

_FIELDS: dict[str, Callable[[Thread], str]] = {
    "comm": lambda thread: thread.process,
    "thread": lambda thread: thread.comm,
    "unit": lambda thread: cgroups.unit(thread.cgroup),
    "container": lambda thread: cgroups.container(thread.cgroup),
    "cgroup": lambda thread: thread.cgroup,
}
UNKNOWN = "unknown"  # a thread that was gone before it could be asked its name


def _matcher(pattern: str) -> Callable[[Thread], bool]:
    """`GLOB` for the process name, or `FIELD:GLOB`. An empty field matches nothing."""
    field, colon, glob = pattern.partition(":")
    if not colon or field not in _FIELDS:
        field, glob = "comm", pattern
    get, match = _FIELDS[field], re.compile(fnmatch.translate(glob)).match
    return lambda thread: bool((text := get(thread)) and match(text))


class Names:
    def __init__(
        self, include: Sequence[str] = (), exclude: Sequence[str] = (), proc: Proc | None = None
    ) -> None:
        self._include = [_matcher(pattern) for pattern in include]
        self._exclude = [_matcher(pattern) for pattern in exclude]
        self._proc = proc or Proc()
        self._cgroups: dict[int, str | None] = {}

    def describe(
        self, pid: int, tid: int, comm: str | None, process: str | None, parent: int
    ) -> Thread:
        """Complete what the kernel's records have told. A parent of 0 is an unknown one."""
        if comm is None:
            stat = self._proc.stat(pid, tid)
            comm = stat.name if stat else UNKNOWN
            if stat and stat.is_kernel:
                return Thread(pid, tid, comm, comm.partition("/")[0], "/")  # kworker/3:1-events
        if tid == pid:
            process = comm
            self._cgroups.pop(pid, None)  # a service is moved between its fork and its exec
        elif process is None:
            stat = self._proc.stat(pid, pid)
            process = stat.name if stat else comm
        return Thread(pid, tid, comm, process, self._cgroup(pid) or self._cgroup(parent) or "")

    def admits(self, thread: Thread) -> bool:
        included = not self._include or any(match(thread) for match in self._include)
        return included and not any(match(thread) for match in self._exclude)

    def forget(self) -> None:
        """Drop what is cached: no record tells when a process moves to another cgroup."""
        self._cgroups.clear()

    def _cgroup(self, pid: int) -> str | None:
        if pid not in self._cgroups:
            self._cgroups[pid] = self._proc.cgroup(pid)
        return self._cgroups[pid]
