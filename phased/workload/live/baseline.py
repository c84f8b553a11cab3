"""What an untaught command usually does, so that it is noticed when it does something else."""

from collections import deque

import numpy as np

from phased.workload.models.features import Addresses
from phased.workload.models.footprint import Footprint

_WINDOWS = 16  # kept of its usual work, and of any other
_CONFIRMATIONS = 2  # familiar windows in a row, for each kind of work seen, that settle a baseline
_NOVEL_SECONDS = 300.0  # for which other work is strange, before it too counts as usual


class UsualWork:
    """While it is young, whatever it sees is usual. `now` is monotonic, in seconds."""

    def __init__(self) -> None:
        self._usual: deque[Addresses] = deque(maxlen=_WINDOWS)
        self._footprint: Footprint | None = None
        self._strange: deque[tuple[float, Addresses]] = deque()  # with when each was seen
        self._kinds = self._streak = 0

    @property
    def is_settled(self) -> bool:
        return self._streak >= _CONFIRMATIONS * max(1, self._kinds)

    def judge(self, window: Addresses, now: float) -> float:
        """The log odds that the window is usual work. It is judged before it is learned."""
        while self._strange and now - self._strange[0][0] >= _NOVEL_SECONDS:
            if self._log_odds(earlier := self._strange.popleft()[1]) < 0:
                self._learn(earlier)
        log_odds = self._log_odds(window)
        if self.is_settled:
            if log_odds < 0 and len(self._strange) < _WINDOWS:
                self._strange.append((now, window))
            return log_odds
        self._learn(window)
        self._kinds += log_odds < 0
        self._streak = 0 if log_odds < 0 else self._streak + 1
        return np.inf

    def _log_odds(self, window: Addresses) -> float:
        return float(self._footprint.log_odds(window)[0]) if self._footprint else -np.inf

    def _learn(self, window: Addresses) -> None:
        self._usual.append(window)
        self._footprint = Footprint.of([np.concatenate(self._usual)])
