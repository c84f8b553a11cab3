"""A connection to the broker that keeps coming back, on the best terms that the broker allows."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from typing import TypeVarTuple

from paho.mqtt.client import MQTTMessage, MQTTv311

from phased.errors import PhasedError
from phased.publish import faults
from phased.publish.broker import Broker
from phased.publish.session import Session, Will
from phased.publish.terms import Terms

log = logging.getLogger(__name__)

Arguments = TypeVarTuple("Arguments")
_FIRST_RETRY, _LAST_RETRY = 0.1, 5.0  # seconds


async def negotiate(broker: Broker, will: Will | None) -> Session:
    """Log in, conceding what the broker turns out to lack. Raises why that has failed."""
    terms, speaks_311 = Terms(), False
    while True:
        try:
            await (session := Session(broker, terms, will)).open()
            return session
        except faults.RefusedError as refusal:
            if (conceded := terms.conceding(refusal.reason)) == terms:
                raise
            terms = conceded
        except faults.HungUpError:
            # Some brokers hang up on MQTT 5, and any may while it restarts. So we go down to
            # 3.1.1 only if MQTT 5 fails again after a bare login in 3.1.1 has succeeded.
            if not speaks_311:
                await (trial := Session(broker, Terms(MQTTv311), None)).open()
                await trial.disconnect()
                speaks_311 = True
            elif terms.protocol != MQTTv311:
                terms = Terms(MQTTv311)
            elif will:
                raise faults.will_refused() from None
            else:
                raise


class Link:
    """Subclasses fill in the hooks. `session` is None except while the broker has accepted us."""

    def __init__(self, broker: Broker, will: Will | None = None) -> None:
        self.broker = broker.for_another_client()
        self.session: Session | None = None
        self.failure: PhasedError | None = None  # why the last attempt or connection ended
        self.tried = asyncio.Event()  # set once the first attempt has succeeded or failed
        self._will = will
        self._loop = asyncio.get_running_loop()
        self._leaving = False
        self._logged: set[str] = set()

    def connected(self, session: Session) -> None:
        """The broker has accepted us: subscribe, or announce."""

    def received(self, message: MQTTMessage) -> None:
        """A message has come on one of our subscriptions."""

    def subscribed(self, mid: int, granted: bool) -> None:
        """The broker has answered the SUBSCRIBE with that packet id."""

    def drained(self) -> None:
        """Output that had to wait has been written."""

    def disconnected(self) -> None:
        """A connection that was accepted has ended."""

    def hook_failed(self, error: Exception) -> None:
        """One of the hooks above has raised that, and it has been logged."""

    async def run(self) -> None:
        """Until cancelled."""
        delay = _FIRST_RETRY
        while True:
            began = time.monotonic()
            try:
                failure = await (await self.connect()).keep_alive()
            except PhasedError as error:
                failure = error
            self.tried.set()
            if self._leaving:
                await self._loop.create_future()
            if str(failure) != str(self.failure):
                cause = failure.cause.removesuffix(".")
                log.warning("MQTT broker %s: %s; retrying. %s", self.broker.url, cause, failure.fix)
            self.failure = failure
            delay = _FIRST_RETRY if time.monotonic() - began > _LAST_RETRY else delay
            await asyncio.sleep(delay * random.uniform(0.5, 1))  # a fleet must not return as one
            delay = min(2 * delay, _LAST_RETRY)

    async def connect(self) -> Session:
        """One attempt. Raises why it has failed."""
        session = await negotiate(self.broker, self._will)
        if session.closed:
            return session
        if self.failure:
            log.info("MQTT broker %s: connected", self.broker.url)
        if restrictions := session.terms.restrictions():
            self.log_once(logging.INFO, f"working within its limits: {restrictions}")
        self.session, self.failure = session, None
        session.on_drained = lambda: self.guard(self.drained)
        session.on_closed = self._closed
        session.client.on_message = lambda _c, _d, message: self.guard(self.received, message)
        session.client.on_subscribe = lambda _c, _d, mid, codes, _p: self.guard(
            self.subscribed, mid, not any(code.is_failure for code in codes)
        )
        self.guard(self.connected, session)
        self.tried.set()
        return session

    async def disconnect(self) -> None:
        """Leave for good, without the will being published."""
        self._leaving = True
        if self.session:
            await self.session.disconnect()

    def guard(self, hook: Callable[[*Arguments], None], *arguments: *Arguments) -> None:
        """Call our own code from paho's. A bug in it must not end the connection."""
        try:
            hook(*arguments)
        except Exception as error:
            text = f"a bug in phased: {hook.__qualname__} raised {type(error).__name__}"
            if text not in self._logged:
                self._logged.add(text)
                log.exception("%s", text)
            self.hook_failed(error)

    def log_once(self, level: int, text: str) -> None:
        """Say something about the broker."""
        if text not in self._logged:
            self._logged.add(text)
            log.log(level, "MQTT broker %s: %s", self.broker.url, text)

    def _closed(self) -> None:
        self.session = None
        self.guard(self.disconnected)
