"""The /metrics page: a snapshot, renewed at most once a second and rendered between ticks.

prometheus-client would write the same text several times more slowly, and takes 3 MB to import.
"""

import asyncio
import functools
import io
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from phased.publish.pacing import paced

Labels = Mapping[str, str]
_LIFE_SECONDS = 1.0  # a faster scraper would see the 10 ms side channel
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


@dataclass(frozen=True)
class Family:
    """A counter if the name ends in _total, else a gauge. `series` may be lazy."""

    name: str
    help: str
    series: Iterable[tuple[Labels, float]]

    def lines(self) -> Iterator[str]:
        head = _head(self.name, self.help, "counter" if self.name.endswith("_total") else "gauge")
        for labels, value in self.series:
            yield f"{head}{self.name}{_braced(_spelled(labels))} {float(value)}\n"
            head = ""


@dataclass(frozen=True)
class Histogram:
    """Each series has its buckets' upper bounds, the count in each and beyond them, and its sum."""

    name: str
    help: str
    series: Iterable[tuple[Labels, Sequence[float], Sequence[int], float]]

    def lines(self) -> Iterator[str]:
        name, head = self.name, _head(self.name, self.help, "histogram")
        for labels, bounds, counts, total in self.series:
            spelled, below, parts = _spelled(labels), 0, [head]
            for bound, count in zip(_spelled_bounds(*bounds), counts, strict=True):
                below += count
                parts.append(f"{name}_bucket{{{spelled}{bound}}} {below}\n")
            braced = _braced(spelled)
            yield "".join([*parts, f"{name}_count{braced} {below}\n{name}_sum{braced} {total}\n"])
            head = ""


Collector = Callable[[], Iterable[Family | Histogram]]


def single(name: str, help: str, value: float, /, **labels: str) -> Family:
    return Family(name, help, [(labels, value)])


def _head(name: str, help: str, kind: str) -> str:
    return f"# HELP {name} {help}\n# TYPE {name} {kind}\n"


def _spelled(labels: Labels) -> str:
    return "".join(map(_spelled_label, sorted(labels.items())))


@functools.lru_cache(1024)
def _spelled_label(label: tuple[str, str]) -> str:
    return f'{label[0]}="{label[1].translate(_ESCAPES)}",'


@functools.cache
def _spelled_bounds(*bounds: float) -> list[str]:
    return [f'le="{bound}"' for bound in (*map(float, bounds), "+Inf")]


def _braced(spelled: str) -> str:
    return spelled and f"{{{spelled[:-1]}}}"


class Page:
    """`refresh` gives steps of work that must come before a snapshot."""

    def __init__(
        self, *collectors: Collector, refresh: Callable[[], Iterable[object]] = tuple
    ) -> None:
        self._collectors, self._refresh = collectors, refresh
        self._rendering: asyncio.Task[bytes] | None = None
        self._taken = 0.0

    async def get(self) -> bytes:
        now = time.monotonic()
        if not self._rendering or (self._rendering.done() and now - self._taken >= _LIFE_SECONDS):
            self._rendering, self._taken = asyncio.create_task(self._render()), now
        return await asyncio.shield(self._rendering)

    async def _render(self) -> bytes:
        await paced(self._refresh())
        families = [family for collect in self._collectors for family in collect()]
        page = io.BytesIO()
        await paced(page.write(line.encode()) for one in families for line in one.lines())
        return page.getvalue()
