"""Measuring what sampling adds to a context switch on this machine."""

import contextlib
import os
import signal
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from phased.perf.group import Counters, open_group
from phased.perf.procfs import Proc
from phased.perf.trial import confined
from phased.sources.per_cpu import open_switches
from phased.sources.per_thread import open_switch_ring

_TRIPS = 100  # a round's, there and back: far too few to fill a ring, which would cost less
_ROUNDS, _FEWEST_ROUNDS = 25, 3


class SwitchCost(NamedTuple):
    alone_ns: float
    added_ns: float


def measure(
    counters: Counters, per_cpu: bool, seconds: float, cgroup_ids: bool = False
) -> SwitchCost:
    """Two processes pass a byte back and forth on one CPU, with and without a sampler by turns."""
    own = Proc().stat(os.getpid(), os.getpid())
    cpu = own.cpu if own else min(os.sched_getaffinity(0))  # another may belong to real-time work
    rounds: list[tuple[float, float]] = []
    deadline = time.monotonic() + seconds
    with confined(cpu), _partner() as (pid, there, back):
        while len(rounds) < (_ROUNDS if time.monotonic() < deadline else _FEWEST_ROUNDS):
            alone = _switch_ns(there, back)
            with ExitStack() as owner:
                _watch(owner, counters, cpu, () if per_cpu else (0, pid), cgroup_ids)
                rounds.append((alone, _switch_ns(there, back) - alone))
    alone, added = map(statistics.median, zip(*rounds, strict=True))
    return SwitchCost(alone, max(added, 0))


def _watch(
    owner: ExitStack, counters: Counters, cpu: int, tids: tuple[int, ...], cgroup_ids: bool
) -> None:
    """Open what the per-thread sampler would on `tids` or, without any, the per-CPU one."""
    if not tids:
        group, memory = open_switches(owner, counters, cgroup_ids, cpu=cpu)
        owner.enter_context(memory)
        group.enable()
    for tid in tids:
        owner.enter_context(open_switch_ring(tid, counters))
        for core in counters.codes:
            open_group(owner, counters, core, tid=tid).enable()


def _switch_ns(there: int, back: int) -> float:
    began = time.perf_counter_ns()
    for _ in range(_TRIPS):
        os.write(there, b"!")
        os.read(back, 1)
    return (time.perf_counter_ns() - began) / (2 * _TRIPS)


@contextlib.contextmanager
def _partner() -> Iterator[tuple[int, int, int]]:
    """A process that echoes: its pid, and the descriptors to write to and to read from."""
    (its_input, there), (back, its_output) = os.pipe(), os.pipe()
    if not (pid := os.fork()):
        try:
            os.close(there)
            while os.write(its_output, os.read(its_input, 1)):
                pass
        finally:
            os._exit(0)
    try:
        yield pid, there, back
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        for fd in (its_input, there, back, its_output):
            os.close(fd)
