"""Repeats the SMM paper's experiments on a folder of traces, and prints Markdown tables."""

import argparse
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from phased.errors import PhasedError, printable
from tools.paper.experiments import EXPERIMENTS, Row, predictors
from tools.paper.series import SHORTEST, Series, read_series

MOST_VARIABLE = 5  # the paper reports these apart


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.paper", description=__doc__)
    parser.add_argument("folder", type=Path, help="of files that `phased evaluate` reads")
    parser.add_argument("--only", action="append", choices=EXPERIMENTS, help="may be repeated")
    parser.add_argument("--metric", help="as for `phased evaluate`")
    options = parser.parse_args()
    names = options.only or list(EXPERIMENTS)
    if not options.folder.is_dir():
        parser.error(f"{printable(str(options.folder))} is not a folder")
    if "libraries" in names and not all(map(importlib.util.find_spec, ("lightgbm", "river"))):
        parser.error("libraries needs `pip install lightgbm river`; --only chooses the others")
    found = list(_read(options.folder, options.metric))
    if not found:
        parser.error(f"found no series of at least {SHORTEST} samples")

    steps = [predictors(series)["mean step"] for series in found]
    variable = np.argsort(steps)[-MOST_VARIABLE:]
    for name in names:
        print(f"## {EXPERIMENTS[name].__doc__}\n")
        rows = [EXPERIMENTS[name](series) for series in found]
        print(*_table([series.name for series in found], rows, variable), "", sep="\n", flush=True)


def _read(folder: Path, metric: str | None) -> Iterator[Series]:
    for path in sorted(folder.iterdir()):
        if path.is_file() and path.suffix != ".md" and not path.name.startswith("."):
            try:
                yield from read_series(path, metric)
            except PhasedError as error:
                print(f"left out: {error}", file=sys.stderr)


def _table(names: list[str], rows: list[Row], variable: np.ndarray) -> Iterator[str]:
    figures = np.array([list(row.values()) for row in rows])
    lines = [*zip(map(printable, names), figures, strict=True), ("**mean**", figures.mean(axis=0))]
    if len(rows) > MOST_VARIABLE:
        lines.append((f"**{MOST_VARIABLE} most variable**", figures[variable].mean(axis=0)))
    yield f"| trace | {' | '.join(rows[0])} |"
    yield "| --- " * (1 + len(rows[0])) + "|"
    for name, line in lines:
        yield f"| {name} | {' | '.join(f'{figure:.2f}' for figure in line)} |"


if __name__ == "__main__":
    main()
