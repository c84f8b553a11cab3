"""Naming threads, and choosing by name which of them are reported."""

from collections.abc import Sequence
from typing import NamedTuple

from phased.batch import Thread
from phased.perf.procfs import Proc
from phased.perf.programs import identify as identify_program
from phased.sources.cgroup_ids import CgroupIds
from phased.system.patterns import CGROUP_FIELDS, NAME_FIELDS, Pattern, is_cut

UNKNOWN = "unknown"  # a thread that was gone before it could be asked its name


class Description(NamedTuple):
    thread: Thread
    guessed: tuple[str, ...] = ()  # the patterns' fields that it was too late to find out


class Names:
    def __init__(
        self, include: Sequence[str] = (), exclude: Sequence[str] = (), proc: Proc | None = None
    ) -> None:
        self._include = [Pattern.parse(text) for text in include]
        self._exclude = [Pattern.parse(text) for text in exclude]
        self._fields = {pattern.field for pattern in (*self._include, *self._exclude)}
        self.filters = bool(self._fields)
        self.filters_cgroups = not self._fields.isdisjoint(CGROUP_FIELDS)
        self.cgroup_ids: CgroupIds | None = None  # set by a sampler whose samples have them
        self.identifies_all = False  # every thread's program, and not only a busy one's
        self.unchecked = 0  # threads left out because `exclude` might have meant them
        self.proc = proc or Proc()
        self._cgroups: dict[int, str | None] = {}
        self._programs: dict[int, str] = {}

    def describe(
        self,
        pid: int,
        tid: int,
        comm: str | None,
        process: str | None,
        parent: int = 0,
        cgroup_id: int = 0,
        before: Thread | None = None,
        identify: bool = False,
    ) -> Description:
        """Complete what the kernel's records have told. 0 is an unknown parent or cgroup."""
        guessed: tuple[str, ...] = ()
        if comm is None:
            stat = self.proc.stat(pid, tid)
            if stat and stat.is_kernel:  # such as kworker/3:1-events
                return Description(Thread(pid, tid, stat.name, stat.name.partition("/")[0], "/"))
            comm = stat.name if stat else before.comm if before else UNKNOWN
            guessed = () if stat or before else NAME_FIELDS if tid == pid else ("thread",)
        if tid == pid:
            process = comm
            self._cgroups.pop(pid, None)  # a service is moved between its fork and its exec
            self._programs.pop(pid, None)
        elif process is None:
            stat = self.proc.stat(pid, pid)
            process = stat.name if stat else before.process if before else comm
            guessed += () if stat or before else ("comm",)
        cgroup = self._cgroup(pid)
        if cgroup is None and cgroup_id and self.cgroup_ids:
            cgroup = self.cgroup_ids.path(cgroup_id)
        if cgroup is None and before:
            cgroup = before.cgroup
        elif cgroup is None:
            cgroup, guessed = self._cgroup(parent) or "", guessed + CGROUP_FIELDS
        program = (self._program(pid) if identify else "") or (before.program if before else "")
        return Description(Thread(pid, tid, comm, process, cgroup, program), guessed)

    def admits(self, thread: Thread, guessed: Sequence[str] = ()) -> bool:
        """In doubt, a thread is excluded."""
        if not self.filters:
            return True
        whole = self.proc.whole_names(thread.pid, thread.process) if is_cut(thread.process) else []
        if self._include and not any(one.matches(thread, whole or ()) for one in self._include):
            return False
        if any(one.matches(thread, whole or ()) or one.encloses(thread) for one in self._exclude):
            return False
        doubtful = any(
            one.field in guessed or (whole is None and one.may_match(thread))
            for one in self._exclude
        )
        self.unchecked += doubtful
        return not doubtful

    def excludes_process(self, pid: int, name: str) -> bool:
        """Whether `exclude` now covers this living process as a whole."""
        if not self._exclude:
            return False
        thread = Thread(pid, pid, name, name, self.proc.cgroup(pid) or "")
        whole = (self.proc.whole_names(pid, name) if is_cut(name) else None) or ()
        patterns = (one for one in self._exclude if one.field != "thread")
        return any(one.matches(thread, whole) or one.encloses(thread) for one in patterns)

    def forget(self) -> None:
        """Drop what is cached: no record tells when a process moves to another cgroup."""
        self._cgroups.clear()
        self._programs.clear()

    def _program(self, pid: int) -> str:
        if pid not in self._programs:
            self._programs[pid] = identify_program(pid, self.proc.root)
        return self._programs[pid]

    def _cgroup(self, pid: int) -> str | None:
        if pid not in self._cgroups:
            self._cgroups[pid] = self.proc.cgroup(pid)
        return self._cgroups[pid]
