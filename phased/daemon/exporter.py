"""What /metrics says of the machine's services, and the upkeep that it needs."""

import asyncio
import math
from collections.abc import Callable, Iterator

from phased.config.settings import Settings
from phased.daemon.sampling import Sampling
from phased.publish import tally
from phased.publish.drift import Drift
from phased.publish.exposition import Family, Histogram
from phased.publish.grouping import grouping
from phased.publish.neighbours import Neighbours
from phased.publish.pacing import paced
from phased.publish.pods import Pods
from phased.publish.series import ForecastSeries, cpu_series

_REVIEW_SECONDS = 5  # at most


class Exporter:
    def __init__(
        self,
        settings: Settings,
        sampling: Sampling,
        hide_names: bool,
        class_of: Callable[[int], str],
    ) -> None:
        self._sampling, self._source = sampling, sampling.source
        self._live = not settings.replay
        self._pods = Pods(settings.container_logs)
        if settings.group_by == "pod":
            self._pods.read()
        groups_by = grouping(settings.group_by, self._pods, class_of)
        self.series = ForecastSeries(
            self._source.batch, sampling.forecasters, settings, groups_by, hide_names
        )
        groups, now = self.series.groups, self._source.seconds()
        self.drift = Drift(groups, settings.drift_window, settings.max_groups, now)
        self._neighbours = Neighbours(groups, now)

    @property
    def stages(self) -> list[Callable[[], None]]:
        """To be called with each batch. A replay's clock moves with its batches, so it adds one."""
        return self.series.stages + ([] if self._live else [self._follow_replay])

    async def review(self) -> None:
        """Until cancelled."""
        block = self.drift.block_seconds
        pause = block / math.ceil(block / _REVIEW_SECONDS) if self._live else _REVIEW_SECONDS
        while True:
            await asyncio.sleep(pause)
            self.series.review()
            if self._pods.review():
                self.series.groups.regroup()
            if self._live:
                await paced(self._close_block())

    def refresh(self) -> Iterator[None]:
        """The steps that bring the waits up to date for a scrape."""
        for slot, wait_ns in self._source.late_waits():
            self.series.groups.tally.add_wait(slot, wait_ns)
            yield

    def collect(self) -> Iterator[Family | Histogram]:
        now, series = self._source.seconds(), self.series
        yield from series.collect()
        if cpus := self._sampling.cpus:
            yield from cpu_series(cpus, self._sampling.cpu_forecasters)
        yield series.counter("phased_run_seconds_total", "CPU time.", tally.CPU_NS, 1e-9)
        if self._live:
            waited = "Time for which threads were ready to run and had no CPU."
            yield series.counter("phased_wait_seconds_total", waited, tally.WAIT_NS, 1e-9)
        if self._source.name == "per-cpu":
            yield series.counter("phased_wakeups_total", "Ends of a sleep.", tally.WAKEUPS)
        yield Family(
            "phased_neighbour_cpu_ratio",
            "The share of the recent time for which this neighbour had the group's CPUs.",
            self._neighbours.shares(now),
        )
        yield from self.drift.collect(now)

    def _follow_replay(self) -> None:
        for _ in self._close_block():
            pass

    def _close_block(self) -> Iterator[None]:
        if self.drift.is_due(now := self._source.seconds()):
            self._neighbours.fade(now)
            yield from self.drift.close_block(now)
