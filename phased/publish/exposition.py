"""The /metrics page: a snapshot, renewed at most once a second and rendered between ticks."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from prometheus_client import Metric, generate_latest
from prometheus_client.samples import Sample

Labels = Mapping[str, str]
_LIFE_SECONDS = 1.0  # a faster scraper would see the 10 ms side channel
_SHARE = 0.1
_SLICE = 24  # series rendered at a stretch: about 0.3 ms


@dataclass(frozen=True)
class Family:
    """A counter if the name ends in _total, else a gauge. `series` may be lazy."""

    name: str
    help: str
    series: Iterable[tuple[Labels, float]]

    def slices(self) -> Iterable[Metric]:
        stem = self.name.removesuffix("_total")
        series = iter(self.series)
        while some := list(itertools.islice(series, _SLICE)):
            metric = Metric(stem, self.help, "gauge" if stem == self.name else "counter")
            metric.samples = [Sample(self.name, dict(labels), value) for labels, value in some]
            yield metric


def single(name: str, help: str, value: float, /, **labels: str) -> Family:
    return Family(name, help, [(labels, value)])


@dataclass(frozen=True)
class _Collector:
    metric: Metric

    def collect(self) -> list[Metric]:
        return [self.metric]


class Page:
    def __init__(self, *collectors: Callable[[], Iterable[Family | Metric]]) -> None:
        self._collectors = collectors
        self._rendering: asyncio.Task[bytes] | None = None
        self._taken = 0.0

    async def get(self) -> bytes:
        now = time.monotonic()
        if not self._rendering or (self._rendering.done() and now - self._taken >= _LIFE_SECONDS):
            self._rendering, self._taken = asyncio.create_task(self._render()), now
        return await asyncio.shield(self._rendering)

    async def _render(self) -> bytes:
        parts, until = [], 0.0
        for family in [family for collect in self._collectors for family in collect()]:
            slices = family.slices() if isinstance(family, Family) else [family]
            for index, metric in enumerate(slices):
                if (paused := time.perf_counter()) >= until:
                    await asyncio.sleep(0)
                    # Ticks that fill the loop, as an unpaced replay's do, must leave us a share.
                    resumed = time.perf_counter()
                    until = resumed + (resumed - paused) * _SHARE
                text = generate_latest(_Collector(metric))
                parts.append(text.split(b"\n", 2)[2] if index else text)  # one HELP and TYPE
        return b"".join(parts)
