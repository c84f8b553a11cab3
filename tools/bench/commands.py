"""Each command from start to exit, on a usual input and on one ten times as large."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tools import example_trace
from tools.bench.figure import Figure

USUAL = 10_000  # samples: 100 s of one thread


def timed(line: str, at_most: float | None = None) -> Figure:
    """The best of three runs in the working directory, or of fewer if they are long."""
    command = [Path(sys.executable).with_name("phased"), *line.split()]
    times: list[float] = []
    while len(times) < 3 and sum(times) < 1.5:
        began = time.perf_counter()
        environment = os.environ | {"PHASED_CONFIG": os.devnull, "PHASED_MODELS": "models"}
        subprocess.run(command, env=environment, check=True, capture_output=True)
        times.append(time.perf_counter() - began)
    return Figure(f"phased {line}", min(times), "s", at_most=at_most)


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield timed("--help", at_most=0.2)
        yield timed("run --help", at_most=0.2)
        yield timed("doctor --listen off")
        yield timed("workload list")
        yield timed("phases --profiles off -- true")
        Path("run").mkdir()
        yield timed("govern restore --run-dir run")
        for samples in (USUAL, 10 * USUAL):
            file = Path(f"{samples}.csv")
            file.write_text("".join(example_trace.lines(example_trace.counts(samples), "csv")))
            yield timed(f"evaluate {file}")
            yield timed(f"evaluate {file} --ahead 10")
            yield timed(f"evaluate {file} --forecasts out.csv")
            yield timed(f"evaluate {file} --plot out.png")
            yield timed(f"govern simulate {file}")
            yield timed(f"run --replay {file} --speed 0 --listen off")
