"""Measuring what sampling adds to a context switch on this machine."""

import contextlib
import os
import re
import signal
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack

from phased.doctor.findings import Finding, Roots
from phased.perf.group import Counters, open_group
from phased.perf.trial import confined
from phased.sources.per_cpu import open_switches
from phased.sources.per_thread import open_switch_ring

_TRIPS = 200  # a round's, there and back: far too few to fill a ring, which would cost less
_ROUNDS, _FEWEST_ROUNDS, _SECONDS = 25, 5, 0.3
_NOTICEABLE = 0.02  # of the machine


def cost(counters: Counters, per_cpu: bool, roots: Roots) -> Iterator[Finding]:
    """Two processes pass a byte back and forth on one CPU, with and without a sampler by turns."""
    rate = _switches_a_second(roots)
    cpu = min(os.sched_getaffinity(0))
    rounds: list[tuple[float, float]] = []
    deadline = time.monotonic() + _SECONDS
    with confined(cpu), _partner() as (pid, there, back):
        while len(rounds) < (_ROUNDS if time.monotonic() < deadline else _FEWEST_ROUNDS):
            alone = _switch_ns(there, back)
            with ExitStack() as owner:
                _watch(owner, counters, cpu, () if per_cpu else (0, pid))
                rounds.append((alone, _switch_ns(there, back) - alone))
    alone, added = map(statistics.median, zip(*rounds, strict=True))
    yield judge(alone, max(added, 0), rate if per_cpu else None, os.cpu_count() or 1)


def judge(alone_ns: float, added_ns: float, rate: float | None, cpus: int) -> Finding:
    """`rate` is the machine's switches a second, if all of them are sampled."""
    summary = (
        f"sampling adds {added_ns / 1e3:.2f} µs to a context switch of {alone_ns / 1e3:.2f} µs"
    )
    if rate is None:
        return Finding("ok", f"{summary}, for watched threads only")
    share = added_ns * rate / 1e9 / cpus
    summary += f": {share:.2%} of this machine at its present {rate:,.0f} switches a second"
    if share < _NOTICEABLE:
        return Finding("ok", summary)
    fix = "Count fewer events, or watch less: cgroup, or pid with sampler = per-thread."
    return Finding("warning", summary, fix)


def _watch(owner: ExitStack, counters: Counters, cpu: int, tids: tuple[int, ...]) -> None:
    """Open what the per-thread sampler would on `tids` or, without any, the per-CPU one."""
    if not tids:
        group, memory = open_switches(owner, counters, False, cpu=cpu)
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


def _switches_a_second(roots: Roots) -> float:
    def so_far() -> int:
        match = re.search(r"^ctxt (\d+)", roots.read("stat"), re.MULTILINE)
        return int(match[1]) if match else 0

    before, began = so_far(), time.monotonic()
    time.sleep(0.1)
    return (so_far() - before) / (time.monotonic() - began)
