"""Builds the corpus (about 30 minutes, once) and prints the classifier's accuracy on it."""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from phased.traces.addresses import Accesses, read_addresses
from phased.workload.models.features import Features, Recipe
from phased.workload.models.synthesis import relocated
from phased.workload.offline.evaluation import Kind
from tools.corpus import build, measures
from tools.corpus.measures import Streams, described, per_program
from tools.corpus.programs import ALL, FRESH, MAIN, OTHERS, runs
from tools.machines import Unavailable

# What the paper reports on SPEC CPU2000, per program and per trace.
PAPER: dict[tuple[Features, Kind], tuple[str, str]] = {
    ("paper", "ergodic"): ("76", "82"),
    ("paper", "left-right"): ("", "65"),
    ("paper", "discrete"): ("65", ""),
    ("locality", "ergodic"): ("", ""),
    ("locality", "left-right"): ("", ""),
    ("locality", "discrete"): ("", ""),
}


def traces(folder: Path, labels: Iterable[str], accesses: Accesses = "data") -> Streams:
    return {
        label: [
            np.concatenate(list(read_addresses(build.trace(run, folder), accesses)))
            for run in runs([label])
        ]
        for label in labels
    }


def models(folder: Path) -> None:
    """Percent right. `moved`: every region of the tested trace is at a random address."""
    data, code = traces(folder, MAIN), traces(folder, MAIN, "instructions")
    rng = np.random.default_rng(0)
    moved = {label: [relocated(one, rng) for one in inputs] for label, inputs in data.items()}
    _row("features, model", "program", "(paper)", "moved", "code", "trace", "(paper)")
    for features in ("paper", "locality"):
        recipe = Recipe.of("data", features)
        corpus, elsewhere, instructions = (described(s, recipe) for s in (data, moved, code))
        for kind in ("ergodic", "left-right", "discrete"):
            _row(
                f"{features}, {kind}",
                per_program(corpus, recipe, kind),
                PAPER[features, kind][0],
                per_program(corpus, recipe, kind, tested=elsewhere),
                per_program(instructions, recipe, kind),
                measures.per_trace(corpus, recipe, kind),
                PAPER[features, kind][1],
            )


def defaults(folder: Path) -> None:
    """Percent right, and percent called unknown. Each group competes with those before it."""
    live = {k: [np.load(build.samples(run, folder)) for run in runs([k])] for k in ALL}
    _row("source, programs", "program", "trace", "unknown", "known")
    sources = {kind: traces(folder, ALL, kind) for kind in ("data", "instructions")}
    for source, streams in (sources | {"live": live}).items():
        recipe = Recipe.of(source)
        everything = described(streams, recipe)
        taught: dict[str, list[str]] = {}
        for name, tested in {"main": MAIN, "others": OTHERS, "fresh": FRESH}.items():
            taught |= tested
            corpus, own = ({k: everything[k] for k in keys} for keys in (taught, tested))
            _row(
                f"{source}, {name}",
                per_program(corpus, recipe, tested=own),
                measures.per_trace(own, recipe),
                *measures.rejections(corpus, recipe, tested),
            )


def synthesis(folder: Path) -> None:
    """Percent classified as their source, and the widest miss-ratio gap of a trace, in points."""
    data = traces(folder, MAIN)
    _row("features", "source", "mean gap", "worst")
    for features in ("paper", "locality"):
        recipe = Recipe.of("data", features)
        errors = list(measures.miss_ratio_errors(data, recipe))
        recognised = measures.synthetic_recognised(described(data, recipe), recipe)
        _row(features, recognised, np.mean(errors), max(errors))


def _row(name: str, *cells: float | str) -> None:
    texts = (cell if isinstance(cell, str) else f"{cell:.1f}" for cell in cells)
    print(f"  {name:<22}", *(f"{text:>8}" for text in texts), flush=True)


TABLES = {table.__name__: table for table in (models, defaults, synthesis)}

parser = argparse.ArgumentParser(prog="python -m tools.corpus", description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, default=Path(".cache/corpus"))
parser.add_argument("--only", choices=TABLES, help="print just this table")
arguments = parser.parse_args()
try:
    for name in [arguments.only] if arguments.only else TABLES:
        print(f"\n{name}: {TABLES[name].__doc__}", flush=True)
        TABLES[name](arguments.folder.absolute())
except Unavailable as error:
    sys.exit(f"cannot build the corpus: {error}")
