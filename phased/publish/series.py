"""The forecasts as Prometheus series."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from phased.batch import CPU_TIME, Batch
from phased.config.settings import Settings
from phased.forecast.bins import bin_of
from phased.forecast.forecaster import Forecaster
from phased.publish import tally
from phased.publish.exposition import Family, Histogram, Labels, single
from phased.publish.grouping import BY_THREAD, Grouping
from phased.publish.groups import OTHER, Groups

Series = Iterator[tuple[Labels, float]]

GAUGE_SECONDS = 15  # a group with no sample for this long has no newest forecast to show
EXPIRY_SECONDS = 300  # and after this its counters go, by when Prometheus has let go of them too


@dataclass(frozen=True)
class _Snapshot:
    """One metric's sums as they stood at one tick."""

    forecaster: Forecaster
    labels: list[Labels]
    sums: NDArray[np.float64]

    def where(self, keep: NDArray[np.bool_]) -> "_Snapshot":
        labels = [self.labels[row] for row in np.flatnonzero(keep).tolist()]
        return _Snapshot(self.forecaster, labels, self.sums[keep])

    def column(self, index: int, **more: str) -> Series:
        more = more or {"metric": self.forecaster.metric.name}
        for labels, value in zip(self.labels, self.sums[:, index].tolist(), strict=True):
            yield {**labels, **more}, value

    def by_predictor(self, first: int) -> Series:
        for index, name in enumerate(self.forecaster.predictors, first):
            yield from self.column(index, metric=self.forecaster.metric.name, predictor=name)

    def forecasts(self) -> Series:
        return self.by_predictor(tally.ERRORS + len(self.forecaster.predictors))

    def phases(self) -> Series:
        top = self.forecaster.metric.maximum
        return ((labels, bin_of(value, top)) for labels, value in self.forecasts())


def _snapshots(groups: Groups, rows: list[int]) -> list[_Snapshot]:
    labels: list[Labels] = [groups.labels[row] for row in rows]
    whole = [_Snapshot(t.forecaster, labels, t.table[rows]) for t in groups.tally.metrics]
    return [snapshot.where(snapshot.sums[:, tally.SAMPLES] > 0) for snapshot in whole]


def _recent(snapshots: list[_Snapshot]) -> list[_Snapshot]:
    since = time.monotonic() - GAUGE_SECONDS
    return [snapshot.where(snapshot.sums[:, tally.SEEN] > since) for snapshot in snapshots]


def _family(
    name: str, help: str, snapshots: list[_Snapshot], pick: Callable[[_Snapshot], Series]
) -> Family:
    return Family(f"phased_{name}", help, (one for s in snapshots for one in pick(s)))


class ForecastSeries:
    def __init__(
        self,
        batch: Batch,
        forecasters: Sequence[Forecaster],
        settings: Settings,
        grouping: Grouping,
        hide_names: bool = False,
    ) -> None:
        self.groups = Groups(
            batch, forecasters, grouping, hide_names, settings.max_groups, EXPIRY_SECONDS
        )
        halves = [half for f in forecasters for half in (f.metric.numerator, f.metric.denominator)]
        self._event_columns = {
            event: tally.EVENTS + batch.events.index(event)
            for event in (CPU_TIME, *halves)
            if event in batch.events
        }
        self._busiest = settings.thread_series
        self._threads = None
        if self._busiest:
            limit = settings.max_threads
            self._threads = Groups(batch, forecasters, BY_THREAD, hide_names, limit, GAUGE_SECONDS)
            self._cpu_before = np.zeros(limit + 1)

    @property
    def stages(self) -> list[Callable[[], None]]:
        """To be called with each batch."""
        return [groups.tally.add for groups in filter(None, [self.groups, self._threads])]

    def review(self) -> None:
        """To be called every few seconds."""
        for groups in filter(None, [self.groups, self._threads]):
            groups.review()

    def collect(self) -> Iterator[Family | Histogram]:
        every = _snapshots(self.groups, list(self.groups.labels))
        recent = _recent(every)
        yield _family(
            "observed", "The group's newest sample.", recent, lambda s: s.column(tally.OBSERVED)
        )
        yield _family("forecast", "The forecast made from it.", recent, _Snapshot.forecasts)
        yield _family("forecast_phase", "That forecast's bin, 0 to 19.", recent, _Snapshot.phases)
        yield _family("samples_total", "Samples taken.", every, lambda s: s.column(tally.SAMPLES))
        yield _family(
            "scored_samples_total",
            "Samples that settled a forecast.",
            every,
            lambda s: s.column(tally.SCORED),
        )
        yield _family(
            "forecast_error_total",
            "Absolute error of those forecasts, summed.",
            every,
            lambda s: s.by_predictor(tally.ERRORS),
        )
        yield Histogram("phased_value", "The values of all samples.", self._histograms())
        yield Family(
            "phased_events_total", "Counts in the samples; clocks are in ns.", self._events()
        )
        phases = [
            ({"metric": t.forecaster.metric.name, "phase": str(phase)}, seconds)
            for t in self.groups.tally.metrics
            for phase, seconds in enumerate(t.phase_seconds.tolist())
        ]
        yield Family("phased_phase_seconds_total", "CPU time by observed phase.", phases)
        tops = [({"metric": s.forecaster.metric.name}, s.forecaster.metric.maximum) for s in every]
        yield Family("phased_metric_max", "The top of the scale of phases.", tops)
        yield single("phased_groups", "Groups with their own series.", len(self.groups.labels) - 1)
        if self._threads:
            yield from self._collect_threads(self._threads)

    def counter(self, name: str, help: str, column: int, scale: float = 1) -> Family:
        """A column of the groups' counts."""
        counts, groups = self.groups.tally.counts, self.groups.labels
        rows = [row for row in groups if row != OTHER or counts[OTHER, tally.ACTIVE]]
        totals = (counts[rows, column] * scale).tolist()
        return Family(name, help, zip([groups[row] for row in rows], totals, strict=True))

    def _histograms(self) -> Iterator[tuple[Labels, list[float], list[int], float]]:
        rows, labels = list(self.groups.labels), list(self.groups.labels.values())
        copies = [(t, t.buckets[rows], t.table[rows, tally.SUM]) for t in self.groups.tally.metrics]
        return (
            ({**group, "metric": one.forecaster.metric.name}, one.bounds, counts, total)
            for one, buckets, sums in copies
            for group, counts, total in zip(labels, buckets.tolist(), sums.tolist(), strict=True)
            if any(counts)
        )

    def _events(self) -> Series:
        rows = list(self.groups.labels)
        labels, counts = list(self.groups.labels.values()), self.groups.tally.counts[rows]
        return (
            ({**group, "event": event}, count)
            for event, column in self._event_columns.items()
            for group, count in zip(labels, counts[:, column].tolist(), strict=True)
            if not math.isnan(count)
        )

    def _collect_threads(self, threads: Groups) -> Iterator[Family]:
        """Those that used the most CPU time since the last snapshot."""
        cpu = threads.tally.counts[:, tally.CPU_NS].copy()
        used = np.where(cpu >= self._cpu_before, cpu - self._cpu_before, cpu)
        self._cpu_before, used[OTHER] = cpu, 0
        active = np.flatnonzero(used)
        top = _snapshots(threads, active[np.argsort(-used[active])[: self._busiest]].tolist())
        yield _family(
            "thread_observed", "A thread's newest sample.", top, lambda s: s.column(tally.OBSERVED)
        )
        yield _family("thread_forecast", "The forecast made from it.", top, _Snapshot.forecasts)


def cpu_series(batch: Batch, forecasters: Sequence[Forecaster]) -> Iterator[Family]:
    """The newest tick's samples of the CPUs, and the headline forecasts made from them."""
    observed: list[tuple[Labels, float]] = []
    forecast: list[tuple[Labels, float]] = []
    rows = {cpu: row for row, cpu in enumerate(batch.cpu[: batch.size].tolist())}
    for forecaster in forecasters:
        for cpu, row in rows.items():
            if forecaster.phase[row] >= 0:
                labels = {"metric": forecaster.metric.name, "cpu": str(cpu)}
                observed.append((labels, forecaster.value[row]))
                labels = labels | {"predictor": forecaster.headline}
                forecast.append((labels, forecaster.forecast[row]))
    yield Family("phased_cpu_observed", "The CPU's newest sample.", observed)
    yield Family("phased_cpu_forecast", "The forecast made from it.", forecast)
