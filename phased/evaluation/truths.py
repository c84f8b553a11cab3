"""What a miss really costs in a simulation, and how the machine takes a cap."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from phased.batch import CPU_TIME, PERIOD_NS
from phased.errors import PhasedError
from phased.evaluation.machine import Work
from phased.evaluation.scoring import Values, values_of
from phased.forecast.metrics import MISS_CYCLES, STALL_CEILING, parse_metric
from phased.perf.events import IPC_EVENTS
from phased.traces.trace import Trace

_BEST_IPC = 95  # the percentile that stands for no stall, in a trace without misses
_LONGEST_SAMPLE = 1  # second
_MOST_SAMPLES = 10_000_000  # that repeating a series may come to


@dataclass(frozen=True)
class Truth:
    cycles: tuple[float, ...]  # of a miss at the top frequency, in equal parts of the run
    prefetch: float = 1  # the counter shows this many times the misses; the rest come steadily
    delay: float = 0.003  # seconds, until a cap acts
    price: float = 0.0001  # seconds, of a change

    @property
    def name(self) -> str:
        usual = Truth(())
        parts = [f"{' then '.join(f'{cost:g}' for cost in self.cycles)} cycles"]
        parts += [f"{self.prefetch:g}× misses"] * (self.prefetch != usual.prefetch)
        parts += [f"{1e3 * self.delay:g} ms late"] * (self.delay != usual.delay)
        parts += [f"{1e6 * self.price:g} µs a change"] * (self.price != usual.price)
        return ", ".join(parts)


TRUTHS = (
    *(Truth(cycles) for cycles in [(0,), (30,), (100,), (300,), (300, 0), (0, 300)]),
    Truth((100,), prefetch=10),
    Truth((300,), delay=0.02, price=0.00025),
)


def choose_truths(costs: Sequence[tuple[float, ...]], **others: float | None) -> list[Truth]:
    """Those with these costs, or the usual ones, with whatever else is given."""
    given = {name: value for name, value in others.items() if value is not None}
    truths = [Truth(cycles) for cycles in costs] or TRUTHS
    return list(dict.fromkeys(replace(truth, **given) for truth in truths))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Program:
    """One series as it ran, without its gaps."""

    seconds: Values
    ipc: Values
    misses: Values  # a cycle
    has_ipc: bool  # whether a policy may see instructions
    has_misses: bool

    def lasting(self, seconds: float) -> "Program":
        """Cut, or repeated."""
        count = min(int(seconds / self.seconds.sum() + 1) * len(self.seconds), _MOST_SAMPLES)
        lengths = np.resize(self.seconds, count)
        count = int(np.searchsorted(np.cumsum(lengths), seconds * (1 - 1e-9))) + 1
        ipc, misses = (np.resize(column, count) for column in (self.ipc, self.misses))
        return replace(self, seconds=lengths[:count], ipc=ipc, misses=misses)

    def under(self, truth: Truth) -> Work:
        begun = (np.cumsum(self.seconds) - self.seconds / 2) / self.seconds.sum()
        cycles = np.take(truth.cycles, (begun * len(truth.cycles)).astype(int), mode="clip")
        stall = np.minimum(cycles * self.misses, STALL_CEILING)
        stream = self.ipc * (self.misses @ self.seconds) / (self.ipc @ self.seconds)
        return Work(self.seconds, self.ipc, self.misses + (truth.prefetch - 1) * stream, stall)


def programs(trace: Trace) -> Iterator[Program]:
    """Each series of two samples or more.

    Where no misses were counted, the cycles beyond the series' best IPC are taken to be theirs.
    """
    instructions, cycles = (_column(trace, event) for event in IPC_EVENTS)
    try:
        metric = parse_metric("stall", trace.events)
    except PhasedError:
        metric = None
    if cycles is None or (instructions is None and metric is None):
        return
    with np.errstate(all="ignore"):
        ipc = np.ones(len(cycles)) if instructions is None else instructions / cycles
        misses = np.zeros(len(cycles))
        if metric:  # `stall` is corrected for the frequency, but has a ceiling
            plain = metric.scale * trace.counts[:, trace.events.index(metric.numerator)] / cycles
            stall = values_of(metric, trace)
            misses = np.where(stall < STALL_CEILING, stall, np.maximum(plain, stall)) / MISS_CYCLES
    cpu_ns = _column(trace, CPU_TIME)
    seconds = (np.full(len(cycles), PERIOD_NS) if cpu_ns is None else cpu_ns) / 1e9
    usable = (ipc > 0) & (seconds > 0) & np.isfinite(ipc + misses + seconds) & (cycles > 0)
    for rows in trace.rows_by_series():
        if len(rows := rows[usable[rows]]) > 1:
            guess = np.maximum(1 - ipc[rows] / np.percentile(ipc[rows], _BEST_IPC), 0) / MISS_CYCLES
            yield Program(
                np.minimum(seconds[rows], _LONGEST_SAMPLE),
                ipc[rows],
                misses[rows] if metric else guess,
                instructions is not None,
                metric is not None,
            )


def _column(trace: Trace, event: str) -> Values | None:
    return trace.counts[:, trace.events.index(event)] if event in trace.events else None
