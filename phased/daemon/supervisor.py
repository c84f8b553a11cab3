"""Keeps the worker running: carries busy processes to it, and classes and code phases back."""

import asyncio
import contextlib
import logging
import os
import sys
import time
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import msgspec

from phased.config.settings import Settings
from phased.daemon.code_phases import CodePhases, profile_directory
from phased.perf.procfs import Proc
from phased.publish.messages import VERSION, Unclassified, Workload
from phased.sources.base import Source
from phased.workload.live.protocol import MAX_BUSIEST, Follow, PhaseChange, Target, Verdict

log = logging.getLogger(__name__)

# Seconds.
_HEAD_START = 0.2  # for the first forecast, before the worker competes for a CPU
_POLL_BUSY, _POLL_IDLE = 0.25, 3.0
_POLL_SETTLED, _SETTLED_AFTER = 0.6, 1.0  # while the same processes stay busy
_CHECK_EVERY = 1.0  # for classified processes that have ended
_POLL_CHURN, _CHURN_LASTS = 0.05, 2.0  # while short processes come and go, as in a build
_POLL_THREADS, _THREADS_SETTLED_AFTER = 0.1, 2.0
_TO_SAVE = 1.0  # for a worker that is asked to end
_FIRST_BACKOFF, _LAST_BACKOFF = 0.5, 60.0

_MAX_CLASSES = 1024
_CHECKED_AT_ONCE = 24  # classified processes looked up in /proc: under a millisecond
_decode = msgspec.json.Decoder(Verdict | PhaseChange).decode


class Processes(Protocol):
    """What a source knows of them."""

    def busiest(self) -> list[int]: ...

    def excludes(self, pid: int, name: str) -> bool: ...


class Supervisor:
    """`models` is the directory of taught models, or None for the default one.

    While `active` is clear no thread is busy, so `processes` is seldom asked.
    """

    def __init__(
        self,
        models: Path | None,
        processes: Processes,
        active: asyncio.Event | None = None,
        classify: bool = True,
        code_phases: CodePhases | None = None,
    ) -> None:
        self._classify, self.code_phases = classify, code_phases
        self.restarts = 0
        self.pid: int | None = None  # the worker's
        self.classes: dict[int, Workload] = {}  # by pid, least recently confirmed first
        self.unclassified: dict[int, Unclassified] = {}  # busy processes, by pid
        self.on_change: Callable[[Workload], None] = lambda _: None
        self.on_forget: Callable[[], None] = lambda: None
        self._processes = processes
        self._active = active
        self._proc = Proc()
        self._started: dict[int, int] = {}  # by pid, least recently checked first
        # -P: a privileged process must not import from the working directory.
        self._command = [sys.executable, "-P", "-m", "phased.workload.live.worker"]
        if models is not None:
            self._command.append(str(models.absolute()))

    @classmethod
    def of(
        cls, settings: Settings, source: Source, active: asyncio.Event, has_command: bool
    ) -> "Supervisor | None":
        """None if the settings leave the worker nothing to do."""
        follow = settings.code_phases
        if follow is None:
            follow = settings.classify and bool(settings.pid or settings.cgroup or has_command)
        if settings.replay or not (settings.classify or follow):
            return None
        phases = None
        if follow:
            phases = CodePhases(source.batch, profile_directory(settings), settings.profile_limit)
        return cls(settings.models, source, active, settings.classify, phases)

    @property
    def up(self) -> bool:
        return self.pid is not None

    async def run(self) -> None:
        """Run until cancelled, which ends the worker."""
        await asyncio.sleep(_HEAD_START)
        backoff = _FIRST_BACKOFF
        while True:
            started = time.monotonic()
            fate = await self._run_worker()
            if time.monotonic() - started > _LAST_BACKOFF:
                backoff = _FIRST_BACKOFF
            log.warning("the classification worker %s; restarting it in %g s", fate, backoff)
            await asyncio.sleep(backoff)
            backoff = min(2 * backoff, _LAST_BACKOFF)
            self.restarts += 1
            self._forget_gone()

    async def _run_worker(self) -> str:
        """One life of the worker. Returns how it ended."""
        try:
            worker = await asyncio.create_subprocess_exec(
                *self._command,
                stdin=PIPE,
                stdout=PIPE,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                process_group=0,  # Ctrl-C is for the daemon, which then ends the worker
            )
        except OSError as error:
            return f"could not start ({error.strerror})"
        self.pid = worker.pid
        feeds = [asyncio.create_task(self._feed(worker))] if self._classify else []
        if self.code_phases:
            feeds.append(asyncio.create_task(self._feed_threads(worker, self.code_phases)))
        try:
            await self._listen(worker)
        except (ValueError, msgspec.DecodeError):
            return "sent an unreadable line"
        finally:
            self.pid = None
            for feed in feeds:
                feed.cancel()
            await self._end(worker)
        status = await worker.wait()
        return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"

    async def _end(self, worker: Process) -> None:
        """Only code phases are worth a gentle end, in which they are saved."""
        assert worker.stdin
        try:
            if self.code_phases:
                self.code_phases.end_all()
                worker.stdin.close()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(worker.wait(), _TO_SAVE)
        finally:
            with contextlib.suppress(ProcessLookupError):
                worker.kill()
            await worker.communicate()

    async def _feed_threads(self, worker: Process, phases: CodePhases) -> None:
        assert worker.stdin
        sent: list[Target] = []
        changed = time.monotonic()
        directory = os.fsencode(phases.profiles) if phases.profiles else None
        while not worker.stdin.is_closing():
            threads = [one for one in phases.busy.look() if one.pid != worker.pid]
            if threads != sent and not worker.stdin.transport.get_write_buffer_size():
                request = Follow(sent := threads, directory, phases.profile_limit)
                worker.stdin.write(msgspec.json.encode(request) + b"\n")
                changed = time.monotonic()
            settled = time.monotonic() > changed + _THREADS_SETTLED_AFTER
            await self._rest(_POLL_BUSY if settled else _POLL_THREADS, busy=False)

    async def _rest(self, seconds: float, busy: bool) -> None:
        """For longer while nothing is busy."""
        if busy or not self._active or self._active.is_set():
            await asyncio.sleep(seconds)
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_POLL_IDLE):
                await self._active.wait()

    async def _feed(self, worker: Process) -> None:
        assert worker.stdin
        sent: set[int] = set()
        churn_ends, checked, changed = 0.0, 0.0, time.monotonic()
        while not worker.stdin.is_closing():
            now = time.monotonic()
            pids = [pid for pid in self._processes.busiest() if pid != worker.pid][:MAX_BUSIEST]
            if any(map(self._proc.has_ended, sent.difference(pids))):
                churn_ends = now + _CHURN_LASTS
            # Nothing queues behind a full pipe: a worker that wakes up gets the newest list.
            if set(pids) != sent and not worker.stdin.transport.get_write_buffer_size():
                worker.stdin.write(msgspec.json.encode(pids) + b"\n")
                sent = set(pids)
                changed = now
            if now >= checked + _CHECK_EVERY or now == changed:
                checked = now
                self._forget_gone()
            pause = _POLL_BUSY if now < changed + _SETTLED_AFTER else _POLL_SETTLED
            await self._rest(_POLL_CHURN if now < churn_ends else pause, busy=bool(pids))

    async def _listen(self, worker: Process) -> None:
        assert worker.stdout
        async for line in worker.stdout:
            answer = _decode(line)
            if isinstance(answer, Verdict):
                self._accept(answer)
            elif self.code_phases:
                self.code_phases.accept(answer)
        await worker.wait()

    def _accept(self, verdict: Verdict) -> None:
        pid = verdict.pid
        self._check(pid)
        if verdict.reason and pid in self.classes:
            return  # a restarted worker knows nothing
        now = Workload(
            VERSION, time.time_ns(), pid, verdict.comm, verdict.label, verdict.confidence
        )
        if (started := self._start_if_reported(pid)) is None:
            # A short process may have ended before its program's samples filled a window.
            ended = self._proc.has_ended(pid) and not self._processes.excludes(pid, verdict.comm)
            if ended and not verdict.reason:
                self.on_change(now)
            return  # the worker knows nothing of `exclude`
        before = self.classes.pop(pid, None)
        self.unclassified.pop(pid, None)
        self._started[pid] = started
        if verdict.reason:
            self.unclassified[pid] = Unclassified(pid, verdict.comm, verdict.reason)
            self.on_forget()
        else:
            self.classes[pid] = now
            if before is None or (before.label, before.comm) != (now.label, now.comm):
                self.on_change(now)
        if len(self._started) > _MAX_CLASSES:
            self._forget(next(iter(self.classes or self.unclassified)))

    def _forget_gone(self) -> None:
        for pid in list(self._started)[:_CHECKED_AT_ONCE]:
            self._check(pid)

    def _check(self, pid: int) -> None:
        if (started := self._started.pop(pid, None)) is not None:
            self._started[pid] = started
            if self._start_if_reported(pid) != started:
                self._forget(pid)

    def _start_if_reported(self, pid: int) -> int | None:
        """When the process started, or None if it has ended or is excluded by now."""
        stat = self._proc.stat(pid, pid)
        if stat is None or (stat.is_exiting and self._proc.has_ended(pid)):
            return None
        return None if self._processes.excludes(pid, stat.name) else stat.started

    def _forget(self, pid: int) -> None:
        del self._started[pid]
        self.classes.pop(pid, None)
        self.unclassified.pop(pid, None)
        self.on_forget()
