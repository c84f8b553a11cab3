"""The scores as a table for people, 80 columns wide."""

import heapq
from collections.abc import Callable, Sequence
from itertools import groupby

from rich import box
from rich.table import Table
from rich.text import Text

from phased.errors import printable
from phased.evaluation.paths import Timing
from phased.evaluation.report import by_program
from phased.evaluation.scoring import (
    Score,
    Scoring,
    large_moves,
    mean_errors,
    mean_of,
    mean_path_errors,
    path_scores,
)
from phased.evaluation.terminal import open_console, short_names
from phased.forecast.bins import BINS
from phased.forecast.limits import ANNOUNCED

_MOST_PROGRAMS = 16
_MOST_SERIES = 64  # shown of one file; a machine's recording has thousands of threads
_LONGEST_METRIC = 11  # letters, in a heading
_LEAST_BAND = 100  # forecasts with like probabilities, from which their frequency means something

# The cells after a row's name: of one series, or of several, all alike or weighted by samples.
_Cells = Callable[[Sequence[Score], bool], list[str | Text]]


def print_scores(scores: Sequence[Score], settings: Scoring) -> None:
    console = open_console()
    headline = printable(settings.headline)
    for metric in dict.fromkeys(score.metric for score in scores):
        some = [score for score in scores if score.metric == metric]
        overall = printable(metric) if len(metric) <= _LONGEST_METRIC else "overall"
        errors = map(printable, some[0].error)
        console.print(_table(some, [overall, *errors, " cover", "step", "moves"], _next_sample))
        console.print(_moves(some, headline), markup=False)
        if settings.ahead:
            console.print(f"The next {settings.ahead} samples:")
            headings = ["last", headline, " moves", "timed", "announced", "came"]
            console.print(_table(some, headings, _path, overall=False))
            console.print(_calibration(some), markup=False)
    console.print(_legend(settings), markup=False)


def _moves(scores: Sequence[Score], headline: str) -> str:
    moves = large_moves(scores)
    text = ""
    if moves.count:
        text += (
            f"\n{headline} foresaw {moves.foreseen / moves.count:.0%} of "
            f"{moves.count:,} large moves, of a tenth of the scale or more.\n"
        )
    if moves.larger:
        text += (
            f"Its interval held {moves.covered / moves.larger:.0%} of the {moves.larger:,} "
            "that were over 15%.\n"
        )
    return text


def _calibration(scores: Sequence[Score]) -> str:
    bands = Timing.total(one.moves for one in path_scores(scores)).calibration
    gaps = [abs(b.came - b.expected) / b.count for b in bands if b.count >= _LEAST_BAND]
    if not gaps:
        return ""
    return f"\nThe moves' probabilities were off by at most {100 * max(gaps):.1f} points.\n"


def _table(
    scores: Sequence[Score], headings: Sequence[str], cells: _Cells, overall: bool = True
) -> Table:
    """With `overall`, the first heading is that of the metric's value over a whole series."""
    table = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False, padding=0)
    table.add_column("trace", overflow="fold")
    for heading in ("samples", *headings):
        table.add_column(Text(heading), justify="right", no_wrap=True, min_width=5)

    def add(
        name: str, samples: str, some: Sequence[Score], weighted: bool, value: str = ""
    ) -> None:
        table.add_row(Text(printable(name)), samples, *[value] * overall, *cells(some, weighted))

    def add_series(name: str, score: Score) -> None:
        value = f"{score.overall:.2f}" if score.overall >= 0.1 else f"{score.overall:.2g}"
        add(name, f"{score.samples:,}", [score], False, value)

    if len(scores) > 1:
        add("weighted by samples", "", scores, True)
        add("mean", "", scores, False)
        table.add_section()
        programs = list(by_program(scores).items())
        for (program, _), members in programs[:_MOST_PROGRAMS]:
            name = f"{program.rpartition('@')[0]} ×{len(members)}"
            add(name, f"{sum(score.samples for score in members):,}", members, True)
        if len(programs) > _MOST_PROGRAMS:
            table.add_row(f"{len(programs) - _MOST_PROGRAMS:,} more in --json")
        table.add_section()

    names = short_names({score.file for score in scores})
    for file, group in groupby(scores, lambda score: score.file):
        series = list(group)
        if len(series) == 1 and series[0].series == "all":
            add_series(names[file], series[0])
            continue
        if len(names) > 1:
            table.add_row(Text(printable(names[file])))
        shown = series
        if len(series) > _MOST_SERIES:
            shown = heapq.nlargest(_MOST_SERIES, series, key=lambda score: score.samples)
        indent = "  " * (len(names) > 1)
        for score in shown:
            add_series(indent + score.series, score)
        if rest := len(series) - len(shown):
            table.add_row(f"{indent}{rest:,} more in --json")
    return table


def _next_sample(scores: Sequence[Score], weighted: bool) -> list[str | Text]:
    figures = (
        (s.coverage, s.variability["mean_step"], s.variability["bin_changes"]) for s in scores
    )
    return [
        *_errors(mean_errors(scores, weighted)),
        *(_percent(mean_of(column, scores, weighted)) for column in zip(*figures, strict=True)),
    ]


def _path(scores: Sequence[Score], weighted: bool) -> list[str | Text]:
    errors = _errors(mean_path_errors(scores, weighted))
    if len(scores) > 1 and not weighted:  # moves are summed, which the weighted row shows
        return [*errors]
    moves = Timing.total(one.moves for one in path_scores(scores))
    return [
        *errors,
        f"{moves.came:,}",
        _percent(100 * moves.timed / moves.came if moves.came else None),
        f"{moves.announced:,}",
        _percent(100 * moves.confirmed / moves.announced if moves.announced else None),
    ]


def _errors(errors: dict[str, float | None]) -> list[Text]:
    best = min((error for error in errors.values() if error is not None), default=None)
    return [
        Text("-") if error is None else Text(f"{error:.2f}", "bold" if error == best else "")
        for error in errors.values()
    ]


def _percent(figure: float | None) -> str:
    return "-" if figure is None else f"{figure:.1f}"


def _legend(settings: Scoring) -> str:
    top = "the largest sample" if settings.maximum is None else f"{settings.maximum:g}"
    target = "next sample" if settings.horizon == 1 else f"mean of the next {settings.horizon}"
    legend = (
        f"Under each predictor: its error in forecasting the {target},\n"
        f"in % of a {BINS}-bin scale from 0 to {top}. Lower is better.\n"
        f"cover: % of outcomes inside the 80% interval of {settings.headline}.\n"
        "step: mean change between samples, in % of their range.\n"
        "moves: % of samples in another bin than the one before."
    )
    if not settings.ahead:
        return legend
    return (
        f"{legend}\n"
        f"For the next {settings.ahead} samples, the error is the mean over all of them, and\n"
        "moves: samples that had a large move that near ahead of them.\n"
        "timed: % of those at which it was announced, to within one sample.\n"
        f"announced: forecasts of a move with a probability of {ANNOUNCED:.0%} or more.\n"
        "came: % of those that had one."
    )
