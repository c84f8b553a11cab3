"""The phases as a table for each thread."""

import re
import statistics
from itertools import pairwise

from rich.table import Table
from rich.text import Text

from phased.errors import printable
from phased.evaluation.terminal import open_console
from phased.timeline.report import PhaseSummary, ThreadPhases
from phased.workload.phases.program import WAITING
from phased.workload.phases.tracker import PERIOD_NS

MOST_THREADS = 8  # shown in tables and plots
_FUNCTIONS = 3
_LONGEST_NAME = 48
_BRACKETS = re.compile(r"<[^<>()]*>|\([^()]*\)")


def longest(threads: list[ThreadPhases], count: int = MOST_THREADS) -> list[int]:
    """The indices of those that ran longest, in their own order."""

    def ran(index: int) -> int:
        return sum(v.end_ns - v.start_ns for v in threads[index].segments if v.phase != WAITING)

    return sorted(sorted(range(len(threads)), key=ran, reverse=True)[:count])


def title(thread: ThreadPhases) -> str:
    seconds = (thread.segments[-1].end_ns - thread.segments[0].start_ns) / 1e9
    return f"{printable(thread.comm)}, pid {thread.pid}, tid {thread.tid}: {seconds:.1f} s"


def marks(phase: PhaseSummary, count: int = _FUNCTIONS) -> list[tuple[str, float]]:
    """Function names, cut to length and safe to show, with their shares."""
    return [
        (printable(_bare(one.name))[:_LONGEST_NAME], one.share) for one in phase.functions[:count]
    ]


def _bare(name: str) -> str:
    """A C++ function without its types."""
    if "::" not in name and not name.endswith(")"):
        return name
    while (shorter := _BRACKETS.sub("", name)) != name:
        name = shorter
    words = name.partition(" [clone")[0].removesuffix(" const").split()
    return "::".join("".join(words[-1:]).split("::")[-2:]).lstrip(":")


def show(threads: list[ThreadPhases]) -> None:
    console = open_console()
    for number, index in enumerate(longest(threads)):
        thread = threads[index]
        console.print(Text("\n" * bool(number) + title(thread), "bold"))
        metrics = list(dict.fromkeys(name for phase in thread.phases for name in phase.metrics))
        table = Table(box=None, pad_edge=False)
        for heading in ("phase", "share", "visits", "length", *metrics):
            table.add_column(Text(printable(heading)), justify="right", no_wrap=True)
        table.add_column("functions", overflow="fold")
        for phase in thread.phases:
            functions = ", ".join(f"{name} {share:.0%}" for name, share in marks(phase))
            table.add_row(
                str(phase.phase),
                f"{phase.share:.0%}",
                f"{phase.visits:,}",
                f"{phase.length_ns / 1e9:.2f} s",
                *(
                    f"{phase.metrics[name]:.2f}" if name in phase.metrics else ""
                    for name in metrics
                ),
                Text("(waiting)" if phase.phase == WAITING else functions),
            )
        console.print(table)
        if verdict := _forecasts(thread):
            console.print(verdict)
    if len(threads) > MOST_THREADS:
        console.print(f"\nand {len(threads) - MOST_THREADS:,} that ran less; --json has them all.")


def _forecasts(thread: ThreadPhases) -> str:
    changes = list(pairwise(thread.segments))
    misses = [
        abs(visit.forecast.end_ns - visit.end_ns)
        for visit, following in changes
        if visit.forecast and visit.forecast.next == following.phase
    ]
    if not misses:
        return ""
    return (
        f"{len(misses):,} of {len(changes):,} changes were foreseen, "
        f"typically to within {max(statistics.median(misses), PERIOD_NS) / 1e6:,.0f} ms."
    )
