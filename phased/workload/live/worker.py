"""The worker: `python -m phased.workload.live.worker [MODELS]`, started by the daemon."""

import ctypes
import os
import select
import signal
import sys
import time
from pathlib import Path

import msgspec

from phased import logs
from phased.perf import privileges
from phased.workload.live.watcher import Watcher
from phased.workload.models.store import Store

_NICENESS = 10
_REVIEW = 1.0  # seconds between looks at busy processes and at the models
_PR_SET_PDEATHSIG = 1


def serve(store: Store, requests: int, verdicts: int) -> None:
    """Answer on one descriptor what is asked on the other, until that is closed."""
    with select.epoll() as poller:
        poller.register(requests, select.EPOLLIN)
        watcher = Watcher(store, poller)
        busiest: list[int] = []
        unread, review = b"", 0.0
        while True:
            ready = dict(poller.poll(max(0, review - time.monotonic()) if busiest else None))
            if requests in ready:
                if not (data := os.read(requests, 1 << 16)):
                    return
                *lines, unread = (unread + data).split(b"\n")
                if lines:
                    busiest = msgspec.json.decode(lines[-1], type=list[int])
            ended = [fd for fd, events in ready.items() if events & select.EPOLLHUP]
            found = list(watcher.collect(ended))
            # Anything but samples calls for a plan: a new list, a thread that ended, the time.
            if requests in ready or ended or time.monotonic() >= review:
                watcher.plan(busiest)
                found += watcher.collect(())
                review = time.monotonic() + _REVIEW
            for verdict in found:
                os.write(verdicts, msgspec.json.encode(verdict) + b"\n")


def main() -> None:
    privileges.minimise()
    # The end of standard input also ends the worker, but not one that is stopped or stuck.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.nice(_NICENESS)
    logs.start()
    serve(Store(*map(Path, sys.argv[1:])), sys.stdin.fileno(), sys.stdout.fileno())


if __name__ == "__main__":
    main()
