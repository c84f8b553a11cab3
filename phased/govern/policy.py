"""The decision: the lowest frequency at which a thread stays within the slowdown budget.

`stall` is the share of its time that a thread waits for memory at the top frequency. That part
takes no longer at a lower one. `speed` is a share of the top frequency; a `budget` of 0.1 is 10%.
"""

from bisect import bisect_left
from collections.abc import Sequence

from phased.forecast.metrics import STALL_CEILING

_ROUNDING = 1e-9  # a step that meets the budget exactly is within it
_UNSTALLED_CPI = 1.0  # well above what modern cores need, so IPC understates the stall


def choose(steps: Sequence[float], top: float, stall: float, budget: float) -> float:
    """The lowest of the ascending `steps` that is fast enough, or else the highest."""
    working = 1 - min(stall, STALL_CEILING)
    needed = top * (working / (working + budget) - _ROUNDING)
    return steps[bisect_left(steps, needed, 0, len(steps) - 1)]


def stall_from_ipc(ipc: float, speed: float) -> float:
    """A guess, for want of a miss count: cycles beyond one an instruction are spent on memory.

    At `speed` those waits take that share of their cycles, which is undone here.
    """
    working = min(ipc * _UNSTALLED_CPI, 1)
    waiting = (1 - working) / speed
    return waiting / (working + waiting)
