"""blend: what followed the moments most like this one, weighed against simple forecasts.

Eight experts forecast; their consensus favours those that did well lately and at the similar
moments; a linear term corrects it; and the result replaces the last value only as far as it has
proved better. With an earlier run to follow, `Guided` has the last word.
"""

import cython
from cython.cimports.libc.math import (
    INFINITY,
    exp,
    fabs,
    fabsf,
    floor,
    log,
    log10,
    pow,
    sqrt,
    sqrtf,
)
from cython.cimports.libc.stdlib import free
from cython.cimports.libc.string import memset
from cython.cimports.phased.forecast.analogues import Analogues
from cython.cimports.phased.forecast.archive import Archive
from cython.cimports.phased.forecast.follower import Follower
from cython.cimports.phased.forecast.guided import Guided
from cython.cimports.phased.forecast.history import History
from cython.cimports.phased.forecast.layout import (
    EXPERTS,
    LENGTH,
    SCALES,
    VOTES,
    Advice,
    Bet,
    Hints,
    Learned,
    Neighbours,
    PerExpert,
    PerScale,
    PerSignal,
    Votes,
    prefetch_all,
)
from cython.cimports.phased.forecast.predictor import Predictor
from cython.cimports.phased.forecast.track import Track

_TINY = cython.declare(cython.double, 1e-24)  # keeps averages that decay clear of denormals

# The first experts are the neighbours' outcomes at each time scale, adjusted for their gaps.
_PLAIN = cython.declare(cython.int, SCALES)  # the shortest scale's outcomes as they were
_STEP = cython.declare(cython.int, SCALES + 1)  # the third scale's steps, taken from here
_LAST = cython.declare(cython.int, SCALES + 2)
_SMOOTH = cython.declare(cython.int, SCALES + 3)
_STEP_SCALE = cython.declare(cython.int, 2)

# A rate is a sample's share in a running mean. "Errors" are in the consensus's mean error.
# Outliers: an error counts up to so many errors plus so many times the geometric mean.
_MOST_ERRORS = cython.declare(cython.double, 10)
_MOST_LEVELS = cython.declare(cython.double, 2)
_LEVEL_RATE = cython.declare(cython.double, 0.05)
_LEVEL_STEP = cython.declare(cython.double, 5)  # the most that a sample's logarithm counts
_LEAST_VALUE = cython.declare(cython.double, 1e-9)
_PEAK_GROWTH = cython.declare(cython.double, 1.5)  # a value is remembered up to this times the peak
_PEAK_KEEP = cython.declare(cython.double, 0.9997)
# Experts.
_VOTE_SHARE = cython.declare(cython.float, 0.5)  # the central weight that an expert averages
_SMOOTH_RATE = cython.declare(cython.double, 0.2)
_SLOPE_RATE = cython.declare(cython.double, 0.12)  # the adjustment for a neighbour's gaps
_SLOPE_DAMPING = cython.declare(cython.float, 0.1)
_MOST_SLOPE = cython.declare(cython.float, 16)  # errors, for a gap of one mean deviation
_SOFTNESS = cython.declare(cython.double, 0.05)  # errors, within which a miss pulls less
# The signals' weights in distances.
_WEIGHING_SCALES = cython.declare(cython.int, 2)  # the shortest ones
_WEIGHT_RATE = cython.declare(cython.double, 0.15)
_REGRET_SHARE = cython.declare(cython.double, 0.2)  # of the neighbours' error, in that rate's unit
_LEAST_DISTANCE = cython.declare(cython.float, 0.01)
_WEIGHT_KEEP = cython.declare(cython.double, 0.9995)
_MOST_LOG_WEIGHT = cython.declare(cython.double, 4)
# The consensus.
_LOSS_RATE = cython.declare(cython.double, 0.005)
_ERROR_RATE = cython.declare(cython.double, 0.02)
_NEARBY_WEIGHT = cython.declare(cython.double, 2)  # of an expert's error at the neighbours
_NOVELTY_COST = cython.declare(cython.double, 2)
_MOST_HANDICAP = cython.declare(cython.double, 8)  # errors
_LEAST_MERIT = cython.declare(cython.double, 0.01)  # before its eighth power
_CONSENSUS_SHARE = cython.declare(cython.float, 0.7)  # the central weight that it averages
_TILT_RATE = cython.declare(cython.double, 0.004)  # its linear correction
_TILT_DAMPING = cython.declare(cython.float, 1)
_MOST_TILT = cython.declare(cython.float, 1)
_MOST_DEVIATION = cython.declare(cython.double, 1.5)  # errors, of an expert from the consensus
# Trust begins at a gain of this many standard errors over the last value, and is whole at one more.
_PROOF = cython.declare(cython.double, 2)
_GAIN_KEEP = cython.declare(cython.double, 0.998)
_INHERITED = cython.declare(cython.double, 0.6)  # the share of an earlier thread's gain that counts
# The interval takes in a jump of this share of the forecast plus so many of its own widths,
_JUMP = cython.declare(cython.double, 0.1)
_JUMP_WIDTHS = cython.declare(cython.double, 0.25)
_JUMP_SHARE = cython.declare(cython.double, 0.08)  # if this share of the neighbours made one,
_JUMP_REACH = cython.declare(cython.double, 1.5)  # as far as this many times their mean
_SHORT_REACH = cython.declare(cython.double, 0.6)  # expected errors, on both sides together
_EVEN_WEIGHT = cython.declare(cython.double, 0.01)  # which is added to each neighbour's


@cython.final
@cython.no_gc
@cython.cclass
class Blend(Predictor):
    """Learns from the series and its side channels. It has no use for bins or for `maximum`."""

    name = "blend"

    _history: History
    _signals: cython.int
    _bets: cython.pointer[Bet]  # by turn
    _lesson: PerScale  # the neighbours behind the bet of turn 0
    _learned: Learned
    _guided: Guided | None
    _analogues: Analogues  # with `ahead`
    _most_error: cython.double  # that the newest sample counts for
    _handicap: cython.double  # of every expert but the last value, in the newest forecast
    _lowest: cython.double  # what the interval must reach, for a jump
    _highest: cython.double

    def __init__(
        self, maximum: float = 5.0, horizon: int = 1, channels: int = 0, *, ahead: int = 0
    ) -> None:
        Predictor.__init__(self, maximum, horizon, channels, ahead=ahead)
        self._signals = channels + 1
        self._history = History(self._signals, horizon)
        self.nbytes += self._history.nbytes
        if ahead:
            self._analogues = Analogues(ahead)
            self.nbytes += self._analogues.size()
        self._bets = cython.cast(
            cython.pointer[Bet], self.resize(cython.NULL, 0, horizon * cython.sizeof(Bet))
        )
        self._share_weights()

    def __dealloc__(self) -> None:
        free(self._bets)

    @property
    def experience(self) -> int:
        """Samples learned, with those that it has inherited."""
        return cython.cast(cython.longlong, self._learned.samples)

    def bequeath(self, archive: Archive) -> None:
        """Save what a later thread of the program can use."""
        self.require_ready()
        self._transfer_learned(archive)

    def inherit(self, archive: Archive) -> None:
        """Replace what it has learned with what another with these options has bequeathed."""
        self.require_ready()
        self.nbytes -= self._history.nbytes
        self._history = History(self._signals, self.horizon)
        self.nbytes += self._history.nbytes
        self._transfer_learned(archive)
        archive.finish()
        # Its record counts for less, since this run may be of another input.
        self._learned.gain *= _INHERITED
        self._learned.gain_squared *= _INHERITED * _INHERITED

    def follow(self, track: Track | None) -> None:
        """Follow that earlier run from its start, or none."""
        size: cython.Py_ssize_t = cython.sizeof(Guided) + cython.sizeof(Follower)
        size += self.horizon * cython.sizeof(Advice)
        self.nbytes -= 0 if self._guided is None else size
        self._guided = Guided(track, self.horizon) if track is not None and track.length else None
        self.nbytes += 0 if self._guided is None else size

    @cython.ccall
    @cython.exceptval(-1, check=False)
    def transfer(self, archive: Archive) -> cython.int:
        Predictor.transfer(self, archive)
        self._transfer_learned(archive)
        archive.move(self._bets, self.horizon * cython.sizeof(Bet))
        archive.move(self._lesson, cython.sizeof(PerScale))
        if self.ahead:
            self._analogues.transfer(archive)
        if archive.number(self._guided is not None, 0, 1) and archive.loading:
            placeholder = Track()
            placeholder.append(0)
            self.follow(placeholder)
        return 0 if self._guided is None else self._guided.transfer(archive)

    @cython.cfunc
    def _transfer_learned(self, archive: Archive) -> cython.void:
        self.transfer_reach(archive)
        archive.move(cython.address(self._learned), cython.sizeof(Learned))
        self.nbytes -= self._history.nbytes
        self._history.transfer(archive)
        self.nbytes += self._history.nbytes
        archive.check(min(self._learned.samples, LENGTH) == self._history._size)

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
        forecast: cython.double = self._forecast(value, bet)
        self._learned.samples += 1
        if self._guided is None:
            return forecast
        guided: cython.double = self._guided.advise(self.outcome, forecast, self.turn)
        return forecast if guided == forecast else _rounded(guided)

    @cython.cfunc
    @cython.exceptval(check=False)
    def predict_path(self, value: cython.double) -> cython.void:
        values: cython.p_double = cython.address(self._path.values[0])
        step: cython.int
        for step in range(self.ahead):
            values[step] = value
        # At a longer horizon an earlier run has kept only means, which say little of one sample.
        trust: cython.double = 0 if self._guided is None or self.horizon > 1 else self._guided.trust
        hints = cython.declare(Hints)
        hints.forecast, hints.handicap, hints.run_trust = self.forecast, self._handicap, trust
        hints.peak = _PEAK_GROWTH * self._learned.peak + self._most_error
        self._analogues.learn(value, self._most_error)
        self._analogues.forecast(self._path, self._history, cython.address(hints))
        if self._guided is not None and trust > 0:
            self._analogues.follow(self._path, self._guided.follower, trust)
        largest: cython.double = 0
        for step in range(self.ahead):
            largest = max(largest, values[step])
        unit: cython.double = _digits(largest)
        for step in range(self.ahead):
            if values[step] != value:
                values[step] = max(floor(values[step] * unit + 0.5) / unit, 0.0)
        if self.horizon == 1:
            values[0] = self.forecast

    @cython.cfunc
    @cython.exceptval(check=False)
    def widen(self) -> cython.void:
        """Take in a jump that enough neighbours made, or that an earlier run may make."""
        if self._guided is not None and self._guided.trust > 0:
            self.low = min(self.low, self._guided.follower.low)
            self.high = max(self.high, self._guided.follower.high)
        self.low, self.high = min(self.low, self._lowest), max(self.high, self._highest)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _find_jumps(
        self, found: cython.pointer[Neighbours], forecast: cython.double
    ) -> cython.void:
        reach: cython.double = self._below + self._above
        width: cython.double = reach * (self._typical_error + self.spread)
        least: cython.float = _JUMP * forecast + _JUMP_WIDTHS * width
        # If jumps alone hold too many outcomes, the reach shrinks, and then more must agree.
        needed: cython.double = _JUMP_SHARE * SCALES * max(_SHORT_REACH / reach, 1.0)
        rise: cython.float = 0
        fall: cython.float = 0
        rising: cython.float = 0
        falling: cython.float = 0
        scale: cython.int
        k: cython.int
        for scale in range(SCALES):
            near: cython.pointer[Neighbours] = found + scale
            for k in range(VOTES):
                jump: cython.float = near[0].outcome[k] - forecast
                step: cython.float = near[0].outcome[k] - near[0].before[k]
                if min(fabsf(jump), fabsf(step)) > least:
                    weight: cython.float = near[0].weight[k] + _EVEN_WEIGHT
                    if jump > 0:
                        rise, rising = rise + weight * jump, rising + weight
                    else:
                        fall, falling = fall + weight * jump, falling + weight
        if rising > needed:
            self._highest = forecast + _JUMP_REACH * rise / rising
        if falling > needed:
            self._lowest = forecast + _JUMP_REACH * fall / falling

    @cython.cfunc
    @cython.exceptval(check=False)
    def _forecast(self, value: cython.double, bet: cython.pointer[Bet]) -> cython.double:
        bet[0].last = bet[0].consensus = bet[0].corrected = value
        self._lowest, self._highest = INFINITY, 0
        i: cython.int
        if not self._learned.error:  # no forecast has been scored yet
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
        trust: cython.double = self._learned.gain / sqrt(self._learned.gain_squared) - _PROOF
        if trust > 0:
            value = _rounded(value + min(trust, 1.0) * (bet[0].corrected - value))
        self._find_jumps(found, value)
        return value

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
                slope: cython.float = self._learned.slopes[scale][i] * self._learned.error
                for k in range(VOTES):
                    votes[k] += slope * found[scale].gap[i][k]
            bet[0].experts[scale] = _midmean(votes, found[scale].weight, _VOTE_SHARE)
        bet[0].experts[_PLAIN] = _midmean(found[0].outcome, found[0].weight, _VOTE_SHARE)
        for k in range(VOTES):
            votes[k] = found[_STEP_SCALE].outcome[k] - found[_STEP_SCALE].before[k]
        bet[0].experts[_STEP] = self.outcome + _midmean(
            votes, found[_STEP_SCALE].weight, _VOTE_SHARE
        )
        bet[0].experts[_LAST] = bet[0].last
        bet[0].experts[_SMOOTH] = self._learned.smooth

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
            merit: cython.float = max(best / losses[i], _LEAST_MERIT)
            merit *= merit
            merit *= merit
            votes[i], weights[i] = bet[0].experts[i], merit * merit
        bet[0].consensus = _midmean(votes, weights, _CONSENSUS_SHARE)

        self._deviations(bet, votes)
        shift: cython.double = 0
        for i in range(EXPERTS):
            shift += self._learned.tilt[i] * votes[i] * self._learned.error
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
        self._handicap = min(_NOVELTY_COST * novelty * value, _MOST_HANDICAP * self._learned.error)
        best: cython.float = 1e30
        self.spread = 1e30
        i: cython.int
        for i in range(EXPERTS):
            nearby: cython.double = 0
            for scale in range(SCALES):
                nearby += found[scale].errors[i] / SCALES
            losses[i] = (
                self._learned.losses[i]
                + _NEARBY_WEIGHT * nearby
                + (0 if i == _LAST else self._handicap)
            )
            best = min(best, losses[i])
            self.spread = min(self.spread, nearby)
        return best

    @cython.cfunc
    @cython.exceptval(check=False)
    def _deviations(self, bet: cython.pointer[Bet], out: cython.p_float) -> cython.void:
        """How far each expert stood from the consensus."""
        i: cython.int
        for i in range(EXPERTS):
            out[i] = min(
                max((bet[0].experts[i] - bet[0].consensus) / self._learned.error, -_MOST_DEVIATION),
                _MOST_DEVIATION,
            )

    @cython.cfunc
    def _learn(
        self, value: cython.double, side: cython.p_double, bet: cython.pointer[Bet]
    ) -> cython.void:
        """Settle the bet that is due, and add the sample to the history."""
        # An error counts up to `most`, so that no outlier outweighs the samples after it.
        level: cython.double = log(value + _LEAST_VALUE)
        self._learned.log_level += _LEVEL_RATE * min(level - self._learned.log_level, _LEVEL_STEP)
        most: cython.double = _MOST_ERRORS * self._learned.error + _MOST_LEVELS * exp(
            self._learned.log_level
        )
        self._most_error = most
        rate: cython.double = max(1.0 / (self.samples + 1), _SMOOTH_RATE)
        self._learned.smooth += rate * min(value + _TINY - self._learned.smooth, most)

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
        if self._learned.samples == 1:  # and so is a level that two samples start at
            self._learned.peak = max(self._learned.peak, min(self.outcome, self.forecast))
        believed: cython.double = min(self.outcome, _PEAK_GROWTH * self._learned.peak + most)
        self._learned.peak = max(believed, _PEAK_KEEP * self._learned.peak + _TINY)
        self.nbytes -= self._history.nbytes
        self._history.push(believed, errors, signals, self._learned.weights)
        self.nbytes += self._history.nbytes

    @cython.cfunc
    @cython.exceptval(check=False)
    def _score(
        self, bet: cython.pointer[Bet], most: cython.double, errors: cython.p_float
    ) -> cython.void:
        fresh: cython.double = 1.0 / (self._learned.scored + 1)  # plain means at first
        self._learned.scored += 1
        i: cython.int
        for i in range(EXPERTS):
            errors[i] = self._miss(bet[0].experts[i], most)
            self._learned.losses[i] += max(fresh, _LOSS_RATE) * (
                errors[i] + _TINY - self._learned.losses[i]
            )
        error: cython.double = self._miss(bet[0].consensus, most)
        self._learned.error += max(fresh, _ERROR_RATE) * (error + _TINY - self._learned.error)

        gain: cython.double = self._miss(bet[0].last, most) - self._miss(bet[0].corrected, most)
        self._learned.gain = _GAIN_KEEP * self._learned.gain + gain - _TINY
        self._learned.gain_squared = (
            _GAIN_KEEP * self._learned.gain_squared + gain * gain + _TINY * _TINY
        )

        deviations = cython.declare(PerExpert)
        self._deviations(bet, deviations)
        _descend(
            self._learned.tilt,
            deviations,
            EXPERTS,
            _TILT_RATE * self._pull(bet[0].corrected),
            _TILT_DAMPING,
            _MOST_TILT,
        )

    @cython.cfunc
    @cython.exceptval(check=False)
    def _miss(self, forecast: cython.double, most: cython.double) -> cython.double:
        return min(fabs(self.outcome - forecast), most)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _pull(self, forecast: cython.double) -> cython.double:
        """The error's sign, softened near zero: following it minimises absolute error."""
        error: cython.double = self.outcome - forecast
        return error / (fabs(error) + _SOFTNESS * self._learned.error)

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
            _descend(
                self._learned.slopes[scale],
                gaps,
                self._signals,
                _SLOPE_RATE * pull,
                _SLOPE_DAMPING,
                _MOST_SLOPE,
            )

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
        for scale in range(
            _WEIGHING_SCALES
        ):  # at longer scales the newest gap is little of the distance
            near: cython.pointer[Neighbours] = cython.address(self._lesson[scale])
            mean: cython.float = 0
            for k in range(VOTES):
                regret[k], distance[k] = fabsf(near[0].outcome[k] - outcome), _LEAST_DISTANCE
                mean += near[0].weight[k] * regret[k]
            for i in range(self._signals):
                for k in range(VOTES):
                    distance[k] += self._learned.weights[i] * fabsf(near[0].gap[i][k])
            rate: cython.float = _WEIGHT_RATE / (self._learned.error + _REGRET_SHARE * mean)
            for k in range(VOTES):
                regret[k] = near[0].weight[k] * (regret[k] - mean) * rate / distance[k]
            for i in range(self._signals):
                blame: cython.float = 0
                for k in range(VOTES):
                    blame += regret[k] * fabsf(near[0].gap[i][k])
                self._learned.log_weights[i] += self._learned.weights[i] * blame
        self._share_weights()

    @cython.cfunc
    @cython.exceptval(check=False)
    def _share_weights(self) -> cython.void:
        total: cython.float = 0
        i: cython.int
        for i in range(self._signals):
            self._learned.log_weights[i] = min(
                max(_WEIGHT_KEEP * self._learned.log_weights[i] + _TINY, -_MOST_LOG_WEIGHT),
                _MOST_LOG_WEIGHT,
            )
            self._learned.weights[i] = exp(self._learned.log_weights[i])
            total += self._learned.weights[i]
        for i in range(self._signals):
            self._learned.weights[i] /= total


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
    unit: cython.double = _digits(forecast)
    return floor(forecast * unit + 0.5) / unit


@cython.cfunc
@cython.exceptval(check=False)
def _digits(value: cython.double) -> cython.double:
    """The power of ten that brings six of its digits before the point."""
    return pow(10, 5 - floor(log10(value + _TINY)))
