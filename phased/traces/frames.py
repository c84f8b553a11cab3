"""The bytes of a recording, version 1, as docs/formats.md describes them."""

import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, BinaryIO, NamedTuple, TypeVar

import msgspec
import numpy as np

from phased.batch import Thread
from phased.errors import PhasedError
from phased.traces.trace import Block, Change

MAGIC = b"phased recording "
VERSION = 1
MAX_SLOTS = 1 << 22  # the kernel's own limit on thread ids
_MAX_PAYLOAD = 1 << 27
_FRAME = struct.Struct("<III")  # payload length, its CRC-32, and the CRC-32 of those two
_WORD = struct.Struct("<I")

_Decoded = TypeVar("_Decoded")
_Row = Annotated[int, msgspec.Meta(ge=0, le=_MAX_PAYLOAD)]
_Slot = Annotated[int, msgspec.Meta(ge=0, lt=MAX_SLOTS)]
_Id = Annotated[int, msgspec.Meta(ge=-1, lt=1 << 31)]


class _Preamble(msgspec.Struct, omit_defaults=True):
    events: Annotated[list[str], msgspec.Meta(min_length=1)]
    top_hz: list[Annotated[float, msgspec.Meta(ge=0)] | None] | None = None  # by CPU


class _StoredThread(msgspec.Struct, omit_defaults=True):
    """Apart from `Thread`, so that a change there cannot change the format."""

    pid: _Id
    tid: _Id
    comm: str
    process: str
    cgroup: str
    program: str = ""


class _Index(msgspec.Struct):
    ticks: _Row
    rows: _Row
    restart: bool
    changes: list[tuple[_Row, _Slot, _StoredThread | None]]


class Tick(NamedTuple):
    """One batch, copied out."""

    time_ns: int
    rows: int
    restart: bool  # every earlier series has ended, and `changes` names all threads anew
    changes: list[tuple[int, Thread | None]]
    end_ns: bytes
    slot: bytes
    cpu: bytes
    counts: bytes


def encode_header(events: Sequence[str], top_hz: Sequence[float] = ()) -> bytes:
    header = _Preamble(list(events), [*top_hz] or None)
    return b"%s%d\n" % (MAGIC, VERSION) + _frame(msgspec.json.encode(header))


def encode_ticks(ticks: Sequence[Tick]) -> bytes:
    """One frame. Only its first tick may be a restart."""
    changes = []
    rows = 0
    for tick in ticks:
        for slot, t in tick.changes:
            fields = (t.pid, t.tid, t.comm, t.process, t.cgroup, t.program) if t else None
            changes.append((rows, slot, _StoredThread(*fields) if fields else None))
        rows += tick.rows
    index = msgspec.json.encode(_Index(len(ticks), rows, ticks[0].restart, changes))
    index += b" " * (-(_WORD.size + len(index)) % 8)  # aligns the columns
    table = np.array([(tick.time_ns, tick.rows) for tick in ticks], "<i8")
    parts = [_WORD.pack(len(index)), index, table.tobytes()]
    for column in ("end_ns", "slot", "cpu", "counts"):
        parts += [getattr(tick, column) for tick in ticks]
    return _frame(b"".join(parts))


def _frame(payload: bytes) -> bytes:
    lead = _WORD.pack(len(payload)) + _WORD.pack(zlib.crc32(payload))
    return lead + _WORD.pack(zlib.crc32(lead)) + payload


class RecordingReader:
    """Reads a recording a frame at a time. A frame that the file's end cuts short is left out."""

    recorded = True

    def __init__(self, stream: BinaryIO, file: str) -> None:
        self._stream, self.file = stream, file
        self._live: set[int] = set()  # slots that have a series
        self._time_ns = 0
        self.restarts = 0  # every one after the first follows a stretch that was not recorded

        line = stream.readline(64)
        self._offset, self._next_offset = 0, len(line)
        if line.endswith(b"\n") and line != b"%s%d\n" % (MAGIC, VERSION):
            version = line.removeprefix(MAGIC).strip().decode(errors="replace")
            raise PhasedError(
                f"{file} is a recording in format {version}, and this phased reads format "
                f"{VERSION}. Upgrade phased."
            )
        header = self._next_frame(msgspec.json.Decoder(_Preamble).decode)
        if header is None:
            raise PhasedError(f"{file} has no samples: the recording ends inside its header.")
        self.events = tuple(header.events)
        self.top_hz = tuple(hz or 0.0 for hz in header.top_hz or ())
        # Every row's slot has been named, and every slot that ends had a series.
        self.blocks: Iterator[Block] = iter(lambda: self._next_frame(self._decode), None)

    def _next_frame(self, decode: Callable[[bytes], _Decoded]) -> _Decoded | None:
        try:
            payload = self._payload()
            return None if payload is None else decode(payload)
        except (ValueError, msgspec.DecodeError, RecursionError, struct.error) as error:
            raise PhasedError(
                f"{self.file} is damaged in the frame at byte {self._offset} ({error}).",
                f"What comes before is sound: keep it with `head -c {self._offset}`.",
            ) from None

    def _payload(self) -> bytes | None:
        self._offset = self._next_offset
        lead = self._stream.read(_FRAME.size)
        if len(lead) < _FRAME.size:
            return None
        length, checksum, lead_checksum = _FRAME.unpack(lead)
        # Without this checksum, a damaged length would pass for a cut tail and hide all the rest.
        if zlib.crc32(lead[:8]) != lead_checksum or length > _MAX_PAYLOAD:
            raise ValueError("bad frame header")
        payload = self._stream.read(length)
        if len(payload) < length:
            return None
        if zlib.crc32(payload) != checksum:
            raise ValueError("wrong checksum")
        self._next_offset += _FRAME.size + length
        return payload

    def _decode(self, payload: bytes) -> Block:
        at = _WORD.size + _WORD.unpack_from(payload)[0]
        index = msgspec.json.decode(payload[_WORD.size : at], type=_Index)
        rows, width = index.rows, len(self.events)
        if len(payload) != at + 16 * index.ticks + (16 + 8 * width) * rows:
            raise ValueError("columns of the wrong size")
        time_ns, sizes = np.frombuffer(payload, "<i8", 2 * index.ticks, at).reshape(-1, 2).T
        end_ns = np.frombuffer(payload, "<i8", rows, at + 16 * index.ticks)
        at += 16 * index.ticks + 8 * rows
        slot, cpu = np.frombuffer(payload, "<i4", 2 * rows, at).reshape(2, rows)
        counts = np.frombuffer(payload, "<f8", offset=at + 8 * rows).reshape(rows, width)

        times = np.append(self._time_ns, time_ns)
        if (times[1:] < times[:-1]).any():
            raise ValueError("time runs backward")
        if ((sizes < 0) | (sizes > rows)).any() or sizes.sum() != rows:
            raise ValueError("ticks and rows disagree")
        self._time_ns = int(times[-1])
        changes = self._changes(index, slot)
        return Block(np.repeat(time_ns, sizes), slot, cpu, counts, changes, end_ns)

    def _changes(self, index: _Index, slots: np.ndarray) -> list[Change]:
        changes = []
        if index.restart:
            self.restarts += 1
            changes = [Change(0, slot, None) for slot in self._live]
            self._live.clear()
        checked = 0
        for row, slot, t in index.changes:
            if not checked <= row <= index.rows:
                raise ValueError("changes out of order")
            self._check_named(slots[checked:row])
            checked = row
            if t is not None:
                self._live.add(slot)
                thread = Thread(t.pid, t.tid, t.comm, t.process, t.cgroup, t.program)
                changes.append(Change(row, slot, thread))
            elif slot in self._live:
                self._live.remove(slot)
                changes.append(Change(row, slot, None))
        self._check_named(slots[checked:])
        return changes

    def _check_named(self, slots: np.ndarray) -> None:
        if not self._live.issuperset(slots.tolist()):
            raise ValueError("a sample of no thread")
