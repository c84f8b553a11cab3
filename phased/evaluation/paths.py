"""Scores the path ahead, and its forecasts of the next large move."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from phased.forecast.bins import BINS, bins_of
from phased.forecast.limits import ANNOUNCED, LARGE_MOVE

CHANGE_COLUMNS = ("change_probability", "change_samples", "change_level")
_TOLERANCE = 1  # samples by which a move that is timed may be early or late
_BANDS = 10  # of probability, in the calibration


@dataclass(frozen=True)
class Band:
    """The forecasts whose probabilities lay in one tenth of the range."""

    count: int
    expected: float  # moves: the sum of those probabilities
    came: int


@dataclass(frozen=True)
class Timing:
    """Counts of forecasts. A move that lies ahead of several samples counts for each."""

    came: int  # with a large move within the path
    timed: int  # of those, announced, and for the right sample or one beside it
    announced: int
    confirmed: int  # of those, with a move
    calibration: list[Band]

    @staticmethod
    def total(parts: Iterable["Timing"]) -> "Timing":
        came, timed, announced, confirmed, bands = zip(
            *(vars(p).values() for p in parts), strict=True
        )
        sums = np.sum([[list(vars(band).values()) for band in one] for one in bands], axis=0)
        return Timing(sum(came), sum(timed), sum(announced), sum(confirmed), _bands(*sums.T))


@dataclass(frozen=True)
class PathScore:
    """Errors are in percent of the scale, and None for a series no longer than the path."""

    error: float | None  # over all steps
    last: float | None  # the same, for a path that stays at the last value
    error_by_step: list[float]
    last_by_step: list[float]
    moves: Timing


def score_path(
    actual: NDArray[np.float64],
    paths: NDArray[np.float64],
    changes: NDArray[np.float64],
    maximum: float,
) -> PathScore:
    """Row t of `paths` and `changes` was made before sample t. Only whole paths are scored."""
    ahead = paths.shape[1]
    count = max(len(actual) - ahead, 0)
    bins = bins_of(actual, maximum)
    ours, last, first_move = [], [], np.zeros(count)
    for step in range(ahead if count else 0):
        then = slice(1 + step, 1 + step + count)
        ours.append(_error(bins_of(paths[1 : 1 + count, step], maximum), bins[then]))
        last.append(_error(bins[:count], bins[then]))
        moved = np.abs(actual[then] - actual[:count]) >= LARGE_MOVE * maximum
        first_move[moved & (first_move == 0)] = 1 + step
    probability, samples, _ = changes[1 : 1 + count].T
    came, announced = first_move > 0, probability >= ANNOUNCED
    confirmed = came & announced
    timed = confirmed & (np.abs(samples - first_move) <= _TOLERANCE)
    band = np.minimum(probability * _BANDS, _BANDS - 1).astype(int)
    bands = _bands(*(np.bincount(band, weights, _BANDS) for weights in (None, probability, came)))
    moves = Timing(
        int(came.sum()), int(timed.sum()), int(announced.sum()), int(confirmed.sum()), bands
    )
    if not count:
        return PathScore(None, None, [], [], moves)
    return PathScore(sum(ours) / ahead, sum(last) / ahead, ours, last, moves)


def _error(forecast: NDArray[np.int32], actual: NDArray[np.int32]) -> float:
    return float(np.abs(forecast - actual).mean()) * 100 / BINS


def _bands(*columns: np.ndarray) -> list[Band]:
    return [Band(int(n), float(p), int(came)) for n, p, came in zip(*columns, strict=True)]
