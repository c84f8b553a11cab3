"""The policy that keeps its budget by measuring how a thread's speed follows the clock.

It starts from the assumption that nothing stalls. At random, it runs one sample at a very different
speed, and compares the work done with what was forecast. It keeps an account of the time that the
thread has lost, by a cautious estimate, and runs it faster while that is overdrawn.

Here a `share` is a speed as a share of the reference, the speed without a cap.
"""

from collections.abc import Sequence

import cython
from cython.cimports.libc.math import fabs, log

from phased.forecast import DEFAULT_PREDICTOR
from phased.forecast.metrics import STALL_CEILING
from phased.govern.baseline import Baseline
from phased.govern.policy import Sample, at_least
from phased.govern.reference import ReferenceSpeed
from phased.govern.stalls import StallEstimator

_STALL_CEILING = cython.declare(cython.double, STALL_CEILING)
_MOST_STALL = cython.declare(cython.double, 0.95)  # that the estimate may say
_CAUTION = cython.declare(cython.double, 1)  # standard errors, taken off the stall
_RANGE = cython.declare(cython.double, 2)  # and either side of it, in what is reported

# The account, in seconds of running at the budget.
_RESERVE = cython.declare(cython.double, 0.4)  # below this, less than the budget is spent
_SURPLUS = cython.declare(cython.double, 0.6)  # from this, a step lower, down to the reserve
_MOST_CREDIT = cython.declare(cython.double, 1)
_DEEPEST_STEP = cython.declare(cython.double, 3)  # budgets, that the lower step may cost

_WARM_UP = cython.declare(cython.int, 8)  # samples before the first probe
_EPISODE = cython.declare(cython.int, 5)  # samples in which a probe may yet take effect
_PROBE_DEPTH = cython.declare(cython.double, 0.35)
_LOWEST_PROBE = cython.declare(cython.double, 0.5)
_UPWARD_BELOW = cython.declare(cython.double, 0.78)  # from here, a probe lifts the cap instead
_NOTICEABLE = cython.declare(cython.double, 0.06)  # a change of share that is taken for the probe
_SETTLED = cython.declare(cython.double, 0.11)  # the last share must be this near the planned one
_LEAST_NOISE = cython.declare(cython.double, 0.01)  # of a probe's relative error
# The chance of a probe at each draw.
_LEAST_CHANCE = cython.declare(cython.double, 0.06)
_MOST_CHANCE = cython.declare(cython.double, 0.36)
_PER_ERROR = cython.declare(cython.double, 0.9)  # for the stall's standard error
_PER_RISK = cython.declare(cython.double, 0.12)  # for the slowdown, were there no stall after all
_SMALL_ERROR = cython.declare(cython.double, 0.04)  # a standard error that calls for no more probes
_CUSUM_ALERT = cython.declare(cython.double, 1.5)  # from here, at every draw
_SAFE_SHARE = cython.declare(cython.double, 0.85)  # unless the cap is as mild as this


@cython.final
@cython.cclass
class Measuring:
    # Seconds of CPU time: in all, and what the caps have cost of it, with its range.
    seconds = cython.declare(cython.double, visibility="readonly")
    lost = cython.declare(cython.double, visibility="readonly")
    least_lost = cython.declare(cython.double, visibility="readonly")
    most_lost = cython.declare(cython.double, visibility="readonly")
    _budget: cython.double
    _credit: cython.double  # seconds that the thread may yet lose
    _spending: cython.bint
    _baseline: Baseline
    _reference: ReferenceSpeed
    _stalls: StallEstimator | None
    _requested: cython.double  # the last speed asked for
    _floor: cython.double  # the lowest of the last few: anything slower is not our doing
    _floor_age: cython.int
    _planned: cython.double  # the speed without probes
    _usual: cython.double  # the share in the last sample that was not probed
    _target: cython.double  # the probe's share
    _episode: cython.int  # samples left in it
    _seen: cython.bint  # whether the probe has shown in a sample
    _used_chance: cython.double
    _probed_at: cython.double

    def __init__(self, budget: float, predictor: str = DEFAULT_PREDICTOR) -> None:
        self._budget, self._baseline, self._reference = (
            budget,
            Baseline(predictor),
            ReferenceSpeed(),
        )
        self._requested = self._floor = self._planned = self._usual = 1

    def decide(self, sample: Sample) -> float:
        reference = self._reference
        speed: cython.double = sample.speed
        reference.observe(speed, sample.seconds, sample.load)
        full: cython.double = reference.speed
        measured: cython.bint = speed > 0 and sample.ipc > 0
        floor: cython.double = _share(self._floor, full)
        share: cython.double = (
            min(speed / full, 1.0) if speed > 0 else _share(self._requested, full)
        )
        if measured:
            self._learn(sample, share)
        self._charge(sample, max(share, floor), measured)

        if reference.due and not self._episode:
            reference.calibrate()
        if self._episode:
            self._episode -= 1
            self._requested = self._planned
        if reference.calibrating:
            self._requested = 1
        elif not self._episode:
            self._requested = self._plan(sample.steps, full, measured)
            if measured and self._wants_probe(sample.chance, full):
                self._begin_probe(sample.steps, full)
        self._floor_age += 1
        if self._requested <= self._floor or self._floor_age > _EPISODE:
            self._floor, self._floor_age = self._requested, 0
        return self._requested

    @cython.cfunc
    def _learn(self, sample: Sample, share: cython.double) -> cython.void:
        """Leaves the estimator at this sample's kind of work."""
        baseline = self._baseline
        waiting: cython.double = sample.waiting
        if self._stalls is None:
            self._stalls = StallEstimator(waiting >= 0)
        stalls = self._stalls
        waiting = waiting if waiting >= 0 else 0
        pace: cython.double = sample.ipc * share  # instructions in a cycle of the reference
        moved: cython.double = share - self._usual
        probed: cython.bint = self._episode > 0 and fabs(moved) > _NOTICEABLE
        probed &= moved * (self._target - self._usual) > 0
        # How stalled cycles follow the clock is the very question, so they explain no probe.
        direct: cython.bint = sample.direct
        waiting = baseline.waiting if direct and probed else waiting
        baseline.expect(baseline.waiting if direct else waiting)
        ipc: cython.double = baseline.expected
        stalls.locate(ipc, waiting)
        if probed:
            self._measure(stalls, log(pace / ipc), moved)  # and the baseline sees what it expected
        else:
            stalls.locate(pace * _duration(stalls.mean, share), waiting)
            ipc = pace * _duration(stalls.mean, share)
            baseline.score(ipc)
            self._usual, self._episode = share, 0 if self._seen else self._episode
            self._seen = False
        baseline.advance(ipc, waiting, sample.stall, sample.forecast)

    @cython.cfunc
    def _measure(
        self, stalls: StallEstimator, outcome: cython.double, moved: cython.double
    ) -> cython.void:
        """`outcome` is the logarithm of the pace, over that expected at full speed.

        A cap acts late, so a sample may have been partly at the usual share and partly probed.
        """
        usual: cython.double = self._usual
        part: cython.double = min(moved / (self._target - usual), 1.0)
        probed: cython.double = usual + moved / part
        stall: cython.double = min(max(stalls.mean, 0.0), _MOST_STALL)
        at_usual, at_probe = _duration(stall, usual), _duration(stall, probed)
        pace: cython.double = part / at_probe + (1 - part) / at_usual
        # The baseline was itself made from samples at the usual share, with this same stall.
        slope: cython.double = part / at_probe / pace
        slope *= (1 / probed - 1) / at_probe - (1 / usual - 1) / at_usual
        noise: cython.double = self._baseline.deviation**2 + _LEAST_NOISE**2
        noise *= 2 if self._seen else 1  # its forecast rests on a sample that was made up
        result: cython.double = stall + (outcome - log(pace)) / slope
        stalls.correct(result, noise / slope**2, self.seconds - self._probed_at)
        self._seen, self._probed_at = True, self.seconds

    @cython.cfunc
    def _charge(self, sample: Sample, share: cython.double, measured: cython.bint) -> cython.void:
        seconds: cython.double = sample.seconds
        overhead: cython.double = min(sample.overhead, seconds)
        mean: cython.double = 0
        error: cython.double = 0
        if measured and self._stalls is not None:
            mean, error = self._stalls.mean, self._stalls.deviation
        work: cython.double = seconds / _duration(_cautious(mean, error), share) - overhead
        self._credit += self._budget * work - (seconds - work)
        self._credit = min(self._credit, _MOST_CREDIT * self._budget)
        self.seconds += seconds
        spent: cython.double = seconds + overhead
        self.lost += spent - seconds / _duration(mean, share)
        self.least_lost += seconds - seconds / _duration(mean + _RANGE * error, share)
        self.most_lost += spent - seconds / _duration(mean - _RANGE * error, share)

    @cython.cfunc
    def _plan(
        self, steps: Sequence[float], full: cython.double, measured: cython.bint
    ) -> cython.double:
        stall: cython.double = 0
        if measured and self._stalls is not None:
            self._stalls.locate(self._baseline.ipc, self._baseline.waiting)
            stall = _cautious(self._stalls.mean, self._stalls.deviation)
        saved: cython.double = self._credit / self._budget if self._budget else -_RESERVE
        allowed: cython.double = self._budget * min(max(0.5 + 0.5 * saved / _RESERVE, 0.0), 1.0)
        self._planned = _step(steps, (1 - stall) / (1 - stall + allowed), full)
        # Steps are coarse, so what the one above leaves unspent is spent on the one below.
        self._spending = saved > (_RESERVE if self._spending else _SURPLUS)
        if self._spending:
            below = [step for step in steps if step < min(self._planned, full)]
            if below and _duration(stall, below[len(below) - 1] / full) <= (
                1 + _DEEPEST_STEP * self._budget
            ):
                self._planned = below[len(below) - 1]
        return self._planned

    @cython.cfunc
    def _wants_probe(self, chance: cython.double, full: cython.double) -> cython.bint:
        share: cython.double = _share(self._planned, full)
        if (
            self._stalls is None
            or chance == self._used_chance
            or self._baseline.samples < _WARM_UP
            or fabs(share - self._usual) > _SETTLED
            or (share > _UPWARD_BELOW and self._credit <= 0)
        ):
            return False
        error: cython.double = self._stalls.deviation
        probability: cython.double = _LEAST_CHANCE + _PER_RISK * (1 / share - 1 - self._budget)
        probability = min(
            probability + (_PER_ERROR * error if error > _SMALL_ERROR else 0), _MOST_CHANCE
        )
        if chance < probability or (self._stalls.cusum > _CUSUM_ALERT and share < _SAFE_SHARE):
            self._used_chance = chance
            return True
        return False

    @cython.cfunc
    def _begin_probe(self, steps: Sequence[float], full: cython.double) -> cython.void:
        share: cython.double = _share(self._planned, full)
        target: cython.double = max(share - _PROBE_DEPTH, _LOWEST_PROBE)
        speed: cython.double = _step(steps, 1 if share <= _UPWARD_BELOW else target, full)
        self._target = _share(speed, full)
        if fabs(self._target - share) > 2 * _NOTICEABLE:
            self._requested, self._episode, self._seen = speed, _EPISODE, False


@cython.cfunc
@cython.exceptval(check=False)
def _duration(stall: cython.double, share: cython.double) -> cython.double:
    """How long work takes, as a multiple of its time at full speed."""
    stall = min(max(stall, 0.0), _MOST_STALL)
    return (1 - stall) / share + stall


@cython.cfunc
@cython.exceptval(check=False)
def _cautious(mean: cython.double, error: cython.double) -> cython.double:
    return min(max(mean - _CAUTION * error, 0.0), _STALL_CEILING)


@cython.cfunc
@cython.exceptval(check=False)
def _share(speed: cython.double, full: cython.double) -> cython.double:
    return 1 if speed >= 1 else min(speed / full, 1.0)


@cython.cfunc
def _step(steps: Sequence[float], share: cython.double, full: cython.double) -> cython.double:
    """The lowest that gives this share. One that would not slow the thread is no cap at all."""
    step: cython.double = at_least(steps, share * full)
    return step if step < full else 1
