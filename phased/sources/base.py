"""What the pipeline asks of a source."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from phased.batch import Batch
from phased.perf.group import Counters


@dataclass(slots=True)
class Losses:
    """Running totals of what a source could not deliver."""

    records: int = 0  # dropped by the kernel because a ring was full
    gaps: int = 0  # stretches of counts that belong to no single thread
    evicted: int = 0  # threads forgotten to make room for more active ones
    unwatched: int = 0  # threads that could not be opened, for lack of descriptors or memory
    unseen: int = 0  # threads that ended too soon to be opened or checked, or were set-uid


class Source(ABC):
    name: str  # "per-cpu", "per-thread" or "replay"
    batch: Batch
    counters: Counters | None = None  # None in a replay
    top_hz: Sequence[float] = ()  # each CPU's top frequency; 0 if unknown
    finished = False  # set by the poll that delivers the last samples, which returns 0
    wake: Callable[[], None] = staticmethod(lambda: None)  # has the next poll come at once

    @abstractmethod
    def poll(self) -> int:
        """Refill `batch`. Returns the nanoseconds from this tick's due time to the next one's."""

    def busiest(self) -> list[int]:
        """The live processes that used noticeable CPU time since the last call, busiest first."""
        return []

    def excludes(self, pid: int, name: str) -> bool:
        """Whether `exclude` now covers this living process."""
        return False

    def losses(self) -> Losses:
        return Losses()

    def switches(self) -> int:
        """How many context switches sampling has slowed so far."""
        return 0

    def late_waits(self) -> Iterator[tuple[int, int]]:
        """Slots, each with the nanoseconds of waiting for a CPU that its samples have not held.

        Each step reads /proc, and ticks may come between steps.
        """
        return iter(())

    def seconds(self) -> float:
        """The time by the samples' own clock, which in a replay is the file's."""
        return time.monotonic()

    @abstractmethod
    def close(self) -> None: ...
