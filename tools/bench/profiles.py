"""Profiles: what an earlier run is worth on real pairs and in a real build, and what it costs."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from phased.batch import Thread
from phased.evaluation.priors import Priors
from phased.evaluation.report import by_program, evaluate_files
from phased.evaluation.scoring import Scoring, Values, mean_errors
from phased.forecast import create
from phased.forecast.profiles import Key, Profiles
from phased.forecast.track import Track
from phased.traces.counters import read_counters
from tools.bench.figure import Figure
from tools.machines.cache import PROJECT

_SUITES = {"cbench": (1000, 1500, 2000), "parsec": (1000, 1400, 1800)}  # with their MHz


class Comparison(NamedTuple):
    """blend's errors in each later run, and in its first 100 samples."""

    cold: Values
    cold_start: Values
    warm: Values
    warm_start: Values
    foreseen: float  # of all large moves, with the earlier run


def pairs(data: Path) -> dict[str, list[tuple[Path, Path]]]:
    """Earlier and later runs, by what the earlier one is of."""

    def run(suite: str, mhz: int, number: int) -> Path:
        return data / f"runs/{suite}-{mhz}MHz-run{number}.csv"

    runs = [(suite, mhz) for suite, speeds in _SUITES.items() for mhz in speeds]
    others = list(permutations(runs, 2))
    threads = sorted(data.glob("threads/*.csv"))
    return {
        "the same": [(run(*one, 1), run(*one, 2)) for one in runs],
        "another frequency": [(run(*a, 1), run(*b, 2)) for a, b in others if a[0] == b[0]],
        "another program": [(run(*a, 1), run(*b, 2)) for a, b in others if a[0] != b[0]],
        "another input": list(permutations(sorted(data.glob("ipc/spec-perlbench-*.csv")))),
        "a sibling thread": [(threads[i - 1], threads[i]) for i in range(len(threads)) if i % 4],
    }


def compare(files: Sequence[tuple[Path, Path]]) -> Comparison:
    rows, foreseen, moves = [], 0, 0
    for earlier, later in files:
        row = []
        for memory in (Priors(), Priors([read_counters(earlier)])):
            report = evaluate_files([str(later)], Scoring(predictors=["blend"]), None, memory)
            errors = report.runs[0].errors()["blend"]
            row += [errors.mean(), errors[:100].mean()]
        rows.append(row)
        foreseen += report.scores[0].large_moves.foreseen
        moves += report.scores[0].large_moves.count
    cold, cold_start, warm, warm_start = np.transpose(rows)
    return Comparison(cold, cold_start, warm, warm_start, foreseen / moves)


def figures() -> Iterator[Figure]:
    if data := os.environ.get("PHASED_TEST_DATA"):
        for kind, files in pairs(Path(data)).items():
            found, same = compare(files), kind == "the same"
            cold, warm = found.cold.mean(), found.warm.mean()
            goal = 0.5 if same else 1 if kind == "another frequency" else 1.03 + 0.01 / cold
            worst = (found.warm / found.cold).max()
            note = f"{warm:.2f} against {cold:.2f}; the worst of {len(files)} is {worst:.2f}"
            yield Figure(f"error after a run of {kind}", warm / cold, "× cold", note, at_most=goal)
            start = found.warm_start.mean() / found.cold_start.mean()
            yield Figure("  its first 100 samples", start, "× cold", at_most=0.5 if same else None)
            yield Figure(
                "  large moves foreseen", 100 * found.foreseen, "%", at_least=65 if same else None
            )
    yield _build()
    for length in (600, 60_000):
        for kind, cost in _following(length).items():
            yield Figure(f"following {length:,} samples, {kind}", cost, "µs", at_most=2)
    median, worst = np.percentile(_starting(), [50, 99])
    yield Figure("starting a thread from a full profile", median, "ms", at_most=0.2)
    yield Figure("  99th percentile", worst, "ms", at_most=0.2)


def _build() -> Figure:
    """Of the C that Cython has made of phased itself."""
    with tempfile.TemporaryDirectory() as folder:
        for source in PROJECT.glob("build/cython/phased/*/*.c"):
            shutil.copy(source, Path(folder, f"{source.parent.name}_{source.name}"))
        objects = [path.with_suffix(".o").name for path in sorted(Path(folder).glob("*.c"))]
        make = ["make", "-sj2", f"CFLAGS=-O2 -w -I{sysconfig.get_path('include')}", *objects]
        metric, quiet = "page-faults/task-clock", ["--listen", "off", "--profiles", "off"]
        phased = [sys.executable, "-m", "phased", "run", "--config", os.devnull, *quiet]
        command = [*phased, "--no-classify", "--metric", metric, "--record", "r", "--", *make]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        scores = evaluate_files([f"{folder}/r"], Scoring(metric)).scores
    compilers = next(iter(by_program(scores).values()))
    errors = mean_errors(compilers, weighted=True)
    note = f"{errors['blend']:.2f} against {errors['last']:.2f}, in {len(compilers)} compilers"
    ratio = (errors["blend"] or 0) / (errors["last"] or 1)
    return Figure("error in a parallel build", ratio, "× last", note, at_most=0.8)


def _following(length: int) -> dict[str, float]:
    """What it adds to blend, while it is on the run's trail and while it searches."""
    rng = np.random.default_rng(0)
    earlier, track = np.repeat(rng.uniform(0.3, 3, length // 10), 10), Track()
    for value in earlier:
        track.append(value)

    def cost(values: Values, follows: bool) -> float:
        blend = create("blend")
        blend.follow(track if follows else None)  # type: ignore[attr-defined]
        began = time.perf_counter()
        blend.run(values)
        return 1e6 * (time.perf_counter() - began) / len(values)

    cases = {
        "in step": earlier * rng.lognormal(0, 0.01, length),
        "lost": rng.uniform(0.3, 3, length),
    }
    return {
        kind: min(cost(values, True) for _ in range(7)) - min(cost(values, False) for _ in range(7))
        for kind, values in cases.items()
    }


def _starting() -> list[float]:
    """From a living sibling, with caches that other work has emptied."""
    rng, profiles = np.random.default_rng(0), Profiles()
    key, thread = Key("a", "a", "ipc", 1, 4), Thread(1, 1, "a", "a")
    donor = create("blend", channels=4)
    member = profiles.join(key, thread, donor)  # type: ignore[arg-type]
    for row in rng.uniform(0.3, 3, (60_000, 5)):
        donor.update(row[0], row[1:])
        member.update()
    times, heirs, other = [], [], np.zeros(1 << 23)
    for _ in range(200):
        heirs.append(create("blend", channels=4))
        other += 1
        began = time.thread_time()
        profiles.join(key, thread, heirs[-1])  # type: ignore[arg-type]
        times.append(1e3 * (time.thread_time() - began))
    return times
