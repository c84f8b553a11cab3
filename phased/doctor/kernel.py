"""Checks of the kernel: what may be counted, what can be, and how much of it."""

import asyncio
import contextlib
import math
import re
import time
from collections.abc import Iterator
from dataclasses import replace

from phased.config.settings import Settings
from phased.daemon.pipeline import Pipeline
from phased.daemon.sampling import open_sampling
from phased.doctor.findings import Finding, Roots
from phased.errors import PhasedError
from phased.perf import probe
from phased.perf.events import IPC_EVENTS
from phased.perf.group import Counters
from phased.perf.pmu import miss_event, parse_cpus, under_hypervisor
from phased.perf.procfs import Proc
from phased.sources.per_cpu import LOCKED_PER_CPU, descriptors_per_cpu
from phased.sources.per_thread import LOCKED_PER_THREAD, SPARE_DESCRIPTORS, descriptors_per_thread

_CAP_IPC_LOCK, _CAP_SYS_PTRACE = 14, 19
_FIRST_PID_NAMESPACE = "pid:[4026531836]"  # PROC_PID_INIT_INO
_FEW_THREADS = 500  # a desktop session has about as many
_TRIAL_SECONDS = 0.25


def permissions(counters: Counters, machine: bool, roots: Roots) -> Iterator[Finding]:
    """For a user who may count something. `machine` says whether that is every thread."""
    if machine:
        yield Finding("ok", "may count every thread on the machine")
    else:
        mode = ", in user mode" * counters.user_only
        denial = PhasedError(probe.denied("count other users' threads", 0))
        yield Finding("warning", f"may count only your own processes{mode}", denial.fix)
        return
    with contextlib.suppress(OSError):
        if str((roots.proc / "self/ns/pid").readlink()) != _FIRST_PID_NAMESPACE:
            yield Finding(
                "warning",
                "this is a PID namespace, so threads outside it cannot be told apart",
                "Start the container with --pid=host, or hostPID: true.",
            )
    if Proc(str(roots.proc)).hides_processes() and not _capable(roots, _CAP_SYS_PTRACE):
        yield Finding(
            "warning",
            "/proc is mounted with hidepid, so other users' threads may go unnamed",
            "Run as root or with CAP_SYS_PTRACE, and without ProtectProc in a unit.",
        )


def pmu(counters: Counters, per_cpu: bool, roots: Roots) -> Iterator[Finding]:
    """`counters` is what the probe chose, after counting a known loop on each kind of core."""
    if counters.obstacle:
        if counters.taken:
            fix = "Stop other profilers. phased forecasts ipc as soon as the counters are free."
        elif under_hypervisor(roots.sys):
            fix = (
                "For ipc, have the hypervisor pass the PMU through (QEMU: -cpu host,pmu=on), or "
                "choose an instance type that has one."
            )
        else:
            fix = "For ipc, see what `dmesg | grep -i pmu` says."
        yield Finding("warning", f"{counters.obstacle}; the default metric is utilization", fix)
        return
    kinds = " and ".join(core.name for core in counters.cores)
    where = f" on {kinds}" if len(counters.cores) > 1 else ""
    summary = f"counts {', '.join(counters.events)}{where}; a known loop gives plausible counts"
    if (misses := miss_event(roots.sys)) not in counters.events:
        try:
            probe.choose_counters([misses, *IPC_EVENTS], per_cpu)
            summary += f"; {misses} is counted only if mpki or stall is asked for"
        except PhasedError as error:
            summary += f"; mpki and stall are unavailable: {Finding.of(error).summary}"
    yield Finding("ok", summary)


def sampling(settings: Settings) -> Iterator[Finding]:
    """The daemon's own start, with these settings, and a moment of its work."""
    try:
        yield asyncio.run(_try_sampling(settings))
    except PhasedError as error:
        yield Finding.of(error, fix="Change that setting.")


async def _try_sampling(settings: Settings) -> Finding:
    opened = open_sampling(replace(settings, series=(*settings.series, "thread")))
    with contextlib.closing(opened.source) as source:
        pipeline = Pipeline(source, opened.forecasters)
        known = gaps = 0

        def count() -> None:
            nonlocal known, gaps
            found = max(int((f.phase[: source.batch.size] >= 0).sum()) for f in opened.forecasters)
            known, gaps = known + found, gaps + source.batch.size - found

        def work() -> None:
            """So that even an idle machine has a thread to sample."""
            until = time.thread_time() + 0.004
            while time.thread_time() < until:
                pass

        pipeline.stages.append(count)
        pipeline.always.append(work)
        asyncio.get_running_loop().call_later(_TRIAL_SECONDS, pipeline.stop)
        await pipeline.run()
    what = f"{' and '.join(f.metric.name for f in opened.forecasters)} for {opened.watching}"
    if known:
        return Finding("ok", f"{known:,} samples of {what} in {_TRIAL_SECONDS} s")
    if gaps:
        fix = "Check that the metric's events happen at all, with `perf stat -e EVENT`."
        return Finding("warning", f"all {gaps} samples of {what} were gaps", fix)
    fix = "Unless those threads were asleep, check pid, cgroup, include and exclude."
    return Finding("warning", f"no samples of {what} in {_TRIAL_SECONDS} s", fix)


def limits(counters: Counters, per_cpu: bool, groups: int, roots: Roots) -> Iterator[Finding]:
    """`groups` is the number of rings that the per-CPU sampler opens on each CPU."""
    cpus = len(parse_cpus((roots.sys / "devices/system/cpu/online").read_text()))
    descriptors = _limit(roots, "open files", hard=True) - SPARE_DESCRIPTORS
    lockable = math.inf
    if not _capable(roots, _CAP_IPC_LOCK) and roots.read("sys/kernel/perf_event_paranoid") != "-1":
        allowance = 1024 * int(roots.read("sys/kernel/perf_event_mlock_kb") or 0)
        lockable = cpus * allowance + _limit(roots, "locked memory", hard=False)
    more_files = "Raise `ulimit -Hn`, or LimitNOFILE in the unit."
    more_memory = "Raise `ulimit -l` or kernel.perf_event_mlock_kb, or grant CAP_IPC_LOCK."

    if not per_cpu:
        room, what, fix = min(
            (max(descriptors // descriptors_per_thread(counters), 1), "descriptors", more_files),
            (lockable / LOCKED_PER_THREAD, "locked memory", more_memory),
        )
        summary = f"{what} for {int(room):,} threads at a time"
        if room >= _FEW_THREADS:
            yield Finding("ok", summary)
        else:
            yield Finding("warning", f"{summary}; beyond that the least active are left out", fix)
        return
    files = cpus * groups * descriptors_per_cpu(counters)
    memory = cpus * groups * LOCKED_PER_CPU
    if descriptors < files:
        needed = files + SPARE_DESCRIPTORS
        most = descriptors + SPARE_DESCRIPTORS
        summary = f"{cpus} CPUs need {needed:,} descriptors, but the limit is {most:,.0f}"
        yield Finding("failure" if most <= files else "warning", summary, more_files)
    if lockable < memory:
        summary = f"rings want {memory >> 10:,} KiB locked, but the limit is {lockable / 1024:,.0f}"
        yield Finding("warning", f"{summary}; smaller ones lose records sooner", more_memory)
    if descriptors >= files and lockable >= memory:
        yield Finding(
            "ok", f"enough descriptors and locked memory for {cpus} CPU{'s' * (cpus > 1)}"
        )


def _limit(roots: Roots, name: str, *, hard: bool) -> float:
    match = re.search(rf"^Max {name} +(\S+) +(\S+)", roots.read("self/limits"), re.M)
    text = match[2 if hard else 1] if match else ""
    return int(text) if text.isdigit() else math.inf


def _capable(roots: Roots, capability: int) -> bool:
    match = re.search(r"^CapEff:\s*(\w+)", roots.read("self/status"), re.M)
    return bool(match and int(match[1], 16) >> capability & 1)
