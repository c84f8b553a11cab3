"""Reads any file of counter samples: a recording, the output of perf, PCM or LIKWID, or CSV."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from phased.errors import PhasedError
from phased.perf.events import IPC_EVENTS
from phased.traces import likwid, pcm, perflines, perfstat, sheet
from phased.traces.files import STDIN, display_name, open_bytes, peek
from phased.traces.frames import MAGIC, RecordingReader
from phased.traces.text import Text
from phased.traces.trace import Trace, TraceSeries, without_empty

_RECORD = "`perf stat -I 10 -e instructions,cycles -o FILE -- COMMAND`"


def read_counters(path: str | Path, *, progress: bool = True) -> Trace:
    """The whole file, in memory. `-` is standard input."""
    with stream_counters(path, progress=progress) as samples:
        return samples if isinstance(samples, Trace) else _join(samples)


def read_each(files: Sequence[str]) -> Iterator[tuple[str, Trace]]:
    """Each file with its trace, one at a time."""
    if list(files).count(STDIN) > 1:
        raise PhasedError("standard input can be read only once.", "Name - once.")
    for file in files:
        try:
            yield file, read_counters(file)
        except MemoryError:
            raise PhasedError(f"{file} does not fit in memory.", "Split it with `head`.") from None


@contextmanager
def stream_counters(
    path: str | Path, *, progress: bool = False
) -> Iterator[RecordingReader | Trace]:
    """Either has `blocks`. A recording is read as they are asked for, in bounded memory."""
    with open_bytes(path, progress=progress) as stream:
        start, stream = peek(stream, len(MAGIC), path)
        yield (RecordingReader if start == MAGIC else _read_text)(stream, display_name(path))


def _read_text(stream: BinaryIO, file: str) -> Trace:
    text = Text(stream, file)
    start = text.head
    if not start.strip():
        raise PhasedError(f"{file} is empty.", f"Record counters with {_RECORD}.")
    if start.startswith("PERFILE2"):
        raise PhasedError(f"{file} is perf's binary data.", f"Save text instead, with {_RECORD}.")
    if "\0" in start[:64]:
        raise PhasedError(
            f"{file} is not UTF-8 text.", "Save it as CSV in UTF-8, plain or gzipped."
        )
    if trace := likwid.read_timeline(text) or pcm.read_pcm(text):
        return trace
    grammar = perflines.find_grammar(start)
    # A row of CSV can pass for perf's, as `0.01,4000,,warm` does, but perf repeats its events.
    header = None if grammar and start.count("cycles") > 1 else sheet.find_header(start)
    if header and sheet.ipc_events(header.names) == len(IPC_EVENTS):
        return sheet.read_sheet(text, header)
    # What looks like other CSV may be a program's own output, with perf's further on.
    while not grammar and text.look_further():
        grammar = perflines.find_grammar(text.head)
    if grammar:
        return perfstat.read_perf(text, grammar)
    if perflines.lacks_intervals(text.head):
        raise PhasedError(
            f"{file} has only perf's totals, no intervals such as -I 10 gives.",
            f"Record it with {_RECORD}.",
        )
    if header:
        return sheet.read_sheet(text, header)
    raise PhasedError(
        f"{file} has no counters: line 1 is {start.splitlines()[0][:40]!r}.",
        "Give a recording, the output of `perf stat -I`, `pcm -csv` or `likwid-perfctr -t`, or CSV "
        "under a header that names the events, such as `instructions,cycles`.",
    )


def _join(recording: RecordingReader) -> Trace:
    series: list[TraceSeries] = []
    numbers = np.full(64, -1, np.int32)  # of the series in each slot
    # Growing buffers rather than lists of blocks, so that no sample is held twice.
    owner, tick_ns, end_ns, cpu, counts = (bytearray() for _ in range(5))
    for block in recording.blocks:
        done = 0
        for row, slot, thread in block.changes:
            owner += numbers[block.slot[done:row]].data
            done = row
            if slot >= len(numbers):
                numbers = np.pad(numbers, (0, slot), constant_values=-1)
            if thread is None:
                numbers[slot] = -1
            elif numbers[slot] < 0:
                numbers[slot] = len(series)
                series.append(TraceSeries("", thread, thread))
            else:
                first = series[numbers[slot]].first
                first = first if first and first.program else thread
                series[numbers[slot]] = TraceSeries("", thread, first)
        owner += numbers[block.slot[done:]].data
        tick_ns += block.tick_ns.data
        end_ns += b"" if block.end_ns is None else block.end_ns.data
        cpu += block.cpu.data
        counts += block.counts.ravel().data

    series, owners = without_empty(series, np.frombuffer(owner, np.int32))
    file, holes = recording.file, recording.restarts - 1
    return Trace(
        file,
        recording.events,
        list(_named(series)),
        owners,
        np.frombuffer(tick_ns, np.int64),
        np.frombuffer(cpu, np.int32),
        np.frombuffer(counts).reshape(-1, len(recording.events)),
        recorded=True,
        top_hz=recording.top_hz,
        end_ns=np.frombuffer(end_ns, np.int64),
        notes=[f"{file} has {holes} hole(s) where the disk was full or slow."] if holes > 0 else [],
    )


def _named(series: list[TraceSeries]) -> Iterator[TraceSeries]:
    seen: Counter[str] = Counter()
    for one in series:
        name = f"{one.thread.comm}-{one.thread.tid}"
        seen[name] += 1
        yield TraceSeries(f"{name}#{seen[name]}" if seen[name] > 1 else name, one.thread, one.first)
