"""What probes have shown of a thread's true stall, as a function of its counters.

The function is the sum of two curves, over the share of cycles that the counters blame on memory
and over IPC, each linear between knots on a log scale. A Kalman filter holds the knots' values.
So no cost of a miss is assumed, and a kind of work that has not been probed counts as unknown.
"""

import functools

import cython
import numpy as np
from cython.cimports.libc.math import log2, sqrt
from cython.cimports.phased.native import DoubleRows, Doubles, Int32s
from numpy.typing import NDArray

_MEMORY_KNOTS, _IPC_KNOTS = 14, 10
_KNOTS = cython.declare(cython.int, _MEMORY_KNOTS + _IPC_KNOTS)
_FIRST_IPC_KNOT = cython.declare(cython.int, _MEMORY_KNOTS)
_LEAST_MEMORY_SHARE = cython.declare(cython.double, -9)  # log2; knots are a factor of two apart
_LEAST_IPC = cython.declare(cython.double, -4)
_KNOTS_PER_DOUBLING = cython.declare(cython.double, 1.5)  # of IPC

_DEVIATION, _IPC_DEVIATION = 0.4, 0.25  # before any probe: of the leading curve, and of IPC's
_CORRELATION_LENGTH = 3  # knots, over which a curve's values stop being correlated
_DEGREES_OF_FREEDOM = cython.declare(cython.double, 4)  # of a probe's error
# Probes that keep showing less stall than was believed mean that the thread has changed (CUSUM).
_ALLOWANCE = cython.declare(cython.double, 0.7)  # in standard errors, as are the next two
_MOST_INNOVATION = cython.declare(cython.double, 3)
_ALARM = cython.declare(cython.double, 2.5)
_FORGETTING_PER_ALARM = cython.declare(
    cython.double, 0.125
)  # of what is known, at each further probe
_FORGETTING_PER_SECOND = cython.declare(cython.double, 0.003)  # and for each second of CPU time


@functools.cache
def _prior(has_memory_share: bool) -> NDArray[np.float64]:
    knots = np.arange(_KNOTS)
    is_ipc = knots >= _MEMORY_KNOTS
    deviation = (
        np.where(is_ipc, _IPC_DEVIATION, _DEVIATION) if has_memory_share else is_ipc * _DEVIATION
    )
    correlation = np.exp(-abs(knots[:, None] - knots) / _CORRELATION_LENGTH) * (
        is_ipc[:, None] == is_ipc
    )
    return np.asarray(np.outer(deviation, deviation) * correlation)


@cython.final
@cython.cclass
class StallEstimator:
    """`locate` chooses the kind of work. `mean`, `deviation` and `correct` then refer to it."""

    mean = cython.declare(cython.double, visibility="readonly")
    deviation = cython.declare(cython.double, visibility="readonly")
    cusum = cython.declare(cython.double, visibility="readonly")
    _values: Doubles
    _covariance: DoubleRows
    _prior: DoubleRows
    _knots: Int32s  # the four around the place, and their weights
    _weights: Doubles
    _gain: Doubles

    def __init__(self, has_memory_share: bool) -> None:
        self._prior, self._covariance = _prior(has_memory_share), _prior(has_memory_share).copy()
        self._values, self._gain = np.zeros(_KNOTS), np.zeros(_KNOTS)
        self._knots, self._weights = np.zeros(4, np.int32), np.zeros(4)

    def locate(self, ipc: cython.double, waiting: cython.double) -> None:
        """Both are at full speed."""
        self._between(0, 0, _FIRST_IPC_KNOT, log2(waiting * ipc + 1e-9) - _LEAST_MEMORY_SHARE)
        position: cython.double = _KNOTS_PER_DOUBLING * (log2(ipc + 1e-9) - _LEAST_IPC)
        self._between(2, _FIRST_IPC_KNOT, _KNOTS, position)
        self._evaluate()

    def correct(
        self, stall: cython.double, variance: cython.double, seconds: cython.double
    ) -> None:
        """Take in a probe's result, which came `seconds` of CPU time after the last."""
        self._forget(min(_FORGETTING_PER_SECOND * seconds, 1.0))
        innovation: cython.double = (self.mean - stall) / sqrt(self.deviation**2 + variance)
        self.cusum = max(self.cusum + min(innovation, _MOST_INNOVATION) - _ALLOWANCE, 0.0)
        if self.cusum > _ALARM:
            self.cusum = min(self.cusum, 2 * _ALARM)
            self._forget(_FORGETTING_PER_ALARM)
            innovation = (self.mean - stall) / sqrt(self.deviation**2 + variance)
        variance *= max(
            (_DEGREES_OF_FREEDOM + innovation * innovation) / (_DEGREES_OF_FREEDOM + 1), 1.0
        )
        variance += self.deviation**2

        i: cython.int
        j: cython.int
        for i in range(_KNOTS):
            self._gain[i] = 0
            for j in range(4):
                self._gain[i] += self._covariance[i, self._knots[j]] * self._weights[j]
        for i in range(_KNOTS):
            self._values[i] += self._gain[i] * (stall - self.mean) / variance
            for j in range(_KNOTS):
                self._covariance[i, j] -= self._gain[i] * self._gain[j] / variance
        self._evaluate()

    @cython.cfunc
    def _between(
        self, at: cython.int, first: cython.int, end: cython.int, position: cython.double
    ) -> cython.void:
        position = min(position, end - first - 1.001) if position > 0 else 0
        below: cython.int = cython.cast(cython.int, position)
        self._knots[at], self._knots[at + 1] = first + below, first + below + 1
        self._weights[at], self._weights[at + 1] = 1 - (position - below), position - below

    @cython.cfunc
    def _evaluate(self) -> cython.void:
        i: cython.int
        j: cython.int
        variance: cython.double = 0
        self.mean = 0
        for i in range(4):
            self.mean += self._weights[i] * self._values[self._knots[i]]
            for j in range(4):
                covariance: cython.double = self._covariance[self._knots[i], self._knots[j]]
                variance += self._weights[i] * self._weights[j] * covariance
        self.deviation = sqrt(max(variance, 0.0))

    @cython.cfunc
    def _forget(self, share: cython.double) -> cython.void:
        i: cython.int
        j: cython.int
        for i in range(_KNOTS):
            for j in range(_KNOTS):
                self._covariance[i, j] += share * (self._prior[i, j] - self._covariance[i, j])
        self._evaluate()
