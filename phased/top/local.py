"""Forecasts from the daemon's own parts, run in the collector: live sampling, or a replay."""

import asyncio
import contextlib
import logging
import math
import time
from functools import partial

from phased.config.settings import Settings
from phased.daemon.pipeline import Pipeline
from phased.daemon.sampling import open_sampling
from phased.daemon.supervisor import Supervisor
from phased.errors import PhasedError
from phased.perf.command import Command
from phased.publish.compose import Composer
from phased.top.feed import Feed
from phased.top.protocol import State

_WARNING_SECONDS = 10  # for which a warning stays on the screen


class _Warnings(logging.Handler):
    """Holds what `phased run` would have logged last."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._text, self._time = "", -math.inf

    def emit(self, record: logging.LogRecord) -> None:
        self._text, self._time = record.getMessage(), time.monotonic()

    def recent(self) -> str:
        return self._text if time.monotonic() - self._time < _WARNING_SECONDS else ""


class Local(Feed):
    def __init__(
        self,
        settings: Settings,
        command: Command | None,
        tasks: asyncio.TaskGroup,
        stack: contextlib.ExitStack,
    ) -> None:
        super().__init__()
        self._settings, self._command, self._tasks = settings, command, tasks
        self._sampling = sampling = open_sampling(settings, command.pid if command else None)
        stack.callback(sampling.source.close)
        self._warnings = _Warnings()
        logging.root.addHandler(self._warnings)
        stack.callback(logging.root.removeHandler, self._warnings)
        self._end: State | None = None
        self.watching = sampling.watching
        self.follow(sampling.status(settings.host))

        self._pipeline = Pipeline(sampling.source, sampling.forecasters)
        for forecaster in sampling.forecasters:
            composer = Composer(settings.host, sampling.source.batch, forecaster)
            self._pipeline.stages.append(partial(self._compose, composer, forecaster.metric.name))
        if settings.replay:
            self._pipeline.paused = lambda: self.paused

    @property
    def flowing(self) -> bool:
        return self._end is None

    async def start(self) -> None:
        if self._command:
            self._pipeline.follow(self._command)
        self._tasks.create_task(self._run())

    def state(self) -> State:
        if self._end:
            return self._end
        word = "REPLAY" if self._settings.replay else "LIVE"
        losses = self._sampling.source.losses()
        counts = {"records lost": losses.records, "threads not watched": losses.unwatched}
        counts["threads not seen"] = losses.unseen
        lacks = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        if trouble := self._warnings.recent() or lacks:
            return State(word, "doubtful", trouble)
        counters = self._sampling.counters
        if counters and counters.obstacle and not self._settings.metric:
            return State(word, detail=f"Not ipc: {counters.obstacle}.")
        return State(word)

    def _compose(self, composer: Composer, metric: str) -> None:
        if message := composer.compose():
            self.add(message)
        elif not self.paused:
            self.boards[metric].end(composer.take_ended())

    async def _run(self) -> None:
        classifying = None
        settings, source, active = self._settings, self._sampling.source, self._pipeline.active
        if supervisor := Supervisor.of(settings, source, active, self._command is not None):
            self.classes, self.unclassified = supervisor.classes, supervisor.unclassified
            self.code_phases = supervisor.code_phases.present if supervisor.code_phases else {}
            classifying = self._tasks.create_task(supervisor.run())
        try:
            await self._pipeline.run()
            end = self._ending()
        except PhasedError as error:
            end = State("FAILED", "bad", str(error), over=True, status=1)
        if classifying:
            classifying.cancel()
        self.sweep()
        self._end = end

    def _ending(self) -> State:
        status = (self._command.status or 0) if self._command else 0
        if self._command:
            detail = f"The command has ended with status {status}."
        elif self._settings.replay:
            detail = "The replay has ended."
        else:
            detail = "The processes have ended."
        return State("ENDED", "bad" if status else "doubtful", detail, over=True, status=status)
