"""An event loop that runs ticks without leaving its selector, while it has nothing else to do.

A tick starts with cold caches, and a turn of asyncio's loop then costs as much as forecasting does.
"""

import asyncio
import select
import selectors
from collections.abc import Callable
from typing import Any

import cython
from cython.cimports.phased.daemon.epoll import Ready, wait_for_ready
from cython.cimports.phased.perf.clock import monotonic_ns

_LONGEST_SECONDS = 3600


@cython.final
@cython.cclass
class _Interruption:
    """Whether a tick has given the loop something to do."""

    happened = cython.declare(cython.bint, visibility="public")


class _Selector(selectors.EpollSelector):
    tick: tuple[int, Callable[[], object]] = (-1, tuple)  # a descriptor, and its reader

    def __init__(self) -> None:
        super().__init__()
        self.interruption = _Interruption()

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        seconds: cython.double = _LONGEST_SECONDS if timeout is None else timeout
        left_ns: cython.longlong = int(1e9 * min(max(seconds, 0), _LONGEST_SECONDS))
        deadline_ns: cython.longlong = monotonic_ns() + left_ns
        epoll: cython.int = self.fileno()
        timer: cython.int = self.tick[0]
        interruption: _Interruption = self.interruption
        tick, interruption.happened = self.tick[1], False
        ready = cython.declare(Ready)
        while True:
            count: cython.int = wait_for_ready(epoll, ready, (left_ns + 999_999) // 1_000_000)
            if count != 1 or ready[0].data.fd != timer:
                break
            tick()
            left_ns = deadline_ns - monotonic_ns()
            if left_ns <= 0 or interruption.happened:
                return []
        found = [self._keyed(ready[index].data.fd, ready[index].events) for index in range(count)]
        return [one for one in found if one]

    def _keyed(self, fd: int, events: int) -> tuple[selectors.SelectorKey, int] | None:
        """An error or a hang-up is news to a reader and to a writer."""
        readable = selectors.EVENT_READ if events & ~select.EPOLLOUT else 0
        writable = selectors.EVENT_WRITE if events & ~select.EPOLLIN else 0
        key = self.get_map().get(fd)
        return key and (key, (readable | writable) & key.events)


class TickLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._ticking = _Selector()
        super().__init__(self._ticking)

    def expedite(self, fd: int, reader: Callable[[], object]) -> None:
        """Call the descriptor's reader directly when it alone is ready. -1 undoes it."""
        self._ticking.tick = fd, reader

    def call_soon(self, *arguments: Any, **options: Any) -> asyncio.Handle:  # type: ignore[override]
        self._ticking.interruption.happened = True
        return super().call_soon(*arguments, **options)

    def call_at(self, *arguments: Any, **options: Any) -> asyncio.TimerHandle:  # type: ignore[override]
        self._ticking.interruption.happened = True
        return super().call_at(*arguments, **options)
