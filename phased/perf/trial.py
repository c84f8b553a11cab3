"""Counting a known loop, to see whether a group gets onto the PMU and what its counts are worth."""

import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from phased.perf.events import CATALOGUE, IPC_EVENTS
from phased.perf.group import Counters, Group, open_group
from phased.perf.pmu import CoreType
from phased.perf.provoke import provoke

_PATIENCE_NS = 40_000_000  # several of the kernel's turns at multiplexing
_MOST_IPC, _MOST_GHZ = 16, 10


@dataclass(frozen=True)
class Trial:
    core: CoreType
    instructions: int  # that the loop has retired, at least
    enabled_ns: int
    running_ns: int
    counts: dict[str, int]  # of the events that this kind of core has

    @property
    def share(self) -> float:
        return self.running_ns / max(self.enabled_ns, 1)

    @property
    def dead(self) -> list[str]:
        """Events that the loop causes and that did not count, as when a hypervisor filters them."""
        return [
            n for n, c in self.counts.items() if not c and n in CATALOGUE and CATALOGUE[n].provoked
        ]

    def nonsense(self) -> str | None:
        """What is wrong with the counts. Some hypervisors accept the events and invent values."""
        instructions, cycles = (self.counts[name] for name in IPC_EVENTS)
        enough = instructions >= self.instructions * self.share
        if enough and instructions / _MOST_IPC <= cycles <= _MOST_GHZ * self.running_ns:
            return None
        return (
            f"the hardware counters give nonsense ({instructions} instructions and {cycles} cycles "
            f"for a loop of over {self.instructions} instructions in {self.running_ns} ns)"
        )


def trials(counters: Counters, cpu_wide: bool = False, patient: bool = True) -> list[Trial]:
    """One on each kind of core that this process may run on. Raises OSError.

    A CPU's groups go onto the PMU before a thread's, and take turns only with each other. So a
    trial on this thread gets the counters that are free, and a `cpu_wide` one gets what the per-CPU
    sampler would. A `patient` one waits for its turn.
    """
    done = []
    for core in counters.codes:
        cpu = min(filter(core.has, os.sched_getaffinity(0)), default=None)
        target = {"cpu": cpu} if cpu_wide and cpu is not None else {"tid": 0}
        with ExitStack() as owner:
            group = open_group(owner, counters, core, None, False, **target)
            if cpu is not None:
                with confined(cpu):
                    done.append(_count(group, counters, core, _PATIENCE_NS * patient))
    return done


def _count(group: Group, counters: Counters, core: CoreType, patience_ns: int) -> Trial:
    layout = struct.Struct(f"{3 + len(counters.events) + 1}Q")
    instructions = 0
    group.enable()
    while True:
        instructions += provoke()
        _, enabled, running, *values = layout.unpack(os.read(group.fd, layout.size))
        counts = {n: values[i] for i, n in enumerate(counters.events) if not group.absent >> i & 1}
        trial = Trial(core, instructions, enabled, running, counts)
        if enabled >= patience_ns or (trial.share > 1 / 8 and not trial.dead):
            return trial


@contextmanager
def confined(cpu: int) -> Iterator[None]:
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {cpu})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
