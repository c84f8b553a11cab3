# GCC would unroll the loops over eight votes before it saw that each is one vector.
# distutils: extra_compile_args = --param=max-completely-peel-times=4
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
    sqrt,
    sqrtf,
)
from cython.cimports.libc.stdlib import free
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.phased.forecast.analogues import Analogues
from cython.cimports.phased.forecast.archive import Archive
from cython.cimports.phased.forecast.follower import Follower
from cython.cimports.phased.forecast.guided import Guided
from cython.cimports.phased.forecast.history import History
from cython.cimports.phased.forecast.layout import (
    EXPERTS,
    LENGTH,
    SCALES,
    SIGNALS,
    VOTES,
    WEIGHING_SCALES,
    Advice,
    Findings,
    Hints,
    Learned,
    Neighbours,
    PerExpert,
    PerSignal,
    Slopes,
    Stages,
    Vectorised,
    Votes,
    WeighingScales,
    prefetch_all,
    total,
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
_TRIMMED = cython.declare(cython.float, 0.25)  # of the neighbours' weight, on either side
_LEAST_SPAN = cython.declare(cython.float, 1e-9)  # of that weight
_SMOOTH_RATE = cython.declare(cython.double, 0.2)
_SLOPE_RATE = cython.declare(cython.double, 0.12)  # the adjustment for a neighbour's gaps
_SLOPE_DAMPING = cython.declare(cython.float, 0.1)
_MOST_SLOPE = cython.declare(cython.float, 16)  # errors, for a gap of one mean deviation
_SOFTNESS = cython.declare(cython.double, 0.05)  # errors, within which a miss pulls less
# The signals' weights in distances.
_WEIGHING_INTERVAL = cython.declare(cython.int, 2)  # samples between two steps of learning
_WEIGHT_RATE = cython.declare(cython.double, 0.125)  # for each of them
_REGRET_SHARE = cython.declare(cython.double, 0.2)  # of the neighbours' error, in that rate's unit
_LEAST_DISTANCE = cython.declare(cython.float, 0.01)
_WEIGHT_FADING = cython.declare(cython.double, 0.0005)
_MOST_LOG_WEIGHT = cython.declare(cython.double, 4)
# The consensus.
_LOSS_RATE = cython.declare(cython.double, 0.005)
_ERROR_RATE = cython.declare(cython.double, 0.02)
_NEARBY_WEIGHT = cython.declare(cython.float, 2)  # of an expert's error at the neighbours
_NOVELTY_COST = cython.declare(cython.double, 2)
_MOST_HANDICAP = cython.declare(cython.double, 8)  # errors
_LEAST_MERIT = cython.declare(cython.float, 0.01)  # before its eighth power
_TILT_RATE = cython.declare(cython.double, 0.004)  # its linear correction
_TILT_DAMPING = cython.declare(cython.float, 1)
_MOST_TILT = cython.declare(cython.float, 1)
_MOST_DEVIATION = cython.declare(cython.float, 1.5)  # errors, of an expert from the consensus
# Trust begins at a gain of this many standard errors over the last value, and is whole at one more.
_PROOF = cython.declare(cython.double, 2)
_GAIN_KEEP = cython.declare(cython.double, 0.998)
_INHERITED = cython.declare(cython.double, 0.6)  # the share of an earlier thread's gain that counts
# A steady series is not searched. These are shares of its level.
_CALM = cython.declare(cython.double, 0.02)  # the furthest that a sample may be from it
_NEGLIGIBLE = cython.declare(cython.double, 0.001)  # the most that the neighbours may gain
_STEADY_AFTER = cython.declare(cython.int, 192)  # such samples: longer than any distance remembers
_STEADY_UNTIL = cython.declare(cython.int, 2048)  # and then the neighbours get another chance
_SURPRISE = cython.declare(
    cython.float, 6
)  # mean deviations of a side value that call for a search
# While the neighbours gain next to nothing, only the recent past is searched.
_LEAST_GAIN = cython.declare(cython.double, 0.03)  # of the better simple expert's loss
_RARE_STEP = cython.declare(cython.double, 16)  # times that loss: it calls for the whole history
_SHALLOW_AFTER = cython.declare(cython.int, 96)  # samples
_SHALLOW_UNTIL = cython.declare(cython.int, 1024)  # and then the whole history gets another chance
# The interval takes in a jump of this share of the forecast plus so many of its own widths,
_JUMP = cython.declare(cython.double, 0.1)
_JUMP_WIDTHS = cython.declare(cython.double, 0.25)
_JUMP_SHARE = cython.declare(cython.double, 0.08)  # if this share of the neighbours made one,
_JUMP_REACH = cython.declare(cython.double, 1.5)  # as far as this many times their mean
_SHORT_REACH = cython.declare(cython.double, 0.6)  # expected errors, on both sides together
_EVEN_WEIGHT = cython.declare(cython.float, 0.01)  # which is added to each neighbour's
_DIGITS = cython.declare(cython.double, 1e5)  # a forecast has one more than this has zeros
_VERSION_1_NEIGHBOURS = cython.declare(cython.int, 1680)  # bytes


@cython.final
@cython.no_gc
@cython.cclass
class Blend(Predictor):
    """Learns from the series and its side channels. It has no use for bins or for `maximum`."""

    name = "blend"

    _history: History
    _signals: cython.int
    _stages: cython.pointer[Stages]  # by turn
    _learned: Learned
    _guided: Guided | None
    _analogues: Analogues  # with `ahead`
    _most_error: cython.double  # that the newest sample counts for
    _handicap: cython.float  # of every expert but the last value, in the newest forecast
    _lowest: cython.double  # what the interval must reach, for a jump
    _highest: cython.double
    _calm: cython.int  # samples in a row
    _futile: cython.int
    _has_gaps: cython.bint  # whether the forecast of turn 0 has left this and the next
    _has_weighing: cython.bint
    _gaps: Slopes  # its neighbours' mean, by time scale and signal
    _weighing: WeighingScales  # last, since most samples need not fetch it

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
        self._stages = cython.cast(
            cython.pointer[Stages], self.resize(cython.NULL, 0, horizon * cython.sizeof(Stages))
        )
        self._share_weights(0)
        self._own_size -= cython.sizeof(WeighingScales)

    def __dealloc__(self) -> None:
        free(self._stages)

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
        archive.move(self._stages, self.horizon * cython.sizeof(Stages))
        if archive.version == 1:
            archive.skip(_VERSION_1_NEIGHBOURS)
        else:
            self._calm = archive.number(self._calm, 0, _STEADY_UNTIL)
            self._futile = archive.number(self._futile, 0, _SHALLOW_UNTIL)
            self._has_gaps = archive.number(self._has_gaps, 0, 1) == 1
            self._has_weighing = archive.number(self._has_weighing, 0, 1) == 1
            archive.move(self._gaps, cython.sizeof(Slopes))
            archive.move(self._weighing, cython.sizeof(WeighingScales))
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
        archive.check(min(self._learned.samples, LENGTH) == self._history.size)

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_ready(self) -> cython.bint:
        return self._stages != cython.NULL

    @cython.cfunc
    @cython.exceptval(check=False)
    def warm(self, depth: cython.int) -> cython.void:
        Predictor.warm(self, depth)
        if depth == 1:
            prefetch_all(self._stages + self.turn, cython.sizeof(Stages))
            prefetch_all(cython.cast(cython.p_void, self._history), cython.sizeof(History))
            if self._has_weighing:
                prefetch_all(self._weighing, cython.sizeof(WeighingScales))
        elif depth == 3:
            self._history.warm(not self._is_steady())

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def predict(self, value: cython.double, side: cython.p_double) -> cython.double:
        errors = cython.declare(PerExpert)
        forecast: cython.double = 0
        _vectorised_learn(self, value, errors)
        self._remember(value, side, errors)
        _vectorised_forecast(self, value, cython.address(forecast))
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
        for step in range(self.ahead if largest * unit < 10 * _DIGITS else 0):
            if values[step] != value:
                values[step] = cython.cast(cython.int, max(values[step], 0.0) * unit + 0.5) / unit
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
    def _find_jumps(self, found: cython.pointer[Findings], forecast: cython.float) -> cython.void:
        reach: cython.double = self._below + self._above
        width: cython.double = reach * (self._typical_error + self.spread)
        least: cython.float = _JUMP * forecast + _JUMP_WIDTHS * width
        # If jumps alone hold too many outcomes, the reach shrinks, and then more must agree.
        needed: cython.double = _JUMP_SHARE * SCALES * max(_SHORT_REACH / reach, 1.0)
        rise, rising = cython.declare(Votes), cython.declare(Votes)
        fall, falling = cython.declare(Votes), cython.declare(Votes)
        zero: cython.float = 0
        scale: cython.int
        k: cython.int
        for k in range(VOTES):
            rise[k] = rising[k] = fall[k] = falling[k] = zero
        for scale in range(SCALES):
            near: cython.pointer[Neighbours] = cython.address(found[0].scales[scale])
            for k in range(VOTES):
                jump: cython.float = near[0].outcome[k] - forecast
                step: cython.float = near[0].outcome[k] - near[0].before[k]
                weight: cython.float = near[0].weight[k] + _EVEN_WEIGHT
                weight = weight if fabsf(step) > least else zero
                up: cython.float = weight if jump > least else zero
                down: cython.float = weight if jump < -least else zero
                rise[k], rising[k] = rise[k] + up * jump, rising[k] + up
                fall[k], falling[k] = fall[k] + down * jump, falling[k] + down
        if total(rising) > needed:
            self._highest = forecast + _JUMP_REACH * total(rise) / total(rising)
        if total(falling) > needed:
            self._lowest = forecast + _JUMP_REACH * total(fall) / total(falling)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _forecast(self, value: cython.double, stages: cython.pointer[Stages]) -> cython.double:
        own = cython.declare(Findings)
        found: cython.pointer[Findings] = cython.address(own)
        if self.ahead:
            found = cython.address(self._analogues.findings)
        found[0].count, found[0].wants_candidates = 0, self.ahead > 0
        if not self._is_steady():
            self._history.search(self._learned.weights, self._futile < _SHALLOW_AFTER, found)
        elif self._history.surprise > _SURPRISE:
            self._history.search(self._learned.weights, True, found)
        stages[0].last = value
        self._lowest, self._highest, self._handicap = INFINITY, 0, 0
        if found[0].count and self._learned.error:  # or no forecast has been scored yet
            self._consult(found, stages)
            self._combine(found, stages)
        else:
            found[0].count = 0
            self._do_without_neighbours(stages)
        if not self.turn:
            self._keep_for_learning(found)
        gain: cython.double = self._learned.gain
        trust: cython.double = gain / sqrt(self._learned.gain_squared) - _PROOF if gain > 0 else 0
        if trust > 0 and stages[0].corrected != value:
            value = _rounded(value + min(trust, 1.0) * (stages[0].corrected - value))
        if found[0].count:
            self._find_jumps(found, value)
        return value

    @cython.cfunc
    @cython.exceptval(check=False)
    def _is_steady(self) -> cython.bint:
        return self._calm > _STEADY_AFTER

    @cython.cfunc
    @cython.exceptval(check=False)
    def _do_without_neighbours(self, stages: cython.pointer[Stages]) -> cython.void:
        """The better of the two simple experts speaks for the rest."""
        simple: cython.double = stages[0].last
        if self._learned.losses[_SMOOTH] < self._learned.losses[_LAST]:
            simple = self._learned.smooth
        i: cython.int
        for i in range(EXPERTS):
            stages[0].experts[i] = simple
        stages[0].experts[_LAST], stages[0].experts[_SMOOTH] = stages[0].last, self._learned.smooth
        stages[0].consensus = stages[0].corrected = simple
        self.spread = self._learned.error

    @cython.cfunc
    @cython.exceptval(check=False)
    def _consult(
        self, found: cython.pointer[Findings], stages: cython.pointer[Stages]
    ) -> cython.void:
        """Ask each expert."""
        votes = cython.declare(Votes)
        near: cython.pointer[Neighbours]
        scale: cython.int
        i: cython.int
        k: cython.int
        for scale in range(SCALES):
            near = cython.address(found[0].scales[scale])
            for k in range(VOTES):
                votes[k] = near[0].outcome[k]
            for i in range(self._signals):
                slope: cython.float = self._learned.slopes[scale][i] * self._learned.error
                for k in range(VOTES):
                    votes[k] += slope * near[0].gap[i][k]
            stages[0].experts[scale] = _midmean(votes, near[0].weight)
        near = cython.address(found[0].scales[0])
        stages[0].experts[_PLAIN] = _mean(near[0].outcome, near[0].weight)
        near = cython.address(found[0].scales[_STEP_SCALE])
        for k in range(VOTES):
            votes[k] = near[0].outcome[k] - near[0].before[k]
        stages[0].experts[_STEP] = self.outcome + _dot(votes, near[0].weight)
        stages[0].experts[_LAST] = stages[0].last
        stages[0].experts[_SMOOTH] = self._learned.smooth

    @cython.cfunc
    @cython.exceptval(check=False)
    def _combine(
        self, found: cython.pointer[Findings], stages: cython.pointer[Stages]
    ) -> cython.void:
        """Find the experts' consensus, and correct it."""
        losses, weights = cython.declare(PerExpert), cython.declare(PerExpert)
        best: cython.float = self._expect_losses(found, stages[0].last, losses)
        i: cython.int
        for i in range(EXPERTS):
            merit: cython.float = max(best / losses[i], _LEAST_MERIT)
            merit *= merit
            merit *= merit
            weights[i] = merit * merit
        stages[0].consensus = _mean(stages[0].experts, weights)

        self._deviations(stages, weights)
        shift: cython.double = _dot(self._learned.tilt, weights) * self._learned.error
        shift = min(max(shift, -self.spread), self.spread)
        stages[0].corrected = max(stages[0].consensus + shift, 0.0)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _expect_losses(
        self, found: cython.pointer[Findings], value: cython.double, losses: cython.p_float
    ) -> cython.float:
        """How badly each expert may do this time. Returns the least, and sets `spread`."""
        # At a level that is new, the past is a poor guide, and only the last value is not misled.
        self._handicap = min(
            _NOVELTY_COST * found[0].novelty * value, _MOST_HANDICAP * self._learned.error
        )
        best: cython.float = INFINITY
        spread: cython.float = INFINITY
        i: cython.int
        for i in range(EXPERTS):
            losses[i] = self._learned.losses[i] + _NEARBY_WEIGHT * found[0].errors[i]
            losses[i] += 0 if i == _LAST else self._handicap
            best, spread = min(best, losses[i]), min(spread, found[0].errors[i])
        self.spread = spread
        return best

    @cython.cfunc
    @cython.exceptval(check=False)
    def _keep_for_learning(self, found: cython.pointer[Findings]) -> cython.void:
        """What `_fit_slopes` and, now and then, `_fit_weights` will need with the outcome."""
        self._has_gaps = found[0].count > 0
        self._has_weighing = self._has_gaps and not self.samples % self._weighing_interval()
        scale: cython.int
        i: cython.int
        for scale in range(SCALES if self._has_gaps else 0):
            near: cython.pointer[Neighbours] = cython.address(found[0].scales[scale])
            for i in range(self._signals):
                self._gaps[scale][i] = _dot(near[0].gap[i], near[0].weight)
        for scale in range(WEIGHING_SCALES if self._has_weighing else 0):
            unused: cython.int = (SIGNALS - self._signals) * cython.sizeof(Votes)
            size: cython.int = cython.sizeof(Neighbours) - unused
            memcpy(self._weighing + scale, found[0].scales + scale, size)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _weighing_interval(self) -> cython.int:
        """In forecasts that are learned from. At a longer horizon those are few as it is."""
        return _WEIGHING_INTERVAL if self.horizon == 1 else 1

    @cython.cfunc
    @cython.exceptval(check=False)
    def _deviations(self, stages: cython.pointer[Stages], out: cython.p_float) -> cython.void:
        """How far each expert stood from the consensus."""
        i: cython.int
        consensus: cython.float = stages[0].consensus
        unit: cython.float = self._learned.error
        for i in range(EXPERTS):
            deviation: cython.float = (stages[0].experts[i] - consensus) / unit
            out[i] = min(max(deviation, -_MOST_DEVIATION), _MOST_DEVIATION)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _learn(self, value: cython.double, errors: cython.p_float) -> cython.void:
        """Settle the forecast that is due. Sets each expert's error."""
        stages: cython.pointer[Stages] = self._stages + self.turn
        self._choose_effort(value, stages[0].last)
        # An error counts up to `most`, so that no outlier outweighs the samples after it.
        level: cython.double = log(value + _LEAST_VALUE)
        self._learned.log_level += _LEVEL_RATE * min(level - self._learned.log_level, _LEVEL_STEP)
        most: cython.double = _MOST_ERRORS * self._learned.error + _MOST_LEVELS * exp(
            self._learned.log_level
        )
        self._most_error = most
        rate: cython.double = max(1.0 / (self.samples + 1), _SMOOTH_RATE)
        self._learned.smooth += rate * min(value + _TINY - self._learned.smooth, most)

        memset(errors, 0, cython.sizeof(PerExpert))
        if self.samples >= self.horizon:
            self._score(stages, most, errors)
            if not self.turn and self._has_gaps:  # other turns' outcomes overlap this one's
                self._fit_slopes(stages)
            if not self.turn and self._has_weighing:
                self._fit_weights()

    @cython.cfunc
    @cython.exceptval(check=False)
    def _choose_effort(self, value: cython.double, last: cython.double) -> cython.void:
        """Count for how long the series has been calm, and the search has not paid."""
        level: cython.double = self._learned.smooth + _LEAST_VALUE
        simple: cython.double = min(self._learned.losses[_LAST], self._learned.losses[_SMOOTH])
        calm: cython.bint = fabs(value - self._learned.smooth) <= _CALM * level
        gain: cython.double = 0
        scale: cython.int
        for scale in range(0 if self._is_steady() else SCALES):  # or they are not being asked
            gain = max(gain, simple - self._learned.losses[scale])
        calm &= gain <= _NEGLIGIBLE * level
        futile: cython.bint = gain <= _NEGLIGIBLE * level + _LEAST_GAIN * simple
        futile &= fabs(value - last) <= _CALM * level + _RARE_STEP * simple
        self._futile = (self._futile + 1) % _SHALLOW_UNTIL if futile else 0
        self._calm = (self._calm + 1) % _STEADY_UNTIL if calm else 0

    @cython.cfunc
    def _remember(
        self, value: cython.double, side: cython.p_double, errors: cython.p_float
    ) -> cython.void:
        signals = cython.declare(PerSignal)
        signals[0] = value
        i: cython.int
        for i in range(self.channels):
            signals[i + 1] = side[i]
        # An outlier must not come back as a forecast. A peak that recurs is believed by degrees.
        if self._learned.samples == 1:  # and so is a level that two samples start at
            self._learned.peak = max(self._learned.peak, min(self.outcome, self.forecast))
        believed: cython.double = min(
            self.outcome, _PEAK_GROWTH * self._learned.peak + self._most_error
        )
        self._learned.peak = max(believed, _PEAK_KEEP * self._learned.peak + _TINY)
        self.nbytes -= self._history.nbytes
        self._history.push(believed, errors, signals)
        self.nbytes += self._history.nbytes

    @cython.cfunc
    @cython.exceptval(check=False)
    def _score(
        self, stages: cython.pointer[Stages], most: cython.double, errors: cython.p_float
    ) -> cython.void:
        fresh: cython.double = 1.0 / (self._learned.scored + 1)  # plain means at first
        self._learned.scored += 1
        i: cython.int
        outcome: cython.float = self.outcome
        bound: cython.float = most
        rate: cython.float = max(fresh, _LOSS_RATE)
        tiny: cython.float = _TINY
        for i in range(EXPERTS):
            errors[i] = min(fabsf(outcome - stages[0].experts[i]), bound)
        for i in range(EXPERTS):
            self._learned.losses[i] += rate * (errors[i] + tiny - self._learned.losses[i])
        error: cython.double = self._miss(stages[0].consensus, most)
        self._learned.error += max(fresh, _ERROR_RATE) * (error + _TINY - self._learned.error)

        gain: cython.double = self._miss(stages[0].last, most) - self._miss(
            stages[0].corrected, most
        )
        self._learned.gain = _GAIN_KEEP * self._learned.gain + gain - _TINY
        self._learned.gain_squared = (
            _GAIN_KEEP * self._learned.gain_squared + gain * gain + _TINY * _TINY
        )

        deviations = cython.declare(PerExpert)
        self._deviations(stages, deviations)
        _descend(
            self._learned.tilt,
            deviations,
            EXPERTS,
            _TILT_RATE * self._pull(stages[0].corrected),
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
    def _fit_slopes(self, stages: cython.pointer[Stages]) -> cython.void:
        """Learn how a neighbour's gap in each signal carries over into the outcome."""
        scale: cython.int
        for scale in range(SCALES):
            pull: cython.double = self._pull(stages[0].experts[scale])
            _descend(
                self._learned.slopes[scale],
                self._gaps[scale],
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
        samples: cython.int = self._weighing_interval()
        # At longer scales the newest gap is little of the distance.
        for scale in range(WEIGHING_SCALES):
            near: cython.pointer[Neighbours] = cython.address(self._weighing[scale])
            for k in range(VOTES):
                regret[k], distance[k] = fabsf(near[0].outcome[k] - outcome), _LEAST_DISTANCE
            mean: cython.float = _dot(regret, near[0].weight)
            for i in range(self._signals):
                for k in range(VOTES):
                    distance[k] += self._learned.weights[i] * fabsf(near[0].gap[i][k])
            rate: cython.float = (
                samples * _WEIGHT_RATE / (self._learned.error + _REGRET_SHARE * mean)
            )
            for k in range(VOTES):
                regret[k] = near[0].weight[k] * (regret[k] - mean) * rate / distance[k]
            for i in range(self._signals):
                blame: cython.float = 0
                for k in range(VOTES):
                    blame += regret[k] * fabsf(near[0].gap[i][k])
                self._learned.log_weights[i] += self._learned.weights[i] * blame
        self._share_weights(samples * _WEIGHT_FADING)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _share_weights(self, fading: cython.double) -> cython.void:
        mass: cython.float = 0
        i: cython.int
        for i in range(self._signals):
            self._learned.log_weights[i] = min(
                max((1 - fading) * self._learned.log_weights[i] + _TINY, -_MOST_LOG_WEIGHT),
                _MOST_LOG_WEIGHT,
            )
            self._learned.weights[i] = exp(self._learned.log_weights[i])
            mass += self._learned.weights[i]
        for i in range(self._signals):
            self._learned.weights[i] /= mass


@cython.cfunc
@cython.exceptval(check=False)
def _vectorised_learn(blend: Blend, value: cython.double, errors: cython.p_float) -> Vectorised:
    blend._learn(value, errors)


@cython.cfunc
@cython.exceptval(check=False)
def _vectorised_forecast(blend: Blend, value: cython.double, out: cython.p_double) -> Vectorised:
    out[0] = blend._forecast(value, blend._stages + blend.turn)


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
def _dot(votes: cython.p_float, weights: cython.p_float) -> cython.float:
    products = cython.declare(Votes)
    k: cython.int
    for k in range(VOTES):
        products[k] = votes[k] * weights[k]
    return total(products)


@cython.cfunc
@cython.exceptval(check=False)
def _mean(votes: cython.p_float, weights: cython.p_float) -> cython.float:
    """Taken from the first vote, so that equal votes give exactly their value."""
    offsets = cython.declare(Votes)
    k: cython.int
    for k in range(VOTES):
        offsets[k] = votes[k] - votes[0]
    return votes[0] + _dot(offsets, weights) / total(weights)


@cython.cfunc
@cython.exceptval(check=False)
def _midmean(votes: cython.p_float, weights: cython.p_float) -> cython.float:
    """The mean of the central half of a weight of 1: robust like a median, and less noisy.

    Comparing all pairs in vectors is several times faster than sorting eight.
    """
    start, end, central = cython.declare(Votes), cython.declare(Votes), cython.declare(Votes)
    zero: cython.float = 0
    k: cython.int
    other: cython.int
    for k in range(VOTES):
        start[k] = end[k] = zero  # equal votes share one span of the weight
    for other in range(VOTES):
        vote: cython.float = votes[other]
        weight: cython.float = weights[other]
        for k in range(VOTES):
            start[k] += weight if vote < votes[k] else zero
            end[k] += weight if vote <= votes[k] else zero
    for k in range(VOTES):
        inside: cython.float = max(min(end[k], 1 - _TRIMMED) - max(start[k], _TRIMMED), zero)
        central[k] = inside * weights[k] / (end[k] - start[k] + _LEAST_SPAN)
    return _dot(votes, central) / total(central)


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
    value = min(max(_TINY, value), 1 / _TINY)
    unit: cython.double = _DIGITS
    while value * unit < _DIGITS:
        unit *= 10
    while value * unit >= 10 * _DIGITS:
        unit /= 10
    return unit
