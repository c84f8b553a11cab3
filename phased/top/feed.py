"""What the collector knows of one daemon, its own or a distant one, and how it answers a query."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from phased.errors import printable
from phased.publish.messages import CodePhase, Forecasts, Status, Unclassified, Workload
from phased.top.board import Board, ThreadHistory
from phased.top.protocol import Frame, Query, State

_SWEEP_SECONDS = 0.5
_SLICE = 16  # threads scored between two chances for a tick: about half a millisecond


class Feed(ABC):
    """A subclass calls `follow` with a daemon's status, then `add` with its forecasts."""

    remote = False

    def __init__(self) -> None:
        self.watching = ""  # in words
        self.daemon: Status | None = None
        self.boards: dict[str, Board] = {}  # by metric
        self.classes: dict[int, Workload] = {}  # by pid
        self.unclassified: dict[int, Unclassified] = {}
        self.code_phases: dict[int, CodePhase] = {}  # by tid
        self._clock_offset_ns = 0  # of the daemon's clock from our monotonic one
        self.paused = False
        self._swept = time.monotonic()

    @abstractmethod
    async def start(self) -> None:
        """Raises PhasedError if there will be nothing to show."""

    @abstractmethod
    def state(self) -> State: ...

    @property
    @abstractmethod
    def flowing(self) -> bool:
        """Whether samples can come. While none can, the last picture stays."""

    def follow(self, daemon: Status | None) -> None:
        self.daemon = daemon
        self.boards = {m: Board(daemon.horizon) for m in daemon.metrics} if daemon else {}
        self._swept = time.monotonic()

    def add(self, message: Forecasts) -> None:
        self._clock_offset_ns = message.time_ns - time.monotonic_ns()
        if board := self.boards.get(message.metric):
            if self.paused:
                board.interrupt(message.ended)
            else:
                board.add(message)

    def sweep(self) -> None:
        now = time.monotonic()
        seconds, self._swept = now - self._swept, now
        if self.flowing and not self.paused:
            for board in self.boards.values():
                board.sweep(seconds)

    async def keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            self.sweep()

    async def answer(self, query: Query) -> Frame:
        self.paused = query.paused
        frame = Frame(self.watching, self.state(), self.remote, self.daemon)
        frame.now_ns = time.monotonic_ns() + self._clock_offset_ns
        if not (self.daemon and self.boards) or query.choosing:
            return frame
        first = min(self.boards, key=lambda metric: not self.boards[metric].tracks)  # with samples
        frame.metric = query.metric if query.metric in self.boards else first
        frame.scale = self.daemon.metrics[frame.metric]
        board = self.boards[frame.metric]
        tracks = list(board.tracks.values())
        frame.threads, frame.rate = len(tracks), sum(track.rate for track in tracks)

        if query.thread:
            tracks = [board.tracks[query.thread]] if query.thread in board.tracks else []
        else:
            tracks = await self._order(board, self._filter(tracks, query.filter), query)
            frame.matches = len(tracks)
            tracks = tracks[query.first : query.first + query.count]
        for number, track in enumerate(tracks):
            if not number % (_SLICE // 2):
                await asyncio.sleep(0)
            if board.tracks.get(track.key) is track:
                frame.rows.append(row := board.row(track, self._class(track), query.samples))
                pid, tid, _ = track.key
                row.code_phase = self.code_phases.get(tid)
                row.reason = self.unclassified[pid].reason if pid in self.unclassified else ""
        return frame

    def _class(self, track: ThreadHistory) -> Workload | None:
        pid, tid, name = track.key
        found = self.classes.get(pid)
        # A main thread by another name is a different program: an exec, or the pid's next holder.
        return found if found and (tid != pid or found.comm == name) else None

    def _label(self, track: ThreadHistory) -> str:
        found = self._class(track)
        return (found.label or "unknown") if found else ""

    def _filter(self, tracks: list[ThreadHistory], text: str) -> list[ThreadHistory]:
        """Part of a name or class as it is shown, or a whole pid or tid."""
        if not (text := text.strip().casefold()):
            return tracks

        def passes(track: ThreadHistory) -> bool:
            pid, tid, name = track.key
            words = f"{name} {self._label(track)}"
            words = words if words.isprintable() else printable(words)
            return text in words.casefold() or text in (str(pid), str(tid))

        return list(filter(passes, tracks))

    async def _order(
        self, board: Board, tracks: list[ThreadHistory], query: Query
    ) -> list[ThreadHistory]:
        errors = {}
        if query.sort == "error":
            for number, track in enumerate(tracks):
                if not number % _SLICE:
                    await asyncio.sleep(0)
                errors[track] = board.error(track) if track.key in board.tracks else -1
        keys: dict[str, Callable[[ThreadHistory], Any]] = {
            "busy": lambda track: -track.level,
            "observed": lambda track: -track.newest.value,
            "forecast": lambda track: -track.newest.forecast,
            "error": lambda track: -errors[track],
            "name": lambda track: track.key[2].casefold(),
            "class": lambda track: (not (label := self._label(track)), label, -track.level),
            "tid": lambda track: track.key[1],
        }
        return sorted(tracks, key=keys[query.sort], reverse=query.reverse)
