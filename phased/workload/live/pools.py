"""Pools the samples of a program's short processes, which end before any fills a window."""

from collections import deque

import numpy as np

from phased.workload.live.protocol import Verdict
from phased.workload.live.recognise import LIVE
from phased.workload.models.classifier import Decision
from phased.workload.models.features import Addresses

_WAITING, _LONGEST_WAIT = 64, 10.0  # processes, and seconds: later, a pid may be another's
# A program with this many short processes in so many seconds is likely to start more.
_SERIES, _SERIES_SECONDS = 3, 10.0


class Pool:
    """Of one program. `now` is monotonic, in seconds."""

    def __init__(self) -> None:
        self.decision: Decision | None = None
        self._samples: Addresses = np.empty(0, np.uint64)
        self._ends: deque[float] = deque(maxlen=_SERIES)
        self._waiting: deque[tuple[float, int, str]] = deque(maxlen=_WAITING)

    def add(self, samples: Addresses, now: float) -> Addresses | None:
        """Take what a short process has left at its end. Returns a window, if that fills one."""
        self._ends.append(now)
        self._samples = np.concatenate([self._samples, samples])
        if len(self._samples) < LIVE.references:
            return None
        window, self._samples = np.split(self._samples, [LIVE.references])
        return window

    def expected(self, now: float) -> Decision | None:
        """The class for a new process, while the program's short ones follow each other."""
        in_series = len(self._ends) == _SERIES and now - self._ends[0] < _SERIES_SECONDS
        return self.decision if in_series else None

    def wait(self, pid: int, comm: str, now: float) -> None:
        """This process has ended without a class."""
        self._waiting.append((now, pid, comm))

    def verdicts(self, now: float) -> list[Verdict]:
        """For those that wait, once the program has a class."""
        if self.decision is None:
            return []
        waiting, self._waiting = self._waiting, deque(maxlen=_WAITING)
        return [
            verdict(pid, comm, self.decision)
            for since, pid, comm in waiting
            if now - since < _LONGEST_WAIT
        ]


def verdict(pid: int, comm: str, decision: Decision) -> Verdict:
    return Verdict(pid, comm, decision.label, round(decision.confidence, 2))
