"""systemd's notification protocol, sd_notify(3): a datagram for each change of state."""

import contextlib
import os
import re
import socket
import time

from phased.errors import PhasedError, printable


class Notifier:
    """Does nothing outside systemd."""

    def __init__(self) -> None:
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        if self._address.startswith("@"):
            self._address = "\0" + self._address[1:]
        ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        period = os.environ.get("WATCHDOG_USEC") or "0" if ours else "0"
        if not re.fullmatch("[0-9]{1,20}", period):
            raise PhasedError(
                f"WATCHDOG_USEC cannot be '{period[:40]}'. Give microseconds, or unset it."
            )
        self.watchdog_seconds = int(period) / 1e6
        self._feed_at = 0.0

    @property
    def supervised(self) -> bool:
        return bool(self._address)

    def send(self, *states: str) -> None:
        if self._address:
            kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, kind) as sender:
                sender.sendto("\n".join(map(printable, states)).encode(), self._address)

    def feed(self) -> None:
        """Call at every tick: the watchdog then bites exactly when sampling has stopped."""
        if (now := time.monotonic()) >= self._feed_at:
            self._feed_at = now + self.watchdog_seconds / 4
            self.send("WATCHDOG=1")
