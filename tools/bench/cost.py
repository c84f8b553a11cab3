"""The whole daemon, with default settings, beside `perf stat -I 10 --per-thread`. Run as root."""

import contextlib
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from tools.bench.figure import Figure
from tools.bench.processes import cpu_percent, rate, wakeups
from tools.loads import Load
from tools.machines import Daemon, Mosquitto, program

SETTLE, SECONDS = 3, 5


@contextlib.contextmanager
def perf_stat(pid: int) -> Iterator[int]:
    command = [program("perf"), "stat", "-I", "10", "--per-thread", "-p", str(pid)]
    with subprocess.Popen([*command, "-o", "/dev/null"]) as perf:
        try:
            yield perf.pid
            if perf.poll():
                raise ChildProcessError("perf stat failed")
        finally:
            perf.kill()


def daemon_cpu(*arguments: object) -> float:
    with Daemon(*arguments) as daemon:
        time.sleep(SETTLE)
        return cpu_percent(daemon.pid, SECONDS)


def against_perf(what: str, most: float, *habits: object) -> tuple[Figure, float]:
    with Load(*habits) as load:
        ours = daemon_cpu()
        with perf_stat(load.pid) as perf:
            time.sleep(1)
            theirs = cpu_percent(perf, SECONDS)
    peer = f"{ours:.2f}% of a core against {theirs:.2f}%"
    return Figure(f"CPU, {what}", ours / theirs, "× perf", peer, at_most=most), theirs


def cpu() -> Iterator[Figure]:
    yield against_perf("one busy thread", 1, "busy", 1)[0]
    figure, perf = against_perf("one busy thread among 1,000 asleep", 0.2, "busy", 1, "sleep", 1000)
    yield figure
    with Load("busy", 1, "sleep", 10_000):
        ours = daemon_cpu()
    peer = f"{ours:.2f}% of a core against perf's {perf:.2f}% for 1,000"
    yield Figure(
        "CPU, one busy thread among 10,000 asleep", ours / perf, "× perf", peer, at_most=0.2
    )
    yield against_perf("200 threads that wake every 10 ms", 0.5, "wake", 200)[0]


def switch_ns(watcher: str) -> int:
    """Both watchers are in place before the threads start switching."""
    with contextlib.ExitStack() as stack:
        if watcher == "phased":
            stack.enter_context(Daemon())
        elif watcher == "counting":
            stack.enter_context(Daemon("--metric", "page-faults/task-clock"))
        load = stack.enter_context(Load("trips", 100_000))
        if watcher == "perf":
            stack.enter_context(perf_stat(load.pid))
        return int(load.process.communicate()[0])


def switches() -> Iterator[Figure]:
    """Without a PMU the default has no counter to read at a switch, so one with is timed too."""
    rounds = [[switch_ns(w) for w in ("", "perf", "phased", "counting")] for _ in range(9)]
    alone, perf, *ours = (statistics.median(times) for times in zip(*rounds, strict=True))
    for what, ns in zip(("", ", counting page faults"), ours, strict=True):
        peer = f"{ns - alone:.0f} ns against {perf - alone:.0f} ns, on top of {alone:.0f} ns"
        ratio = (ns - alone) / (perf - alone)
        yield Figure(f"time added to a context switch{what}", ratio, "× perf", peer, at_most=1)


def interrupts() -> int:
    lines = Path("/proc/interrupts").read_text().splitlines()[1:]
    return sum(int(word) for line in lines for word in line.split()[1:] if word.isdigit())


def idle() -> Iterator[Figure]:
    alone = rate(interrupts, SECONDS)
    with Daemon() as daemon:
        time.sleep(SETTLE)
        yield Figure("idle machine: CPU", cpu_percent(daemon.pid, SECONDS), "% core", at_most=0.5)
        woken = rate(lambda: wakeups(daemon.pid), SECONDS)
        yield Figure("idle machine: wake-ups", woken, "/s", at_most=20)
        added = rate(interrupts, SECONDS) - alone
    yield Figure("idle machine: interrupts added, on all CPUs", added, "/s", f"{alone:.0f} without")


def mqtt() -> Iterator[Figure]:
    with Mosquitto() as broker, Load("busy", 64):
        added = daemon_cpu("--mqtt", broker.url) - daemon_cpu()
    yield Figure("CPU added by MQTT, 64 busy threads on this machine", added, "% core", at_most=5)


def figures() -> Iterator[Figure]:
    for part in (cpu, switches, idle, mqtt):
        yield from part()
