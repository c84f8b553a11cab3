"""blend's path: how the series went on after the moments that were most like this one.

Four experts forecast every step. Each step has its own record of their losses, and leaves the last
value only as far as their consensus has beaten it there. The loops run over steps, in vectors.
"""

import cython
from cython.cimports.libc.math import INFINITY, fabsf, sqrtf
from cython.cimports.libc.stdlib import calloc, free
from cython.cimports.libc.string import memcpy, memmove, memset
from cython.cimports.phased.forecast.archive import Archive
from cython.cimports.phased.forecast.follower import Follower
from cython.cimports.phased.forecast.history import History
from cython.cimports.phased.forecast.layout import (
    PATH_EXPERTS,
    SCALES,
    VOTES,
    WIDTH,
    Findings,
    Future,
    Futures,
    Hints,
    PathScores,
    PerNeighbour,
    Vectorised,
)
from cython.cimports.phased.forecast.path import Path

_POOLED = cython.declare(cython.int, 0)  # the median after the neighbours of every time scale
_LONGEST = cython.declare(cython.int, 1)  # and after those of the longest alone
_LAST = cython.declare(cython.int, 2)
_LEVEL = cython.declare(cython.int, 3)  # a slow mean
_CONSENSUS = cython.declare(cython.int, PATH_EXPERTS)  # its row follows theirs

_TINY = cython.declare(cython.float, 1e-15)  # keeps averages and their squares clear of denormals
# A rate is a sample's share in a running mean.
_LEVEL_RATE = cython.declare(cython.float, 0.005)
_LOSS_RATE = cython.declare(cython.float, 0.003)
_GAIN_KEEP = cython.declare(cython.float, 0.998)
_LEAST_MERIT = cython.declare(cython.float, 0.25)  # before its 16th power
_NEIGHBOURS_FAVOUR = cython.declare(cython.float, 0.92)  # what their experts' losses count for
_HANDICAP = cython.declare(cython.float, 0.25)  # the share of blend's own that applies
_PROOF = cython.declare(cython.float, 1)  # standard errors of gain, at which trust begins
_SOFTNESS = cython.declare(cython.float, 0.1)  # of the mean loss: within this a median is a mean
_ROUNDS = cython.declare(cython.int, 3)  # in which it is approached
_LEAST_WEIGHT = cython.declare(cython.float, 0.004)  # a future with less has no say in them
# A neighbour weighs more if it is recent, and if it went on as blend expects this moment to.
_RECENT_LAG = cython.declare(cython.float, 100)  # lags below this are about equally recent
_AGREEMENT = cython.declare(cython.float, 0.5)  # of the mean loss: smaller differences count little
_RUN_VOTES = cython.declare(cython.float, 0.8)  # the share that a trusted earlier run has
_LARGEST = cython.declare(cython.float, 1e15)  # errors are cut here, so that no square overflows


class Analogues:
    findings: Findings  # of the search for the newest sample
    _scores: PathScores
    _recent: Future  # the newest samples, the oldest first
    _pending: cython.p_float  # by turn, a row for each expert and one for their consensus

    def __init__(self, length: int) -> None:
        self._length = length
        self._width: int = (length + WIDTH - 1) // WIDTH * WIDTH  # of a row, in whole vectors
        self._pending = cython.cast(
            cython.p_float, calloc(self.size() - cython.sizeof(Analogues), 1)
        )
        if self._pending == cython.NULL:
            raise MemoryError

    def __dealloc__(self) -> None:
        free(self._pending)

    def size(self) -> cython.Py_ssize_t:
        floats: cython.int = self._length * (PATH_EXPERTS + 1) * self._width
        return cython.sizeof(Analogues) + floats * cython.sizeof(cython.float)

    def learn(self, value: cython.double, most: cython.double) -> cython.void:
        """Take in a sample. No error counts for more than `most`."""
        scores: cython.pointer[PathScores] = cython.address(self._scores)
        memmove(self._recent, self._recent + 1, (self._length - 1) * cython.sizeof(cython.float))
        self._recent[self._length - 1] = value
        scores[0].samples += 1
        rate: cython.float = max(1.0 / scores[0].samples, _LEVEL_RATE)
        scores[0].level += rate * min(value + _TINY - scores[0].level, most)
        if scores[0].samples > self._length:
            _score(scores, self._row(0), self._recent, self._width, min(most, _LARGEST))

    def forecast(self, path: Path, history: History, hints: cython.pointer[Hints]) -> cython.void:
        """Move the path's values from the last value, and vote."""
        scores: cython.pointer[PathScores] = cython.address(self._scores)
        value: cython.float = self._recent[self._length - 1]
        step: cython.int
        expert: cython.int
        for expert in range(PATH_EXPERTS):
            row: cython.p_float = self._row(expert)
            level: cython.float = scores[0].level if expert == _LEVEL else value
            for step in range(self._width):
                row[step] = level
        if self.findings.count:
            self._consult(path, history, hints)
        _combine(scores, self._row(0), self._width, _HANDICAP * hints[0].handicap)
        consensus: cython.p_float = self._row(_CONSENSUS)
        trust = cython.declare(Future)
        for step in range(self._width):
            proof: cython.float = scores[0].gain[step] / (sqrtf(scores[0].squares[step]) + _TINY)
            trust[step] = min(max(proof - _PROOF, 0), 1)
        for step in range(self._length):
            path.values[step] += trust[step] * (consensus[step] - path.values[step])

    def follow(self, path: Path, follower: Follower, trust: cython.double) -> cython.void:
        """Draw the path toward what came next in an earlier run, which also votes."""
        futures, weights = cython.declare(Futures), cython.declare(PerNeighbour)
        k: cython.int
        for k in range(VOTES):
            follower.future((k + 0.5) / VOTES, futures[k], self._width)
            weights[k] = _RUN_VOTES * trust / VOTES
            path.vote(futures[k], weights[k])
        median = cython.declare(Future)
        _median(futures, weights, VOTES, self._scores.losses[_POOLED], self._width, median)
        for k in range(self._length):
            path.values[k] += trust * (median[k] - path.values[k])

    def transfer(self, archive: Archive) -> cython.int:
        archive.move(cython.address(self._scores), cython.sizeof(PathScores))
        archive.move(self._recent, cython.sizeof(Future))
        archive.move(self._pending, self.size() - cython.sizeof(Analogues))
        return archive.check(self._scores.samples >= 0)

    def _row(self, expert: cython.int) -> cython.p_float:
        turn: cython.int = self._scores.samples % self._length
        return self._pending + (turn * (PATH_EXPERTS + 1) + expert) * self._width

    def _consult(self, path: Path, history: History, hints: cython.pointer[Hints]) -> cython.void:
        """Ask the experts that go by the neighbours, and let each of those vote."""
        found: cython.pointer[Findings] = cython.address(self.findings)
        futures = cython.declare(Futures)
        weights, longest = cython.declare(PerNeighbour), cython.declare(PerNeighbour)
        count: cython.int = found[0].candidates
        losses: cython.p_float = cython.address(self._scores.losses[_POOLED][0])
        total: cython.float = 0
        k: cython.int
        for k in range(count):
            history.future(found[0].lags[k], futures[k], self._length, hints[0].peak)
            memset(
                futures[k] + self._length,
                0,
                (self._width - self._length) * cython.sizeof(cython.float),
            )
            disagreement: cython.float = fabsf(futures[k][0] - hints[0].forecast)
            disagreement = 1 + disagreement / (_AGREEMENT * losses[0] + _TINY)
            shorter: cython.float = found[0].distances[0][k] * found[0].distances[1][k]
            longer: cython.float = found[0].distances[2][k] * found[0].distances[3][k]
            age: cython.float = sqrtf(found[0].lags[k] + _RECENT_LAG)
            weights[k] = 1 / (longer * sqrtf(shorter * age * min(disagreement, _LARGEST)))
            total += weights[k]
            nearness: cython.float = 1 / found[0].distances[SCALES - 1][k]
            longest[k] = nearness * nearness * nearness
        share: cython.float = 1 - _RUN_VOTES * hints[0].run_trust
        for k in range(count):
            path.vote(futures[k], share * weights[k] / total)
        _median(futures, weights, count, losses, self._width, self._row(_POOLED))
        _median(futures, longest, found[0].count, losses, self._width, self._row(_LONGEST))


@cython.cfunc
@cython.exceptval(check=False)
def _median(
    futures: cython.pointer[Future],
    weights: cython.p_float,
    count: cython.int,
    losses: cython.p_float,
    width: cython.int,
    out: cython.p_float,
) -> Vectorised:
    """Each step's weighted median, by Weiszfeld's method: means that discount far values."""
    moment, mass, softness = cython.declare(Future), cython.declare(Future), cython.declare(Future)
    median = cython.declare(Future)
    step: cython.int
    k: cython.int
    total: cython.float = 0
    memset(moment, 0, cython.sizeof(Future))
    for k in range(count):
        total += weights[k]
    for k in range(count):
        share: cython.float = weights[k] / total
        for step in range(width):
            moment[step] += share * futures[k][step]
    for step in range(width):
        median[step], softness[step] = moment[step], _SOFTNESS * losses[step] + _TINY
    for _ in range(_ROUNDS):
        for step in range(width):
            moment[step] = mass[step] = 0
        for k in range(count):
            weight: cython.float = weights[k] / total
            for step in range(0 if weight < _LEAST_WEIGHT else width):
                gap: cython.float = futures[k][step] - median[step]
                pull: cython.float = weight / (fabsf(gap) + softness[step])
                moment[step] += pull * gap
                mass[step] += pull
        for step in range(width):
            median[step] += moment[step] / mass[step]
    memcpy(out, median, width * cython.sizeof(cython.float))


@cython.cfunc
@cython.exceptval(check=False)
def _combine(
    scores: cython.pointer[PathScores],
    rows: cython.p_float,
    width: cython.int,
    handicap: cython.float,
) -> Vectorised:
    """Add the consensus to the experts' rows: their mean, with weights `(best loss / loss)¹⁶`."""
    best, moment, mass = cython.declare(Future), cython.declare(Future), cython.declare(Future)
    losses = cython.declare(Futures)
    expert: cython.int
    step: cython.int
    for step in range(width):
        best[step], moment[step], mass[step] = INFINITY, 0, 0
    for expert in range(PATH_EXPERTS):
        extra: cython.float = _TINY if expert == _LAST else _TINY + handicap
        factor: cython.float = _NEIGHBOURS_FAVOUR if expert < _LAST else 1
        for step in range(width):
            losses[expert][step] = factor * scores[0].losses[expert][step] + extra
            best[step] = min(best[step], losses[expert][step])
    for expert in range(PATH_EXPERTS):
        for step in range(width):
            merit: cython.float = max(best[step] / losses[expert][step], _LEAST_MERIT)
            merit *= merit
            merit *= merit
            merit *= merit
            moment[step] += merit * merit * rows[expert * width + step]
            mass[step] += merit * merit
    for step in range(width):
        rows[PATH_EXPERTS * width + step] = moment[step] / mass[step]


@cython.cfunc
@cython.exceptval(check=False)
def _score(
    scores: cython.pointer[PathScores],
    rows: cython.p_float,
    outcomes: cython.p_float,
    width: cython.int,
    most: cython.float,
) -> Vectorised:
    scores[0].scored = min(scores[0].scored + 1, 1 / _LOSS_RATE)  # plain means at first
    rate: cython.float = 1 / scores[0].scored
    expert: cython.int
    step: cython.int
    for expert in range(PATH_EXPERTS):
        losses: cython.p_float = cython.address(scores[0].losses[expert][0])
        for step in range(width):
            error: cython.float = min(fabsf(rows[expert * width + step] - outcomes[step]), most)
            losses[step] += rate * (error + _TINY - losses[step])
    last: cython.p_float = rows + _LAST * width
    consensus: cython.p_float = rows + _CONSENSUS * width
    for step in range(width):
        gain: cython.float = min(fabsf(last[step] - outcomes[step]), most)
        gain -= min(fabsf(consensus[step] - outcomes[step]), most)
        gain = gain if fabsf(gain) > _TINY else -_TINY
        scores[0].gain[step] = _GAIN_KEEP * scores[0].gain[step] + gain
        scores[0].squares[step] = _GAIN_KEEP * scores[0].squares[step] + gain * gain
