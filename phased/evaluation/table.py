"""The scores as a table for people, 80 columns wide."""

import heapq
from collections.abc import Sequence
from itertools import groupby

from rich import box
from rich.table import Table
from rich.text import Text

from phased.errors import printable
from phased.evaluation.report import by_program
from phased.evaluation.scoring import Moves, Score, Settings, mean_errors, mean_of
from phased.evaluation.terminal import open_console, short_names
from phased.forecast.bins import BINS

_MOST_PROGRAMS = 16
_MOST_SERIES = 64  # shown of one file; a machine's recording has thousands of threads


def print_scores(scores: Sequence[Score], settings: Settings) -> None:
    console = open_console()
    for metric in dict.fromkeys(score.metric for score in scores):
        console.print(_table(some := [score for score in scores if score.metric == metric]))
        console.print(_moves(some, settings.headline), markup=False)
    console.print(_legend(settings), markup=False)


def _moves(scores: Sequence[Score], headline: str) -> str:
    moves = sum((score.large_moves for score in scores), Moves())
    text = ""
    if moves.count:
        text += (
            f"\n{printable(headline)} foresaw {moves.foreseen / moves.count:.0%} of "
            f"{moves.count:,} large moves, of a tenth of the scale or more.\n"
        )
    if moves.larger:
        text += (
            f"Its interval held {moves.covered / moves.larger:.0%} of the {moves.larger:,} "
            "that were over 15%.\n"
        )
    return text


def _table(scores: Sequence[Score]) -> Table:
    table = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False, padding=0)
    table.add_column("trace", overflow="fold")
    metric = scores[0].metric if len(scores[0].metric) < 12 else "overall"
    headings = ["samples", printable(metric), *map(printable, scores[0].error)]
    headings += [" cover", "step", "moves"]
    for heading in headings:
        table.add_column(Text(heading), justify="right", no_wrap=True, min_width=5)

    if len(scores) > 1:
        table.add_row(*_summary("weighted by samples", scores, weighted=True))
        table.add_row(*_summary("mean", scores, weighted=False), end_section=True)
        programs = list(by_program(scores).items())
        for (program, _), members in programs[:_MOST_PROGRAMS]:
            name = f"{program.rpartition('@')[0]} ×{len(members)}"
            table.add_row(*_summary(name, members, weighted=True, counted=True))
        if len(programs) > _MOST_PROGRAMS:
            table.add_row(f"{len(programs) - _MOST_PROGRAMS:,} more in --json")
        table.add_section()

    names = short_names({score.file for score in scores})
    for file, group in groupby(scores, lambda score: score.file):
        series = list(group)
        if len(series) == 1 and series[0].series == "all":
            table.add_row(*_row(names[file], series[0]))
            continue
        if len(names) > 1:
            table.add_row(Text(printable(names[file])))
        shown = series
        if len(series) > _MOST_SERIES:
            shown = heapq.nlargest(_MOST_SERIES, series, key=lambda score: score.samples)
        indent = "  " * (len(names) > 1)
        for score in shown:
            table.add_row(*_row(indent + score.series, score))
        if rest := len(series) - len(shown):
            table.add_row(f"{indent}{rest:,} more in --json")
    return table


def _summary(
    name: str, scores: Sequence[Score], weighted: bool, counted: bool = False
) -> list[str | Text]:
    columns = zip(*map(_figures, scores), strict=True)
    return [
        Text(printable(name)),
        f"{sum(score.samples for score in scores):,}" if counted else "",
        "",
        *_errors(mean_errors(scores, weighted)),
        *(_percent(mean_of(column, scores, weighted)) for column in columns),
    ]


def _row(name: str, score: Score) -> list[str | Text]:
    overall = f"{score.overall:.2f}" if score.overall >= 0.1 else f"{score.overall:.2g}"
    return [
        Text(printable(name)),
        f"{score.samples:,}",
        overall,
        *_errors(score.error),
        *map(_percent, _figures(score)),
    ]


def _figures(score: Score) -> list[float | None]:
    return [score.coverage, score.variability["mean_step"], score.variability["bin_changes"]]


def _errors(errors: dict[str, float | None]) -> list[Text]:
    best = min((error for error in errors.values() if error is not None), default=None)
    return [
        Text("-") if error is None else Text(f"{error:.2f}", "bold" if error == best else "")
        for error in errors.values()
    ]


def _percent(figure: float | None) -> str:
    return "-" if figure is None else f"{figure:.1f}"


def _legend(settings: Settings) -> str:
    top = "the largest sample" if settings.maximum is None else f"{settings.maximum:g}"
    target = "next sample" if settings.horizon == 1 else f"mean of the next {settings.horizon}"
    return (
        f"Under each predictor: its error in forecasting the {target},\n"
        f"in % of a {BINS}-bin scale from 0 to {top}. Lower is better.\n"
        f"cover: % of outcomes inside the 80% interval of {settings.headline}.\n"
        "step: mean change between samples, in % of their range.\n"
        "moves: % of samples in another bin than the one before."
    )
