"""What a thread's IPC would have been at full speed, had it not been probed.

The daemon's own series are bent by our caps, so this one has a predictor of its own, which sees
samples with the cap's effect undone. A sample's misses do not depend on the clock, so a surprise
in them explains part of a surprise in IPC.
"""

import cython
from cython.cimports.libc.math import exp, fabs, log
from cython.cimports.phased.forecast.layout import PerChannel
from cython.cimports.phased.forecast.predictor import Predictor

from phased.forecast import create
from phased.forecast.metrics import STALL_CEILING

_STALL_CEILING = cython.declare(cython.double, STALL_CEILING)
_LEAST_IPC = cython.declare(cython.double, 1e-3)
_LITTLE_WAITING = cython.declare(cython.double, 2e-4)  # cycles an instruction
_LITTLE_STALL = cython.declare(cython.double, 1e-4)
_INTERVAL_DEVIATIONS = cython.declare(cython.double, 2.56)  # the width of a normal 80% interval
# Relative errors, as logarithms.
_LEAST_SPREAD = cython.declare(cython.double, 0.003)
_MOST_INNOVATION = cython.declare(cython.double, 1.5)  # in misses
_MOST_ERROR = cython.declare(cython.double, 0.7)  # in IPC
_SMALL_ERROR = cython.declare(cython.double, 0.02)
# A sample's share in the running means.
_SLOPE_RATE = cython.declare(cython.double, 0.01)
_SCALE_RATE = cython.declare(cython.double, 0.02)


@cython.final
@cython.cclass
class Baseline:
    """For each sample, call `expect`, then perhaps `score`, then `advance`."""

    samples = cython.declare(cython.longlong, visibility="readonly")
    # The forecasts of the next sample.
    ipc = cython.declare(cython.double, visibility="readonly")
    waiting = cython.declare(cython.double, visibility="readonly")
    # The present sample's IPC as it was to be expected, and the deviation of its logarithm.
    expected = cython.declare(cython.double, visibility="readonly")
    deviation = cython.declare(cython.double, visibility="readonly")
    _predictor: Predictor
    _innovation: cython.double
    _spread: cython.double  # by the predictor's interval
    _scale: cython.double  # of the errors, in spreads
    _products: cython.double  # the two moments behind the slope of IPC against misses
    _squares: cython.double

    def __init__(self, predictor: str) -> None:
        self._predictor = create(predictor, channels=1)
        self.ipc = self._scale = 1
        self._squares = 0.001

    def expect(self, waiting: cython.double) -> None:
        innovation: cython.double = log(
            (waiting + _LITTLE_WAITING) / (self.waiting + _LITTLE_WAITING)
        )
        self._innovation = min(max(innovation, -_MOST_INNOVATION), _MOST_INNOVATION)
        self.expected = self.ipc * exp(self._products / self._squares * self._innovation)
        self.deviation = self._scale * self._spread * (1 + fabs(self._innovation))

    def score(self, ipc: cython.double) -> None:
        """With a sample that was not probed. The fits follow absolute error, for outliers' sake."""
        if not self.samples:
            return
        error: cython.double = min(max(log(ipc / self.ipc), -_MOST_ERROR), _MOST_ERROR)
        residual: cython.double = fabs(error - self._products / self._squares * self._innovation)
        weight: cython.double = 1 / (self._spread + _SMALL_ERROR) / (residual + _SMALL_ERROR)
        rate: cython.double = max(_SLOPE_RATE, 1.0 / (self.samples + 1))
        self._products += rate * (weight * error * self._innovation - self._products)
        self._squares += rate * (weight * self._innovation**2 + 0.01 - self._squares)
        # A normal error's deviation is 1.25 times its mean size.
        ratio: cython.double = min(1.25 * residual / self.deviation, 4.0)
        self._scale *= 1 + max(_SCALE_RATE, 1.0 / (self.samples + 1)) * (ratio - 1)
        self._scale = max(self._scale, 0.01)

    def advance(
        self,
        ipc: cython.double,
        waiting: cython.double,
        stall: cython.double,
        forecast: cython.double,
    ) -> None:
        """The daemon's `stall` and its `forecast` say which way the misses will move."""
        side = cython.declare(PerChannel)
        side[0] = waiting + _LITTLE_WAITING
        predictor: Predictor = self._predictor
        predictor.observe(ipc, side)
        self.samples += 1
        self.ipc, self.waiting = max(predictor.forecast, _LEAST_IPC), waiting
        if stall < _STALL_CEILING and forecast >= 0:
            self.waiting *= ipc / self.ipc * (forecast + _LITTLE_STALL) / (stall + _LITTLE_STALL)
        width: cython.double = (predictor.high - predictor.low) / self.ipc
        self._spread = width / _INTERVAL_DEVIATIONS + _LEAST_SPREAD
