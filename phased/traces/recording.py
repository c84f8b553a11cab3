"""Writes batches to a recording, from a thread of its own so that no tick waits for the disk."""

import os
import stat
import threading
import time
from contextlib import suppress
from pathlib import Path

from phased.batch import Batch, Thread
from phased.errors import PhasedError
from phased.traces.frames import Tick, encode_header, encode_ticks

_FLUSH_SECONDS = 0.5  # the most that a kill loses
_FLUSH_BYTES = 1 << 20  # a queue this long is written without waiting
_QUEUE_BYTES = 8 << 20  # five seconds of 256 busy CPUs
_OVERHEAD_BYTES = 400  # what a queued tick or change takes up besides its samples
_CLOSE_SECONDS = 3.0  # how long a hung disk may hold up the exit


class Recorder:
    """Call `write` after each poll. What the disk can't take is dropped and counted.

    Threads may come and go unseen during such a hole, so the recording restarts after it: all
    series end, and those of living threads begin anew.
    """

    def __init__(self, path: str | Path, batch: Batch) -> None:
        self.dropped = 0  # samples
        self.error: str | None = None  # why samples are being dropped; None again once it works
        self._path = path
        self._batch = batch
        self._row_bytes = 16 + 8 * len(batch.events)
        self._start_ns = time.monotonic_ns()

        self._lock = threading.Lock()  # never held across I/O
        self._queue: list[Tick] = []
        self._queued_bytes = 0
        self._unwritten = 0  # samples queued or on their way to the disk
        self._restart = True
        self._closing = False
        self._wake = threading.Event()

        self._size = 0  # of the whole frames in the file
        self._torn = False  # whether part of a frame follows them
        self._fd = _create(path)
        try:
            self._append(encode_header(batch.events))
        except OSError as error:
            os.close(self._fd)
            raise PhasedError(f"cannot record to {path}: {error.strerror}.") from None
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
                self.error = f"cannot record to {self._path}: the disk is too slow."
                return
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
                self.error = f"cannot record to {self._path}: the disk does not answer."

    def _copy(self) -> Tick:
        batch = self._batch
        changes: list[tuple[int, Thread | None]] = []
        if self._restart:
            changes += batch.threads.items()
        elif batch.ended or batch.named:
            changes += [(slot, None) for slot in batch.ended]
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
            os.close(self._fd)
        except OSError as error:  # network file systems report a full disk this late
            self.error = f"cannot record to {self._path}: {error.strerror}."

    def _flush(self) -> None:
        with self._lock:
            ticks, self._queue, self._queued_bytes = self._queue, [], 0
        if not ticks:
            return
        try:
            self._append(encode_ticks(ticks))
        except OSError as error:
            with self._lock:
                # What was queued meanwhile may rest on changes in the lost frame.
                self._queue, self._queued_bytes, self._restart = [], 0, True
                self.dropped += self._unwritten
                self._unwritten = 0
                self.error = f"cannot record to {self._path}: {error.strerror}."
        else:
            with self._lock:
                self._unwritten -= sum(tick.rows for tick in ticks)
                if ticks[0].restart and not self._restart:
                    self.error = None

    def _append(self, frame: bytes) -> None:
        """Add a whole frame, or raise. Nothing is ever written after part of one."""
        self._mend()
        rest = memoryview(frame)
        try:
            while rest:
                rest = rest[os.write(self._fd, rest) :]
        except OSError:
            self._torn = len(rest) < len(frame)
            with suppress(OSError):
                self._mend()
            raise
        self._size += len(frame)

    def _mend(self) -> None:
        if self._torn:
            os.ftruncate(self._fd, self._size)
            self._torn = False


def _create(path: str | Path) -> int:
    """A new file that only its owner can read, or an empty one of ours, a pipe or a device."""
    if str(path) == "-":
        raise PhasedError("cannot record to standard output. Name a file or a named pipe.")
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
    try:
        fd = os.open(path, flags, 0o600)
    except OSError as error:
        why = error.strerror
        if Path(path).is_symlink():  # a privileged daemon must not write where a link says
            why = "it is a symbolic link. Name the file itself"
        elif Path(path).is_fifo():
            why = "nothing reads that pipe. Start its reader first"
        raise PhasedError(f"cannot record to {path}: {why}.") from None
    status = os.fstat(fd)
    if stat.S_ISREG(status.st_mode) and not status.st_size and status.st_uid == os.geteuid():
        with suppress(OSError):  # FAT has no modes
            os.fchmod(fd, 0o600)
    elif not (stat.S_ISFIFO(status.st_mode) or stat.S_ISCHR(status.st_mode)):
        os.close(fd)
        raise PhasedError(f"{path} already exists. Record to another file, or remove it first.")
    os.set_blocking(fd, True)
    return fd
