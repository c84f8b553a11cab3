"""This build beside another, on 256 busy threads: PHASED_BENCH_OTHER names a built clone.

The two take turns, because the host's noise is larger than most differences. The real traces come
from PHASED_TEST_DATA.
"""

import contextlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np

from phased.batch import CPU_TIME, PERIOD_NS, WALL_TIME, Batch, Thread
from phased.traces.recording import Recorder
from tools.bench import contestant, scale
from tools.bench.figure import Figure
from tools.machines import Mosquitto

THREADS = 256
REPLAYED, GROWN = 3000, 4000  # ticks
TURNS, TURN_SECONDS = 3, 1
OURS = Path(__file__).parents[2]


def figures() -> Iterator[Figure]:
    if not (other := os.environ.get("PHASED_BENCH_OTHER")):
        print("  Set PHASED_BENCH_OTHER to a clone in which `make` has been run.", file=sys.stderr)
        return
    clones, data = (OURS, Path(other).resolve()), os.environ.get("PHASED_TEST_DATA")
    traces = sorted(Path(data, "ipc").resolve().glob("*.csv")) if data else []
    ticks = GROWN + 100 * TURNS * TURN_SECONDS + 100
    with Mosquitto() as broker, scale.subscribed(broker), tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        noisy = np.stack([scale.phases(np.random.default_rng(n), ticks) for n in range(THREADS)])
        yield from simulated(clones, "noisy series", noisy, broker.url, folder)
        if traces:
            real = stretches(traces, ticks)
            yield from simulated(clones, "real traces", real, broker.url, folder)
            yield replayed(clones, record(real[:, :REPLAYED], folder / "run"), broker.url)
            errors = [mean_error(clone, traces) for clone in clones]
            yield _share("blend's mean error on the real traces", *errors, "%", 1.01)


def stretches(traces: list[Path], ticks: int) -> np.ndarray:
    """Counts by thread, tick and event. Threads take the traces in turn, from places far apart."""
    tables = [np.loadtxt(path, delimiter=",", skiprows=1)[:, [0, 1, -3, -1]] for path in traces]
    rng = np.random.default_rng(0)
    chosen = (tables[thread % len(tables)] for thread in range(THREADS))
    rows = np.arange(ticks)
    return np.stack([one.take(rng.integers(len(one)) + rows, 0, mode="wrap") for one in chosen])


def simulated(
    clones: tuple[Path, Path], series: str, counts: np.ndarray, url: str, folder: Path
) -> Iterator[Figure]:
    np.save(file := folder / "counts.npy", counts)
    with contextlib.ExitStack() as stack:
        sides = [
            stack.enter_context(
                subprocess.Popen(
                    _python(clone, "-P", contestant.__file__, file, GROWN, url, TURN_SECONDS),
                    env=_environment(clone),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    bufsize=0,
                )
            )
            for clone in clones
        ]
        ours, theirs = (_answer(side) / 1024 for side in sides)
        yield _share(f"a full-grown thread's predictors, {series}", ours, theirs, " KiB")
        turns = [[_answer(side, b"\n") for side in sides] for _ in range(TURNS)]
    ours, theirs = map(median, zip(*turns, strict=True))
    yield _share(f"256 simulated CPUs with MQTT, {series}", ours, theirs, "% core", 0.6)


def record(counts: np.ndarray, path: Path) -> Path:
    """Each thread is of a program of its own, so each keeps a profile and follows no other."""
    batch = Batch((CPU_TIME, WALL_TIME, *scale.EVENTS), THREADS)
    for slot in range(THREADS):
        name = f"program{slot}"
        batch.threads[slot] = Thread(slot + 1, slot + 1, name, name, "/", f"{name}@0#{slot:016x}")
    batch.size, batch.slot[:], batch.counts[:, :2] = THREADS, range(THREADS), PERIOD_NS
    with contextlib.closing(Recorder(path, batch)) as recorder:
        for tick in counts.swapaxes(0, 1):
            batch.counts[:, 2:], batch.end_ns[:] = tick, time.time_ns()
            recorder.write()
            time.sleep(0.0003)  # for its writer to keep up
    assert not recorder.dropped
    return path


def replayed(clones: tuple[Path, Path], recording: Path, url: str) -> Figure:
    def seconds(clone: Path) -> float:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        options = ("--replay", recording, "--speed", 0, "--mqtt", url, "--listen", "off")
        _phased(clone, "run", *options)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    ours, theirs, again = map(seconds, (*clones, clones[0]))
    ours = (ours + again) / 2
    return _share("256 threads replayed, with MQTT", ours, theirs, " s", 0.5)


def mean_error(clone: Path, traces: list[Path]) -> float:
    report = json.loads(_phased(clone, "evaluate", "--json", "--predictor", "blend", *traces))
    return float(report["mean"]["blend"])


def _share(what: str, ours: float, theirs: float, unit: str, goal: float | None = None) -> Figure:
    return Figure(what, ours / theirs, "of other", f"{ours:.4g} and {theirs:.4g}{unit}", goal)


def _answer(side: "subprocess.Popen[bytes]", question: bytes = b"") -> float:
    assert side.stdin
    assert side.stdout
    side.stdin.write(question)
    return float(side.stdout.readline())


def _phased(clone: Path, *arguments: object) -> bytes:
    command = _python(clone, "-P", "-m", "phased", *arguments)
    return subprocess.run(command, env=_environment(clone), capture_output=True, check=True).stdout


def _python(clone: Path, *arguments: object) -> list[str]:
    return list(map(str, (clone / ".venv/bin/python", *arguments)))


def _environment(clone: Path) -> dict[str, str]:
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PHASED_")}
    return inherited | {"PYTHONPATH": str(clone), "PHASED_CONFIG": os.devnull}
