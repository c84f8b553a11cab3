"""What a policy is told and what it answers, and the policy that trusts a fixed cost of a miss.

A `stall` is the share of its time that a thread would wait for memory at full speed. That part
takes no longer at a lower one. A `speed` is a share of the frequency limit that was there before
us, so 1 is no cap. A `budget` of 0.1 is 10%.
"""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from phased.forecast.metrics import STALL_CEILING

_ROUNDING = 1e-9  # a step that meets the budget exactly is within it


class Sample(Struct, gc=False):
    """One sample of a thread, and the clock that it ran on. What is unknown is NaN."""

    seconds: float  # of CPU time
    load: float  # its share of the CPU
    speed: float  # measured: cycles over CPU time
    ipc: float
    waiting: float  # cycles an instruction at full speed that the counters blame on memory
    stall: float  # the daemon's value, and its forecast of the next
    forecast: float
    steps: Sequence[float]  # the speeds to choose from, ascending to 1
    overhead: float  # seconds lost to changes of the cap, at their assumed price
    chance: float  # random, from 0 to 1, and the same for all threads on the clock
    direct: bool = False  # whether `waiting` is from a count of stalled cycles, and not of misses


class Policy(Protocol):
    """There is one for each thread, made as `Policy(budget)`."""

    def decide(self, sample: Sample) -> float:
        """The lowest speed that the thread should get until its next sample."""


class FixedCost:
    """Believes the daemon's forecast of `stall`, and measures nothing."""

    def __init__(self, budget: float) -> None:
        self._budget = budget

    def decide(self, sample: Sample) -> float:
        stall = sample.forecast if sample.forecast >= 0 else 0
        return choose(sample.steps, stall, self._budget)


def choose(steps: Sequence[float], stall: float, budget: float) -> float:
    """The lowest step at which a thread with this stall stays within the budget."""
    working = 1 - min(stall, STALL_CEILING)
    return at_least(steps, working / (working + budget))


def at_least(steps: Sequence[float], speed: float) -> float:
    """The lowest of the ascending `steps` that is fast enough, or else the highest."""
    return steps[bisect_left(steps, speed - _ROUNDING, 0, len(steps) - 1)]
