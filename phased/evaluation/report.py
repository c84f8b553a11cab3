"""Evaluates files, and writes the results for programs: scores as JSON, forecasts as CSV."""

import heapq
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from phased.errors import PhasedError, printable
from phased.evaluation.parallel import Advance, Job, divide, run_jobs
from phased.evaluation.paths import CHANGE_COLUMNS, Timing
from phased.evaluation.priors import Priors
from phased.evaluation.scoring import (
    Run,
    Score,
    Scoring,
    Unsuitable,
    large_moves,
    mean_errors,
    mean_path_errors,
    path_scores,
    play,
    require_samples,
    score,
)
from phased.traces.counters import read_each
from phased.traces.files import display_name
from phased.traces.trace import Trace

_File = tuple[str, Trace]  # as the user named it

_GROUP_ROWS = 500_000  # files are scored together once they have this many
_MOST_PARTS = 64  # of one file. It does not depend on the cores, so that no result does
_CSV_ROWS = 16384  # formatted at a time
# How an earlier output begins: forecasts, also after a spreadsheet has saved them, or a picture.
_OUTPUT = re.compile(rb"\Z|\W*series\W+actual|\x89PNG|%PDF|\xff\xd8\xff|<\?xml[^\0]*?<svg|<svg")


@dataclass
class Report:
    settings: Scoring
    scores: list[Score] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def json(self) -> str:
        return json.dumps(
            {
                "weighted_mean": mean_errors(self.scores, weighted=True),
                "mean": mean_errors(self.scores),
                "large_moves": large_moves(self.scores),
                "programs": [
                    {
                        "program": program,
                        "metric": metric,
                        "series": len(group),
                        "samples": sum(entry.samples for entry in group),
                        "error": mean_errors(group, weighted=True),
                        "large_moves": large_moves(group),
                        **self._ahead(group),
                    }
                    for (program, metric), group in by_program(self.scores).items()
                ],
                "traces": self.scores,
                "horizon": self.settings.horizon,
                "interval": self.settings.headline,
                **self._ahead(self.scores),
            },
            default=_fields,
        )

    def _ahead(self, scores: Sequence[Score]) -> dict[str, Any]:
        if not self.settings.ahead:
            return {}
        return {
            "ahead": {
                "samples": self.settings.ahead,
                "mean": mean_path_errors(scores),
                "weighted_mean": mean_path_errors(scores, weighted=True),
                "moves": Timing.total(one.moves for one in path_scores(scores)),
            }
        }


def _fields(entry: object) -> dict[str, Any]:
    return {key: value for key, value in vars(entry).items() if key != "ahead" or value}


def by_program(scores: Sequence[Score]) -> dict[tuple[str, str], list[Score]]:
    """By program and metric, for the series whose program is known; the most samples first."""
    groups = defaultdict(list)
    for entry in scores:
        if entry.program:
            groups[entry.program, entry.metric].append(entry)
    return dict(sorted(groups.items(), key=lambda item: -sum(one.samples for one in item[1])))


def evaluate_files(
    files: Sequence[str], settings: Scoring, keep: int | None = 0, priors: Priors | None = None
) -> Report:
    """Keeps the `keep` longest runs besides the scores, or all of them in order if it is None."""
    settings.check()
    report, priors = Report(settings), priors or Priors()
    for group in _groups(_suitable(files, settings.metric, report.notes)):
        jobs = [_jobs(file, trace, settings, keep, priors) for file, trace in group]
        what = Path(display_name(group[0][0])).name if len(group) == 1 else f"{len(group)} files"
        in_turn = priors.stored is not None  # each file adds to them
        parts = iter(run_jobs([*chain(*jobs)], f"Scoring {what}", in_turn))
        for (_, trace), own in zip(group, jobs, strict=True):
            places = {series.name: place for place, series in enumerate(trace.series)}
            scores, runs = zip(*islice(parts, len(own)), strict=True)
            report.scores += sorted(chain(*scores), key=lambda one: places[one.series])
            report.runs += sorted(chain(*runs), key=lambda one: places[one.series])
        if keep is not None:
            report.runs = longest(report.runs, keep)
    report.notes += priors.notes
    return report


def _suitable(files: Sequence[str], metric: str | None, notes: list[str]) -> Iterator[_File]:
    """The others get a note, or if there are only such, the first one's error."""
    errors = []
    for file, trace in read_each(files):
        notes += trace.notes
        try:
            require_samples(trace, metric)
        except Unsuitable as error:
            errors.append(error)
            notes.append(f"{error.cause} It is left out.")
        else:
            yield file, trace
    if len(errors) == len(files):
        raise errors[0]


def _groups(files: Iterable[_File]) -> Iterator[list[_File]]:
    """Enough of them at a time to keep the cores busy, and few enough to fit in memory."""
    group, rows = [], 0
    for file, trace in files:
        group.append((file, trace))
        if (rows := rows + len(trace.owner)) >= _GROUP_ROWS:
            yield group
            group, rows = [], 0
    if group:
        yield group


def _jobs(
    file: str, trace: Trace, settings: Scoring, keep: int | None, priors: Priors
) -> list[Job[tuple[list[Score], list[Run]]]]:
    """The file's series in parts. Those that share a profile stay together."""
    profiles, threads = priors.prepare(trace, settings)
    sharers = defaultdict(list)
    for index, thread in enumerate(threads):
        sharers[(thread.program, thread.comm) if profiles and thread.program else index].append(
            index
        )
    families, rows = list(sharers.values()), np.bincount(trace.owner)
    sizes = [int(rows[family].sum()) for family in families]

    def run(chosen: list[int], advance: Advance) -> tuple[list[Score], list[Run]]:
        own = priors.stored or (profiles and profiles.copy())
        scores, runs = [], []
        for one in play(_only(trace, chosen), settings, advance, own, [threads[i] for i in chosen]):
            runs.append(replace(one, file=file))
            scores.append(score(runs[-1], settings.headline))
            runs = runs if keep is None else longest(runs, keep)
        return scores, runs

    parts = divide(sizes, 1 if priors.stored else _MOST_PARTS)
    members = [sorted(chain(*(families[family] for family in part))) for part in parts]
    return [Job(int(rows[chosen].sum()), partial(run, chosen)) for chosen in members]


def _only(trace: Trace, chosen: list[int]) -> Trace:
    """With these series alone. `chosen` is in order."""
    if len(chosen) == len(trace.series):
        return trace
    (rows,) = np.nonzero(np.isin(trace.owner, chosen, kind="table"))
    return replace(
        trace,
        series=[trace.series[index] for index in chosen],
        owner=np.searchsorted(chosen, trace.owner[rows]).astype(np.int32),
        tick_ns=trace.tick_ns[rows],
        cpu=trace.cpu[rows],
        counts=trace.counts[rows],
        end_ns=None,
    )


def longest(runs: Sequence[Run], count: int) -> list[Run]:
    return heapq.nlargest(count, runs, key=lambda run: len(run.actual))


def check_output(path: Path, files: Sequence[str]) -> None:
    """Before the work: `--forecasts *.csv` must not cost the user a trace, or any other file."""
    if path.is_dir() or not path.parent.is_dir():
        why = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise PhasedError(f"cannot write {path}: {why}.")
    if path.is_file():
        with path.open("rb") as old:
            is_output = bool(_OUTPUT.match(old.read(4096)))
        if not is_output or any(Path(file).exists() and path.samefile(file) for file in files):
            raise PhasedError(
                f"will not overwrite {path}, which is not an earlier output.", "Name another file."
            )


def write_forecasts(runs: Sequence[Run], path: Path) -> None:
    several_files = len({run.file for run in runs}) > 1
    with path.open("wb") as out:
        ahead = [f"ahead_{step + 1}" for step in range(runs[0].paths.shape[1])]
        ahead += CHANGE_COLUMNS if ahead else ()
        names = ["series", "actual", *runs[0].forecasts, "low", "high", *ahead, "time", "cpu"]
        out.write(b",".join(map(_cell, names)) + b"\n")
        for run in runs:
            name = _cell(f"{run.file}:{run.series}" if several_files else run.series) + b","
            columns: tuple[NDArray[Any], ...] = (
                run.actual,
                *run.forecasts.values(),
                run.low,
                run.high,
                run.paths,
                run.changes,
                run.time,
                run.cpu,
            )
            for start in range(0, len(run.actual), _CSV_ROWS):
                rows = np.column_stack([column[start : start + _CSV_ROWS] for column in columns])
                # A JSON encoder prints the same digits as `repr`, ten times as fast.
                text = msgspec.json.encode(rows.tolist())[2:-2].replace(b"null", b"")
                text = text.replace(b".0],[", b"],[").removesuffix(b".0")  # a CPU is a whole number
                out.write(name + text.replace(b"],[", b"\n" + name) + b"\n")


def _cell(text: str) -> bytes:
    """A process chooses its own name, and a spreadsheet must not take that for a formula."""
    text = printable(text)
    if text.lstrip().startswith(("=", "+", "-", "@")):
        text = "'" + text
    if re.search('[",;]', text):
        text = '"' + text.replace('"', '""') + '"'
    return text.encode()
