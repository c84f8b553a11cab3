"""Counter samples from a file, in columns: whole as a `Trace`, or piecemeal as `Block`s."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phased.batch import Thread


class Change(NamedTuple):
    """From `row` on, `slot` belongs to `thread`. None ends its series; a thread renames it."""

    row: int
    slot: int
    thread: Thread | None


@dataclass(frozen=True)
class Block:
    """Consecutive samples, and the comings and goings of their threads."""

    tick_ns: NDArray[np.int64]  # since the start; never decreasing, and equal within a tick
    slot: NDArray[np.int32]
    cpu: NDArray[np.int32]
    counts: NDArray[np.float64]
    changes: list[Change]  # in order of row


@dataclass(frozen=True)
class Series:
    """One thread's, CPU's or file's samples."""

    name: str  # unique within a trace
    thread: Thread  # for a CPU or a whole file, a stand-in with made-up ids


@dataclass(frozen=True)
class Trace:
    """A row per sample, oldest first. Every series has at least one."""

    file: str
    events: tuple[str, ...]
    series: list[Series]
    owner: NDArray[np.int32]  # index into `series`
    tick_ns: NDArray[np.int64]
    cpu: NDArray[np.int32]  # -1 if unknown
    counts: NDArray[np.float64]  # a column per event; NaN is a gap
    recorded: bool = False  # by `phased run`, whose default metric depends on the machine
    top_hz: tuple[float, ...] = ()  # each CPU's top frequency; 0 if unknown
    uncounted: tuple[str, ...] = ()  # events that the file names but never has a number for
    notes: list[str] = field(default_factory=list)  # what the user should know about the reading

    def rows_by_series(self) -> list[NDArray[np.intp]]:
        order = np.argsort(self.owner, kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.owner))[:-1]) if len(order) else []

    def as_block(self) -> Block:
        """The same samples, with a slot per series."""
        changes = []
        for slot, rows in enumerate(self.rows_by_series()):
            changes.append(Change(int(rows[0]), slot, self.series[slot].thread))
            if self.tick_ns[rows[-1]] < self.tick_ns[-1]:
                changes.append(Change(int(rows[-1]) + 1, slot, None))
        changes.sort(key=lambda change: change.row)
        return Block(self.tick_ns, self.owner, self.cpu, self.counts, changes)
