"""A replay of what arrives through a named pipe, whose writer may be sampling as it goes."""

import asyncio
import contextlib
import math
import queue
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from phased.errors import PhasedError
from phased.sources.replay import LONGEST_WAIT_NS, SHORTEST_WAIT_NS, Replay
from phased.traces.trace import Block

_QUEUED_BLOCKS = 64  # beyond these, the writer waits


class PipeReplay(Replay):
    """A frame is due as long after the first arrived as its time says. A late one is due at once.

    A thread reads, so that a writer which pauses holds up neither scrapes nor the broker.
    """

    def __init__(self, path: str | Path, speed: float = 1.0) -> None:
        self._loop = asyncio.get_running_loop()
        self._arrived: queue.Queue[Block | PhasedError | None] = queue.Queue(_QUEUED_BLOCKS)
        self._origin: tuple[int, int] | None = None  # the first tick: its time, and its arrival
        self._starved = self._closed = False
        super().__init__(path, speed)

    def poll(self) -> int:
        if self._origin:
            tick_ns, arrival_ns = self._origin
            self._advance_to(tick_ns + math.ceil((time.monotonic_ns() - arrival_ns) * self._speed))
        return super().poll()

    def close(self) -> None:
        """The reader closes the pipe, if it ever returns from it."""
        self._closed = True
        with contextlib.suppress(queue.Empty):
            while True:
                self._arrived.get_nowait()

    def _begin(self, file: str, blocks: Iterator[Block], stack: contextlib.ExitStack) -> None:
        none = np.zeros(0, np.int32)
        self._block = Block(np.zeros(0, np.int64), none, none, self.batch.counts[:0], [])
        arguments = (file, blocks, stack.pop_all())
        threading.Thread(target=self._read, args=arguments, name="replay", daemon=True).start()

    def _read(self, file: str, blocks: Iterator[Block], stack: contextlib.ExitStack) -> None:
        with stack, contextlib.suppress(RuntimeError):  # the loop has closed
            try:
                for block in blocks:
                    if len(block.slot) and not self._origin:
                        self._origin = int(block.tick_ns[0]), time.monotonic_ns()
                    self._hand_over(block)
                    if self._closed:
                        return
                self._hand_over(None if self._origin else PhasedError(f"{file} has no samples."))
            except PhasedError as error:
                self._hand_over(error)

    def _hand_over(self, item: Block | PhasedError | None) -> None:
        self._arrived.put(item)
        self._loop.call_soon_threadsafe(lambda: self.wake() if self._starved else None)

    def _next_block(self) -> bool:
        self._starved = True
        while not self._arrived.empty():
            item = self._arrived.get_nowait()
            if isinstance(item, PhasedError):
                raise item
            if item is None:
                self.finished = True
            elif self._take(item):
                self._starved = False
                return True
        return False

    def _wait_ns(self) -> int:
        if self._starved:
            return LONGEST_WAIT_NS
        if not self._speed or self._row == len(self._block.slot):
            return 0
        ahead_ns = (int(self._block.tick_ns[self._row]) - self._now_ns) / self._speed
        return int(min(max(ahead_ns, SHORTEST_WAIT_NS), LONGEST_WAIT_NS)) if ahead_ns > 0 else 0
