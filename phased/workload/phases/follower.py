"""Follows live threads: from their timers' samples to changes of code phase."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from phased.perf import programs
from phased.perf.probe import may_watch_machine
from phased.perf.procfs import Proc
from phased.workload.live.protocol import PhaseChange, Target
from phased.workload.live.sampling import CodeSample
from phased.workload.phases.emission import symbol
from phased.workload.phases.library import Library
from phased.workload.phases.mappings import Mapping, Mappings
from phased.workload.phases.program import WAITING
from phased.workload.phases.timers import Restlessness, Timers
from phased.workload.phases.tracker import PAUSE_NS, Segment, Tracker

log = logging.getLogger(__name__)

Observer = Callable[[Target, int, Mapping, int], None]  # a sample's Unix time, code and offset

# Seconds.
_POLL, _POLL_WHEN_DUE, _POLL_DORMANT = 0.1, 0.012, 0.5
_POLL_ON_CPUS = 0.03  # to catch up with a thread that has moved
_REVIEW_THREADS, _REVIEW_LIBRARY = 0.15, 2.0
_RETRY = 30.0  # after a thread could not be followed

_DORMANT_NS = 5_000_000_000  # without a sample
_LATENESS = 0.01  # of a long phase, by which its end may be noticed late


@dataclass
class _Followed:
    target: Target
    program: str
    mappings: Mappings
    tracker: Tracker
    restlessness: Restlessness
    on_cpus: bool = False
    newest_ns: int = 0  # its last sample's time

    def pause(self, now_ns: int) -> float:
        """Seconds for which its samples can wait."""
        dormant = now_ns - self.newest_ns > _DORMANT_NS and self.tracker.segment
        pause = _POLL_ON_CPUS if self.on_cpus else _POLL_DORMANT if dormant else _POLL
        forecast = self.tracker.segment and self.tracker.segment.forecast
        if forecast and self.tracker.expects_change(now_ns + int(pause * 1e9)):
            return min(pause, max(_POLL_WHEN_DUE, _LATENESS * forecast.length_ns / 1e9))
        return pause


class PhaseFollower:
    """Without the right to put timers on CPUs, restless threads are left out, unless `insist`."""

    def __init__(
        self, library: Library, observer: Observer | None = None, insist: bool = False
    ) -> None:
        self.slowed: set[Target] = set()  # by that insistence
        self._library, self._observer, self._insist = library, observer, insist
        self._proc, self._timers = Proc(), Timers()
        self._may_cover = may_watch_machine()
        self._wanted: dict[int, Target] = {}  # these three by tid
        self._followed: dict[int, _Followed] = {}
        self._retry: dict[int, float] = {}
        self._changes: list[PhaseChange] = []
        self._threads_due = self._library_due = 0.0
        self._unix_offset_ns = 0
        self._warned: set[str] = set()

    @property
    def pause(self) -> float:
        """Seconds until the next call of `poll`."""
        if not (self._wanted or self._followed):
            return math.inf
        now_ns = time.monotonic_ns()
        return min((one.pause(now_ns) for one in self._followed.values()), default=_POLL)

    def follow(self, targets: Sequence[Target]) -> None:
        """These threads and no others, from the next poll on."""
        self._wanted = {target.tid: target for target in targets}
        self._retry = {tid: due for tid, due in self._retry.items() if tid in self._wanted}
        self._threads_due = self._library_due = 0

    def poll(self) -> list[PhaseChange]:
        now_ns = time.monotonic_ns()
        self._unix_offset_ns, now = time.time_ns() - now_ns, now_ns / 1e9
        samples, execs = self._timers.read()
        for tid in [tid for tid, one in self._followed.items() if one.target.pid in execs]:
            self._end(tid)
            self._threads_due = 0
        unheard = dict(self._followed)
        for (pid, tid), own in groupby(samples, attrgetter("pid", "tid")):
            if (thread := unheard.get(tid)) and thread.target.pid == pid:
                self._add(unheard.pop(tid), list(own))
        for thread in unheard.values():
            self._look_for(thread, now_ns)
        if now >= self._threads_due:
            self._threads_due = now + _REVIEW_THREADS
            self._review(now)
        changes, self._changes = self._changes, []
        return changes

    def close(self) -> list[PhaseChange]:
        self.follow([])
        changes = self.poll()
        self._timers.close()
        self._library.close()
        return changes

    def _add(self, thread: _Followed, samples: list[CodeSample]) -> None:
        times, symbols = [], []
        mappings = thread.mappings.find([sample.pointer for sample in samples])
        for (_, _, time_ns, pointer), mapping in zip(samples, mappings, strict=True):
            if mapping and time_ns > thread.newest_ns:
                offset = pointer - mapping.start + mapping.offset
                times.append(time_ns)
                symbols.append(symbol(mapping.code, offset, not mapping.path))
                if self._observer:
                    self._observer(thread.target, time_ns + self._unix_offset_ns, mapping, offset)
        thread.newest_ns = samples[-1].time
        for segment in thread.tracker.add(times, symbols):
            self._announce(thread, segment)

    def _look_for(self, thread: _Followed, now_ns: int) -> None:
        """A thread that gave no sample has moved to another CPU, or ended, or is waiting."""
        pid, tid = thread.target.pid, thread.target.tid
        if thread.on_cpus and (stat := self._proc.stat(pid, tid)) and stat.is_running:
            self._timers.cover(stat.cpu, now_ns / 1e9)
        for segment in thread.tracker.idle_until(now_ns):
            if self._proc.is_alive(pid, tid):
                self._announce(thread, segment)
            else:
                self._end(tid, segment.start_ns)

    def _review(self, now: float) -> None:
        for tid, thread in list(self._followed.items()):
            if (target := self._wanted.get(tid)) and target.pid == thread.target.pid:
                thread.target = target
            else:
                self._end(tid)
        for tid, target in self._wanted.items():
            if self._retry.get(tid, 0) > now:
                continue
            try:
                self._place(self._followed.get(tid) or self._begin(target), now)
            except OSError as error:
                self._give_up(tid, now)
                if not isinstance(error, FileNotFoundError | ProcessLookupError):
                    self._warn(tid, error.strerror or str(error))
        self._timers.expire(now)
        if now >= self._library_due:
            self._library_due = now + _REVIEW_LIBRARY
            programs = {tid: thread.tracker.program for tid, thread in self._followed.items()}
            forgotten = self._library.review(set(programs.values()))
            for tid in [tid for tid, program in programs.items() if program in forgotten]:
                self._end(tid)

    def _begin(self, target: Target) -> _Followed:
        siblings = (one for one in self._followed.values() if one.target.pid == target.pid)
        sibling = next(siblings, None)
        mappings = sibling.mappings if sibling else Mappings(target.pid)
        program = sibling.program if sibling else programs.identify(target.pid)
        tracker = Tracker(self._library.open(program, target))
        thread = _Followed(target, program, mappings, tracker, Restlessness(target.pid, target.tid))
        self._followed[target.tid] = thread
        return thread

    def _place(self, thread: _Followed, now: float) -> None:
        pid, tid = thread.target.pid, thread.target.tid
        restless = thread.restlessness.check(now, self._proc)
        thread.on_cpus = restless and self._may_cover
        if thread.on_cpus:
            self._timers.detach(tid)
            running = time.monotonic_ns() - thread.newest_ns < PAUSE_NS
            if running and (stat := self._proc.stat(pid, tid)):
                self._timers.cover(stat.cpu, now)
        elif restless and not self._insist:
            self._give_up(tid, now)
            self._warn(tid, "it switches so often that only root can sample it cheaply")
        else:
            self._timers.attach(tid)
            if restless:
                self.slowed.add(thread.target)

    def _give_up(self, tid: int, now: float) -> None:
        self._retry[tid] = now + _RETRY
        if tid in self._followed:
            self._end(tid)

    def _warn(self, tid: int, cause: str) -> None:
        if cause not in self._warned:
            self._warned.add(cause)
            log.warning(
                "cannot follow the code phases of thread %d, and maybe others: %s", tid, cause
            )

    def _end(self, tid: int, end_ns: int = 0) -> None:
        thread = self._followed.pop(tid)
        self._timers.detach(tid)
        thread.tracker.interrupt()
        if segment := thread.tracker.segment:
            last_ns = time.monotonic_ns() if segment.phase == WAITING else thread.newest_ns
            end_ns = (end_ns or last_ns) + self._unix_offset_ns
            self._changes.append(PhaseChange(thread.target, thread.program, None, end_ns))

    def _announce(self, thread: _Followed, segment: Segment) -> None:
        start_ns, expected = segment.start_ns + self._unix_offset_ns, segment.forecast
        forecast = expected and (
            expected.next,
            round(expected.probabilities[expected.next], 3),
            start_ns + expected.length_ns,
        )
        self._changes.append(
            PhaseChange(thread.target, thread.program, segment.phase, start_ns, forecast)
        )
