"""What is forecast: a ratio of two counts, and the other counts that say something about it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from phased.batch import CLOCKS, CPU_TIME, READY_TIME, WALL_TIME
from phased.errors import PhasedError, printable
from phased.perf.events import CATALOGUE, IPC_EVENTS, MISS_EVENTS, STALL_CYCLES, canonical, is_part

_EVENT = re.compile(r"[^/]+(/[^/]+/\w*)?")  # a name may hold slashes, as cpu/event=0x3c/u does

MISS_CYCLES = 100.0  # what a last-level miss costs at the top frequency
STALL_CEILING = 0.9
_BUCKETS = 16  # so few that no two bounds round to the same two digits


@dataclass(frozen=True, slots=True)
class Metric:
    """`scale * numerator / denominator`. `stall` is also corrected for frequency, and capped."""

    name: str
    numerator: str
    denominator: str
    scale: float = 1.0
    maximum: float = 1.0  # the top of the 20-bin scale
    ceiling: float = math.inf  # the most that one thread can reach

    @property
    def bounds(self) -> list[float]:
        """The upper bounds of a histogram's buckets. They are closest where values mostly are."""
        power = 2 if self.name == "ipc" or self.ceiling <= 1 else 3  # a rate spans more decades
        steps = (step / _BUCKETS for step in range(1, _BUCKETS + 1))
        return [float(f"{self.maximum * step**power:.2g}") for step in steps]


METRICS = {
    metric.name: metric
    for metric in (
        Metric("ipc", "instructions", "cycles", maximum=5.0),
        Metric("mpki", "cache-misses", "instructions", 1000.0, maximum=50.0),
        Metric("utilization", CPU_TIME, WALL_TIME, ceiling=1.0),
        Metric("demand", READY_TIME, WALL_TIME, ceiling=1.0),
        Metric("stall", "cache-misses", "cycles", MISS_CYCLES, ceiling=STALL_CEILING),
    )
}


def parse_metric(
    name: str, events: Sequence[str] | None = None, misses: str | None = None
) -> Metric:
    """The metric called `name`, or `EVENT/EVENT`, with its events spelled as in `events`.

    `misses` is the event behind `mpki` and `stall`; by default, the best one among `events`.
    `stall` prefers a count of the stalled cycles themselves.
    """
    name = name.strip()
    known = METRICS.get(name.lower())
    metric = known or _ratio(name, events or ())
    if metric is METRICS["stall"] and _spelling(STALL_CYCLES, events or ()):
        metric = replace(metric, numerator=STALL_CYCLES, scale=1.0)
    elif known and known.numerator in MISS_EVENTS:
        present = (event for event in MISS_EVENTS if _spelling(event, events or ()))
        metric = replace(known, numerator=misses or next(present, known.numerator))
    if events is None:
        return replace(
            metric, numerator=canonical(metric.numerator), denominator=canonical(metric.denominator)
        )
    numerator = _require(metric, metric.numerator, events)
    denominator = _require(metric, metric.denominator, events)
    return replace(metric, numerator=numerator, denominator=denominator)


def side_channels(metric: Metric, events: Sequence[str]) -> list[tuple[str, str]]:
    """Other ratios that tell one phase from another, most telling first.

    Events are taken per instruction, which depends neither on the clock nor on the sample's length.
    """
    base = "instructions" if "instructions" in events else metric.denominator
    ratios = [(event, base) for event in events if event not in (base, *CLOCKS)]
    ratios.sort(key=lambda ratio: ratio[0] == metric.numerator)  # the metric says most of that
    if CPU_TIME in events and WALL_TIME in events:
        ratios.append((WALL_TIME, CPU_TIME))
    return [ratio for ratio in ratios if set(ratio) != {metric.numerator, metric.denominator}]


def _ratio(name: str, events: Sequence[str]) -> Metric:
    splits = [(name[:i].strip(), name[i + 1 :].strip()) for i, c in enumerate(name) if c == "/"]
    splits = [split for split in splits if all(split)]
    if not splits:
        raise PhasedError(
            f"there is no metric named '{printable(name)}'.",
            f"Choose from {', '.join(METRICS)}, "
            "or give a ratio such as branch-misses/instructions.",
        )
    split = max(
        splits, key=lambda pair: sum(e in events or bool(_EVENT.fullmatch(e)) for e in pair)
    )
    return Metric(name, *split, maximum=_suitable_maximum(*map(canonical, split)))


def _suitable_maximum(numerator: str, denominator: str) -> float:
    """A high rate of the one over a usual rate of the other, to one digit, or else 1."""
    if (numerator, denominator) == IPC_EVENTS:
        return METRICS["ipc"].maximum
    above, below = (CATALOGUE[e].rate if e in CATALOGUE else None for e in (numerator, denominator))
    if not (above and below):
        return 1.0
    top = float(f"{above.high / below.usual:.0e}")
    return min(top, 1.0) if is_part(numerator, denominator) else top


def _spelling(event: str, events: Sequence[str]) -> str | None:
    if event in events:
        return event
    return {canonical(other).casefold(): other for other in events}.get(canonical(event).casefold())


def _require(metric: Metric, event: str, events: Sequence[str]) -> str:
    if spelling := _spelling(event, events):
        return spelling
    raise PhasedError(
        printable(
            f"{metric.name} needs the event {event}, which is not among those counted "
            f"({', '.join(events) or 'none'})."
        ),
        "Count it too, or choose another --metric.",
    )
