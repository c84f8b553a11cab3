"""How far to believe an earlier run, against a forecast from this run alone.

It is believed while the two runs match closely, or once it has proved better. Moves that it
announces have a record apart from calm stretches: those are what it is for, and they are rare.
"""

import cython
from cython.cimports.libc.math import fabs, sqrt
from cython.cimports.libc.stdlib import calloc, free
from cython.cimports.phased.forecast.archive import Archive
from cython.cimports.phased.forecast.follower import Follower
from cython.cimports.phased.forecast.layout import GUIDES, Advice, Standing
from cython.cimports.phased.forecast.track import Track

_TINY = cython.declare(cython.double, 1e-24)  # keeps averages that decay clear of denormals
_LOSS_RATE = cython.declare(cython.double, 0.1)  # of each guide's mean error
_MOVE = cython.declare(cython.double, 4)  # mean errors from our own forecast, that make a move
_ERROR_RATE = cython.declare(cython.double, 0.05)
_FIRST_ERROR = cython.declare(cython.double, 0.005)  # of the level
_MOST_ERRORS = cython.declare(cython.double, 4)  # an outlier counts for so many mean errors,
_LEAST_OUTLIER = cython.declare(cython.double, 0.001)  # plus this share of the level
_LEAST_MERIT = cython.declare(cython.double, 0.001)  # of a guide, before its fourth power
_CALM_FADING = cython.declare(cython.double, 0.02)  # of a record, at each entry
_MOVE_FADING = cython.declare(cython.double, 0.075)
_CLOSE = cython.declare(cython.double, 0.04)  # a mismatch that is half a match
# Trust, from 0 to 1, is the first two less the third.
_PER_MATCH = cython.declare(cython.double, 2.7)
_PER_DEVIATION = cython.declare(cython.double, 0.8)  # by which the gain is above none
_DOUBT = cython.declare(cython.double, 1.2)


class Guided:
    _standing: Standing
    _advice: cython.pointer[Advice]  # by turn

    def __init__(self, track: Track, horizon: int) -> None:
        self.follower, self._horizon = Follower(track, horizon), horizon
        self._advice = cython.cast(cython.pointer[Advice], calloc(horizon, cython.sizeof(Advice)))
        if self._advice == cython.NULL:
            raise MemoryError

    def __dealloc__(self) -> None:
        free(self._advice)

    def advise(self, outcome: cython.double, own: cython.double, turn: cython.int) -> cython.double:
        """The forecast, given blend's `own`. Sets `trust`."""
        standing: cython.pointer[Standing] = cython.address(self._standing)
        advice: cython.pointer[Advice] = self._advice + turn
        if standing[0].samples >= self._horizon:
            self._score(outcome, advice)
        else:
            standing[0].error = _FIRST_ERROR * outcome + _TINY
        standing[0].samples += 1
        self.follower.follow(outcome)

        best: cython.double = min(
            standing[0].losses[0], standing[0].losses[1], standing[0].losses[2]
        )
        total: cython.double = 0
        moment: cython.double = 0
        i: cython.int
        for i in range(GUIDES):
            merit: cython.double = max(
                (best + _TINY) / (standing[0].losses[i] + _TINY), _LEAST_MERIT
            )
            merit *= merit
            advice[0].guides[i] = self.follower.guides[i]
            total += merit * merit
            moment += merit * merit * advice[0].guides[i]
        advice[0].own, advice[0].alternative = own, moment / total
        kind: cython.int = fabs(moment / total - own) > _MOVE * standing[0].error
        advice[0].is_move = kind

        match: cython.double = 1 / (1 + (self.follower.state.mismatch / _CLOSE) ** 2)
        proof: cython.double = standing[0].gains[kind] / sqrt(standing[0].squares[kind] + _TINY**2)
        self.trust = min(max(_PER_MATCH * match + _PER_DEVIATION * proof - _DOUBT, 0.0), 1.0)
        return own + self.trust * (moment / total - own)

    def transfer(self, archive: Archive) -> cython.int:
        self.follower.transfer(archive)
        archive.move(cython.address(self._standing), cython.sizeof(Standing))
        return archive.move(self._advice, self._horizon * cython.sizeof(Advice))

    def _score(self, outcome: cython.double, advice: cython.pointer[Advice]) -> cython.void:
        standing: cython.pointer[Standing] = cython.address(self._standing)
        rate: cython.double = max(1.0 / (standing[0].samples - self._horizon + 1), _LOSS_RATE)
        i: cython.int
        for i in range(GUIDES):
            loss: cython.double = fabs(outcome - advice[0].guides[i]) + _TINY
            standing[0].losses[i] += rate * (loss - standing[0].losses[i])
        error: cython.double = fabs(outcome - advice[0].own)
        usual: cython.double = (
            min(error, _MOST_ERRORS * standing[0].error + _LEAST_OUTLIER * outcome) + _TINY
        )
        standing[0].error += _ERROR_RATE * (usual - standing[0].error)

        kind: cython.int = advice[0].is_move != 0
        keep: cython.double = 1 - (_MOVE_FADING if kind else _CALM_FADING)
        gain: cython.double = error - fabs(outcome - advice[0].alternative)
        standing[0].gains[kind] = keep * standing[0].gains[kind] + gain - _TINY
        standing[0].squares[kind] = keep * standing[0].squares[kind] + gain * gain + _TINY**2
