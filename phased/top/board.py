"""One metric's recent history for each thread, from forecast messages. No I/O."""

import math
from array import array
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from phased.batch import PERIOD_NS
from phased.publish.messages import Forecasts, ThreadForecast, Workload
from phased.top.protocol import Row, ThreadKey

HISTORY = 400  # samples a thread: twice the longest horizon
MAX_TRACKS = 4096
IDLE_SECONDS = 30  # a thread with no sample for this long is dropped
_SLACK = 32  # samples beyond HISTORY, so that trimming is rare
_LONGEST_NAME = 64
_SMOOTHING_SECONDS = 1.0

# A sample's columns; each predictor's forecast follows. A run ends where messages were missed.
_RUN, _VALUE, _FORECAST, _LOW, _HIGH, _PREDICTORS = range(6)


class ThreadHistory:
    __slots__ = ("age", "fresh", "idle", "key", "level", "load", "newest", "ns", "rate", "samples")

    def __init__(self, key: ThreadKey, newest: ThreadForecast) -> None:
        self.key, self.newest = key, newest
        self.samples = array("f")
        self.fresh = self.ns = 0  # samples and their CPU time, since the last sweep
        self.rate = self.load = self.age = self.idle = 0.0
        self.level = -math.inf  # the load in coarse steps, so that like threads keep their order


class Board:
    def __init__(self, horizon: int) -> None:
        self.tracks: dict[ThreadKey, ThreadHistory] = {}
        self.missed = 0  # messages
        self._horizon = horizon
        self._by_tid: dict[int, ThreadKey] = {}
        self._ended_meanwhile: set[int] = set()
        self._predictors: tuple[str, ...] = ()
        self._seq: int | None = None
        self._run = 0

    def add(self, message: Forecasts) -> None:
        if not message.threads:  # the first part of a tick that was split
            self.end(message.ended)
            self._seq = self._seq and self._seq + 1
            return
        predictors = tuple(message.threads[0].predictors)
        if predictors != self._predictors or message.seq <= (self._seq or 0):  # another daemon
            self.tracks.clear()
            self._by_tid.clear()
            self._predictors = predictors
        elif self._seq is not None and message.seq > self._seq + 1:
            self.missed += message.seq - self._seq - 1
            self._run += 1
        self._seq = message.seq
        self.end([*self._ended_meanwhile, *message.ended])
        self._ended_meanwhile.clear()

        tracks, run, count = self.tracks, self._run % (1 << 24), len(predictors)
        most = (HISTORY + _SLACK) * (_PREDICTORS + count)
        for row in message.threads:
            if len(row.predictors) != count:
                continue
            key = (row.pid, row.tid, row.comm[:_LONGEST_NAME])
            track = tracks.get(key) or self._admit(key, row)
            track.newest = row
            track.fresh += 1
            track.ns += row.cpu_ns or PERIOD_NS  # a replayed file may not say
            samples = track.samples
            samples.fromlist(
                [run, row.value, row.forecast, row.low, row.high, *row.predictors.values()]
            )
            if len(samples) >= most:
                del samples[: _SLACK * (_PREDICTORS + count)]

    def end(self, tids: Iterable[int]) -> None:
        for tid in tids:
            if key := self._by_tid.pop(tid, None):
                del self.tracks[key]

    def interrupt(self, ended: Iterable[int] = ()) -> None:
        """Messages are being left out on purpose. Threads that end stay until they resume."""
        self._ended_meanwhile.update(self._by_tid.keys() & ended)
        self._run += self._seq is not None
        self._seq = None

    def sweep(self, seconds: float) -> None:
        """Turn the samples of the last `seconds` into rates, and drop threads that have stopped."""
        for track in list(self.tracks.values()):
            track.age += seconds
            track.idle = 0 if track.fresh else track.idle + seconds
            if track.idle > IDLE_SECONDS:
                self.end([track.key[1]])
                continue
            rate, load = track.fresh / seconds, track.ns / 1e9 / seconds
            weight = min(seconds / min(track.age, _SMOOTHING_SECONDS), 1)
            track.rate += weight * (rate - track.rate)
            track.load += weight * (load - track.load)
            track.level = round(5 * math.log(track.load)) if track.load > 0 else -math.inf
            track.fresh = track.ns = 0

    def error(self, track: ThreadHistory) -> float:
        """The headline forecast's mean absolute error, or -1 before any is settled."""
        outcomes, made, settled = self._pair(track)
        misses = np.abs(outcomes - made[:, _FORECAST])[settled]
        return float(misses.sum()) / len(misses) if len(misses) else -1

    def row(self, track: ThreadHistory, workload: Workload | None, samples: int) -> Row:
        outcomes, made, settled = self._pair(track)
        shown = slice(max(len(outcomes) - samples, 0), None)
        observed = outcomes[shown].tolist()
        forecast = np.where(settled, made[:, _FORECAST], np.nan)[shown].tolist()
        outcomes, made = outcomes[settled], made[settled]
        errors, coverage = {}, math.nan
        if scored := len(outcomes):
            means = np.abs(made[:, _PREDICTORS:] - outcomes[:, None]).sum(axis=0) / scored
            errors = dict(zip(self._predictors, means.tolist(), strict=True))
            inside = (made[:, _LOW] <= outcomes) & (outcomes <= made[:, _HIGH])
            coverage = int(inside.sum()) / scored
        return Row(
            track.key,
            track.newest,
            workload,
            track.rate,
            track.load,
            observed,
            forecast,
            scored,
            errors,
            coverage,
        )

    def _pair(
        self, track: ThreadHistory
    ) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.bool_]]:
        """Each mean of `horizon` samples, the sample before them, and whether none is missing."""
        table = np.array(track.samples).reshape(-1, _PREDICTORS + len(self._predictors))[-HISTORY:]
        made, last = table[: -self._horizon], table[self._horizon :]
        outcomes = last[:, _VALUE]
        if self._horizon > 1 and len(last):
            sums = np.convolve(table[1:, _VALUE], np.ones(self._horizon), "valid")
            outcomes = (sums / self._horizon).astype(np.float32)
        return outcomes, made, made[:, _RUN] == last[:, _RUN]

    def _admit(self, key: ThreadKey, row: ThreadForecast) -> ThreadHistory:
        self.end([row.tid])  # under its last name
        if len(self.tracks) >= MAX_TRACKS:
            # Many at once, so that a storm of forks costs one sort for many.
            by_activity = sorted(
                self.tracks.values(), key=lambda track: track.load + track.ns / 1e9
            )
            self.end(track.key[1] for track in by_activity[: MAX_TRACKS // 8])
        self._by_tid[row.tid] = key
        track = self.tracks[key] = ThreadHistory(key, row)
        return track
