"""The daemon against the real kernel."""

import os
import resource
import subprocess
import sys
import textwrap
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from phased.batch import CPU_TIME
from phased.errors import PhasedError
from phased.perf import probe
from phased.traces.counters import stream_counters
from tools import loads
from tools.machines import wait_for


def recorded(path, event):
    """The event's total for each thread in a recording."""
    totals, threads = Counter(), {}
    with stream_counters(path) as file:
        column = file.events.index(event)
        for block in file.blocks:
            changes = list(block.changes)
            for row, slot in enumerate(block.slot):
                while changes and changes[0].row <= row:
                    threads.update([changes.pop(0)[1:]])
                totals[threads[slot].tid] += block.counts[row, column]
            threads.update(change[1:] for change in changes)
    return totals


def so_far(path, event):
    """The same while it is being written."""
    try:
        return recorded(path, event)
    except PhasedError:  # it has no samples yet
        return Counter()


def gated(script):
    """A Python command that keeps just busy enough to be seen, until its input has ended."""
    wait = "import select\nwhile not select.select([0], [], [], 0.005)[0]: pass\n"
    return [sys.executable, "-Sc", wait + textwrap.dedent(script)]


def stolen_ns():
    """Time that the hypervisor kept, which perf's clocks include and the scheduler's do not."""
    ticks = int(Path("/proc/stat").read_text().split()[8])
    return ticks * 1e9 / os.sysconf("SC_CLK_TCK")


@pytest.mark.parametrize("metric", ["utilization", "page-faults/task-clock"])
@pytest.mark.alone
def test_cpu_time_agrees_with_the_scheduler_s(daemon, load, target, metric, tmp_path):
    running = daemon(*target, "--metric", metric, "--record", tmp_path / "r")
    stolen = stolen_ns()
    work = load("after", 200, "busy", 1, "duty", 60)
    wait_for(lambda: sorted(work.cpu_ns().values())[1] > 1e9)
    work.freeze()
    stolen = stolen_ns() - stolen
    expected = {tid: ns for tid, ns in work.cpu_ns().items() if tid != work.pid}
    least = Counter({tid: 0.98 * ns for tid, ns in expected.items()})
    wait_for(lambda: so_far(tmp_path / "r", CPU_TIME) >= least, "the last samples")
    assert running.stop() == 0
    counted = recorded(tmp_path / "r", CPU_TIME)
    assert len(expected) == 2
    for tid, ns in expected.items():
        assert -0.02 * ns <= counted[tid] - ns <= 0.02 * ns + stolen


@pytest.mark.alone
def test_counts_agree_with_the_kernel_s(daemon, target, tmp_path):
    running = daemon(*target, "--metric", "page-faults/task-clock", "--record", tmp_path / "r")
    script = """
        import mmap
        for _ in range(200):
            with mmap.mmap(-1, 1000 * mmap.PAGESIZE) as memory:
                memory[:: mmap.PAGESIZE] = bytes(1000)
    """
    with subprocess.Popen(gated(script), stdin=subprocess.PIPE) as process:
        pid = process.pid
        wait_for(lambda: so_far(tmp_path / "r", CPU_TIME)[pid], "its first sample")
        process.stdin.close()
        faults = os.wait4(pid, 0)[2].ru_minflt
    wait_for(lambda: so_far(tmp_path / "r", "page-faults")[pid] > 0.98 * faults, "its last")
    running.stop()
    assert faults > 200_000
    assert recorded(tmp_path / "r", "page-faults")[pid] == pytest.approx(faults, rel=0.02)


@pytest.mark.pmu
@pytest.mark.alone
def test_hardware_counts_agree_with_perf_stat(daemon, program, target, tmp_path):
    counters = probe.choose_counters()
    if counters.no_pmu:
        pytest.skip(counters.no_pmu)
    running = daemon(*target, "--record", tmp_path / "r")
    script = "import os; print(os.getpid()); sum(range(200_000_000))"
    perf = [program("perf"), "stat", "-x,", "-e", "instructions,cycles", "--no-scale"]
    done = subprocess.run([*perf, sys.executable, "-Sc", script], capture_output=True, text=True)
    with subprocess.Popen(gated(""), stdin=subprocess.PIPE) as later:  # samples come in order
        wait_for(lambda: so_far(tmp_path / "r", CPU_TIME)[later.pid], "the last samples")
    running.stop()
    lines = [line.split(",") for line in done.stderr.splitlines()]
    for event in ("instructions", "cycles"):
        expected = sum(int(f[0]) for f in lines if f[0].isdigit() and event in f[2])
        assert recorded(tmp_path / "r", event)[int(done.stdout)] == pytest.approx(
            expected, rel=0.03
        )


@pytest.mark.alone
def test_short_lived_threads_are_seen_by_name(stream, load, target):
    seen = stream(*target)
    tids = load("after", 100, "brief", 50, wait=False).ready()
    seen.wait(3, pid=load("busy", 1).pid)  # messages come in order
    missed = set(tids) - {row["tid"] for row in seen.rows(comm="brief")}
    # The per-thread sampler has to get a CPU, and attach, within a thread's 20 ms.
    assert len(missed) <= (5 if "per-thread" in target else 0)


@pytest.mark.alone
def test_a_thread_that_was_running_before_the_start_is_seen(stream, load, target):
    work = load("busy", 1)
    rows = stream(*target, "--metric", "utilization").wait(50, pid=work.pid)
    assert all(0 < row["value"] <= 1 for row in rows)
    assert np.median([row["value"] for row in rows]) > 0.2
    assert {row["cpu"] for row in rows} <= os.sched_getaffinity(0)


def test_children_are_followed_through_exec_and_strangers_are_not(stream, load, sampler):
    load("name", "stranger", "busy", 1)
    script = f"(sh -c '{loads.executable()} name deep busy 1'; true) & wait"
    seen = stream(*sampler, "--", "sh", "-c", script)
    seen.wait(10, comm="deep")
    assert {row["comm"] for row in seen.rows()} <= {"sh", "load", "deep"}


def test_exec_starts_a_thread_afresh(stream, target):
    seen = stream(*target)
    script = """
        import os, threading
        sum(range(5_000_000))
        count = "i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done"
        threading.Thread(target=os.execv, args=("/bin/sh", ["sh", "-c", count])).start()
    """
    with subprocess.Popen(gated(script), stdin=subprocess.PIPE) as process:
        seen.wait(pid=process.pid)
        process.stdin.close()
        seen.wait(5, pid=process.pid, comm="sh")
    rows = seen.rows(pid=process.pid, comm="sh")
    assert {row["tid"] for row in rows} == {process.pid}
    assert rows[0]["predictors"]["smm"] == rows[0]["value"], "it has no history"


def test_a_command_keeps_its_environment_limits_and_exit_status(daemon, monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    script = "echo ${OPENBLAS_NUM_THREADS-unset} $(ulimit -n); grep NoNew /proc/self/status; exit 7"
    limit = ["prlimit", "--nofile=500:"]
    running = daemon("--", "sh", "-c", script, prefix=limit, wait=False)
    assert running.wait() == 7
    ours = next(s for s in Path("/proc/self/status").read_text().splitlines() if "NoNew" in s)
    assert running.stdout.splitlines() == ["unset 500", ours]


def test_a_command_does_not_start_if_the_daemon_cannot(daemon, tmp_path):
    running = daemon(
        "--metric", "a/b", "--", "touch", tmp_path / "ran", stdout=subprocess.PIPE, wait=False
    )
    running.process.communicate(timeout=30)  # until the held command has closed the pipe too
    assert running.wait() == 1
    assert not (tmp_path / "ran").exists()


def test_the_daemon_ends_with_the_process_that_it_watches(daemon, load, sampler):
    work = load("busy", 1)
    running = daemon(*sampler, "--pid", work.pid)
    work.close()
    assert running.wait() == 0


def test_without_a_pmu_the_metric_is_utilization_and_ipc_is_refused(daemon):
    no_pmu = probe.choose_counters().no_pmu
    running = daemon("--no-classify", "--pid", os.getpid())
    scrape = running.scrape_until(lambda s: s.select("phased_observed"))
    metrics = {s.labels["metric"] for s in scrape.samples if "metric" in s.labels}
    assert metrics == {"utilization" if no_pmu else "ipc"}
    assert running.stderr.count("utilization, not ipc") == bool(no_pmu)
    refused = daemon("--metric", "ipc", "--duration", 0.1, wait=False)
    assert refused.wait() == bool(no_pmu)
    assert (no_pmu or "forecasting ipc") in refused.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--pid", 4_194_303], "there is no running process 4194303"),
        (["--pid", 1, "--replay", "x"], "--replay and --pid cannot be combined"),
        (["--replay", "/nonexistent"], "/nonexistent"),
        (["--metric", "cycels/instructions"], "Did you mean cycles?"),
        (["--max", "mpki=3"], "max is set for mpki"),
        (["--record", "/nonexistent/r"], "cannot record to /nonexistent/r"),
        (["--mqtt", "127.0.0.1:1", "--mqtt-password-file", "/nonexistent"], "MQTT password"),
        (["--", "no-such-program"], "cannot run no-such-program"),
    ],
)
def test_a_mistake_gets_one_message(daemon, arguments, message):
    running = daemon(*arguments, wait=False)
    assert running.wait() == 1
    assert running.stderr.count("phased: ") == 1
    assert message in running.stderr


def test_an_idle_daemon_ticks_slowly_and_sleepers_cost_nothing(daemon, load, sampler):
    running = daemon(*sampler, "--pid", load("sleep", 200).pid)
    pages = [running.scrape()]  # each is renewed after a second, and the first ticks are fast
    for _ in range(2):
        began, ticks = time.monotonic(), pages[-1].total("phased_ticks_total")
        pages.append(running.scrape_until(lambda s, n=ticks: s.total("phased_ticks_total") > n))
    scrape = pages[-1]
    assert scrape.total("phased_ticks_total") - ticks < 25 * max(time.monotonic() - began, 1)
    assert scrape.total("phased_samples_total") == scrape.total("phased_threads") == 0


def test_the_daemon_keeps_only_the_capabilities_that_it_needs(daemon, whole_machine):
    status = Path(f"/proc/{daemon().pid}/status").read_text()
    effective = int(status.split("CapEff:")[1].split()[0], 16)
    dac_override, dac_read_search, ipc_lock, sys_ptrace, perfmon = 1, 2, 14, 19, 38
    held = {bit for bit in range(64) if effective >> bit & 1}
    assert held <= {dac_override, dac_read_search, ipc_lock, sys_ptrace, perfmon}


@pytest.mark.parametrize("limit", ["descriptors", "locked memory"])
def test_at_a_limit_the_most_active_threads_are_watched(stream, load, limit):
    # What one user may lock in rings, whatever the limit, is 516 KiB a CPU; a thread takes 16.
    threads = 100 + 33 * os.cpu_count()
    unlocked = ["setpriv", "--bounding-set=-ipc_lock"] if os.geteuid() == 0 else []
    prefix = (
        ["prlimit", "--nofile=200"] if limit == "descriptors" else ["prlimit", "--memlock=262144"]
    )
    work = load("sleep", threads, "name", "late", "busy", 1)
    seen = stream(
        "--no-classify", "--sampler", "per-thread", "--pid", work.pid, prefix=[*unlocked, *prefix]
    )
    seen.wait(10, comm="late")
    scrape = seen.daemon.scrape_until(lambda s: s.total("phased_threads_evicted_total"))
    assert 0 < scrape.total("phased_threads_unwatched_total") <= threads + 1
    assert seen.daemon.stderr.count(f"out of {limit.replace('descriptors', 'file desc')}") == 1
    assert resource.prlimit(seen.daemon.pid, resource.RLIMIT_NOFILE)[0] > scrape.total(
        "process_open_fds"
    )
