"""`phased govern run`: from the daemon's messages to frequency limits."""

import asyncio
import contextlib
import gc
import logging
import math
import os
import signal
import time
from pathlib import Path
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from phased import cpufreq, logs
from phased.errors import PhasedError
from phased.govern.limits import Limits
from phased.govern.outlook import METRICS, Outlook, Unusable
from phased.govern.saved import locked
from phased.notify import Notifier
from phased.publish.broker import Broker
from phased.publish.link import Link
from phased.publish.messages import Status, forecast_topic, status_topic
from phased.settings import Settings
from phased.signals import on_termination

log = logging.getLogger(__name__)

# Seconds.
_TICK = 0.05
_SILENCE = 2  # without a forecast, before we say so
_REPEAT = 60  # before the same warning is given again


def run(settings: Settings, budget: float, apply: bool, sysfs: Path, run_dir: Path) -> None:
    logs.start()
    broker = Broker(settings)
    if not apply and os.access(run_dir, os.W_OK):
        with locked(run_dir):  # a running controller's caps would pass for the administrator's
            pass
    with locked(run_dir) if apply else contextlib.nullcontext() as saved:
        limits = Limits(sysfs, budget, saved, time.monotonic())
        log.info(
            "%s %d cpufreq %s for a slowdown of at most %g%%",
            "capping" if apply else "without --apply, only showing how it would cap",
            len(limits),
            "policy" if len(limits) == 1 else "policies",
            100 * budget,
        )
        asyncio.run(_serve(broker, settings.host, limits, apply and cpufreq.is_real(sysfs)))


async def _serve(broker: Broker, host: str, limits: Limits, live_only: bool) -> None:
    try:
        await Controller(broker, host, limits, live_only).serve()
    finally:
        limits.close(time.monotonic())  # in the loop, where a second signal cannot cut it short


class Controller(Link):
    """With `live_only`, a replay is not acted on."""

    def __init__(self, broker: Broker, host: str, limits: Limits, live_only: bool) -> None:
        super().__init__(broker)
        self._host, self._limits, self._live_only = host, limits, live_only
        self._outlook = Outlook(host, limits.speed)
        self._topics = {metric: forecast_topic(host, metric) for metric in METRICS}
        self._status_topic = status_topic(host)
        self._done = self._loop.create_future()
        self._introduced = False  # to a daemon that we can follow
        self._heard_at = math.inf  # of the newest forecast, while we expect more
        self._warned: dict[str, float] = {}

    async def serve(self) -> None:
        """Until a signal."""
        on_termination(self._end, signal.SIGQUIT)
        self._loop.add_signal_handler(signal.SIGTSTP, self._suspend)
        gc.freeze()  # or each full collection would walk every module
        tasks = [asyncio.create_task(self.run()), asyncio.create_task(self._tick())]
        try:
            done, _ = await asyncio.wait([self._done, *tasks], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def prepare(self, client: Client) -> None:
        client.on_message = self._message
        client.on_subscribe = self._subscribed

    def connected(self, client: Client) -> None:
        client.subscribe([(topic, 0) for topic in (self._status_topic, *self._topics.values())])
        self._heard_at = time.monotonic()

    def disconnected(self) -> None:
        self._outlook.forget()  # the next tick lifts the caps
        self._heard_at = math.inf

    async def _tick(self) -> None:
        notifier = Notifier()
        notifier.send("READY=1")
        while True:
            await asyncio.sleep(_TICK)
            now = time.monotonic()
            self._limits.review(now)
            self._limits.follow(self._outlook.stalls(now), now)
            if now - self._heard_at > _SILENCE:
                self._heard_at = math.inf
                self._warn(
                    f"no forecasts under phased/{self._host}/ (check `phased run`, its --mqtt and "
                    "--host, and the broker's ACL)"
                )
            if notifier.watchdog_seconds:
                notifier.feed()

    def _subscribed(self, _c: Client, _d: Any, _mid: int, codes: list[ReasonCode], _: Any) -> None:
        if any(code.is_failure for code in codes):
            self._warn(f"the broker refuses topics under phased/{self._host}/ (check its ACL)")

    def _message(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        now, outlook = time.monotonic(), self._outlook
        try:
            try:
                if message.topic == self._status_topic:
                    self._heard_at = math.inf
                    self._introduce(outlook.take_status(message.payload))
                elif outlook.metric and message.topic == self._topics[outlook.metric]:
                    self._heard_at = now
                    outlook.take_forecasts(message.payload, now, time.time_ns())
                else:
                    return
            except Unusable as reason:
                self._warn(str(reason))
            self._limits.follow(outlook.stalls(now), now)
        except Exception as error:  # the link would take it for the broker's fault, and carry on
            self._end(error)

    def _introduce(self, status: Status) -> None:
        if not self._outlook.metric:
            fault = (
                f"the daemon forecasts {', '.join(status.metrics) or 'nothing'}, not stall or ipc"
            )
            if self._introduced:
                raise Unusable(fault)
            raise PhasedError(
                f"{fault}. Only those tell whether a thread waits for memory; utilization is no "
                "stand-in.\nStart it with `--metric stall`, which needs hardware counters "
                "(see `phased doctor`)."
            )
        if status.source == "replay" and self._live_only:
            self._outlook.forget()
            raise Unusable("the daemon is replaying a file, which says nothing about these CPUs")
        self._introduced, self._heard_at = True, time.monotonic()
        if self._outlook.metric == "ipc":
            log.warning(
                "the daemon does not forecast stall: falling back to IPC, a rougher guide. "
                "Where cache misses are counted, start it with `--metric stall`"
            )
        if status.source == "per-thread":
            log.warning("the daemon sees only some processes: others may be slowed beyond budget")
        log.info("following the %s forecasts of %s", self._outlook.metric, self._host)

    def _warn(self, reason: str) -> None:
        now = time.monotonic()
        self._warned = {text: at for text, at in self._warned.items() if now - at < _REPEAT}
        if reason not in self._warned:
            self._warned[reason] = now
            log.warning("%s: the original limits apply", reason)

    def _suspend(self) -> None:
        """Ctrl-Z must not leave the caps standing."""
        self._limits.release(time.monotonic())
        signal.raise_signal(signal.SIGSTOP)

    def _end(self, error: Exception | None = None) -> None:
        if self._done.done():
            return
        if error:
            self._done.set_exception(error)
        else:
            self._done.set_result(None)
