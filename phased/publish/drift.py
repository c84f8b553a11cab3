"""How far each service's recent behaviour is from its usual, in ratios that traffic leaves alone.

A service is all groups whose labels agree, apart from those that a new release may change.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from phased.batch import WALL_TIME
from phased.publish.exposition import Family, Labels
from phased.publish.groups import OTHER, Groups
from phased.publish.usual import DEPARTURE, WINDOW, UsualRange

ServiceKey = tuple[tuple[str, str], ...]  # its labels

PER_WAKEUP = "cpu_per_wakeup"  # in seconds: what a request costs, where there is no PMU to ask
_PER_REQUEST, _WAKEUP_RATE = "cpu_per_request", "wakeup_rate"  # its two witnesses
_FLOORS = {PER_WAKEUP: 1e-6, _PER_REQUEST: 1e-6, _WAKEUP_RATE: 0.1}
_FLOOR_SHARE = 0.005  # of a metric's range
_LEAST_BUSY = 0.02  # of a CPU: below it, caches are cold and housekeeping is most of the work
_MOST_BUSY = 0.8  # of the time: above it, wake-ups say little of the number of requests
_FEWEST_WAKEUPS = 2  # a second


@dataclass
class ServiceBaselines:
    """One service's."""

    baselines: dict[str, UsualRange] = field(default_factory=dict)  # by metric
    active: float = -math.inf  # the end of the last block in which it was busy
    updated: dict[str, float] = field(default_factory=dict)  # the same, for each metric

    def add(self, metric: str, floor: float, above: float, below: float) -> None:
        if metric not in self.baselines or self.baselines[metric].floor != floor:
            self.baselines[metric] = UsualRange(floor)
        self.baselines[metric].add(above, below)
        self.updated[metric] = self.active

    def add_wakeups(self, cpu: float, squares: float, wakeups: float, seconds: float) -> None:
        """`cpu` is in seconds, and `squares` sums the square of each thread's."""
        busy = squares / cpu / seconds  # a thread's share of the time, weighed by its work
        if busy < _MOST_BUSY and wakeups >= _FEWEST_WAKEUPS * seconds:
            # A request that comes at a random time finds its thread awake with probability `busy`.
            ratios = {
                PER_WAKEUP: (cpu, wakeups),
                _PER_REQUEST: (cpu, wakeups / (1 - busy)),
                _WAKEUP_RATE: (wakeups, seconds),
            }
            for name, halves in ratios.items():
                self.add(name, _FLOORS[name], *halves)

    def current(self, since: float) -> list[str]:
        """The metrics that have had a value since then."""
        witnesses = (_PER_REQUEST, _WAKEUP_RATE)
        return [name for name, at in self.updated.items() if at > since and name not in witnesses]

    def drift(self, metric: str) -> float:
        """A wake-up's cost has drifted only as far as a change of traffic cannot explain."""
        drift = self.baselines[metric].drift
        if metric != PER_WAKEUP or math.isnan(drift):
            return drift
        traffic = self.baselines[_WAKEUP_RATE].drift
        if abs(traffic) > DEPARTURE and traffic * drift > 0:  # the mix of requests and timers moved
            return 0
        return statistics.median([0, drift, self.baselines[_PER_REQUEST].drift])


class Drift:
    def __init__(self, groups: Groups, window_seconds: float, limit: int, now: float) -> None:
        """Remembers the `limit` services that were busy last."""
        self.services: dict[ServiceKey, ServiceBaselines] = {}  # least recently busy first
        self.block_seconds = window_seconds / WINDOW
        self._groups, self._window, self._limit = groups, window_seconds, limit
        self._began = now  # the block

    def is_due(self, now: float) -> bool:
        return now - self._began >= self.block_seconds

    def close_block(self, now: float) -> Iterator[None]:
        """Takes the tally's sums at the first step, and learns one service's at each."""
        seconds, self._began = now - self._began, now
        counts, metric_sums = self._groups.tally.take_block()
        metrics = [one.forecaster.metric for one in self._groups.tally.metrics]
        for key, rows in self._members(counts[:, 0] > 0).items():
            cpu_ns, squares, wakeups = counts[rows].sum(axis=0).tolist()
            if cpu_ns / 1e9 < _LEAST_BUSY * seconds:
                continue
            self.services[key] = behaviour = self.services.pop(key, None) or ServiceBaselines()
            behaviour.active = now
            behaviour.add_wakeups(cpu_ns / 1e9, squares / 1e18, wakeups, seconds)
            for metric, sums in zip(metrics, metric_sums, strict=True):
                above, below = sums[rows].sum(axis=0).tolist()
                if metric.denominator != WALL_TIME and 0 < below + above < math.inf:
                    behaviour.add(metric.name, _FLOOR_SHARE * metric.maximum, above, below)
            while len(self.services) > self._limit:
                del self.services[next(iter(self.services))]
            yield

    def collect(self, now: float) -> Iterator[Family]:
        services = list(self.services.items())

        def series(
            figure: Callable[[ServiceBaselines, str], float],
        ) -> Iterator[tuple[Labels, float]]:
            for key, behaviour in services:
                for metric in behaviour.current(now - self._window):
                    if not math.isnan(value := figure(behaviour, metric)):
                        yield dict(key, metric=metric), value

        recent = series(lambda behaviour, metric: behaviour.baselines[metric].recent)
        usual = series(lambda behaviour, metric: behaviour.baselines[metric].usual)
        yield Family("phased_recent_value", "A service's over drift_window.", recent)
        yield Family("phased_usual_value", "The median of its earlier ones.", usual)
        yield Family(
            "phased_drift_ratio",
            "How far the recent value is outside the usual range: -0.3 is 30% below it.",
            series(ServiceBaselines.drift),
        )

    def _members(self, active: np.ndarray) -> dict[ServiceKey, list[int]]:
        members, transient = defaultdict(list), self._groups.grouping.transient
        for row, labels in self._groups.labels.items():
            if row != OTHER and active[row]:
                members[tuple(one for one in labels.items() if one[0] not in transient)].append(row)
        return members
