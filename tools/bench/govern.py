"""The frequency controller: from the end of a sample to the write, and what the model says."""

import bisect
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

from phased.evaluation.frequency import ORACLE, contenders, simulate
from phased.evaluation.machine import SPEEDS, Work, power
from phased.evaluation.truths import TRUTHS, programs
from phased.forecast import DEFAULT_PREDICTOR
from phased.govern.inotify import WriteWatcher
from phased.traces.counters import read_counters
from tools import machines
from tools.bench.figure import Figure
from tools.bench.processes import cpu_seconds
from tools.machines.cpufreq import Controller, Policy
from tools.machines.simulated import Core, Feed

SECONDS, BUDGET = 8, 0.1
_LEARNING_SECONDS = 4


def figures() -> Iterator[Figure]:
    for cpus in (1, 8, 64):
        delays, load = _latency(cpus)
        median, worst = np.percentile(delays, [50, 99])
        yield Figure(f"sample to write, median, {cpus} busy CPUs", median, "ms", at_most=3)
        yield Figure("  99th percentile", worst, "ms", f"{len(delays) / SECONDS:.0f} writes/s each")
        yield Figure("  the controller's CPU", load, "% of one")
    if data := os.environ.get("PHASED_TEST_DATA"):
        for folder in ("ipc", "threads", "runs"):
            yield from _model(folder, sorted(map(str, Path(data, folder).glob("*.csv"))))


def _model(name: str, files: list[str]) -> Iterator[Figure]:
    mean = simulate(files, contenders([DEFAULT_PREDICTOR, "last"]), BUDGET, seconds=60).mean()
    ours, last = mean[DEFAULT_PREDICTOR], mean["last"]
    yield Figure(f"{name}: slowdown of the worst run", ours.worst_slowdown, "%", at_most=11)
    versus = f"{last.worst_window:.1f} with last value"
    yield Figure("  of the worst 10 s", ours.worst_window, "%", versus, at_most=15)
    share, lasts = (100 * one.energy_saved / mean[ORACLE].energy_saved for one in (ours, last))
    versus = f"{lasts:.1f} with last value"
    yield Figure("  energy saved, of the oracle's", share, "%", versus, at_least=80)
    found = [one.lasting(60) for file in files for one in programs(read_counters(file))]
    bound = np.mean([_most_saved(one.under(truth)) for one in found for truth in TRUTHS])
    yield Figure("  of the most that any policy could", ours.energy_saved / bound, "%")


def _most_saved(work: Work) -> float:
    """If the whole run's budget were spent where it saves most, by the price of time."""
    speeds = np.array(SPEEDS)
    took = work.seconds[:, None] * ((1 - work.stall[:, None]) / speeds + work.stall[:, None])
    energy, allowed = took * power(speeds), (1 + BUDGET) * work.seconds.sum()
    # By weak duality, each price gives a bound on the energy.
    least = max((energy + p * took).min(1).sum() - p * allowed for p in np.arange(0, 2, 0.02))
    return float(1 - least / work.seconds.sum())


def _latency(cpus: int) -> tuple[list[float], float]:
    """Each write's delay in ms, for the middle one of the policies; and the load."""
    stall = np.resize([0.8] * 4 + [0.1] * 3, 100 * (SECONDS + _LEARNING_SECONDS + 5))
    work = Work(np.full(len(stall), 0.01), 2 * (1 - stall), stall / 100, stall)
    # /run and sysfs are in memory too.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name, machines.Mosquitto() as broker:
        folder = Path(name)
        cores = [Core(cpu, work, Policy(folder / "sys", [cpu], ())) for cpu in range(cpus)]
        common = ["--mqtt", broker.url, "--host", "bench"]
        listen = [machines.program("mosquitto_sub"), "-h", "127.0.0.1", "-p", str(broker.port)]
        with (
            Controller(folder / "sys", folder / "run", *common, "--apply") as controller,
            (folder / "messages").open("wb") as out,
            subprocess.Popen([*listen, "-t", "phased/bench/forecast/stall"], stdout=out) as client,
        ):
            try:
                with (
                    Feed(folder / "pipe", cores, SECONDS + _LEARNING_SECONDS + 3),
                    machines.Daemon(*common, "--replay", folder / "pipe", "--metric", "stall"),
                ):
                    time.sleep(_LEARNING_SECONDS)
                    before = cpu_seconds(controller.pid)
                    writes = _watch(cores[cpus // 2].policy)
                    load = 100 * (cpu_seconds(controller.pid) - before) / SECONDS
                    time.sleep(0.1)
                    lines = (folder / "messages").read_bytes().split(b"\n")[:-1]
            finally:
                client.kill()
    ends = [json.loads(line)["threads"][0]["end_ns"] for line in lines]
    return [(at - ends[bisect.bisect(ends, at) - 1]) / 1e6 for at in writes], load


def _watch(policy: Policy) -> list[int]:
    """When each write was seen, in Unix nanoseconds."""
    seen, end = [], time.monotonic() + SECONDS
    with closing(WriteWatcher()) as writes:
        writes.watch(policy.path)
        while time.monotonic() < end:
            select.select([writes], [], [], 0.1)
            now = time.time_ns()
            seen += [now] * any(writes.drain().values())
    return seen
