"""`phased run`: putting the parts together, and taking them apart again."""

import asyncio
import contextlib
import gc
import logging
import socket
import sys
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from phased.config.settings import Settings
from phased.daemon import console, health
from phased.daemon.baselines import BaselineFile
from phased.daemon.exporter import Exporter
from phased.daemon.loop import TickLoop
from phased.daemon.pipeline import Pipeline
from phased.daemon.sampling import Sampling, open_sampling
from phased.daemon.supervisor import Supervisor
from phased.errors import PhasedError
from phased.forecast.profiles import Profiles
from phased.perf import privileges
from phased.perf.command import Command
from phased.perf.procfs import Proc
from phased.profiles.folder import default_directory
from phased.profiles.store import Store
from phased.publish import http
from phased.publish.compose import Composer
from phased.publish.exposition import Collector, Family, Page, single
from phased.publish.messages import CpuForecasts, Forecasts, Workload
from phased.sources.names import Names
from phased.system import logs
from phased.system.notify import Notifier
from phased.system.signals import on_termination

if TYPE_CHECKING:
    from phased.publish.mqtt import Publisher

log = logging.getLogger(__name__)

_FIRST_SCRAPE_SECONDS = 0.05  # a snapshot lasts a second, so the first should hold forecasts
_BROKER_PATIENCE_SECONDS = 2  # for a replay or a command, whose start must not be missed


def run(settings: Settings, argv: Sequence[str]) -> int:
    """Returns the exit status: the command's, if there is one."""
    logs.start()
    notifier = Notifier()
    with contextlib.ExitStack() as stack:
        command = stack.enter_context(contextlib.closing(Command(argv))) if argv else None
        listener = stack.enter_context(http.listen(*settings.listen)) if settings.listen else None
        privileges.minimise()
        with asyncio.Runner(loop_factory=TickLoop) as runner:
            runner.run(_serve(settings, command, listener, notifier))
    return (command.status or 0) if command else 0


async def _serve(
    settings: Settings, command: Command | None, listener: socket.socket | None, notifier: Notifier
) -> None:
    with contextlib.ExitStack() as stack:
        sampling = open_sampling(
            settings, command.pid if command else None, time_switches=bool(listener)
        )
        stack.callback(sampling.source.close)
        await Service(settings, sampling, stack, listener, command, notifier.supervised).run(
            notifier
        )


def hides_names(settings: Settings) -> bool:
    """/metrics has no login, so by default it shows no more than /proc does."""
    shown = settings.process_names
    return Proc().hides_processes() if shown is None else not shown


class Service:
    def __init__(
        self,
        settings: Settings,
        sampling: Sampling,
        stack: contextlib.ExitStack,
        listener: socket.socket | None = None,
        command: Command | None = None,
        supervised: bool = False,
    ) -> None:
        self._settings, self._command, self._listener = settings, command, listener
        self._sampling = sampling
        self._batch = sampling.source.batch
        self.pipeline = Pipeline(sampling.source, sampling.forecasters)
        self.pipeline.always.extend(f.update for f in sampling.cpu_forecasters)
        self._collectors: list[Collector] = [partial(health.sampler, sampling, self.pipeline)]
        self._duties: list[Callable[[], Coroutine[Any, Any, None]]] = []
        self._supervisor: Supervisor | None = None
        self._recording_to: Path | None = None
        self._hide_names = hides_names(settings)
        # Stages run in the order in which they are added: MQTT first, for the forecasts' age.
        self.publisher = self._add_mqtt() if settings.mqtt else None
        self._add_prometheus()
        if supervisor := Supervisor.of(
            settings, sampling.source, self.pipeline.active, bool(command)
        ):
            self._add_worker(supervisor)
        if sampling.profiles:
            self._add_profiles(sampling.profiles, stack)
        if settings.record:
            self._add_recorder(stack, supervised)

    async def run(self, notifier: Notifier) -> None:
        loop, pipeline = asyncio.get_running_loop(), self.pipeline
        if not self._command:  # which takes the signals, and is watched until it ends
            on_termination(pipeline.stop)
        if notifier.watchdog_seconds:
            pipeline.always.append(notifier.feed)
        summary = self._introduce()
        gc.freeze()  # or each full collection would walk every module, for longer than a tick

        tasks = [asyncio.create_task(duty()) for duty in self._duties]
        try:
            await self._start_target()
            notifier.send("READY=1", f"STATUS={summary}")
            if self._settings.duration:
                loop.call_later(self._settings.duration, pipeline.stop)
            tasks.append(asyncio.create_task(pipeline.run()))
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            notifier.send("STOPPING=1")
            if unseen := self._sampling.source.losses().unseen:
                log.warning("%d threads could not be seen", unseen)
            if self.publisher:
                await self.publisher.leave()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _start_target(self) -> None:
        if self.publisher and (self._command or self._settings.replay):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.publisher.tried.wait(), _BROKER_PATIENCE_SECONDS)
        if self._command:
            self.pipeline.follow(self._command)

    def _introduce(self) -> str:
        settings, sampling = self._settings, self._sampling
        if (counters := sampling.counters) and counters.obstacle and not settings.metric:
            ipc = "and ipc once they are free" if counters.taken else "not ipc"
            log.info("%s: forecasting utilization, %s", counters.obstacle, ipc)
        for name in sorted(counters.unproven) if counters else ():
            log.warning("%s has not counted yet, and may be dead: until it does, it is a gap", name)
        metrics = " and ".join(dict.fromkeys(f.metric.name for f in sampling.every))
        scope = " in user mode" if counters and counters.user_only and counters.events else ""
        summary = f"forecasting {metrics}{scope} for {sampling.watching}"
        if sampling.cpus:
            summary += ", by thread and by CPU" if sampling.forecasters else ", by CPU"
        log.info("%s", summary)
        if self._listener:
            log.info("serving http://%s/metrics", http.spell(*self._listener.getsockname()[:2]))
            if self._hide_names and settings.process_names is None:
                log.info("/proc has hidepid, so /metrics names no process; --process-names would")
        if settings.mqtt:
            log.info("publishing phased/%s/# to %s", settings.host, settings.mqtt)
        if self._recording_to:
            log.info("recording to %s", self._recording_to)
        return summary

    def _add_mqtt(self) -> "Publisher":
        from phased.publish.broker import Broker
        from phased.publish.mqtt import Publisher

        settings = self._settings
        publisher = Publisher(Broker(settings), self._sampling.status(settings.host), self._classes)

        def publish(compose: Callable[[], Forecasts | CpuForecasts | None]) -> None:
            if message := compose():
                publisher.offer(message)

        def collect() -> Iterator[Family]:
            connected = publisher.session is not None
            yield single("phased_mqtt_connected", "Whether the broker has accepted us.", connected)
            yield single("phased_mqtt_published_total", "Messages sent.", publisher.published)
            yield single("phased_mqtt_dropped_total", "Messages not sent.", publisher.dropped)

        for forecaster in self._sampling.forecasters:
            composer = Composer(settings.host, self._batch, forecaster)
            self.pipeline.stages.append(partial(publish, composer.compose_encoded))
        if cpus := self._sampling.cpus:
            for forecaster in self._sampling.cpu_forecasters:
                composer = Composer(settings.host, cpus, forecaster)
                self.pipeline.always.append(partial(publish, composer.compose_cpus))
        if settings.replay and not settings.speed:
            self.pipeline.paused = lambda: publisher.congested
        self._collectors.append(collect)
        self._duties.append(publisher.run)
        return publisher

    def _add_prometheus(self) -> None:
        settings, sampling = self._settings, self._sampling
        self.exporter = exporter = Exporter(settings, sampling, self._hide_names, self._class_of)
        self.pipeline.stages.extend(exporter.stages)
        self._collectors.append(exporter.collect)

        async def serve(listener: socket.socket) -> None:
            await asyncio.sleep(_FIRST_SCRAPE_SECONDS)
            await http.serve(listener, Page(*self._collectors, refresh=exporter.refresh).get)

        self._duties.append(exporter.review)
        if self._listener:
            self._duties.append(partial(serve, self._listener))
        if sys.stderr.isatty() and sampling.forecasters:
            self._duties.append(partial(console.report, exporter.series.groups))

    def _add_worker(self, supervisor: Supervisor) -> None:
        def announce(found: Workload) -> None:
            if self.publisher:
                self.publisher.announce(found)
            if self._settings.group_by == "class":
                self.exporter.series.groups.regroup()

        supervisor.on_change = announce
        if self.publisher:
            supervisor.on_forget = self.publisher.revise_classes
            self.publisher.unclassified = supervisor.unclassified.values
        if phases := supervisor.code_phases:
            phases.hide_names = self._hide_names
            self._collectors.append(phases.collect)
            if self.publisher:
                phases.on_change = self.publisher.announce_code_phase
        self._supervisor = supervisor
        limit = self._settings.max_groups
        self._collectors.append(partial(health.worker, supervisor, limit, self._hide_names))
        self._duties.append(supervisor.run)

    def _classes(self) -> Iterable[Workload]:
        return self._supervisor.classes.values() if self._supervisor else ()

    def _class_of(self, pid: int) -> str:
        found = self._supervisor.classes.get(pid) if self._supervisor else None
        return (found and found.label) or health.NO_CLASS

    def _add_profiles(self, profiles: Profiles, stack: contextlib.ExitStack) -> None:
        """A replay's stay in memory, unless their folder is named."""
        settings, store = self._settings, None
        admits = Names(exclude=settings.exclude).admits
        if isinstance(settings.profiles, Path):
            store = Store(settings.profiles, profiles, admits)
        elif not settings.replay:
            try:
                store = Store(default_directory(), profiles, admits)
            except PhasedError as error:
                log.warning("profiles will not outlast this run: %s", error)
        if store:
            stack.callback(store.close)
            baselines = BaselineFile(
                store.directory, self.exporter.drift.services, settings.exclude
            )
            stack.callback(baselines.close)
            self._duties += [store.keep, baselines.keep]
        self._collectors.append(partial(health.profiles, profiles, store))

    def _add_recorder(self, stack: contextlib.ExitStack, supervised: bool) -> None:
        from phased.daemon.recording import Recording

        recording = Recording(self._settings, self._sampling.source, supervised)
        stack.callback(recording.close)
        self._recording_to = recording.path
        self.pipeline.stages.append(recording.write)
        self._collectors.append(recording.collect)
