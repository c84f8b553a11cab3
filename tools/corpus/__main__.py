"""Builds the corpus (about 10 minutes, once) and prints the classifier's accuracy on it."""

import argparse
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from phased.traces.addresses import Accesses, read_addresses
from phased.workload.models.features import Addresses, Features, Recipe, ReferenceSource
from phased.workload.models.synthesis import relocated
from phased.workload.offline.evaluation import ModelKind
from tools.corpus import build, measures
from tools.corpus.measures import Streams, described, per_program
from tools.corpus.programs import ALL, FRESH, KINDS, MAIN, OTHERS, Run, runs
from tools.machines import Unavailable

# What the paper reports on SPEC CPU2000, per program and per trace.
PAPER: dict[tuple[Features, ModelKind], tuple[str, str]] = {
    ("paper", "ergodic"): ("76", "82"),
    ("paper", "left-right"): ("", "65"),
    ("paper", "discrete"): ("65", ""),
    ("locality", "ergodic"): ("", ""),
    ("locality", "left-right"): ("", ""),
    ("locality", "discrete"): ("", ""),
}
GROUPS = {"main": MAIN, "others": OTHERS, "fresh": FRESH}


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


def _groups(
    streams: Streams, source: ReferenceSource, groups: Mapping[str, Collection[str]]
) -> None:
    """Each group competes with those before it, and the last also among its own."""
    recipe = Recipe.of(source)
    folds, taught = measures.taught_folds(described(streams, recipe), recipe), []
    _row(source, "likeliest", "right", "rejected", "unknown")
    for name, tested in groups.items():
        taught += tested
        _row(name, *measures.mean_outcome(folds, taught, tested))
    _row(f"{name}, on their own", *measures.mean_outcome(folds, tested, tested))
    hmms = [
        ({k: replace(m, footprint=None, vocabulary=None) for k, m in models.items()}, left_out)
        for models, left_out in folds
    ]
    _row("and by the HMM alone", *measures.mean_outcome(hmms, tested, tested))


def _live(folder: Path, run: Run, take: int = 0) -> Addresses:
    return np.load(build.samples(run, folder, take))


def data(folder: Path) -> None:
    """Percent likeliest, right, wrongly unknown, and unknown without the program's model."""
    _groups(traces(folder, ALL), "data", GROUPS)


def instructions(folder: Path) -> None:
    """The same for instruction references."""
    _groups(traces(folder, ALL, "instructions"), "instructions", {"fresh": FRESH})


def live(folder: Path) -> None:
    """The same for live samples."""
    streams, recipe = {k: [_live(folder, run) for run in runs([k])] for k in ALL}, Recipe.of("live")
    _groups(streams, "live", GROUPS)
    fresh = described({label: streams[label] for label in FRESH}, recipe)
    _row("fresh, on taught work", *measures.on_taught_work(fresh, recipe))


def kinds(folder: Path) -> None:
    """The same for kinds of work in one interpreter, taught from one run and tested on another."""
    recipe = Recipe.of("live")
    _row("kinds", "likeliest", "right", "rejected", "unknown")
    for name, group in KINDS.items():
        takes = {run.input: [_live(folder, run, take) for take in (0, 1)] for run in group}
        folds = measures.taught_folds(described(takes, recipe), recipe)
        _row(name, *measures.mean_outcome(folds, takes, takes))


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
    print(f"  {name:<24}", *(f"{text:>9}" for text in texts), flush=True)


TABLES = {table.__name__: table for table in (models, data, instructions, live, kinds, synthesis)}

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
