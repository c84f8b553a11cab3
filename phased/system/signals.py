"""Ending cleanly on a signal."""

import asyncio
import signal
from collections.abc import Callable


def on_termination(end: Callable[[], None], *others: signal.Signals) -> None:
    """Call `end` at SIGTERM, and at SIGINT, SIGHUP and `others` unless ignored, as under nohup."""
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, *others):
        if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, end)
