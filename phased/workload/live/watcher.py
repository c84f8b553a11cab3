"""Decides which process to sample when, and turns each full window into a verdict."""

import logging
import select
import time
from collections.abc import Container, Iterator
from dataclasses import dataclass

from phased.perf.probe import may_watch_machine
from phased.workload.live import processes
from phased.workload.live.budget import Turns
from phased.workload.live.burst import Burst
from phased.workload.live.protocol import Verdict
from phased.workload.live.recognise import LIVE, SelfTaught, Taught
from phased.workload.live.threads import Threads, TimerTargets
from phased.workload.models.classifier import Debouncer, Decision, classify
from phased.workload.models.features import Addresses, Recipe, windows
from phased.workload.models.store import Store

log = logging.getLogger(__name__)

# A sampled program runs up to 3% slower, so a burst is followed by a rest this many times as long.
_REST_IN_DOUBT, _REST_SETTLED = 8, 24
_LONGEST_REST = 120.0  # seconds
_REST_AFTER_FAILURE = 30.0
# Bursts are rationed, which bounds the worker's CPU and what a run of short processes loses.
_RATION = 0.5  # bursts a second
_SAVINGS = 24  # bursts; half are kept for processes that have no class yet, or an old one
_SAMPLING_COST = 0.75  # of a burst; the rest is for setting it up, and is never given back
_BURSTS = 8  # at once
_PROCESSES = 256  # remembered


@dataclass
class _Process:
    identity: processes.Identity
    threads: Threads
    steady: Debouncer | None = None
    due: float = 0.0  # of the next burst


class Watcher:
    def __init__(self, store: Store, poller: select.epoll) -> None:
        self._poller = poller
        self._taught, self._self_taught = Taught(store), SelfTaught()
        self._processes: dict[int, _Process] = {}  # least recently busy first
        self._bursts: dict[int, Burst] = {}
        self._savings, self._saved_at = float(_SAVINGS), time.monotonic()
        self._turns = Turns(may_watch_machine())
        self._warned = False

    def plan(self, busiest: list[int]) -> None:
        """Start the bursts that are due. Call it when the list changes, and each second or so."""
        now = time.monotonic()
        self._savings = min(_SAVINGS, self._savings + _RATION * (now - self._saved_at))
        self._saved_at = now
        self._refresh_models()
        holder = self._turns.holder
        if holder is not None and (holder not in busiest or self._turns.is_over(now)):
            self._bursts[holder].leave_cpus()
            self._turns.end(now)
        for rank, pid in enumerate(busiest):
            try:
                process = self._recall(pid)
                if process.due > now:
                    continue
                if not any(targets := process.threads.targets(now)):
                    self._stop(pid)
                elif pid not in self._bursts:
                    self._start(pid, process, spare=busiest[: rank + 1])
                if pid in self._bursts:
                    on_cpus = targets.cpus and self._turns.take(pid, now)
                    self._bursts[pid].point(targets if on_cpus else TimerTargets(targets.tids))
            except OSError as error:
                self._fail(pid, error)

    def collect(self, ended: Container[int]) -> Iterator[Verdict]:
        """A verdict for each burst that has filled its window. `ended` are hung-up descriptors."""
        for pid, burst in list(self._bursts.items()):
            process = self._processes[pid]
            try:
                if burst.release_ended(ended):
                    processes.executable(pid)  # raises if it was the last thread
                if (addresses := burst.window()) is None:
                    continue
                identity = processes.identity(pid)
            except OSError as error:
                self._fail(pid, error)
                continue
            self._stop(pid)
            same = identity.started == process.identity.started
            if not same or identity.executable != process.identity.executable:
                del self._processes[pid]  # the samples are of two programs
            elif len(addresses) == LIVE.references:
                steady = self._update(process, self._decide(identity.program, addresses))
                rest = _REST_IN_DOUBT if steady.challenger else _REST_SETTLED
                now = time.monotonic()
                process.due = now + min(rest * (now - burst.started), _LONGEST_REST)
                label, confidence = steady.current
                yield Verdict(pid, identity.comm, label, round(confidence, 2))

    def _decide(self, program: str, addresses: Addresses) -> Decision:
        self._refresh_models()
        if not (models := self._taught.models):
            return self._self_taught.decide(program, next(windows([addresses], LIVE)).frames)
        recipe: Recipe = next(iter(models.values())).recipe
        alike = {label: model for label, model in models.items() if model.recipe == recipe}
        return classify(alike, next(windows([addresses], recipe)).frames)[0]

    def _update(self, process: _Process, decision: Decision) -> Debouncer:
        if process.steady is None:
            process.steady = Debouncer(decision)
        else:
            process.steady.update(decision)
        return process.steady

    def _refresh_models(self) -> None:
        if self._taught.refresh():
            for process in self._processes.values():
                process.steady, process.due = None, 0.0

    def _recall(self, pid: int) -> _Process:
        """What is known of the process; nothing, once it has called exec."""
        process = self._processes.get(pid)
        if process is None or process.identity.executable != processes.executable(pid):
            self._stop(pid)
            process = _Process(processes.identity(pid), Threads(pid))
        self._processes.pop(pid, None)
        self._processes[pid] = process
        if len(self._processes) > _PROCESSES:
            oldest = next(iter(self._processes))
            self._stop(oldest)
            del self._processes[oldest]
        return process

    def _start(self, pid: int, process: _Process, spare: list[int]) -> None:
        """Begin a burst if the ration allows, in place of one on a less busy process if need be."""
        urgent = process.steady is None or time.monotonic() > process.due + _LONGEST_REST
        if self._savings < (1 if urgent else _SAVINGS // 2):
            return
        if len(self._bursts) == _BURSTS:
            idler = next((other for other in self._bursts if other not in spare), None)
            if idler is None:
                return
            self._stop(idler)
        self._savings -= 1
        self._bursts[pid] = Burst(pid, LIVE.references, self._poller)

    def _stop(self, pid: int) -> None:
        if burst := self._bursts.pop(pid, None):
            burst.close()
            self._savings += _SAMPLING_COST * (1 - burst.filled)
        if pid == self._turns.holder:
            self._turns.end(time.monotonic())

    def _fail(self, pid: int, error: OSError) -> None:
        self._stop(pid)
        if isinstance(error, FileNotFoundError | ProcessLookupError):  # gone, or a kernel thread
            self._processes.pop(pid, None)
            return
        if pid in self._processes:
            self._processes[pid].due = time.monotonic() + _REST_AFTER_FAILURE
        if not self._warned:
            self._warned = True
            log.warning("cannot classify process %d, and maybe others: %s", pid, error.strerror)
