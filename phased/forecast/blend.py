"""blend: what followed the moments most like this one, weighed against simple forecasts.

Eight experts forecast; their consensus favours those that did well lately and at the similar
moments; a linear term corrects it; and the result replaces the last value only as far as it has
proved better. docs/predictors.md says how the constants were chosen.
"""

import cython
from cython.cimports.libc.math import exp, fabs, fabsf, floor, log, log10, pow, sqrt, sqrtf
from cython.cimports.libc.stdlib import free
from cython.cimports.libc.string import memset
from cython.cimports.phased.forecast.history import History
from cython.cimports.phased.forecast.layout import (
    EXPERTS,
    SCALES,
    VOTES,
    Bet,
    Neighbours,
    PerExpert,
    PerScale,
    PerSignal,
    Slopes,
    Votes,
    prefetch_all,
)
from cython.cimports.phased.forecast.predictor import Predictor

_TINY = cython.declare(cython.double, 1e-24)  # keeps averages that decay clear of denormals

# The first experts are the neighbours' outcomes at each time scale, adjusted for their gaps.
_PLAIN = cython.declare(cython.int, SCALES)  # the shortest scale's outcomes as they were
_STEP = cython.declare(cython.int, SCALES + 1)  # the third scale's steps, taken from here
_LAST = cython.declare(cython.int, SCALES + 2)
_SMOOTH = cython.declare(cython.int, SCALES + 3)


@cython.final
@cython.no_gc
@cython.cclass
class Blend(Predictor):
    """Learns from the series and its side channels. It has no use for bins or for `maximum`."""

    _history: History
    _signals: cython.int
    _bets: cython.pointer[Bet]  # by turn
    _lesson: PerScale  # the neighbours behind the bet of turn 0
    _log_level: cython.double
    _peak: cython.double
    _smooth: cython.double
    _error: cython.double  # the consensus's mean error: the unit of all that is learned
    _losses: PerExpert
    _tilt: PerExpert
    _slopes: Slopes
    _log_weights: PerSignal
    _weights: PerSignal
    _gain: cython.double  # over the last value: a fading sum, and that of its squares
    _gain_squared: cython.double

    def __init__(self, maximum: float = 5.0, horizon: int = 1, channels: int = 0) -> None:
        Predictor.__init__(self, maximum, horizon, channels)
        self._signals = channels + 1
        self._history = History(self._signals, horizon)
        self.nbytes += self._history.nbytes
        self._bets = cython.cast(
            cython.pointer[Bet], self.resize(cython.NULL, 0, horizon * cython.sizeof(Bet))
        )
        self._share_weights()

    def __dealloc__(self) -> None:
        free(self._bets)

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_ready(self) -> cython.bint:
        return self._bets != cython.NULL

    @cython.cfunc
    @cython.exceptval(check=False)
    def warm(self, depth: cython.int) -> cython.void:
        Predictor.warm(self, depth)
        if depth == 1:
            prefetch_all(self._bets + self.turn, cython.sizeof(Bet))
            prefetch_all(cython.cast(cython.p_void, self._history), cython.sizeof(History))
        elif depth == 3:
            self._history.warm()

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def predict(self, value: cython.double, side: cython.p_double) -> cython.double:
        bet: cython.pointer[Bet] = self._bets + self.turn
        self._learn(value, side, bet)
        bet[0].last = bet[0].consensus = bet[0].corrected = value
        i: cython.int
        if self.samples < self.horizon:
            for i in range(EXPERTS):
                bet[0].experts[i] = value
            return value

        spare = cython.declare(PerScale)
        found: cython.pointer[Neighbours] = cython.address(self._lesson[0])
        if self.turn:
            found = spare
        self._history.find(found)
        self._consult(found, bet)
        self._combine(found, bet)

        # Trust begins where the gain is two standard errors above none, and is whole at three.
        trust: cython.double = min(self._gain / sqrt(self._gain_squared) - 2, 1.0)
        return _rounded(value + trust * (bet[0].corrected - value)) if trust > 0 else value

    @cython.cfunc
    @cython.exceptval(check=False)
    def _consult(self, found: cython.pointer[Neighbours], bet: cython.pointer[Bet]) -> cython.void:
        """Ask each expert."""
        votes = cython.declare(Votes)
        scale: cython.int
        i: cython.int
        k: cython.int
        for scale in range(SCALES):
            for k in range(VOTES):
                votes[k] = found[scale].outcome[k]
            for i in range(self._signals):
                slope: cython.float = self._slopes[scale][i] * self._error
                for k in range(VOTES):
                    votes[k] += slope * found[scale].gap[i][k]
            bet[0].experts[scale] = _midmean(votes, found[scale].weight, 0.5)
        bet[0].experts[_PLAIN] = _midmean(found[0].outcome, found[0].weight, 0.5)
        for k in range(VOTES):
            votes[k] = found[2].outcome[k] - found[2].before[k]
        bet[0].experts[_STEP] = self.outcome + _midmean(votes, found[2].weight, 0.5)
        bet[0].experts[_LAST] = bet[0].last
        bet[0].experts[_SMOOTH] = self._smooth

    @cython.cfunc
    @cython.exceptval(check=False)
    def _combine(self, found: cython.pointer[Neighbours], bet: cython.pointer[Bet]) -> cython.void:
        """Find the experts' consensus, and correct it."""
        losses = cython.declare(PerExpert)
        best: cython.float = self._expect_losses(found, bet[0].last, losses)
        i: cython.int
        votes = cython.declare(Votes)
        weights = cython.declare(Votes)
        memset(votes, 0, cython.sizeof(Votes))
        memset(weights, 0, cython.sizeof(Votes))
        for i in range(EXPERTS):
            merit: cython.float = max(best / losses[i], 0.01)
            merit *= merit
            merit *= merit
            votes[i], weights[i] = bet[0].experts[i], merit * merit
        bet[0].consensus = _midmean(votes, weights, 0.7)

        self._leanings(bet, votes)
        shift: cython.double = 0
        for i in range(EXPERTS):
            shift += self._tilt[i] * votes[i] * self._error
        bet[0].corrected = max(bet[0].consensus + min(max(shift, -self.spread), self.spread), 0.0)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _expect_losses(
        self, found: cython.pointer[Neighbours], value: cython.double, losses: cython.p_float
    ) -> cython.float:
        """How badly each expert may do this time. Returns the least, and sets `spread`."""
        # At a level that is new, the past is a poor guide, and only the last value is not misled.
        novelty: cython.double = 1
        scale: cython.int
        for scale in range(SCALES):
            novelty = min(novelty, found[scale].novelty)
        handicap: cython.double = min(2 * novelty * value, 8 * self._error)
        best: cython.float = 1e30
        self.spread = 1e30
        i: cython.int
        for i in range(EXPERTS):
            nearby: cython.double = 0
            for scale in range(SCALES):
                nearby += found[scale].errors[i] / SCALES
            losses[i] = self._losses[i] + 2 * nearby + (0 if i == _LAST else handicap)
            best = min(best, losses[i])
            self.spread = min(self.spread, nearby)
        return best

    @cython.cfunc
    @cython.exceptval(check=False)
    def _leanings(self, bet: cython.pointer[Bet], out: cython.p_float) -> cython.void:
        """How far each expert stood from the consensus."""
        i: cython.int
        for i in range(EXPERTS):
            out[i] = min(max((bet[0].experts[i] - bet[0].consensus) / self._error, -1.5), 1.5)

    @cython.cfunc
    def _learn(
        self, value: cython.double, side: cython.p_double, bet: cython.pointer[Bet]
    ) -> cython.void:
        """Settle the bet that is due, and add the sample to the history."""
        # An error counts up to `most`, so that no outlier outweighs the samples after it.
        self._log_level += 0.05 * min(log(value + 1e-9) - self._log_level, 5.0)
        most: cython.double = 10 * self._error + 2 * exp(self._log_level)
        rate: cython.double = max(1.0 / (self.samples + 1), 0.2)
        self._smooth += rate * min(value + _TINY - self._smooth, most)

        errors = cython.declare(PerExpert)
        memset(errors, 0, cython.sizeof(PerExpert))
        if self.samples >= self.horizon:
            self._score(bet, most, errors)
            if not self.turn:  # the outcomes of the other turns overlap this one's
                self._fit_slopes(bet)
                self._fit_weights()

        signals = cython.declare(PerSignal)
        signals[0] = value
        i: cython.int
        for i in range(self.channels):
            signals[i + 1] = side[i]
        # An outlier must not come back as a forecast. A peak that recurs is believed by degrees.
        believed: cython.double = min(self.outcome, 1.5 * self._peak + most)
        self._peak = max(believed, 0.9997 * self._peak + _TINY)
        self.nbytes -= self._history.nbytes
        self._history.push(believed, errors, signals, self._weights)
        self.nbytes += self._history.nbytes

    @cython.cfunc
    @cython.exceptval(check=False)
    def _score(
        self, bet: cython.pointer[Bet], most: cython.double, errors: cython.p_float
    ) -> cython.void:
        fresh: cython.double = 1.0 / (self.samples - self.horizon + 1)  # plain means at first
        i: cython.int
        for i in range(EXPERTS):
            errors[i] = self._miss(bet[0].experts[i], most)
            self._losses[i] += max(fresh, 0.005) * (errors[i] + _TINY - self._losses[i])
        error: cython.double = self._miss(bet[0].consensus, most)
        self._error += max(fresh, 0.02) * (error + _TINY - self._error)

        gain: cython.double = self._miss(bet[0].last, most) - self._miss(bet[0].corrected, most)
        self._gain = 0.998 * self._gain + gain - _TINY
        self._gain_squared = 0.998 * self._gain_squared + gain * gain + _TINY * _TINY

        leanings = cython.declare(PerExpert)
        self._leanings(bet, leanings)
        _descend(self._tilt, leanings, EXPERTS, 0.004 * self._pull(bet[0].corrected), 1, 1)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _miss(self, forecast: cython.double, most: cython.double) -> cython.double:
        return min(fabs(self.outcome - forecast), most)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _pull(self, forecast: cython.double) -> cython.double:
        """The error's sign, softened near zero: following it minimises absolute error."""
        error: cython.double = self.outcome - forecast
        return error / (fabs(error) + 0.05 * self._error)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _fit_slopes(self, bet: cython.pointer[Bet]) -> cython.void:
        """Learn how a neighbour's gap in each signal carries over into the outcome."""
        gaps = cython.declare(PerSignal)
        scale: cython.int
        i: cython.int
        k: cython.int
        for scale in range(SCALES):
            near: cython.pointer[Neighbours] = cython.address(self._lesson[scale])
            for i in range(self._signals):
                gap: cython.float = 0
                for k in range(VOTES):
                    gap += near[0].weight[k] * near[0].gap[i][k]
                gaps[i] = gap
            pull: cython.double = self._pull(bet[0].experts[scale])
            _descend(self._slopes[scale], gaps, self._signals, 0.12 * pull, 0.1, 16)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _fit_weights(self) -> cython.void:
        """Give weight to the signals in which the misleading neighbours differed from now."""
        regret = cython.declare(Votes)
        distance = cython.declare(Votes)
        outcome: cython.float = self.outcome
        scale: cython.int
        i: cython.int
        k: cython.int
        for scale in range(2):  # at longer scales the newest gap is little of the distance
            near: cython.pointer[Neighbours] = cython.address(self._lesson[scale])
            mean: cython.float = 0
            for k in range(VOTES):
                regret[k], distance[k] = fabsf(near[0].outcome[k] - outcome), 0.01
                mean += near[0].weight[k] * regret[k]
            for i in range(self._signals):
                for k in range(VOTES):
                    distance[k] += self._weights[i] * fabsf(near[0].gap[i][k])
            rate: cython.float = 0.15 / (self._error + 0.2 * mean)
            for k in range(VOTES):
                regret[k] = near[0].weight[k] * (regret[k] - mean) * rate / distance[k]
            for i in range(self._signals):
                blame: cython.float = 0
                for k in range(VOTES):
                    blame += regret[k] * fabsf(near[0].gap[i][k])
                self._log_weights[i] += self._weights[i] * blame
        self._share_weights()

    @cython.cfunc
    @cython.exceptval(check=False)
    def _share_weights(self) -> cython.void:
        total: cython.float = 0
        i: cython.int
        for i in range(self._signals):
            self._log_weights[i] = min(max(0.9995 * self._log_weights[i] + _TINY, -4), 4)
            self._weights[i] = exp(self._log_weights[i])
            total += self._weights[i]
        for i in range(self._signals):
            self._weights[i] /= total


@cython.cfunc
@cython.exceptval(check=False)
def _descend(
    weights: cython.p_float,
    inputs: cython.p_float,
    count: cython.int,
    step: cython.float,
    damping: cython.float,
    limit: cython.float,
) -> cython.void:
    """A gradient step of about `step` in length, less for small inputs, within `±limit`."""
    norm: cython.float = damping
    i: cython.int
    for i in range(count):
        norm += inputs[i] * inputs[i]
    step /= sqrtf(norm)
    for i in range(count):
        weights[i] = min(max(weights[i] + step * inputs[i], -limit), limit)


@cython.cfunc
@cython.exceptval(check=False)
def _midmean(votes: cython.p_float, weights: cython.p_float, share: cython.float) -> cython.float:
    """The mean of the central `share` of the weight: robust like a median, and less noisy.

    Comparing all pairs in vectors is several times faster than sorting twelve.
    """
    total: cython.float = 0
    k: cython.int
    for k in range(VOTES):
        total += weights[k]
    low: cython.float = total * (1 - share) / 2
    high: cython.float = total - low
    zero: cython.float = 0
    tiny: cython.float = 1e-9
    central = cython.declare(Votes)
    other: cython.int
    for k in range(VOTES):
        start: cython.float = 0
        end: cython.float = 0  # equal votes share one span of the weight
        for other in range(VOTES):
            weight: cython.float = weights[other]
            start += weight if votes[other] < votes[k] else zero
            end += weight if votes[other] <= votes[k] else zero
        inside: cython.float = max(min(end, high) - max(start, low), zero)
        central[k] = inside * weights[k] / (end - start + tiny)
    moment: cython.double = 0
    mass: cython.double = 0
    for k in range(VOTES):
        moment += cython.cast(cython.double, central[k]) * votes[k]
        mass += central[k]
    return moment / mass


@cython.cfunc
@cython.exceptval(check=False)
def _rounded(forecast: cython.double) -> cython.double:
    """To the six digits that history keeps, so that a 0.9 comes back as 0.9, in the same bin."""
    unit: cython.double = pow(10, 5 - floor(log10(forecast + _TINY)))
    return floor(forecast * unit + 0.5) / unit
