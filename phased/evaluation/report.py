"""Evaluates files, and writes the results for programs: scores as JSON, forecasts as CSV."""

import dataclasses
import heapq
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from phased.errors import PhasedError, printable
from phased.evaluation.memory import Memory
from phased.evaluation.paths import CHANGE_COLUMNS, Timing
from phased.evaluation.scoring import (
    Run,
    Score,
    Settings,
    Unsuitable,
    large_moves,
    mean_errors,
    mean_path_errors,
    path_scores,
    play,
    score,
)
from phased.traces.counters import read_each
from phased.traces.files import display_name
from phased.traces.progress import progress_bar

_CSV_ROWS = 16384  # formatted at a time
# How an earlier output begins: forecasts, also after a spreadsheet has saved them, or a picture.
_OUTPUT = re.compile(rb"\Z|\W*series\W+actual|\x89PNG|%PDF|\xff\xd8\xff|<\?xml[^\0]*?<svg|<svg")


@dataclass
class Report:
    settings: Settings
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
    files: Sequence[str], settings: Settings, keep: int | None = 0, memory: Memory | None = None
) -> Report:
    """Keeps the `keep` longest runs besides the scores, or all of them in order if it is None."""
    settings.check()
    report, memory, unsuitable = Report(settings), memory or Memory(), []
    for file, trace in read_each(files):
        report.notes += trace.notes
        try:
            if not len(trace.owner) and (trace.recorded or not trace.uncounted):
                raise Unsuitable(f"{trace.file} has no samples.")
            profiles, threads = memory.prepare(trace, settings)
            with progress_bar(f"Scoring {Path(display_name(file)).name}", len(trace.owner)) as step:
                for run in play(trace, settings, step, profiles, threads):
                    run = dataclasses.replace(run, file=file)
                    report.scores.append(score(run, settings.headline))
                    report.runs.append(run)
                    if keep is not None:
                        report.runs = longest(report.runs, keep)
        except Unsuitable as error:
            unsuitable.append(error)
            report.notes.append(f"{error.cause} It is left out.")
    if not report.scores:
        raise unsuitable[0]
    report.notes += memory.notes
    return report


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
