"""The worker: `python -m phased.workload.live.worker [MODELS]`, started by the daemon."""

import ctypes
import math
import os
import select
import signal
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from phased.perf import privileges
from phased.system import logs
from phased.workload.live.protocol import Follow
from phased.workload.live.watcher import Watcher
from phased.workload.models.store import ModelStore

if TYPE_CHECKING:
    from phased.workload.phases.follower import PhaseFollower

_NICENESS = 10
_REVIEW = 1.0  # seconds between looks at busy processes and at the models
_PR_SET_PDEATHSIG = 1
_decode = msgspec.json.Decoder(list[int] | Follow).decode


class Worker:
    """Answers on one descriptor what is asked on the other, until that is closed."""

    def __init__(
        self, store: ModelStore, poller: select.epoll, requests: int, answers: int
    ) -> None:
        poller.register(requests, select.EPOLLIN)
        self._poller, self._requests, self._answers = poller, requests, answers
        self._watcher = Watcher(store, poller)
        self._follower: PhaseFollower | None = None
        self._busiest: list[int] = []
        self._unread = b""
        self._review = math.inf

    def serve(self) -> None:
        while True:
            pause = self._follower.pause if self._follower else math.inf
            pause = min(pause, max(0, self._review - time.monotonic()))
            ready = dict(self._poller.poll(pause if pause < math.inf else None))
            if ready.pop(self._requests, 0) and not self._read():
                break
            if self._follower:
                self._send(self._follower.poll())
            ended = [fd for fd, events in ready.items() if events & select.EPOLLHUP]
            if ready:
                self._send(self._watcher.collect(ended))
            # Anything but samples calls for a plan: a new list, a thread that ended, the time.
            if ended or time.monotonic() >= self._review:
                self._watcher.plan(self._busiest)
                self._send(self._watcher.collect(()))
                self._review = time.monotonic() + _REVIEW if self._busiest else math.inf
        if self._follower:
            self._send(self._follower.close())

    def _read(self) -> bool:
        data = os.read(self._requests, 1 << 16)
        *lines, self._unread = (self._unread + data).split(b"\n")
        for request in map(_decode, lines):
            if isinstance(request, Follow):
                self._follow(request)
            else:
                self._busiest, self._review = request, 0
        return bool(data)

    def _follow(self, request: Follow) -> None:
        if not self._follower:
            from phased.workload.phases.follower import PhaseFollower
            from phased.workload.phases.library import Library

            directory = Path(os.fsdecode(request.profiles)) if request.profiles else None
            self._follower = PhaseFollower(Library(directory, request.profile_limit))
        self._follower.follow(request.threads)

    def _send(self, answers: Iterable[msgspec.Struct]) -> None:
        for answer in answers:
            os.write(self._answers, msgspec.json.encode(answer) + b"\n")


def main() -> None:
    privileges.minimise()
    # The end of standard input also ends the worker, but not one that is stopped or stuck.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.nice(_NICENESS)
    logs.start()
    store = ModelStore(*map(Path, sys.argv[1:]))
    Worker(store, select.epoll(), sys.stdin.fileno(), sys.stdout.fileno()).serve()


if __name__ == "__main__":
    main()
