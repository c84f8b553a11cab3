"""Rations the timers for threads that switch often. Those slow the thread, or all on its CPU."""

_LONGEST_TURN = 5.0  # seconds
_DUTY = 0.1  # the share of the time for which such timers may run, in the long term
_SAVINGS = 30.0  # seconds of them that can be saved up, so that several servers get a class soon


class TimerBudget:
    """One process at a time has a turn. `now` is monotonic, in seconds."""

    def __init__(self, now: float) -> None:
        self.holder: int | None = None
        self._savings, self._since = _SAVINGS, now  # the last turn's start, or its end

    def take(self, pid: int, now: float, urgent: bool) -> bool:
        """Returns whether it is this process's turn. Most savings are kept for urgent ones."""
        if self.holder is None:
            savings = min(_SAVINGS, self._savings + _DUTY * (now - self._since))
            if savings >= (_LONGEST_TURN if urgent else _SAVINGS):
                self.holder, self._savings, self._since = pid, savings, now
        return self.holder == pid

    def is_over(self, now: float) -> bool:
        return now - self._since >= _LONGEST_TURN

    def end(self, now: float) -> None:
        self._savings -= (1 - _DUTY) * (now - self._since)
        self.holder, self._since = None, now
