"""Code phases against the stages that programs log, and what following them costs. Run as root."""

import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

from tools import staged
from tools.bench.figure import Figure
from tools.bench.processes import cpu_percent, family
from tools.loads import Load
from tools.machines import Daemon
from tools.staged.score import as_published, logged, score

ROUNDS = 5
SLACK_NS = 50_000_000
PHASED = [sys.executable, "-m", "phased"]


def watch(command: list[str]) -> tuple[dict[int, Any], str]:
    """Each thread's phases, and the command's output."""
    watcher = [*PHASED, "phases", "--json", "--profiles", "off", "--", *command]
    done = subprocess.run(watcher, capture_output=True, text=True, check=True)
    return {thread["tid"]: thread for thread in json.loads(done.stdout)["threads"]}, done.stderr


def accuracy(group: str, programs: dict[str, staged.Staged]) -> Iterator[Figure]:
    for name, command in programs.items():
        threads, output = watch(command(ROUNDS))
        for tid, stages in logged(output).items():
            segments = threads[tid or min(threads)]["segments"]
            right, next_right, timing = score(stages, segments, ROUNDS)
            live = f"{score(stages, as_published(segments), ROUNDS).right:.1%} as it happened"
            yield Figure(f"{group}, {name}: right phase", 100 * right, "%", live, at_least=95)
            yield Figure("  next phase right", 100 * next_right, "%", at_least=90)
            yield Figure("  error of its time, median", 100 * timing, "%", at_most=10)


def steady() -> Iterator[Figure]:
    for name, command in staged.STEADY.items():
        threads, output = watch(command(ROUNDS))
        [(tid, stages)] = logged(output).items()
        # What it does before its first stage, such as filling a table, is not steady.
        segments = threads[tid or min(threads)]["segments"]
        found = {one["phase"] for one in segments if one["end_ns"] > stages[0].start_ns + SLACK_NS}
        yield Figure(f"steady, {name}", len(found), "phases", at_most=1)


def lost(*watcher: str) -> float:
    command = [*watcher, staged.built("interrupted.c"), "2"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return 100 * float(re.findall(r"lost (\S+)", output)[0])


def cost() -> Iterator[Figure]:
    options = ("--profiles", "off", "--")
    watchers = {"phases": ("phases", *options), "run": ("run", "--listen", "off", *options)}
    rounds = [[lost(), *(lost(*PHASED, *one) for one in watchers.values())] for _ in range(3)]
    alone, *watched = map(statistics.median, zip(*rounds, strict=True))
    for name, share in zip(watchers, watched, strict=True):
        peer = f"beyond the {alone:.2f}% that it loses alone"
        yield Figure(
            f"time that a program loses to phased {name}", share - alone, "%", peer, at_most=2
        )
    with Load("busy", 1) as load, Daemon("--pid", load.pid) as daemon:
        time.sleep(3)
        yield Figure(
            "the worker, following one thread", cpu_percent(family(daemon.pid)[1], 4), "% core"
        )


def figures() -> Iterator[Figure]:
    yield from accuracy("design", staged.DESIGN)
    yield from accuracy("held out", staged.HELD_OUT)
    yield from steady()
    yield from cost()
