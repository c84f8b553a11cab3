"""The path ahead: a forecast of each of the next samples, and of the next large move.

A predictor fills in the values, and casts a vote for each future that it thinks possible. The share
of the votes that make a move becomes a probability through a record of how often moves have come.
"""

import cython
from cython.cimports.libc.math import NAN, fabs, fabsf
from cython.cimports.libc.stdlib import calloc, free
from cython.cimports.libc.string import memset
from cython.cimports.phased.forecast.archive import Archive
from cython.cimports.phased.forecast.layout import (
    KNOTS,
    Calibration,
    MoveVotes,
    PendingMove,
    PerStep,
)

from phased.forecast.limits import LARGE_MOVE

_PRIOR_OUTCOMES = cython.declare(cython.float, 8)  # for which a share is taken at its word
_CALIBRATION_RATE = cython.declare(cython.float, 0.005)  # an outcome's share in a knot's record
_LEAST_CHANCE = cython.declare(cython.double, 0.02)  # of a move without votes, to be told of
_NEAR_MISS = cython.declare(cython.float, 0.9)  # what a vote counts for the samples beside its own
_LEAST_FREQUENCY = cython.declare(cython.float, 1e-9)  # keeps a record clear of denormals


class Path:
    """After each sample: `begin`, set `values`, `vote` once or more, and `finish`."""

    values: PerStep
    _origin: cython.double  # the newest sample
    _calibration: Calibration
    _votes: MoveVotes
    _pending: cython.pointer[PendingMove]  # by turn

    def __init__(self, length: int, maximum: float) -> None:
        self.length, self._turn, self._made = length, 0, 0
        self._least_move: float = LARGE_MOVE * maximum
        self.move_samples = 0  # how far ahead the next move is; 0 if none is in sight
        self.probability = self.level = NAN
        self._departed = NAN  # the level that the last large step left
        for step in range(length):
            self.values[step] = NAN
        for knot in range(KNOTS):
            self._calibration.outcomes[knot] = _PRIOR_OUTCOMES
            self._calibration.frequency[knot] = knot / (KNOTS - 1.0)
        self._pending = cython.cast(
            cython.pointer[PendingMove], calloc(length, cython.sizeof(PendingMove))
        )
        if self._pending == cython.NULL:
            raise MemoryError

    def __dealloc__(self) -> None:
        free(self._pending)

    def size(self) -> cython.Py_ssize_t:
        return cython.sizeof(Path) + self.length * cython.sizeof(PendingMove)

    def begin(self, value: cython.double) -> cython.void:
        """Take in a sample, and learn from the forecast whose last sample it is."""
        turn: cython.int
        for turn in range(self.length):
            self._pending[turn].moved |= (
                fabs(value - self._pending[turn].origin) >= self._least_move
            )
        due: cython.pointer[PendingMove] = self._pending + self._turn
        if self._made and fabs(value - self._origin) >= self._least_move:
            self._departed = self._origin
        if self._made == self.length:
            self._calibrate(due[0].share, due[0].moved)
        self._origin, self._total = value, 0.0
        memset(cython.address(self._votes), 0, cython.sizeof(MoveVotes))

    def vote(self, future: cython.p_float, weight: cython.float) -> cython.void:
        """`future` is one way in which the next `length` samples may go."""
        self._total += weight
        origin: cython.float = self._origin
        least: cython.float = self._least_move
        step: cython.int
        for step in range(self.length):
            if fabsf(future[step] - origin) >= least:
                rises: cython.int = future[step] > origin
                self._votes.weight[rises][step] += weight
                self._votes.moment[rises][step] += weight * future[step]
                return

    def finish(self, ceiling: cython.double) -> cython.void:
        """Count the votes. No value is left above `ceiling`."""
        moving: cython.float = 0
        step: cython.int
        for step in range(self.length):
            self.values[step] = min(self.values[step], ceiling)
            moving += self._votes.weight[0][step] + self._votes.weight[1][step]
        share: cython.float = min(moving / self._total, 1) if moving > 0 else 0
        self.move_samples, self.probability, self.level = 0, 0.0, NAN
        if share > 0:
            self._time_move()
        elif self._frequency(0) >= _LEAST_CHANCE and self._may_return():
            self.move_samples, self.level = (self.length + 1) // 2, self._departed
        if self.move_samples:
            self.probability, self.level = self._frequency(share), min(self.level, ceiling)
        made: cython.pointer[PendingMove] = self._pending + self._turn
        made[0].origin, made[0].share, made[0].moved = self._origin, share, False
        self._made = min(self._made + 1, self.length)
        self._turn = (self._turn + 1) % self.length

    def transfer(self, archive: Archive) -> cython.int:
        self._made = archive.number(self._made, 0, self.length)
        self._turn = archive.number(self._turn, 0, self.length - 1)
        self.move_samples = archive.number(self.move_samples, 0, self.length)
        archive.move(cython.address(self.probability), cython.sizeof(cython.double))
        archive.move(cython.address(self.level), cython.sizeof(cython.double))
        archive.move(cython.address(self._origin), cython.sizeof(cython.double))
        archive.move(cython.address(self._departed), cython.sizeof(cython.double))
        archive.move(self.values, self.length * cython.sizeof(cython.double))
        archive.move(cython.address(self._calibration), cython.sizeof(Calibration))
        archive.move(self._pending, self.length * cython.sizeof(PendingMove))
        turn: cython.int
        for turn in range(self.length):
            archive.check(0 <= self._pending[turn].share <= 1)
        return 0

    def _may_return(self) -> cython.bint:
        """Moves that nobody has voted for come at any time, and are taken to undo the last one."""
        return fabs(self._departed - self._origin) >= self._least_move

    def _time_move(self) -> cython.void:
        """Find the sample with most votes on it or beside it, and the level that those lead to."""
        falls: cython.p_float = cython.address(self._votes.weight[0][0])
        rises: cython.p_float = cython.address(self._votes.weight[1][0])
        best: cython.int = 0
        most: cython.float = 0
        before: cython.float = 0
        step: cython.int
        for step in range(self.length):
            here: cython.float = falls[step] + rises[step]
            support: cython.float = here + _NEAR_MISS * (before + falls[step + 1] + rises[step + 1])
            if here > 0 and support > most:
                best, most = step, support
            before = here
        # The mean of a rise and a fall would be a level that nobody has voted for.
        way: cython.int = rises[best] > falls[best]
        self.move_samples = best + 1
        self.level = self._votes.moment[way][best] / self._votes.weight[way][best]

    def _calibrate(self, share: cython.float, moved: cython.bint) -> cython.void:
        """The two knots around `share` learn the outcome, each by its nearness."""
        record: cython.pointer[Calibration] = cython.address(self._calibration)
        below: cython.int = _knot_below(share)
        knot: cython.int
        for knot in range(below, below + 2):
            nearness: cython.float = 1 - fabsf(share * (KNOTS - 1) - knot)
            outcomes: cython.float = min(record[0].outcomes[knot] + nearness, 1 / _CALIBRATION_RATE)
            error: cython.float = (1 if moved else _LEAST_FREQUENCY) - record[0].frequency[knot]
            record[0].outcomes[knot] = outcomes
            record[0].frequency[knot] += nearness / outcomes * error

    def _frequency(self, share: cython.float) -> cython.double:
        """How often a move has come after this share of the votes."""
        knot: cython.int = _knot_below(share)
        frequency: cython.p_float = cython.address(self._calibration.frequency[0])
        beyond: cython.float = share * (KNOTS - 1) - knot
        return min(frequency[knot] + beyond * (frequency[knot + 1] - frequency[knot]), 1.0)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _knot_below(share: cython.float) -> cython.int:
    return min(cython.cast(cython.int, share * (KNOTS - 1)), KNOTS - 2)
