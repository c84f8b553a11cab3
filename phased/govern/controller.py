"""`phased govern run`: from the daemon's messages to frequency limits."""

import asyncio
import contextlib
import gc
import logging
import math
import os
import signal
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from phased.client import Client, Disconnected, Ended, Event, Forecasts, Rejected, Status
from phased.config.settings import Settings
from phased.errors import PhasedError
from phased.forecast import DEFAULT_PREDICTOR, PREDICTORS
from phased.govern import LISTEN, RUN_DIR, rescue
from phased.govern.accounting import Accounting
from phased.govern.governor import Governor
from phased.govern.limits import Limits
from phased.govern.measuring import Measuring
from phased.govern.policy import FixedCost, Policy
from phased.govern.protect import ProtectedProcesses
from phased.govern.saved import locked
from phased.publish import http
from phased.publish.broker import Broker
from phased.publish.exposition import Page
from phased.system import cpufreq, logs
from phased.system.notify import Notifier
from phased.system.signals import on_termination

log = logging.getLogger(__name__)

_LARGEST = {"stall": 1.0, "ipc": 32.0}  # by metric, the better one first
# Seconds.
_TICK, _CAPPED_TICK = 0.05, 0.02
_UPKEEP = 1  # between looks at protected processes and at the energy
_DISTRUST = 1  # without caps after a bad message, so that good ones between don't bring them back
_SILENCE = 2  # without a forecast, before we say so
_REPEAT = 60  # before the same warning is given again


@dataclass(frozen=True)
class Options:
    budget: float
    apply: bool = False
    protect: Sequence[str] = ()
    listen: tuple[str, int] | None = None
    sysfs: Path = Path("/sys")
    run_dir: Path = RUN_DIR


def run(settings: Settings, options: Options) -> None:
    logs.start()
    broker = Broker(settings)
    if not options.apply and os.access(options.run_dir, os.W_OK):
        with locked(options.run_dir):  # a running controller's caps would pass for the limits
            pass
    with contextlib.ExitStack() as stack:
        saved = stack.enter_context(locked(options.run_dir)) if options.apply else None
        limits = Limits(options.sysfs, saved, time.monotonic())
        listener = _listen(options.listen, stack) if options.apply else None
        if options.apply:
            rescue.arm(options.run_dir)
        asyncio.run(_serve(broker, settings.host, limits, options, listener))


def _listen(address: tuple[str, int] | None, stack: contextlib.ExitStack) -> socket.socket | None:
    try:
        return stack.enter_context(http.listen(*address)) if address else None
    except PhasedError as error:
        if address != LISTEN:
            raise
        log.warning("%s", error)  # a page that nobody asked for is no reason to do without caps
        return None


async def _serve(
    broker: Broker, host: str, limits: Limits, options: Options, listener: socket.socket | None
) -> None:
    controller = Controller(Client(broker, host, metrics=_LARGEST), limits, options)
    try:
        await controller.serve(listener)
    finally:
        limits.close(time.monotonic())  # in the loop, where a second signal cannot cut it short
    if options.apply:
        log.info("%s", controller.accounting.summary())


class Controller:
    def __init__(self, client: Client, limits: Limits, options: Options) -> None:
        self._client, self._limits, self._options = client, limits, options
        self._governor = Governor(limits.domains, self._make_policy)
        self._protected = ProtectedProcesses(options.protect)
        self.accounting = Accounting(self._governor, limits, options.budget, options.sysfs)
        self._metric: str | None = None  # None unless the daemon is one that we can follow
        self._introduced = False  # to such a daemon
        self._forecast_at = time.monotonic()  # of the newest forecast, while we expect more
        self._trusted_at = -math.inf
        self._scanned = not options.protect
        self._warned: dict[str, float] = {}

    async def serve(self, listener: socket.socket | None = None) -> None:
        """Until a signal."""
        ended = asyncio.Event()
        on_termination(ended.set, signal.SIGQUIT)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTSTP, self._suspend)
        self._announce(listener)
        gc.freeze()  # or each full collection would walk every module
        duties = [ended.wait(), self._follow(), self._tick(), self._upkeep()]
        duties += [http.serve(listener, Page(self.accounting.collect).get)] if listener else []
        tasks = [asyncio.create_task(duty) for duty in duties]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            self._limits.release(time.monotonic())  # before waiting for the broker's farewell
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _announce(self, listener: socket.socket | None) -> None:
        apply, count = self._options.apply, len(self._limits)
        log.info(
            "%s %d cpufreq %s for a slowdown of at most %g%%",
            "capping" if apply else "without --apply, only showing how it would cap",
            count,
            "policy" if count == 1 else "policies",
            100 * self._options.budget,
        )
        if not apply:
            log.info("measuring needs --apply, so these caps take the daemon's stall on trust")
        if listener:
            log.info("serving http://%s/metrics", http.spell(*listener.getsockname()[:2]))

    def _make_policy(self) -> Policy:
        if not self._options.apply:
            return FixedCost(self._options.budget)
        theirs = self._client.status.predictor if self._client.status else None
        return Measuring(
            self._options.budget, theirs if theirs in PREDICTORS else DEFAULT_PREDICTOR
        )

    async def _follow(self) -> None:
        async with self._client as client:
            async for event in client:
                now = time.monotonic()
                if self._take(event, now):
                    self._act(now)

    def _take(self, event: Event, now: float) -> bool:
        """Returns whether the caps may have to change."""
        match event:
            case Forecasts() if event.metric == self._metric:
                self._forecast_at = now
                if any(max(t.value, t.forecast) > _LARGEST[event.metric] for t in event.threads):
                    return self._take(Rejected("a forecast is out of range"), now)
                self._protected.take(event)
                self._governor.take(event, now)
            case Ended() if event.metric == self._metric:
                self._governor.end(event.tids)
                self._protected.end(event.tids)
                return False  # forecasts follow
            case Rejected():
                self._governor.pause()
                self._trusted_at = now + _DISTRUST
                self._warn(event.reason)
            case Status() | Disconnected():
                self._governor.pause()
                self._metric, self._forecast_at = None, math.inf
                if isinstance(event, Status):
                    self._introduce(event)
            case _:
                return False
        return True

    def _act(self, now: float) -> bool:
        """Returns whether anything is capped."""
        if now < self._trusted_at or not self._scanned:
            self._governor.pause()
        caps = self._governor.caps(now, self._protected.cpus())
        self._limits.follow(caps, now)
        return bool(caps)

    async def _tick(self) -> None:
        notifier = Notifier()
        notifier.send("READY=1")
        while True:
            now = time.monotonic()
            self._limits.review(now)
            capped = self._act(now)
            host = self._client.host
            if self._client.refused:
                self._warn(f"the broker refuses topics under phased/{host}/ (check its ACL)")
            elif not self._client.connected:
                self._forecast_at = now
            elif now - self._forecast_at > _SILENCE:
                self._forecast_at = math.inf
                self._warn(
                    f"no forecasts under phased/{host}/ (check `phased run`, its --mqtt and "
                    "--host, and the broker's ACL)"
                )
            if notifier.watchdog_seconds:
                notifier.feed()
            await asyncio.sleep(_CAPPED_TICK if capped else _TICK)

    async def _upkeep(self) -> None:
        protected = self._protected
        while True:
            self.accounting.energy.update()
            if protected.patterns:
                before = protected.allowed
                protected.allowed = await asyncio.to_thread(protected.scan)
                self._scanned = True
                if protected.allowed != before and protected.allowed >= self._limits.domains.keys():
                    log.warning(
                        "a protected process may run on every CPU, so none is capped. "
                        "Confine it, with taskset or CPUAffinity="
                    )
            await asyncio.sleep(_UPKEEP)

    def _introduce(self, status: Status) -> None:
        metric = next((name for name in _LARGEST if name in status.metrics), None)
        if status.state != "online":
            return self._warn("the daemon is offline")
        if not metric:
            fault = f"the daemon forecasts {', '.join(status.metrics) or 'CPUs'}, not stall or ipc"
            if self._introduced:
                return self._warn(fault)
            raise PhasedError(
                f"{fault}. Only those tell whether a thread waits for memory; utilization is no "
                "stand-in.",
                "Start it with `--metric stall`, which needs hardware counters "
                "(see `phased doctor`).",
            )
        options = self._options
        if status.source == "replay" and options.apply and cpufreq.is_real(options.sysfs):
            return self._warn("the daemon is replaying a file, which says nothing about these CPUs")
        self._metric, self._introduced, self._forecast_at = metric, True, time.monotonic()
        if metric == "ipc":
            log.info(
                "the daemon does not forecast stall: falling back to IPC, which tells fewer kinds "
                "of work apart. Where cache misses are counted, start it with `--metric stall`"
            )
        if status.source == "per-thread":
            log.warning("the daemon sees only some processes: others may be slowed beyond budget")
        return log.info("following the %s forecasts of %s", metric, status.host)

    def _warn(self, reason: str) -> None:
        now = time.monotonic()
        self._warned = {text: at for text, at in self._warned.items() if now - at < _REPEAT}
        if reason not in self._warned:
            self._warned[reason] = now
            log.warning("%s: the original limits apply", reason)

    def _suspend(self) -> None:
        """Ctrl-Z must not leave the caps standing."""
        self._governor.pause()
        self._act(time.monotonic())
        signal.raise_signal(signal.SIGSTOP)
