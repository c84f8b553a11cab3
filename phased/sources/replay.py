"""Batches from a file, at the pace at which they were sampled or a multiple of it."""

import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from phased.batch import Batch, Thread
from phased.errors import PhasedError
from phased.sources.base import Source
from phased.traces.counters import stream_counters
from phased.traces.trace import Block, Change, named_for_itself

_CAPACITY = 1024  # rows; also the most changes of thread in one batch
SHORTEST_WAIT_NS = 1_000_000  # ticks that would come sooner share a batch
LONGEST_WAIT_NS = 100_000_000  # a longer pause is filled with empty batches
_END_OF_TIME_NS = (1 << 63) - 1
_SPEEDS = (1e-3, 1e9)


class Replay(Source):
    """`speed` 2 is twice as fast, and 0 as fast as possible."""

    name = "replay"
    names_programs = False  # whether a series that has no program counts as one by its name

    def __init__(self, path: str | Path, speed: float = 1.0) -> None:
        if not (speed == 0 or _SPEEDS[0] <= speed <= _SPEEDS[1]):
            raise PhasedError(
                f"cannot replay at speed {speed:g}.",
                f"Give a factor from {_SPEEDS[0]:g} to "
                f"{_SPEEDS[1]:,.0f}, or 0 for as fast as possible.",
            )
        self._speed = speed
        self._block: Block
        self._row = 0  # the next one in the block
        self._now_ns = 0  # on the file's clock
        self._played_ns = 0  # the same, of the newest sample delivered
        self._changes: deque[Change] = deque()  # those of the block still to come
        # Ticks that share a batch may use one of the file's slots for two threads, so the batch
        # has slots of its own, and a thread's end is announced a batch after its last sample.
        self._slots = np.full(64, -1, np.int32)  # by the file's slot
        self._ending: list[int] = []
        self._free: list[int] = []
        self._budget = 0  # changes that the batch can still take
        self._failure: PhasedError | None = None

        with ExitStack() as stack:
            stream = stack.enter_context(stream_counters(path))
            self.recorded = stream.recorded  # only a recording may default to `utilization`
            self.top_hz = stream.top_hz
            self.batch = Batch(stream.events, _CAPACITY)
            self._begin(stream.file, stream.blocks, stack)

    def poll(self) -> int:
        if self._failure:
            raise self._failure
        batch = self.batch
        batch.clear()
        self._free += self._ending
        batch.ended += self._ending
        self._ending.clear()
        for slot in batch.ended:
            del batch.threads[slot]

        self._budget = _CAPACITY
        try:
            while not self.finished and self._drain_block() and self._next_block():
                pass
        except PhasedError as error:
            self._failure = error  # the samples before the damage go out first
        batch.end_ns[: batch.size] = time.time_ns()
        return 0 if self.finished else self._wait_ns()

    def seconds(self) -> float:
        return self._played_ns / 1e9

    def close(self) -> None:
        self._stack.close()

    def _begin(self, file: str, blocks: Iterator[Block], stack: ExitStack) -> None:
        self._blocks = blocks
        if not self._next_block():
            raise PhasedError(f"{file} has no samples.")
        self._now_ns = int(self._block.tick_ns[0])
        self._stack = stack.pop_all()

    def _next_block(self) -> bool:
        """Move on to the next block that has samples, if there is one."""
        self.finished = not any(map(self._take, self._blocks))
        return not self.finished

    def _take(self, block: Block) -> bool:
        """Keep its changes, and return whether it has samples."""
        self._changes += block.changes
        if len(block.slot):
            self._block, self._row = block, 0
        return len(block.slot) > 0

    def _drain_block(self) -> bool:
        """Deliver what is due and fits. Returns whether the block is used up."""
        batch, block, changes = self.batch, self._block, self._changes
        rows = len(block.slot)
        due = int(block.tick_ns.searchsorted(self._now_ns, "right")) if self._speed else rows
        due = min(due, self._row + batch.capacity - batch.size)
        while self._row < due:
            if not self._apply_changes():
                return False
            stop = min(due, changes[0].row) if changes else due
            source = slice(self._row, stop)
            target = slice(batch.size, batch.size + stop - self._row)
            batch.slot[target] = self._slots[block.slot[source]]
            batch.cpu[target] = block.cpu[source]
            batch.counts[target] = block.counts[source]
            self._row, batch.size = stop, target.stop
            self._played_ns = int(block.tick_ns[stop - 1])
        return self._row == rows and self._apply_changes()

    def _apply_changes(self) -> bool:
        """Those before the next row. Returns whether they all fitted."""
        while self._changes and self._changes[0].row <= self._row:
            if not self._budget:
                return False
            self._budget -= 1
            _, theirs, thread = self._changes.popleft()
            if thread is None:
                self._ending.append(int(self._slots[theirs]))
                self._slots[theirs] = -1
            else:
                self._name(theirs, thread)
        return True

    def _name(self, theirs: int, thread: Thread) -> None:
        if theirs >= len(self._slots):
            self._slots = np.pad(self._slots, (0, theirs), constant_values=-1)
        if self._slots[theirs] < 0:
            self._slots[theirs] = self._free.pop() if self._free else len(self.batch.threads)
        slot = int(self._slots[theirs])
        by_name = self.names_programs and not self.recorded
        self.batch.threads[slot] = named_for_itself(thread) if by_name else thread
        self.batch.named.append(slot)

    def _wait_ns(self) -> int:
        if not self._speed or self._row == len(self._block.slot):
            return 0
        ahead_ns = int(self._block.tick_ns[self._row]) - self._now_ns
        if ahead_ns <= 0:
            return 0  # what is due did not fit
        step_ns = max(ahead_ns, SHORTEST_WAIT_NS * self._speed)
        step_ns = math.ceil(min(step_ns, LONGEST_WAIT_NS * self._speed))
        self._advance_to(self._now_ns + step_ns)
        return round(step_ns / self._speed)

    def _advance_to(self, time_ns: int) -> None:
        self._now_ns = min(time_ns, _END_OF_TIME_NS)
