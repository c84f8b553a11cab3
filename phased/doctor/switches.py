"""What sampling adds to this machine's context switches, and whether that matters."""

import os
import re
import time
from collections.abc import Iterator

from phased.doctor.findings import Finding, Roots
from phased.perf.group import Counters
from phased.sources import switch_cost

_SECONDS = 0.3  # for measuring
_NOTICEABLE = 0.02  # of the machine


def cost(counters: Counters, per_cpu: bool, roots: Roots) -> Iterator[Finding]:
    rate = _switches_a_second(roots)
    alone_ns, added_ns = switch_cost.measure(counters, per_cpu, _SECONDS)
    yield judge(alone_ns, added_ns, rate if per_cpu else None, os.cpu_count() or 1)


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


def _switches_a_second(roots: Roots) -> float:
    def so_far() -> int:
        match = re.search(r"^ctxt (\d+)", roots.read("stat"), re.MULTILINE)
        return int(match[1]) if match else 0

    before, began = so_far(), time.monotonic()
    time.sleep(0.1)
    return (so_far() - before) / (time.monotonic() - began)
