"""Evaluates files, and writes the results for programs: scores as JSON, forecasts as CSV."""

import dataclasses
import heapq
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np

from phased.errors import PhasedError, printable
from phased.evaluation.scoring import Run, Score, Settings, mean_errors, play, score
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
                "traces": [vars(entry) for entry in self.scores],
                "mean": mean_errors(self.scores),
                "weighted_mean": mean_errors(self.scores, weighted=True),
                "horizon": self.settings.horizon,
                "interval": self.settings.headline,
            }
        )


def evaluate_files(files: Sequence[str], settings: Settings, keep: int | None = 0) -> Report:
    """Keeps the `keep` longest runs besides the scores, or all of them in order if it is None."""
    settings.check()
    report = Report(settings)
    for file, trace in read_each(files):
        if not len(trace.owner) and (trace.recorded or not trace.uncounted):
            raise PhasedError(f"{trace.file} has no samples.")
        report.notes += trace.notes
        with progress_bar(f"Scoring {Path(display_name(file)).name}", len(trace.owner)) as advance:
            for run in play(trace, settings, advance):
                run = dataclasses.replace(run, file=file)
                report.scores.append(score(run))
                report.runs.append(run)
                if keep is not None:
                    report.runs = longest(report.runs, keep)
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
                f"will not overwrite {path}, which is not an earlier output. Name another file."
            )


def write_forecasts(runs: Sequence[Run], path: Path) -> None:
    several_files = len({run.file for run in runs}) > 1
    with path.open("wb") as out:
        out.write(",".join(["series", "actual", *runs[0].forecasts]).encode() + b"\n")
        for run in runs:
            name = _cell(f"{run.file}:{run.series}" if several_files else run.series) + b","
            columns = (run.actual, *run.forecasts.values())
            for start in range(0, len(run.actual), _CSV_ROWS):
                rows = np.column_stack([column[start : start + _CSV_ROWS] for column in columns])
                # A JSON encoder prints the same digits as `repr`, ten times as fast.
                text = msgspec.json.encode(rows.tolist())[2:-2].replace(b"null", b"")
                out.write(name + text.replace(b"],[", b"\n" + name) + b"\n")


def _cell(text: str) -> bytes:
    """A process chooses its own name, and a spreadsheet must not take that for a formula."""
    text = printable(text)
    if text.lstrip().startswith(("=", "+", "-", "@")):
        text = "'" + text
    if re.search('[",;]', text):
        text = '"' + text.replace('"', '""') + '"'
    return text.encode()
