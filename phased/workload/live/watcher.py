"""Decides which process to sample when, and turns each full window into a verdict."""

import logging
import select
import time
from collections.abc import Container
from dataclasses import dataclass, field

import numpy as np

from phased.perf.probe import may_watch_machine
from phased.workload.live import processes
from phased.workload.live.budget import TimerBudget
from phased.workload.live.burst import Burst, TimerTargets
from phased.workload.live.pools import Pool, verdict
from phased.workload.live.protocol import Reason, Verdict
from phased.workload.live.reasons import Reasons
from phased.workload.live.recognise import LIVE, MAX_PROGRAMS, Recogniser, recalled
from phased.workload.live.threads import Threads
from phased.workload.models.classifier import Debouncer, Decision
from phased.workload.models.features import Addresses
from phased.workload.models.store import ModelStore

log = logging.getLogger(__name__)

# A sampled program runs up to 3% slower, so a burst is followed by a rest this many times as long.
_REST_IN_DOUBT, _REST_SETTLED = 8, 24
_FIRST_WINDOWS = 3  # of a process; it is in doubt until then
# Seconds.
_LONGEST_REST = 120.0
_REST_AFTER_FAILURE = 30.0
_REST_AFTER_TURN = 2.0  # in which another process can take the next one
_PATIENCE = 4.0  # for a first window, before an untaught process gets a class without one
_SHORT_LIFE = 3.0  # a process that ends sooner speaks for its program's other short ones
# Bursts are rationed, which bounds the worker's CPU and what a run of short processes loses.
_RATION = 0.5  # bursts a second
_SAVINGS = 24  # bursts; half are kept for processes that have no class yet, or an old one
_SAMPLING_COST = 0.75  # of a burst; the rest is for setting it up, and is never given back
_BURSTS = 8  # at once
_PROCESSES = 256  # remembered


@dataclass
class _Process:
    identity: processes.Identity
    command: int  # a hash of its command line
    threads: Threads
    seen: float  # first
    samples: Addresses = field(default_factory=lambda: np.empty(0, np.uint64))  # under a window
    windows: int = 0
    debouncer: Debouncer | None = None  # once it has a class from a window of its own
    has_class: bool = False  # that, or its program's for the time being
    denied: bool = False
    due: float = 0.0  # of the next burst

    def is_urgent(self, now: float) -> bool:
        if self.debouncer:
            return now > self.due + _LONGEST_REST
        return not self.has_class or now > self.seen + _SHORT_LIFE


class Watcher:
    def __init__(self, store: ModelStore, poller: select.epoll) -> None:
        self._poller = poller
        self._recogniser = Recogniser(store)
        self._processes: dict[int, _Process] = {}  # least recently busy first
        self._busiest: list[int] = []
        self._bursts: dict[int, Burst] = {}
        self._pools: dict[tuple[str, str], Pool] = {}  # by executable and name
        self._reasons = Reasons()
        self._verdicts: list[Verdict] = []
        self._savings, self._saved_at = float(_SAVINGS), time.monotonic()
        self._budget = TimerBudget(self._saved_at)
        self._may_time_cpus = may_watch_machine()
        self._warned = False

    def plan(self, busiest: list[int]) -> None:
        """Start the bursts that are due. Call it when the list changes, and each second or so."""
        now = time.monotonic()
        self._savings = min(_SAVINGS, self._savings + _RATION * (now - self._saved_at))
        self._saved_at = now
        self._refresh_models()
        holder = self._budget.holder
        if holder is not None and (holder not in busiest or self._budget.is_over(now)):
            self._stop(holder)
            self._processes[holder].due = now + _REST_AFTER_TURN
        for pid in set(self._busiest).difference(busiest):
            if processes.has_ended(pid):
                self._end(pid)
        self._busiest = busiest
        for rank, pid in enumerate(busiest):
            reason: Reason | None
            try:
                reason = self._sample(pid, now, spare=busiest[: rank + 1])
            except OSError as error:
                reason = self._fail(pid, error)
            if reason:
                self._account_for(pid, reason, now)

    def collect(self, ended: Container[int]) -> list[Verdict]:
        """What there is to tell since the last call. `ended` are hung-up descriptors."""
        for pid, burst in list(self._bursts.items()):
            try:
                if burst.release_ended(ended):
                    processes.executable(pid)  # raises if it was the last thread
                if burst.is_full():
                    self._finish(pid, processes.identity(pid))
            except OSError as error:
                self._fail(pid, error)
        verdicts, self._verdicts = self._verdicts, []
        return verdicts

    def _sample(self, pid: int, now: float, spare: list[int]) -> Reason:
        """Put the process's timers where they belong. Returns why it may have no class yet."""
        process = self._recall(pid, now)
        if process.due > now:
            return "denied" if process.denied else "sampling"
        process.denied, urgent = False, process.is_urgent(now)
        quiet, restless, cpus = process.threads.busiest(now)
        targets = TimerTargets(quiet)
        if restless and self._can_start(pid, urgent, spare) and self._budget.take(pid, now, urgent):
            if self._may_time_cpus:
                targets = TimerTargets(quiet, cpus)
            else:
                targets = TimerTargets(quiet | restless)
        if not any(targets):
            self._stop(pid)
        elif self._can_start(pid, urgent, spare):
            self._burst(pid, process, spare).point(targets)
        if process.threads.keep_to_kernel:
            return "kernel"
        return "queued" if pid not in self._bursts and (quiet or restless) else "sampling"

    def _account_for(self, pid: int, reason: Reason, now: float) -> None:
        """If the process has no class, say why. Untaught, one that is slow to sample gets one."""
        process = self._processes.get(pid)
        if process and process.has_class:
            return
        if not process or reason == "denied" or self._recogniser.is_taught:
            self._verdicts += self._reasons.note(pid, reason, now)
        elif now >= process.seen + _PATIENCE:
            # Its windows would be learned under this name. They will raise the confidence.
            samples = len(process.samples) + (self._bursts[pid].count if pid in self._bursts else 0)
            decision = Decision(process.identity.program, min(1, samples / LIVE.references))
            process.has_class = True
            self._verdicts.append(verdict(pid, process.identity.comm, decision))

    def _finish(self, pid: int, identity: processes.Identity) -> None:
        """Classify the process's window."""
        process, started = self._processes[pid], self._bursts[pid].started
        self._stop(pid)
        same = identity.started == process.identity.started
        if not same or identity.executable != process.identity.executable:
            del self._processes[pid]  # the samples are of two programs
            return
        if len(process.samples) < LIVE.references:  # some were in code that is no longer mapped
            return
        self._refresh_models()
        now = time.monotonic()
        window, process.samples = process.samples[: LIVE.references], np.empty(0, np.uint64)
        decision = self._recogniser.decide(identity.program, window, process.command, now)
        if process.debouncer:
            process.debouncer.update(decision)
        else:
            process.debouncer = Debouncer(decision)
        process.windows += 1
        in_doubt = process.debouncer.challenger or process.windows < _FIRST_WINDOWS
        rest = _REST_IN_DOUBT if in_doubt else _REST_SETTLED
        process.due = now + min(rest * (now - started), _LONGEST_REST)
        process.has_class = True
        self._reasons.forget(pid)
        self._verdicts.append(verdict(pid, identity.comm, process.debouncer.current))

    def _end(self, pid: int) -> None:
        """Forget a process that has ended. A short one leaves what it has to its program."""
        self._stop(pid)
        self._reasons.forget(pid)
        process, now = self._processes.pop(pid, None), time.monotonic()
        if process is None or (process.debouncer and now > process.seen + _SHORT_LIFE):
            return
        _, executable, comm = identity = process.identity
        pool = recalled(self._pools, (executable, comm), Pool, MAX_PROGRAMS)
        if (window := pool.add(process.samples, now)) is not None:
            pool.decision = self._recogniser.decide(identity.program, window, None, now)
        elif process.debouncer:
            pool.decision = process.debouncer.current
        if not process.has_class:
            pool.wait(pid, comm, now)
        self._verdicts += pool.verdicts(now)

    def _refresh_models(self) -> None:
        if self._recogniser.refresh():
            self._pools.clear()
            for pid, process in self._processes.items():
                if process.has_class and not process.debouncer:  # it may never fill a window
                    self._verdicts.append(verdict(pid, process.identity.comm, Decision(None, 0)))
                process.debouncer, process.due = None, 0.0

    def _recall(self, pid: int, now: float) -> _Process:
        """What is known of the process; nothing, once it has called exec."""
        process = self._processes.get(pid)
        if process is None or process.identity.executable != processes.executable(pid):
            self._stop(pid)
            process = _Process(processes.identity(pid), processes.command(pid), Threads(pid), now)
        self._processes.pop(pid, None)
        self._processes[pid] = process
        if len(self._processes) > _PROCESSES:
            oldest = next(iter(self._processes))
            self._stop(oldest)
            del self._processes[oldest]
        _, executable, comm = process.identity
        pool = None if process.has_class else self._pools.get((executable, comm))
        if pool and (decision := pool.expected(now)):
            process.has_class = True
            self._verdicts.append(verdict(pid, comm, decision))
        return process

    def _can_start(self, pid: int, urgent: bool, spare: list[int]) -> bool:
        """Whether it has a burst, or the ration allows one, in place of a less busy process's."""
        if pid in self._bursts:
            return True
        has_room = len(self._bursts) < _BURSTS or any(other not in spare for other in self._bursts)
        return has_room and self._savings >= (1 if urgent else _SAVINGS // 2)

    def _burst(self, pid: int, process: _Process, spare: list[int]) -> Burst:
        if pid not in self._bursts:
            if len(self._bursts) == _BURSTS:
                self._stop(next(other for other in self._bursts if other not in spare))
            missing = max(1, LIVE.references - len(process.samples))
            self._bursts[pid] = Burst(pid, missing, self._poller)
            self._savings -= 1
        return self._bursts[pid]

    def _stop(self, pid: int) -> None:
        """End the process's burst, if it has one. The samples stay, for its next or its pool."""
        if burst := self._bursts.pop(pid, None):
            process, found = self._processes[pid], burst.finish()
            process.samples = np.concatenate([process.samples, found])[: LIVE.references]
            self._savings += _SAMPLING_COST * max(0, 1 - len(found) / LIVE.references)
        if pid == self._budget.holder:
            self._budget.end(time.monotonic())

    def _fail(self, pid: int, error: OSError) -> Reason | None:
        if pid not in self._processes and processes.is_kernel_thread(pid):
            return "kernel"
        if isinstance(error, FileNotFoundError | ProcessLookupError):
            self._end(pid)
            return None
        self._stop(pid)
        if process := self._processes.get(pid):
            process.due, process.denied = time.monotonic() + _REST_AFTER_FAILURE, True
        if not self._warned:
            self._warned = True
            log.warning("cannot classify process %d, and maybe others: %s", pid, error.strerror)
        return "denied"
