"""Which processes the per-thread sampler should be watching, according to /proc."""

import os
from collections.abc import Collection

from phased.perf.procfs import Proc


class Targets:
    """Some processes and their descendants or, given none, all of this user's."""

    def __init__(self, roots: Collection[int], proc: Proc) -> None:
        self.rooted = bool(roots)
        self._proc = proc
        self._members = set(roots)
        self._judged = set(roots)
        self._unsure = set(roots)  # may have threads that no record has announced

    def forked(self, pid: int) -> None:
        """The process is new or has a new thread, which ran unwatched for a moment."""
        self._members.add(pid)
        self._judged.add(pid)
        self._unsure.add(pid)

    @property
    def unsure(self) -> bool:
        return bool(self._unsure)

    def scan(self) -> list[tuple[int, int]]:
        """The pid and tid of every thread that may be new."""
        alive = self._proc.pids()
        self._members &= alive
        self._unsure |= self._join(alive - self._judged)
        self._judged = alive
        threads = [(pid, tid) for pid in self._unsure for tid in sorted(self._proc.tids(pid))]
        self._unsure = set()
        return threads

    def _join(self, pids: set[int]) -> set[int]:
        """Make members of those that belong, and return them."""
        if self.rooted:
            joined = self._proc.descendants(self._members, pids)
        else:
            joined = {pid for pid in pids if self._proc.owner(pid) == os.getuid()}
        self._members |= joined
        return joined
