"""Which processes are watched, according to /proc and to the kernel's records of forks."""

import os
from collections.abc import Collection

from phased.errors import PhasedError
from phased.perf.procfs import Proc


def process_of(tid: int, proc: Proc) -> int:
    """The running process that a pid or tid from the user stands for."""
    pid = proc.leader(tid) or tid  # /proc may hide it
    if proc.has_ended(pid):
        raise PhasedError(f"there is no running process {tid}.")
    return pid


class Targets:
    """Some processes and their descendants or, if `roots` is None, all of this user's."""

    def __init__(self, roots: Collection[int] | None, proc: Proc) -> None:
        self.rooted = roots is not None
        self.members = set(roots or ())
        self._proc = proc
        self._judged = set(self.members)
        self._unsure = set(self.members)  # may have threads that no record has announced
        self._strangers: dict[int, list[tuple[int, int]]] = {}  # others' recent forks, by parent

    def add(self, pid: int) -> None:
        """The process is new or has a new thread, which ran unwatched for a moment."""
        self.members.add(pid)
        self._judged.add(pid)
        self._unsure.add(pid)

    def forked(self, pid: int, parent: int, time_ns: int) -> None:
        """Take in any new process on the machine."""
        if parent not in self.members:
            self.members.discard(pid)  # its pid's last holder
            self._strangers.setdefault(parent, []).append((pid, time_ns))
            return
        self.members.add(pid)
        for child, born_ns in self._strangers.pop(pid, ()):
            if born_ns > time_ns:  # its record was in a ring that was read sooner
                self.forked(child, pid, born_ns)

    @property
    def unsure(self) -> bool:
        return bool(self._unsure)

    def scan(self) -> list[tuple[int, int]]:
        """Look for members in /proc. Returns the pid and tid of every thread that may be new."""
        alive = self._proc.pids()
        self.members -= {pid for pid in self.members - alive if self._proc.has_ended(pid)}
        self._unsure |= self._join(alive - self._judged)
        self._judged = alive
        threads = [(pid, tid) for pid in self._unsure for tid in sorted(self._proc.tids(pid))]
        self._unsure = set()
        return threads

    def ended(self) -> set[int]:
        """The members that have ended. `drop` them once their last records are in."""
        return set(filter(self._proc.has_ended, self.members))

    def drop(self, pids: set[int]) -> None:
        self.members -= pids
        self._strangers.clear()

    def any_alive(self) -> bool:
        return not all(map(self._proc.has_ended, self.members))

    def _join(self, pids: set[int]) -> set[int]:
        """Make members of those that belong, and return them."""
        if self.rooted:
            joined = self._proc.descendants(self.members, pids)
        else:
            joined = {pid for pid in pids if self._proc.owner(pid) == os.getuid()}
        self.members |= joined
        return joined
