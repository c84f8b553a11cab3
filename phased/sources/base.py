"""What the pipeline asks of a source."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from phased.batch import Batch


@dataclass(slots=True)
class Losses:
    """Running totals of what a source could not deliver."""

    records: int = 0  # dropped by the kernel because a ring was full
    gaps: int = 0  # stretches of counts that belong to no single thread
    evicted: int = 0  # threads forgotten to make room for more active ones
    unwatched: int = 0  # threads that could not be opened, for lack of descriptors or memory


class Source(ABC):
    name: str  # "per-cpu", "per-thread" or "replay"
    batch: Batch
    finished = False  # set by the poll that delivers the last samples

    @abstractmethod
    def poll(self) -> int:
        """Refill `batch`. Returns the nanoseconds from this tick's due time to the next one's."""

    def busiest(self) -> list[int]:
        """The live processes that used noticeable CPU time since the last call, busiest first."""
        return []

    def losses(self) -> Losses:
        return Losses()

    @abstractmethod
    def close(self) -> None: ...
