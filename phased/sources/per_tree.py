"""Sampling some processes and their descendants from the whole machine's rings.

Those hold every fork, so each descendant is counted from its first instruction, whatever it runs.
"""

from asyncio import AbstractEventLoop
from collections.abc import Collection

from phased.perf.group import Counters
from phased.sources.cpu_decoder import CpuDecoder
from phased.sources.names import Names
from phased.sources.per_cpu import PerCpu
from phased.sources.targets import Targets, process_of


class PerTree(PerCpu):
    def __init__(
        self,
        loop: AbstractEventLoop,
        counters: Counters,
        names: Names,
        max_threads: int,
        pids: Collection[int] = (),
        held: int | None = None,
    ) -> None:
        """Watch `pids`, or `held` from its exec on."""
        self._targets = Targets({process_of(pid, names.proc) for pid in pids}, names.proc)
        self._held, self._lost = held, 0
        super().__init__(loop, counters, names, max_threads)
        self._tick = self._tick_tree
        if pids:
            self._targets.scan()  # after the rings are open, so that no fork falls in between

    def _make_decoder(self) -> CpuDecoder:
        return CpuDecoder(self._windows, self._names.cgroup_ids, self._targets, self._held or 0)

    def _tick_tree(self) -> None:
        # Asked before the rings are read: the last to end may just have forked. A command's end is
        # for its parent to tell.
        over = self._decoder.exited and not self._held and not self._targets.any_alive()
        self._decoder.tick()
        self.finished = over and not self._targets.any_alive()

    def _upkeep(self) -> None:
        super()._upkeep()
        ended = self._targets.ended()
        self._decoder.drain()
        # Forks may be among lost records, or the command's exec.
        if self._windows.threads.lost != self._lost:
            self._lost = self._windows.threads.lost
            if self._held and not self._targets.members:
                self._targets.add(self._held)
            self._targets.scan()
        self._targets.drop(ended)
        self._decoder.exited = bool(ended) or not self._targets.members
