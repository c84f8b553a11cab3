"""What the readers of counter text share: whole lines in chunks, and the trace made of them."""

import io
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike, NDArray

from phased.batch import WALL_TIME, Thread
from phased.errors import PhasedError, printable
from phased.traces.columns import Columns, merge, note_scopes
from phased.traces.stencil import Column
from phased.traces.trace import Trace, TraceSeries, without_empty

MAX_EVENTS = 512
_CHUNK = 1 << 18  # characters; also the limit on a line
_HEAD_CHUNKS = 16  # how far in the first counts may be, behind a program's own output


class Text:
    """A file's lines. `head` is a sample from which to tell the layout."""

    def __init__(self, stream: BinaryIO, file: str) -> None:
        self.file = file
        self._reader = io.TextIOWrapper(stream, "utf-8-sig", "replace")
        self._read: list[str] = []
        self.head = ""
        self.is_cut_short = False  # whether the last line has turned out to lack its newline
        self.look_further()

    def look_further(self) -> bool:
        """Move `head` on, if there is more and the limit allows."""
        chunk = self._chunk() if len(self._read) < _HEAD_CHUNKS else ""
        if chunk:
            self.head = chunk
            self._read.append(chunk)
        return bool(chunk)

    def chunks(self) -> Iterator[str]:
        """From the start; once. Each ends with a newline."""
        return chain(self._read, iter(self._chunk, ""))

    def bad_line(self, line: int, why: str, advice: str) -> PhasedError:
        return PhasedError(f"{self.file}, line {line}: {why}.", advice)

    def _chunk(self) -> str:
        chunk = self._reader.read(_CHUNK)
        rest = self._reader.readline(_CHUNK)
        if len(rest) == _CHUNK:
            raise PhasedError(
                f"{self.file} has a line of over {_CHUNK:,} characters, so it holds no counters."
            )
        chunk += rest
        if chunk and not chunk.endswith("\n"):
            self.is_cut_short = True
            return chunk + "\n"
        return chunk


class SeriesIndex:
    """Numbers a file's series as they turn up."""

    def __init__(self, file: str) -> None:
        self._file = file
        self.series: list[TraceSeries] = []
        self.cpus: list[int] = []
        self._program = printable(Path(file).name.split(".")[0]) or "trace"
        self._numbers: dict[object, int] = {}

    def whole_file(self, cgroup: str = "") -> int:
        if cgroup:
            return self._add(cgroup, cgroup, -1, cgroup=cgroup)
        return self._add("all", self._program, 0)

    def cpu(self, number: int, cgroup: str = "") -> int:
        return self._add(f"CPU{number} {cgroup}".strip(), f"CPU{number}", number, cgroup=cgroup)

    def thread(self, comm: str, tid: int) -> int:
        return self._add(f"{comm}-{tid}" if comm else str(tid), comm or str(tid), -1, tid=tid)

    def other(self, name: str, cgroup: str = "") -> int:
        return self._add(f"{name} {cgroup}".strip(), name, -1, cgroup=cgroup)

    def _add(self, name: str, comm: str, cpu: int, tid: int | None = None, cgroup: str = "") -> int:
        number = self._numbers.setdefault(name, len(self.series))
        if number == len(self.series):
            tid = number + 1 if tid is None else tid
            self.series.append(TraceSeries(name, Thread(tid, tid, comm, comm, cgroup)))
            self.cpus.append(cpu)
        return number

    def trace(
        self, owner: ArrayLike, tick_ns: NDArray[np.int64], spelled: Columns, notes: list[str]
    ) -> Trace:
        """Without the events, rows and series that never have a number."""
        columns = merge(spelled)
        known = {event: ~np.isnan(column) for event, column in columns.items()}
        events = tuple(event for event in columns if known[event].any())
        keep = np.zeros(len(tick_ns), bool)
        for event in events:
            if event != WALL_TIME:
                keep |= known[event]
        rows = slice(None) if keep.all() else keep
        owners = np.asarray(owner, np.int32)[rows]
        counts = np.empty((len(owners), len(events)))
        for index, event in enumerate(events):
            counts[:, index] = columns[event][rows]
        return Trace(
            self._file,
            events,
            *without_empty(self.series, owners),
            tick_ns[rows],
            np.array(self.cpus, np.int32)[owners],
            counts,
            uncounted=tuple(event for event in columns if event not in events),
            notes=notes + note_scopes(self._file, spelled),
        )


def interval_clock(seconds: Column) -> tuple[NDArray[np.int64], Column]:
    """Each interval's end since the start, and its length. An appended run starts over."""
    ends = np.rint(seconds * 1e9)
    lengths = np.diff(ends, prepend=0)
    first = lengths <= 0
    first[:1] = True
    lengths[first] = ends[first]
    tick_ns = np.minimum(np.cumsum(lengths), 2.0**62).astype(np.int64)
    # A run whose beginning was cut off doesn't say how long its first interval was.
    lengths[:-1][first[:-1] & (lengths[:-1] > 1.5 * lengths[1:]) & ~first[1:]] = np.nan
    return tick_ns, lengths
