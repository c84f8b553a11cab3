"""Writes batches to a recording, from a thread of its own so that no tick waits for the disk."""

import threading
import time
from collections.abc import Sequence
from pathlib import Path

from phased.batch import Batch, Thread
from phased.traces.frames import Tick, encode_header, encode_ticks
from phased.traces.recording_files import RecordingFiles

_FLUSH_SECONDS = 0.5  # the most that a kill loses
_FLUSH_BYTES = 1 << 20  # a queue this long is written without waiting
_QUEUE_BYTES = 8 << 20  # five seconds of 256 busy CPUs
_OVERHEAD_BYTES = 400  # what a queued tick or change takes up besides its samples
_CLOSE_SECONDS = 3.0  # how long a hung disk may hold up the exit


class Recorder:
    """Call `write` after each poll. What the disk or the limit can't take is dropped and counted.

    Threads may come and go unseen during such a hole, so the recording restarts after it: all
    series end, and those of living threads begin anew.
    """

    def __init__(
        self,
        path: str | Path,
        batch: Batch,
        top_hz: Sequence[float] = (),
        *,
        limit: int | None = None,
        numbered: bool = False,
        rotate: bool = False,
    ) -> None:
        self.dropped = 0  # samples
        self.error: str | None = None  # why samples are being dropped; None again once it works
        self._batch = batch
        self._row_bytes = 16 + 8 * len(batch.events)
        self._start_ns = time.monotonic_ns()

        self._lock = threading.Lock()  # never held across I/O
        self._queue: list[Tick] = []
        self._queued_bytes = 0
        self._unwritten = 0  # samples queued or on their way to the disk
        self._threads: dict[int, Thread] = {}  # at the queue's first tick, in case it must restart
        self._restart = True  # the next tick to be queued
        self._lost_frame = False
        self._closing = False
        self._wake = threading.Event()

        header = encode_header(batch.events, top_hz)
        self.files = RecordingFiles(Path(path), header, limit, numbered, rotate)
        self._writer = threading.Thread(target=self._run, name="recorder", daemon=True)
        self._writer.start()

    def write(self) -> None:
        batch = self._batch
        if not (batch.size or batch.ended or batch.named):
            return
        with self._lock:
            # After an overflow, wait until the writer takes the queue: a restart leads its frame.
            if self._queued_bytes >= _QUEUE_BYTES:
                self._restart = True
                self.dropped += batch.size
                self._blame("the disk is too slow")
                return
            if not self._queue:
                self._threads = batch.threads.copy()
            tick = self._copy()
            self._restart = False
            self._queue.append(tick)
            self._unwritten += tick.rows
            self._queued_bytes += (
                tick.rows * self._row_bytes + (1 + len(tick.changes)) * _OVERHEAD_BYTES
            )
            if self._queued_bytes >= _FLUSH_BYTES:
                self._wake.set()

    def close(self) -> None:
        """Write what is queued. `dropped` and `error` are final afterwards."""
        if self._closing:
            return
        self._closing = True
        self._wake.set()
        self._writer.join(_CLOSE_SECONDS)
        with self._lock:
            if self._unwritten:
                self.dropped += self._unwritten
                self._blame("the disk does not answer")

    def _copy(self) -> Tick:
        batch = self._batch
        changes: list[tuple[int, Thread | None]] = [(slot, None) for slot in batch.ended]
        for slot in dict.fromkeys(batch.named + batch.ended):
            if slot in batch.threads:
                changes.append((slot, batch.threads[slot]))
        rows = batch.size
        return Tick(
            time.monotonic_ns() - self._start_ns,
            rows,
            self._restart,
            changes,
            batch.end_ns[:rows].tobytes(),
            batch.slot[:rows].tobytes(),
            batch.cpu[:rows].tobytes(),
            batch.counts[:rows].tobytes(),
        )

    def _run(self) -> None:
        while not self._closing:
            self._wake.wait(_FLUSH_SECONDS)
            self._wake.clear()
            self._flush()
        self._flush()
        try:
            self.files.close()
        except OSError as error:  # network file systems report a full disk this late
            self._blame(error.strerror)

    def _flush(self) -> None:
        with self._lock:
            ticks, threads, self._queue, self._queued_bytes = self._queue, self._threads, [], 0
        if not ticks:
            return
        rows = sum(tick.rows for tick in ticks)
        try:
            # Each file must stand alone, and no frame may rest on changes in a lost one.
            if self.files.turn() or self._lost_frame or ticks[0].restart:
                ticks[0] = ticks[0]._replace(restart=True, changes=[*threads.items()])
            self.files.append(encode_ticks(ticks))
            self._lost_frame = False
        except OSError as error:
            self._lost_frame = True
            self._blame(error.strerror)
        with self._lock:
            self._unwritten -= rows
            if self._lost_frame:
                self.dropped += rows
            elif ticks[0].restart and not self._restart:
                self.error = None

    def _blame(self, why: str | None) -> None:
        self.error = f"cannot record to {self.files.path}: {why}."
