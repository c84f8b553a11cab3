"""The contract of every predictor: score the forecast that is due, learn, forecast again."""

import pkgutil
from collections import namedtuple
from collections.abc import Sequence
from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import INFINITY, NAN, fabs
from cython.cimports.libc.stdlib import free, realloc
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.phased.forecast.archive import Archive
from cython.cimports.phased.forecast.bins import bin_of
from cython.cimports.phased.forecast.layout import (
    MAX_CHANNELS,
    Future,
    Pending,
    PerBin,
    PerChannel,
    StepBins,
    prefetch,
    prefetch_all,
)
from cython.cimports.phased.forecast.path import Path
from cython.cimports.phased.native import DoubleRows, Doubles
from numpy.typing import ArrayLike, NDArray

from phased.errors import PhasedError
from phased.forecast import framing
from phased.forecast.arrays import doubles
from phased.forecast.limits import MAX_AHEAD, MAX_HORIZON

_LARGEST = cython.declare(cython.double, 1e24)  # values are cut here, so that no sum overflows
_TINY = cython.declare(cython.double, 1e-24)  # keeps averages that decay clear of denormals
# The interval reaches a learned number of typical errors to either side.
_MISS_RATE = cython.declare(cython.double, 0.2)
_FIRST_ERROR = cython.declare(cython.double, 0.1)  # of the level, until a forecast has been scored
_ERROR_RATE = cython.declare(cython.double, 0.15)  # an error's share in the typical one
_MOST_ERRORS = cython.declare(cython.double, 16)  # typical ones, that an outlier counts for
_LEAST_OUTLIER = cython.declare(cython.double, 1e-6)  # so that an error of 0 can grow again
_FIRST_REACH = cython.declare(cython.double, 1.5)
_LEAST_REACH = cython.declare(cython.double, 0.05)
_MOST_REACH = cython.declare(cython.double, 20)
_REACH_RATE = cython.declare(cython.double, 0.2)  # over the horizon plus `_REACH_DELAY`
_REACH_DELAY = cython.declare(cython.int, 3)

Move = namedtuple("Move", "probability samples level")
ForecastArrays = namedtuple("ForecastArrays", "forecast low high")
PathArrays = namedtuple("PathArrays", "forecast low high path change")


class Predictor:
    """Forecasts the mean of a series' next `horizon` samples, with an 80% interval.

    A subclass has a `name`, overrides `predict`, takes its memory from `resize`, and extends
    `transfer` and `options`. It may set `spread`, `widen` the interval, override `predict_path` and
    extend `warm`. If its `__init__` can fail, it overrides `is_ready`.
    """

    _path: Path  # with `ahead`

    def __init__(
        self, maximum: float = 5.0, horizon: int = 1, channels: int = 0, *, ahead: int = 0
    ) -> None:
        """`maximum` is the top of the bins' scale; `channels` side values come with each sample.

        With `ahead`, it also forecasts each of that many samples, and the next large move.
        """
        if self.nbytes:
            raise TypeError("a predictor is initialised once")
        if not 0 < maximum < INFINITY:
            raise PhasedError(f"the top of the scale (--max) must be above 0, not {maximum:g}.")
        if not 1 <= horizon <= MAX_HORIZON:
            raise PhasedError(f"the horizon must be 1 to {MAX_HORIZON} samples, not {horizon}.")
        if not 0 <= channels <= MAX_CHANNELS:
            raise PhasedError(f"there can be 0 to {MAX_CHANNELS} side channels, not {channels}.")
        if not 0 <= ahead <= MAX_AHEAD:
            raise PhasedError(f"--ahead must be 0 to {MAX_AHEAD} samples, not {ahead}.")
        self.maximum = maximum
        self.ceiling = INFINITY  # of forecasts and intervals; a sample above it raises it
        self.horizon = horizon
        self.channels = channels
        self.ahead = ahead
        self.samples = 0  # learned so far; gaps don't count
        self.forecast = self.low = self.high = NAN
        self.error = NAN  # absolute, of the forecast that the newest sample settled
        self.outcome = NAN  # the mean of the newest `horizon` samples, or of as many as there are
        self.turn = 0  # `samples` modulo `horizon`
        self.spread = 0.0  # how unsure `predict` is this time, in the series' unit
        self._typical_error = 0.0
        self._below = self._above = _FIRST_REACH  # the interval's reach, in expected errors
        self._own_size: int = type(self).__basicsize__
        self.nbytes: int = self._own_size
        if ahead:
            self._path = Path(ahead, maximum)
            self.nbytes += self._path.size()
        self._pending = cython.cast(
            cython.pointer[Pending], self.resize(cython.NULL, 0, horizon * cython.sizeof(Pending))
        )

    def __dealloc__(self) -> None:
        free(self._pending)

    @property
    def path(self) -> NDArray[np.float64]:
        """The forecast of each of the next `ahead` samples."""
        result = np.empty(self.ahead)
        values: Doubles = result
        step: cython.int
        for step in range(self.ahead):
            values[step] = self._path.values[step]
        return result

    @property
    def change(self) -> Move | None:
        """The next large move within the path, if one is in sight."""
        if not self.ahead or not self._path.move_samples:
            return None
        return Move(self._path.probability, self._path.move_samples, self._path.level)

    def update(self, value: cython.double, side: Sequence[float] | None = None) -> float:
        """Learn one sample and return the new forecast. NaN is a gap, which changes nothing."""
        if (0 if side is None else len(side)) != self.channels:
            raise PhasedError(f"this predictor takes {self.channels} side values with each sample.")
        others = cython.declare(PerChannel)
        if side is not None:
            values = doubles(side) if hasattr(side, "mask") else side
            for channel in range(self.channels):
                others[channel] = values[channel]
        self.observe(value, others)
        return self.forecast

    def run(self, values: ArrayLike, side: ArrayLike | None = None) -> ForecastArrays | PathArrays:
        """`update` with each value in turn. Element t of the result was made after seeing t."""
        if np.ndim(values) != 1:
            raise PhasedError(f"`values` must have one dimension, not {np.ndim(values)}.")
        series: Doubles = doubles(values)
        size: cython.Py_ssize_t = series.shape[0]
        if ((size, 0) if side is None else np.shape(side)) != (size, self.channels):
            raise PhasedError(f"`side` must have {size} rows and {self.channels} columns.")
        others: DoubleRows = doubles(side if side is not None and self.channels else [[0.0]])
        result = np.empty((3, size))
        out: DoubleRows = result
        path, change = np.empty((size, self.ahead)), np.empty((size if self.ahead else 0, 3))
        paths: DoubleRows = path
        moves: DoubleRows = change
        t: cython.Py_ssize_t
        for t in range(size):
            self.observe(series[t], cython.address(others[t if self.channels else 0, 0]))
            out[0, t], out[1, t], out[2, t] = self.forecast, self.low, self.high
            if self.ahead:
                self.copy_path(cython.address(paths[t, 0]), cython.address(moves[t, 0]))
        if not self.ahead:
            return ForecastArrays(*result)
        return PathArrays(result[0], result[1], result[2], path, Move(*change.T))

    def options(self) -> dict[str, Any]:
        """The arguments that make one like this."""
        options = {"maximum": self.maximum, "horizon": self.horizon, "channels": self.channels}
        return options | {"ahead": self.ahead} if self.ahead else options

    def save(self) -> bytes:
        """All its state, for `phased.forecast.restore`."""
        self.require_ready()
        archive: Archive = Archive()
        self.transfer(archive)
        return framing.frame(self.name, self.options(), archive.data)  # type: ignore[attr-defined]

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name("phased.forecast:restore"), (self.save(),)

    def transfer(self, archive: Archive) -> cython.int:
        """Save the state, or load it into a new predictor with the same options."""
        self.require_ready()
        self.transfer_reach(archive)
        archive.move(cython.address(self.samples), cython.sizeof(self.samples))
        archive.check(self.samples >= 0)
        self.turn = self.samples % self.horizon
        archive.move(cython.address(self.forecast), cython.sizeof(cython.double))
        archive.move(cython.address(self.low), cython.sizeof(cython.double))
        archive.move(cython.address(self.high), cython.sizeof(cython.double))
        archive.move(cython.address(self.error), cython.sizeof(cython.double))
        archive.move(cython.address(self.ceiling), cython.sizeof(cython.double))
        archive.move(cython.address(self.outcome), cython.sizeof(cython.double))
        archive.move(cython.address(self.spread), cython.sizeof(cython.double))
        archive.move(cython.address(self._typical_error), cython.sizeof(cython.double))
        archive.move(self._pending, self.horizon * cython.sizeof(Pending))
        return self._path.transfer(archive) if self.ahead else 0

    def transfer_reach(self, archive: Archive) -> cython.int:
        archive.move(cython.address(self._below), cython.sizeof(cython.double))
        archive.move(cython.address(self._above), cython.sizeof(cython.double))
        return archive.check(self._below > 0 and self._above > 0)

    def widen(self) -> cython.void:
        """Move `low` down or `high` up, for an outcome that is possible but far away."""

    def predict(self, value: cython.double, side: cython.p_double) -> cython.double:
        """Learn a sample, never a gap, and return a forecast that is finite and not negative."""
        raise NotImplementedError

    def predict_path(self, value: cython.double) -> cython.void:
        """After `predict`, set the path's values and vote. By default it stays at the forecast."""
        step: cython.int
        for step in range(self.ahead):
            self._path.values[step] = self.forecast
        self._vote_alone()

    def copy_path(self, values: cython.p_double, move: cython.p_double) -> cython.void:
        """Write out `path`, and the fields of `change`: 0, 0 and NaN for none. Needs `ahead`."""
        memcpy(values, self._path.values, self.ahead * cython.sizeof(cython.double))
        move[0], move[1], move[2] = (
            self._path.probability,
            self._path.move_samples,
            self._path.level,
        )

    def warm(self, depth: cython.int) -> cython.void:
        """Prefetch what the next sample will need, `depth` pointers away: 0, 1, 2, then 3."""
        if depth == 0:
            prefetch_all(cython.cast(cython.p_void, self), self._own_size)
        elif depth == 1:
            prefetch(self._pending + self.turn)

    def observe(self, value: cython.double, side: cython.p_double) -> cython.int:
        """`update`, for compiled callers."""
        self.require_ready()
        self.error = NAN
        if not 0 <= value < INFINITY:
            return 0
        due: cython.pointer[Pending] = self._pending + self.turn
        due[0].value = value = min(value, _LARGEST)
        total: cython.double = 0  # summed afresh: a running sum would keep an outlier's rounding
        i: cython.int
        for i in range(self.horizon):
            total += self._pending[i].value
        self.outcome = total / min(self.samples + 1, self.horizon)
        if self.samples >= self.horizon:
            self._settle(due)
        else:
            self._typical_error = _FIRST_ERROR * self.outcome + _TINY

        self.ceiling = max(self.ceiling, value)
        forecast: cython.double = self.predict(value, side)
        due[0].forecast = self.forecast = min(forecast, self.ceiling)
        expected: cython.double = self._typical_error + self.spread
        self.low = self.forecast - self._below * expected
        self.high = self.forecast + self._above * expected
        self.widen()
        due[0].low = self.low = max(self.low, 0.0)
        due[0].high = self.high = min(self.high, self.ceiling)
        if self.ahead:
            self._path.begin(value)
            self.predict_path(value)
            self._path.finish(self.ceiling)
        self.samples += 1
        self.turn = self.turn + 1 if self.turn + 1 < self.horizon else 0
        return 0

    def is_ready(self) -> cython.bint:
        """Whether `__init__` has allocated all that `predict` uses."""
        return self._pending != cython.NULL

    def require_ready(self) -> cython.int:
        if not self.is_ready():
            raise TypeError("this predictor was never initialised")
        return 0

    def resize(
        self, block: cython.p_void, old: cython.Py_ssize_t, new: cython.Py_ssize_t
    ) -> cython.p_void:
        """`block` grown from `old` to `new` bytes, the added ones zero, and counted in `nbytes`."""
        grown: cython.p_char = cython.cast(cython.p_char, realloc(block, new))
        if grown == cython.NULL:
            raise MemoryError
        memset(grown + old, 0, new - old)
        self.nbytes += new - old
        return grown

    def _vote_alone(self) -> cython.void:
        """The path itself is the only future that this predictor knows of."""
        future = cython.declare(Future)
        step: cython.int
        for step in range(self.ahead):
            future[step] = self._path.values[step]
        self._path.vote(future, 1)

    def _settle(self, due: cython.pointer[Pending]) -> cython.void:
        """Score a forecast, and steer the interval toward one miss in five, half on each side."""
        self.error = fabs(self.outcome - due[0].forecast)
        # One outlier widens the interval by a bounded factor, not in proportion to its size.
        most: cython.double = _MOST_ERRORS * self._typical_error + min(self.forecast, self.outcome)
        most += _LEAST_OUTLIER
        self._typical_error += _ERROR_RATE * (min(self.error, most) + _TINY - self._typical_error)

        under: cython.int = self.outcome < due[0].low
        over: cython.int = self.outcome > due[0].high
        rate: cython.double = _REACH_RATE / (
            _REACH_DELAY + self.horizon
        )  # late feedback, small steps
        widen: cython.double = 1 + rate * (under + over - _MISS_RATE)
        tilt: cython.double = 0.5 * rate * (over - under)
        self._below = min(max(self._below * (widen - tilt), _LEAST_REACH), _MOST_REACH)
        self._above = min(max(self._above * (widen + tilt), _LEAST_REACH), _MOST_REACH)


class BinPredictor(Predictor):
    """A predictor that sees only bins, and reports the mean of the samples seen in its choice.

    At a horizon of K it sees means of K samples. Those make K interleaved series, each with a
    period of K samples, which share one model; `turn` says which one is being extended.
    """

    _means: PerBin
    _seen: PerBin

    def predict(self, value: cython.double, side: cython.p_double) -> cython.double:
        newest: cython.int = bin_of(self.outcome, self.maximum)
        self._seen[newest] += 1
        # A step toward a sample ends between two values of the bin, however it is rounded.
        self._means[newest] += (self.outcome - self._means[newest]) / self._seen[newest]
        self._chosen: int = self.predict_bin(newest)
        return self._means[self._chosen]

    def predict_path(self, value: cython.double) -> cython.void:
        """Each forecast is taken for the next sample. A model of means has no view of samples."""
        if self.horizon > 1:
            Predictor.predict_path(self, value)
            return
        bins = cython.declare(StepBins)
        bins[0] = self._chosen
        self.predict_bins(bins, self.ahead)
        step: cython.int
        for step in range(self.ahead):
            self._path.values[step] = self._means[bins[step]]
        self._vote_alone()

    def transfer(self, archive: Archive) -> cython.int:
        Predictor.transfer(self, archive)
        archive.move(self._means, cython.sizeof(PerBin))
        return archive.move(self._seen, cython.sizeof(PerBin))

    def predict_bin(self, newest: cython.int) -> cython.int:
        """Learn a bin and return one that has been seen."""
        raise NotImplementedError

    def predict_bins(self, bins: cython.p_int, count: cython.int) -> cython.void:
        """Given the next bin, add the `count - 1` that would follow it. Learn nothing from them."""
        step: cython.int
        for step in range(1, count):
            bins[step] = bins[0]
