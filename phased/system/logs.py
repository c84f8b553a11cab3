"""Plain log lines on standard error, written so that a stuck reader cannot stop the caller."""

import contextlib
import logging
import os
import select

from phased.errors import printable

_SYSLOG_PRIORITY = {logging.INFO: 6, logging.WARNING: 4}


class _Handler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._poller = select.poll()
        self._poller.register(2, select.POLLOUT)
        stream = os.fstat(2)
        self._journal = os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"<{_SYSLOG_PRIORITY.get(record.levelno, 3)}>" if self._journal else "phased: "
        for line in self.format(record).split("\n"):
            if self._poller.poll(0):  # not so for a full pipe, or a terminal after Ctrl-S
                with contextlib.suppress(OSError):
                    os.write(2, f"{prefix}{printable(line)}\n".encode())


def start() -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[_Handler()])
