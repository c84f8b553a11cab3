"""The frequency controller: from the end of a sample to the write, and what the model says."""

import bisect
import itertools
import json
import os
import select
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from phased.evaluation.frequency import simulate
from phased.forecast import DEFAULT_PREDICTOR
from phased.govern.inotify import Writes
from phased.govern.policy import choose
from tools import machines
from tools.bench.figure import Figure
from tools.bench.processes import cpu_seconds
from tools.machines.cpufreq import TABLE, Controller, Policy

SECONDS = 5
_MISSES = (10, 50, 65, 75, 80, 90)  # per 10,000 cycles: each calls for another frequency


def figures() -> Iterator[Figure]:
    for cpus, changing in ((1, 1), (64, 8), (64, 64)):
        delays, load = _latency(cpus, changing)
        what = f"{changing} of {cpus} policies changing each tick"
        median, worst = np.percentile(delays, [50, 99])
        yield Figure(f"sample to write, median, {what}", median, "ms", at_most=3)
        yield Figure("  99th percentile", worst, "ms")
        yield Figure("  the controller's CPU", load, "% of one")
    if data := os.environ.get("PHASED_TEST_DATA"):
        yield from _model(sorted(map(str, Path(data, "ipc").glob("*.csv"))))


def _model(files: list[str]) -> Iterator[Figure]:
    mean = simulate(files, ["last", DEFAULT_PREDICTOR], 0.1).mean()
    for name, bound in (
        ("overrun", {"at_most": 1 / 3}),
        ("wrong_frequency", {"at_most": 0.5}),
        ("energy_saved", {"at_least": 1}),
    ):
        ours, theirs = getattr(mean[DEFAULT_PREDICTOR], name), getattr(mean["last"], name)
        what = f"modelled {name.replace('_', ' ')}, {DEFAULT_PREDICTOR} over a reactive governor"
        yield Figure(what, ours / theirs, "×", f"{ours:.3f}% against {theirs:.3f}%", **bound)


def _latency(cpus: int, changing: int) -> tuple[list[float], float]:
    """Each write's delay in ms, for the middle one of the policies that change; and the load."""
    watched = changing // 2
    # /run and sysfs are in memory too.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name, machines.Mosquitto() as broker:
        folder = Path(name)
        policies = [Policy(folder / "sys", [cpu]) for cpu in range(cpus)]
        _write_trace(folder / "trace.csv", cpus, changing)
        common = ["--mqtt", broker.url, "--host", "bench"]
        listen = [machines.program("mosquitto_sub"), "-h", "127.0.0.1", "-p", str(broker.port)]
        with (
            Controller(folder / "sys", folder / "run", *common, "--apply") as controller,
            (folder / "messages").open("wb") as out,
            subprocess.Popen([*listen, "-t", "phased/bench/forecast/stall"], stdout=out) as client,
        ):
            try:
                with machines.Daemon(
                    *common, "--replay", folder / "trace.csv", "--metric", "stall"
                ):
                    time.sleep(1)
                    before = cpu_seconds(controller.pid)
                    writes = _watch(policies[watched])
                    load = 100 * (cpu_seconds(controller.pid) - before) / SECONDS
                    time.sleep(0.1)
                    lines = (folder / "messages").read_bytes().split(b"\n")[:-1]
            finally:
                client.kill()
    threads = [t for line in lines for t in json.loads(line)["threads"] if t["cpu"] == watched]
    steps = sorted(TABLE)
    causes: dict[float, list[int]] = {khz: [] for khz in steps}  # the samples that led to each
    for khz, run in itertools.groupby(
        threads, lambda t: choose(steps, TABLE[0], t["forecast"], 0.1)
    ):
        causes[khz].append(next(run)["end_ns"])
    delays = [at - causes[khz][bisect.bisect(causes[khz], at) - 1] for at, khz in writes]
    return [delay / 1e6 for delay in delays], load


def _write_trace(path: Path, cpus: int, changing: int) -> None:
    with path.open("w") as out:
        for tick, cpu in itertools.product(range(1, 100 * (SECONDS + 5)), range(cpus)):
            misses = _MISSES[tick % len(_MISSES) if cpu < changing else -1]
            for event, count in (("cycles", 10_000), ("cache-misses", misses)):
                out.write(f"{tick / 100:.9f},CPU{cpu},{count},,{event},10000000,100.00,,\n")


def _watch(policy: Policy) -> list[tuple[int, int]]:
    """When each new limit was seen, in Unix nanoseconds, and its value."""
    seen, end = [(0, policy.limit)], time.monotonic() + SECONDS
    with closing(Writes()) as writes:
        writes.watch(policy.path)
        while time.monotonic() < end:
            select.select([writes], [], [], 0.1)
            now = time.time_ns()
            if writes.drain() and (khz := policy.limit) != seen[-1][1]:
                seen.append((now, khz))
    return seen[1:]
