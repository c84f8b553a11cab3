"""A clock that some CPUs share: its steps, its cap, and when a change is worth its price."""

import math
import random
from collections.abc import Sequence

WRITE_SECONDS = 1e-4  # what a write costs besides the hardware's part: a kworker, and MSR calls
_PAYBACK = 20  # a change's size times the time since the last must be this many prices
_LEAST_SIZE = 0.05  # a tiny step may stand for all of turbo
DRAW_SECONDS = 0.03  # long enough for threads that share a CPU to meet the same draw


class Clock:
    """`now` is monotonic, in seconds."""

    def __init__(self, steps: Sequence[float], latency: float, rng: random.Random) -> None:
        self.steps = steps
        self.cap = 1.0
        self.spent = 0.0  # seconds, on changes
        self._price = WRITE_SECONDS + latency
        self._rng, self._chance = rng, 1.0
        self._changed_at = self._drawn_at = -math.inf

    def chance(self, now: float) -> float:
        """A probe to a lower speed needs all the clock's threads to ask for it at once."""
        if now - self._drawn_at > 0.9 * DRAW_SECONDS:
            self._chance, self._drawn_at = self._rng.random(), now
        return self._chance

    def request(self, speed: float, now: float) -> float:
        """Returns the cap. One is held until it has paid for itself, but is lifted at once."""
        worth = max(abs(speed - self.cap), _LEAST_SIZE) * (now - self._changed_at)
        if speed != self.cap and (speed == 1 or worth >= _PAYBACK * self._price):
            self.cap, self._changed_at = speed, now
            self.spent += self._price
        return self.cap
