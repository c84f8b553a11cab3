"""The daemon's side of code phases: which threads to follow, and what the worker says of them."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from phased.batch import BUSY_NS, CPU_TIME, Batch
from phased.config.settings import Settings
from phased.errors import PhasedError
from phased.profiles import folder
from phased.publish.exposition import Family
from phased.publish.labels import HIDDEN, OTHER, label
from phased.publish.messages import VERSION, CodePhase, CodePhaseForecast
from phased.workload.live.protocol import PhaseChange, Target

MAX_FOLLOWED = 16  # threads
MAX_SERIES = 512

# A thread's score is the seconds for which it was lately found busy.
_HALF_LIFE = 5.0  # seconds
_FORGOTTEN = 1e-4
_INCUMBENCY = 2.0  # a newcomer needs this many times a followed thread's score to displace it
_UNSETTLED_NS = 1_000_000_000  # this much of a stay may yet prove to be of the next phase
_EXPIRY_NS = 300_000_000_000
_DIGEST = 6  # characters, as in `phased profiles list`

SeriesKey = tuple[str, str, str]  # a process's name, its program's digest, and a phase


def profile_directory(settings: Settings) -> Path | None:
    """Raises PhasedError if the one that is named cannot be used."""
    if isinstance(settings.profiles, Path):
        folder.check_private(settings.profiles)
        return settings.profiles.absolute()
    try:
        folder.check_private(directory := folder.default_directory())
    except PhasedError:
        return None
    return directory if settings.profiles else None


def message(change: PhaseChange) -> CodePhase:
    thread, forecast = change.thread, change.forecast and CodePhaseForecast(*change.forecast)
    ids = thread.pid, thread.tid, thread.comm
    return CodePhase(VERSION, time.time_ns(), *ids, change.phase, change.start_ns, forecast)


class ThreadChooser:
    """Chooses threads by looking at the newest batch now and then, which costs the tick nothing."""

    def __init__(self, batch: Batch, most: int = MAX_FOLLOWED) -> None:
        self._batch, self._most = batch, most
        self._cpu_time = batch.events.index(CPU_TIME)
        self._scores: dict[tuple[int, int], float] = {}  # by slot and tid
        self._chosen: set[tuple[int, int]] = set()
        self._looked = time.monotonic()

    def look(self) -> list[Target]:
        batch, threads, now = self._batch, self._batch.threads, time.monotonic()
        seconds, self._looked = now - self._looked, now
        decay = 0.5 ** (seconds / _HALF_LIFE)
        scores = {
            (slot, tid): score * decay
            for (slot, tid), score in self._scores.items()
            if slot in threads and threads[slot].tid == tid
            if score > _FORGOTTEN or (slot, tid) in self._chosen  # which may be in a long wait
        }
        busy = batch.slot[: batch.size][batch.counts[: batch.size, self._cpu_time] >= BUSY_NS]
        for slot in threads.keys() & busy.tolist():
            key = slot, threads[slot].tid
            scores[key] = scores.get(key, 0) + min(seconds, 1 / _HALF_LIFE)
        ranked = sorted(
            scores, key=lambda k: -scores[k] * (_INCUMBENCY if k in self._chosen else 1)
        )
        self._scores, self._chosen = scores, set(ranked[: self._most])
        chosen = (threads[slot] for slot, _ in sorted(self._chosen))
        return [Target(one.pid, one.tid, one.comm, one.process, one.cgroup) for one in chosen]


@dataclass
class _Stay:
    key: SeriesKey
    counted_ns: int  # up to when its time is in the sums


class CodePhases:
    def __init__(self, batch: Batch, profiles: Path | None, profile_limit: int) -> None:
        self.busy = ThreadChooser(batch)
        self.profiles, self.profile_limit = profiles, profile_limit
        self.present: dict[int, CodePhase] = {}  # by tid
        self.on_change: Callable[[CodePhase], None] = lambda _: None
        self.hide_names = False
        self._stays: dict[int, _Stay] = {}  # by tid
        self._seconds: dict[SeriesKey, float] = {}
        self._counted_ns: dict[SeriesKey, int] = {}

    def accept(self, change: PhaseChange) -> None:
        tid, now = change.thread.tid, message(change)
        start_ns = change.start_ns
        if stay := self._stays.pop(tid, None):
            self._count(stay, start_ns)
            start_ns = stay.counted_ns
            del self.present[tid]
        if change.phase is not None:
            names = label(change.thread.process), change.program.rpartition("#")[2][:_DIGEST]
            key = (HIDDEN if self.hide_names else names[0], names[1], str(change.phase))
            self._stays[tid], self.present[tid] = _Stay(key, start_ns), now
        self.on_change(now)

    def end_all(self) -> None:
        """The worker has ended."""
        for last in list(self.present.values()):
            thread = Target(last.pid, last.tid, last.comm, "", "")
            self.accept(PhaseChange(thread, "", None, time.time_ns()))

    def collect(self) -> Iterator[Family]:
        now_ns = time.time_ns()
        for stay in self._stays.values():
            self._count(stay, now_ns - _UNSETTLED_NS)
        for key in [key for key, last in self._counted_ns.items() if last < now_ns - _EXPIRY_NS]:
            del self._seconds[key], self._counted_ns[key]
        names = ("comm", "digest", "code_phase")
        yield Family(
            "phased_code_phase_seconds_total",
            "Time that followed threads spent in a code phase.",
            [(dict(zip(names, key, strict=True)), total) for key, total in self._seconds.items()],
        )

    def _count(self, stay: _Stay, until_ns: int) -> None:
        if until_ns <= stay.counted_ns:
            return
        has_room = stay.key in self._seconds or len(self._seconds) < MAX_SERIES
        key = stay.key if has_room else (OTHER, OTHER, OTHER)
        self._seconds[key] = self._seconds.get(key, 0) + (until_ns - stay.counted_ns) / 1e9
        self._counted_ns[key] = stay.counted_ns = until_ns
