"""Rations timers on CPUs. One slows whoever runs there, and keeps the CPU awake."""

import math

_LONGEST = 5.0  # seconds
_REST = 8  # times the length of a turn


class Turns:
    """One process at a time has a turn, and a rest follows for all. `now` is monotonic seconds."""

    def __init__(self, allowed: bool) -> None:
        self.holder: int | None = None
        self._began = 0.0
        self._due = -math.inf if allowed else math.inf

    def take(self, pid: int, now: float) -> bool:
        """Returns whether it is this process's turn."""
        if self.holder is None and now >= self._due:
            self.holder, self._began = pid, now
        return self.holder == pid

    def is_over(self, now: float) -> bool:
        return now - self._began >= _LONGEST

    def end(self, now: float) -> None:
        self.holder, self._due = None, now + _REST * (now - self._began)
