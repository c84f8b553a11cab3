"""Makes up the counters of a program with phases, and writes them in each form that phased reads.

The picture in docs/evaluate.md is made with

    python -m tools.example_trace example.csv
    phased evaluate example.csv --plot docs/images/evaluate.png
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

EVENTS = ("instructions", "cycles", "cache-misses", "branch-misses")

# Loops of a solver, as (samples, IPC, misses per 1,000 instructions). The run alternates the two.
_LOOPS = (
    [(7, 2.6, 0.4), (3, 0.6, 14.0), (5, 1.7, 3.0), (2, 0.9, 9.0)],
    [(4, 3.1, 0.2), (6, 1.1, 7.0), (2, 2.2, 1.0), (9, 0.5, 18.0), (3, 1.6, 4.0)],
)
_STEPS = 10  # of simulated time in a sample, so that phases end inside samples


def counts(samples: int, seed: int = 0) -> NDArray[np.int64]:
    """A row per 10 ms of a 3 GHz core, and a column for each of EVENTS."""
    random = np.random.default_rng(seed)
    phases, lengths = [], []
    steps = 0
    while steps < samples * _STEPS:
        for length, *phase in _LOOPS[steps // (1500 * _STEPS) % 2]:
            phases.append(phase)
            lengths.append(round(length * _STEPS * random.normal(1, 0.02)))
            steps += lengths[-1]
    rates = np.repeat([(ipc, ipc * mpki / 1000) for ipc, mpki in phases], lengths, axis=0)
    ipc, misses = rates[: samples * _STEPS].reshape(samples, _STEPS, 2).mean(axis=1).T
    per_cycle = np.column_stack([ipc, np.ones(samples), misses, 0.004 * ipc])
    return (3e7 * per_cycle * random.normal(1, 0.015, per_cycle.shape)).astype(np.int64)


def lines(table: NDArray[np.int64], form: str) -> Iterator[str]:
    """`form` is csv, or perf's own: perf-csv, perf-table or perf-json."""
    if form == "csv":
        yield ",".join(EVENTS) + "\n"
        yield from (",".join(map(str, row)) + "\n" for row in table.tolist())
        return
    template = {
        "perf-csv": "{0:16.9f},{1},,{2},9987654,100.00,1.234,M/sec\n",
        "perf-table": "{0:16.9f} {1:18,}      {2:32} #    1.234 M/sec\n",
        "perf-json": '{{"interval" : {0:.9f}, "counter-value" : "{1}.000000", "unit" : "", '
        '"event" : "{2}", "event-runtime" : 9987654, "pcnt-running" : 100.00, '
        '"metric-value" : 1.234000, "metric-unit" : "M/sec"}}\n',
    }[form]
    for number, row in enumerate(table.tolist(), 1):
        for count, event in zip(row, EVENTS, strict=True):
            yield template.format(number * 0.010063217, count, event)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.example_trace", description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--samples", type=int, default=6000)
    parser.add_argument(
        "--form", choices=["csv", "perf-csv", "perf-table", "perf-json"], default="csv"
    )
    options = parser.parse_args()
    with options.file.open("w") as out:
        out.writelines(lines(counts(options.samples), options.form))


if __name__ == "__main__":
    main()
