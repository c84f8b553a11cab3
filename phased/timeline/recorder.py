"""Watches a process or a command, and keeps each thread's samples and changes of phase."""

import asyncio
import contextlib
import time
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from phased.batch import PERIOD_NS
from phased.config.settings import Settings
from phased.daemon.code_phases import ThreadChooser, profile_directory
from phased.daemon.pipeline import Pipeline
from phased.daemon.sampling import Sampling, open_sampling
from phased.perf.command import Command
from phased.system.signals import on_termination
from phased.timeline.symbols import CodeFiles
from phased.workload.live.protocol import PhaseChange, Target
from phased.workload.phases.follower import PhaseFollower
from phased.workload.phases.library import Library
from phased.workload.phases.mappings import Mapping

MAX_FOLLOWED = 64  # threads at once


@dataclass
class TimeSeries:
    values: "array[float]"
    times: "array[int]" = field(default_factory=lambda: array("q"))  # Unix nanoseconds

    def add(self, time_ns: int, value: float) -> None:
        self.times.append(time_ns)
        self.values.append(value)


@dataclass
class ThreadLog:
    """Of one thread while it ran one program."""

    thread: Target
    places: TimeSeries = field(default_factory=lambda: TimeSeries(array("d")))  # see CodeFiles
    metrics: dict[str, TimeSeries] = field(default_factory=dict)
    changes: list[tuple[PhaseChange, int]] = field(default_factory=list)  # and when each was known


class PhaseRecorder:
    def __init__(self, settings: Settings, files: CodeFiles) -> None:
        self.logs: list[ThreadLog] = []  # of the threads that had a phase
        self._settings, self._files = settings, files
        self._open: dict[int, ThreadLog] = {}  # by tid
        self._targets: list[Target] = []
        self._due = 0.0
        library = Library(profile_directory(settings), settings.profile_limit)
        self.follower = PhaseFollower(library, self._add_place, insist=True)

    async def run(self, command: Command | None) -> None:
        only_values = replace(self._settings, predictor="last", predictors=("last",), profiles=None)
        sampling = open_sampling(only_values, command.pid if command else None)
        with contextlib.closing(sampling.source):
            pipeline = Pipeline(sampling.source, sampling.forecasters)
            busy = ThreadChooser(sampling.source.batch, MAX_FOLLOWED)
            pipeline.stages.append(lambda: self._add_metrics(sampling))
            pipeline.always.append(lambda: self._poll(busy))
            if command:
                pipeline.follow(command)
            else:
                on_termination(pipeline.stop)
            if self._settings.duration:
                asyncio.get_running_loop().call_later(self._settings.duration, pipeline.stop)
            try:
                await pipeline.run()
            finally:
                self._add_changes(self.follower.close())

    def _poll(self, busy: ThreadChooser) -> None:
        """New threads are looked for at every tick, so that little of their start is missed."""
        if (targets := busy.look()) != self._targets:
            self._targets = targets
            self.follower.follow(targets)
        elif time.monotonic() < self._due:
            return
        self._add_changes(self.follower.poll())
        self._due = time.monotonic() + self.follower.pause - PERIOD_NS / 2e9
        self._open = {target.tid: self._log(target) for target in targets}

    def _add_place(self, thread: Target, time_ns: int, mapping: Mapping, offset: int) -> None:
        self._log(thread).places.add(time_ns, self._files.place(thread.pid, mapping, offset))

    def _add_metrics(self, sampling: Sampling) -> None:
        batch = sampling.source.batch
        for row in range(batch.size):
            if log := self._open.get(batch.threads[int(batch.slot[row])].tid):
                for forecaster in sampling.forecasters:
                    if (name := forecaster.metric.name) not in log.metrics:
                        log.metrics[name] = TimeSeries(array("d"))
                    log.metrics[name].add(int(batch.end_ns[row]), forecaster.value[row])

    def _add_changes(self, changes: Iterable[PhaseChange]) -> None:
        for change in changes:
            log = self._log(change.thread)
            if not log.changes:
                self.logs.append(log)
            log.thread = change.thread
            log.changes.append((change, time.time_ns()))
            if change.phase is None:
                del self._open[change.thread.tid]

    def _log(self, thread: Target) -> ThreadLog:
        if thread.tid not in self._open:
            self._open[thread.tid] = ThreadLog(thread)
        return self._open[thread.tid]
