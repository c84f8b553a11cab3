"""A fixed model of a CPU's time and energy, in which the policy is tried on forecasts. No I/O."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from phased.govern.policy import choose

Values = NDArray[np.float64]

SPEEDS = tuple(step / 20 for step in range(10, 21))
_STATIC_POWER = 0.3  # of the power at the top frequency; the rest goes with the speed cubed


@dataclass(frozen=True)
class Outcome:
    """In percent. The first three are against the top frequency throughout."""

    energy_saved: float
    slowdown: float
    overrun: float  # the mean time beyond the budget
    wrong_frequency: float  # of the samples, at another speed than the oracle's


def speeds(forecasts: Values, budget: float) -> Values:
    """What the controller would choose for each forecast of the stall."""
    return np.array([choose(SPEEDS, 1, stall, budget) for stall in forecasts.tolist()])


def times(stall: Values, speed: Values) -> Values:
    """How long each sample takes, as a multiple of its time at the top frequency."""
    return (1 - stall) / speed + stall


def outcome(stall: Values, cycles: Values, speed: Values, oracle: Values, budget: float) -> Outcome:
    time = times(stall, speed)
    energy = time * (_STATIC_POWER + (1 - _STATIC_POWER) * speed**3)
    overrun = np.where(speed < oracle, time - 1 - budget, 0)
    means = np.average([1 - energy, time - 1, overrun], axis=1, weights=cycles)
    return Outcome(*(100 * float(mean) for mean in (*means, np.mean(speed != oracle))))
