"""Counter samples from a file, in columns: whole as a `Trace`, or piecemeal as `Block`s."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phased.batch import Thread


class Change(NamedTuple):
    """From `row` on, `slot` belongs to `thread`. None ends its series; a thread renames it."""

    row: int
    slot: int
    thread: Thread | None


def named_for_itself(thread: Thread) -> Thread:
    """With its name for its program, where a file does not tell programs."""
    return replace(thread, program=f"{thread.comm}@file#{'0' * 16}")


@dataclass(frozen=True)
class Block:
    """Consecutive samples, and the comings and goings of their threads."""

    tick_ns: NDArray[np.int64]  # since the start; never decreasing, and equal within a tick
    slot: NDArray[np.int32]
    cpu: NDArray[np.int32]
    counts: NDArray[np.float64]
    changes: list[Change]  # in order of row
    end_ns: NDArray[np.int64] | None = None  # Unix time, in a recording


@dataclass(frozen=True)
class TraceSeries:
    """One thread's, CPU's or file's samples."""

    name: str  # unique within a trace
    thread: Thread  # for a CPU or a whole file, a stand-in with made-up ids
    first: Thread | None = None  # as it was when its program became known


@dataclass(frozen=True)
class Trace:
    """A row per sample, oldest first. Every series has at least one."""

    file: str
    events: tuple[str, ...]
    series: list[TraceSeries]
    owner: NDArray[np.int32]  # index into `series`
    tick_ns: NDArray[np.int64]
    cpu: NDArray[np.int32]  # -1 if unknown
    counts: NDArray[np.float64]  # a column per event; NaN is a gap
    recorded: bool = False  # by `phased run`, whose default metric depends on the machine
    top_hz: tuple[float, ...] = ()  # each CPU's top frequency; 0 if unknown
    uncounted: tuple[str, ...] = ()  # events that the file names but never has a number for
    notes: list[str] = field(default_factory=list)  # what the user should know about the reading
    end_ns: NDArray[np.int64] | None = None  # Unix time, in a recording

    def columns(self) -> dict[str, NDArray[Any]]:
        """See `phased.traces.read`."""
        table = {"series": np.array([one.name for one in self.series], object)[self.owner]}
        for name in ("pid", "tid", "comm", "process", "cgroup", "program"):
            values = [getattr(one.thread, name) for one in self.series]
            table[name] = np.array(values, int if name.endswith("id") else object)[self.owner]
        table["time"] = self.tick_ns / 1e9
        if self.end_ns is not None:
            table["end_ns"] = self.end_ns
        return table | {"cpu": self.cpu} | dict(zip(self.events, self.counts.T, strict=True))

    def rows_by_series(self) -> list[NDArray[np.intp]]:
        order = np.argsort(self.owner, kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.owner))[:-1]) if len(order) else []

    @property
    def blocks(self) -> Iterator[Block]:
        """The same samples as one block, with a slot per series."""
        changes = []
        for slot, rows in enumerate(self.rows_by_series()):
            changes.append(Change(int(rows[0]), slot, self.series[slot].thread))
            if self.tick_ns[rows[-1]] < self.tick_ns[-1]:
                changes.append(Change(int(rows[-1]) + 1, slot, None))
        changes.sort(key=lambda change: change.row)
        return iter([Block(self.tick_ns, self.owner, self.cpu, self.counts, changes)])


def without_empty(
    series: list[TraceSeries], owner: NDArray[np.int32]
) -> tuple[list[TraceSeries], NDArray[np.int32]]:
    """The series that own a row, and `owner` as indexes into those."""
    present = np.bincount(owner, minlength=len(series)) > 0
    return list(compress(series, present)), (np.cumsum(present, dtype=np.int32) - 1)[owner]
