"""Following an earlier run: where in it we are, and what came next there.

A particle filter tracks the position and the speed, so the runs may drift apart or go at different
speeds. Each particle has a level of its own, by which this run lies above or below the earlier
one. While the match is poor, a stretch of the run is searched at each sample for a better place.
So the cost does not depend on the run's length.
"""

import cython
from cython.cimports.libc.math import exp2f, fabsf, sqrtf
from cython.cimports.libc.string import memcpy, memmove, memset
from cython.cimports.phased.forecast.archive import Archive
from cython.cimports.phased.forecast.layout import (
    PARTICLES,
    RECENT,
    SEARCHED,
    Alignment,
    PerGuide,
    PerParticle,
    PerSearched,
    Tickets,
    Vectorised,
)
from cython.cimports.phased.forecast.track import Track

_START_SPREAD = cython.declare(cython.float, 0.5)  # samples
_SAME_SPEED = cython.declare(cython.float, 0.5)  # the share of particles that begin at speed 1
_SPEED_OCTAVES = cython.declare(cython.float, 1.2)  # either way, for the rest
# At each step a position and a speed drift a little, and now and then slip further.
_DRIFT = cython.declare(cython.float, 0.04)  # samples
_SLIP_CHANCE = cython.declare(cython.float, 0.015)
_SLIP = cython.declare(cython.float, 1)  # samples
_SPEED_DRIFT = cython.declare(cython.float, 0.001)
_SPEED_SLIP_CHANCE = cython.declare(cython.float, 0.01)
_SPEED_SLIP = cython.declare(cython.float, 0.05)
# A rate is a sample's share in a running mean.
_LEVEL_RATE = cython.declare(cython.float, 0.15)
_LEVEL_TOLERANCE = cython.declare(cython.float, 0.3)  # a difference that counts against a particle
_NOISE_RATE = cython.declare(cython.float, 0.1)
_LEAST_NOISE = cython.declare(cython.float, 0.002)
_MISMATCH_RATE = cython.declare(cython.float, 0.03)
_BETTER = cython.declare(cython.float, 0.6)  # a place must be this much nearer than ours
_LOST = cython.declare(cython.float, 0.015)  # and ours at least this far off
_NEWCOMER = cython.declare(cython.float, 0.01)  # the weight of each particle that is sent there
_TAIL = cython.declare(cython.float, 0.1)  # of the weight, on either side of the interval
_NEWCOMERS = cython.declare(cython.int, 4)
_SLOWEST, _FASTEST = cython.declare(cython.float, 0.3), cython.declare(cython.float, 3)
_FLOOR = cython.declare(cython.float, 0.02)  # of the run's mean: smaller values are all alike
_MOST_FACTOR = cython.declare(cython.float, 4)  # by which what came next is raised to our level
_SEED = cython.declare(cython.ulonglong, 0x9E3779B97F4A7C15)
_FIRST_NOISE = cython.declare(cython.float, 0.02)  # and the first mismatch
_MOST_NOISE = cython.declare(cython.int, 4)  # times the mean, that one sample's counts for
_NEWCOMER_SPREAD = cython.declare(cython.double, 0.3)  # samples
_MOST_SWEEP = cython.declare(cython.int, 1 << 20)  # in a saved state
# These keep a divisor above 0, and averages that decay clear of denormals.
_LEAST_FLOOR = cython.declare(cython.double, 1e-24)
_LEAST_MISMATCH = cython.declare(cython.double, 1e-6)
_TINY = cython.declare(cython.float, 1e-12)
_TICKETS = cython.declare(cython.int, 65536)  # the whole weight, in a quantile
_BISECTIONS = cython.declare(cython.int, 11)


class Follower:
    """Differences are relative: `2·(a − b)/(a + b)`."""

    state: Alignment
    guides: PerGuide

    def __init__(self, track: Track, horizon: int) -> None:
        self.track, self._horizon = track, horizon
        self.low = self.high = 0.0
        state: cython.pointer[Alignment] = cython.address(self.state)
        state[0].random, state[0].noise, state[0].mismatch = _SEED, _FIRST_NOISE, _FIRST_NOISE
        i: cython.int
        for i in range(PARTICLES):
            bits: cython.ulonglong = self._random()
            other: cython.float = (2 * _uniform(bits >> 48) - 1) * _SPEED_OCTAVES
            state[0].speed[i] = 1 if i < _SAME_SPEED * PARTICLES else exp2f(other)
            state[0].position[i] = _START_SPREAD * _normal(bits) - state[0].speed[i]
            state[0].weight[i] = 1.0 / PARTICLES

    def follow(self, value: cython.float) -> cython.void:
        """Take in a sample, and set `guides`, `low` and `high`. The track must not be empty."""
        _vectorised_follow(self, value)

    def _follow(self, value: cython.float) -> cython.void:
        state: cython.pointer[Alignment] = cython.address(self.state)
        floor: cython.float = _FLOOR * self.track.total / self.track.length + _LEAST_FLOOR
        then = cython.declare(PerParticle)
        memmove(state[0].recent + 1, state[0].recent, (RECENT - 1) * cython.sizeof(cython.float))
        state[0].recent[0] = value
        state[0].seen = min(state[0].seen + 1, RECENT)
        self._move()
        self._weigh(value, floor, then)
        self._forecast(value, floor, then)
        self._resample()
        if state[0].seen == RECENT:
            self._search(floor)

    def future(self, share: cython.float, out: cython.p_float, length: cython.int) -> cython.void:
        """What came next at the particle that `share` of the weight lies before, at our level."""
        state: cython.pointer[Alignment] = cython.address(self.state)
        i: cython.int = 0
        while i < PARTICLES - 1 and share > state[0].weight[i]:
            share -= state[0].weight[i]
            i += 1
        factor: cython.float = _factor(state[0].level[i])
        step: cython.int
        for step in range(length):
            out[step] = factor * self._at(state[0].position[i] + (step + 1) * state[0].speed[i])

    def transfer(self, archive: Archive) -> cython.int:
        self.track.transfer(archive)
        archive.move(cython.address(self.state), cython.sizeof(Alignment))
        return archive.check(self.track.length > 0 and 0 <= self.state.sweep < _MOST_SWEEP)

    def _move(self) -> cython.void:
        state: cython.pointer[Alignment] = cython.address(self.state)
        i: cython.int
        for i in range(PARTICLES):
            bits: cython.ulonglong = self._random()
            chance: cython.float = _uniform(bits >> 48)
            step: cython.float = _SLIP if chance < _SLIP_CHANCE else _DRIFT
            change: cython.float = _SPEED_SLIP if chance > 1 - _SPEED_SLIP_CHANCE else _SPEED_DRIFT
            speed: cython.float = state[0].speed[i]
            position: cython.float = state[0].position[i] + speed + step * _normal(bits)
            state[0].position[i] = min(max(position, -1), self.track.length)
            speed += speed * change * _normal(bits >> 24)
            state[0].speed[i] = min(max(speed, _SLOWEST), _FASTEST)

    def _weigh(self, value: cython.float, floor: cython.float, then: cython.p_float) -> cython.void:
        """By a heavy-tailed likelihood, so that no one sample decides."""
        state: cython.pointer[Alignment] = cython.address(self.state)
        misses, gaps = cython.declare(PerParticle), cython.declare(PerParticle)
        one: cython.float = 1
        per_noise: cython.float = one / state[0].noise
        per_level: cython.float = one / _LEVEL_TOLERANCE
        i: cython.int
        for i in range(PARTICLES):
            then[i] = self._at(state[0].position[i])
        for i in range(PARTICLES):
            gap: cython.float = (value - then[i]) / ((value + then[i]) / 2 + floor)
            miss: cython.float = gap - state[0].level[i]
            state[0].level[i] += _LEVEL_RATE * miss + _TINY
            misses[i], gaps[i] = fabsf(miss), fabsf(gap)
            miss, gap = miss * per_noise, gap * per_level
            state[0].weight[i] /= sqrtf((one + miss * miss) * (one + gap * gap))
            state[0].weight[i] += _TINY
        total: cython.float = 0
        noise: cython.float = 0
        mismatch: cython.float = 0
        for i in range(PARTICLES):
            total += state[0].weight[i]
            noise += state[0].weight[i] * misses[i]
            mismatch += state[0].weight[i] * gaps[i]
        for i in range(PARTICLES):
            state[0].weight[i] /= total
        noise = min(noise / total, _MOST_NOISE * state[0].noise) + _LEAST_NOISE
        state[0].noise += _NOISE_RATE * (noise - state[0].noise)
        state[0].mismatch += _MISMATCH_RATE * (
            mismatch / total + _LEAST_MISMATCH - state[0].mismatch
        )

    def _forecast(
        self, value: cython.float, floor: cython.float, then: cython.p_float
    ) -> cython.void:
        """The guides are medians: of what came next, of that at our level, and of its step."""
        state: cython.pointer[Alignment] = cython.address(self.state)
        plain, levelled = cython.declare(PerParticle), cython.declare(PerParticle)
        stepped, tickets = cython.declare(PerParticle), cython.declare(Tickets)
        i: cython.int
        for i in range(PARTICLES):
            plain[i] = self._at(state[0].position[i] + self._horizon * state[0].speed[i])
        for i in range(PARTICLES):
            levelled[i] = plain[i] * _factor(state[0].level[i])
            stepped[i] = value + (plain[i] - then[i]) * min(
                (value + floor) / (then[i] + floor), _MOST_FACTOR
            )
            tickets[i] = cython.cast(cython.int, _TICKETS * state[0].weight[i])
        self.guides[0] = _quantile(plain, tickets, 0.5)
        self.guides[1] = _quantile(levelled, tickets, 0.5)
        self.guides[2] = max(_quantile(stepped, tickets, 0.5), 0)
        self.low = max(_quantile(stepped, tickets, _TAIL), 0)
        self.high = _quantile(stepped, tickets, 1 - _TAIL)

    def _resample(self) -> cython.void:
        """Once under half of the particles carry the weight."""
        state: cython.pointer[Alignment] = cython.address(self.state)
        squares: cython.float = 0
        i: cython.int
        for i in range(PARTICLES):
            squares += state[0].weight[i] * state[0].weight[i]
        if squares * PARTICLES < 2:
            return
        old = cython.declare(Alignment)
        memcpy(cython.address(old), state, cython.sizeof(Alignment))
        reached: cython.float = old.weight[0] * PARTICLES - _uniform(self._random() >> 48)
        source: cython.int = 0
        for i in range(PARTICLES):
            while reached < i and source < PARTICLES - 1:
                source += 1
                reached += old.weight[source] * PARTICLES
            state[0].position[i], state[0].speed[i] = old.position[source], old.speed[source]
            state[0].level[i], state[0].weight[i] = old.level[source], 1.0 / PARTICLES

    def _search(self, floor: cython.float) -> cython.void:
        """By turns around the best particle, and the next stretch of the whole run."""
        state: cython.pointer[Alignment] = cython.address(self.state)
        best: cython.int = 0
        i: cython.int
        for i in range(PARTICLES):
            best = i if state[0].weight[i] > state[0].weight[best] else best
        speed: cython.float = min(state[0].speed[best], _FASTEST) if state[0].speed[best] > 0 else 1
        per_value = cython.declare(PerParticle)
        ours: cython.float = 0
        lag: cython.int
        for lag in range(RECENT):
            per_value[lag] = 1 / (RECENT * (state[0].recent[lag] + floor))
            gap: cython.float = (
                self._at(state[0].position[best] - lag * speed) - state[0].recent[lag]
            )
            ours += min(fabsf(gap) * per_value[lag], 1.0 / RECENT)
        earliest: cython.int = cython.cast(cython.int, (RECENT - 1) * speed + 0.5)
        places: cython.int = self.track.length - earliest
        if not ours > _LOST or places <= 0:
            return

        count: cython.int = min(places, SEARCHED)
        first: cython.int = cython.cast(cython.int, state[0].position[best]) - earliest - count // 2
        state[0].sweep = (state[0].sweep + 1) % (2 * ((places - 1) // SEARCHED + 1))
        if state[0].sweep % 2:
            first = state[0].sweep // 2 * SEARCHED
        first = earliest + min(max(first, 0), places - count)
        distances = cython.declare(PerSearched)
        memset(distances, 0, cython.sizeof(PerSearched))
        most: cython.float = 1.0 / RECENT
        for lag in range(RECENT):
            values: cython.p_float = self.track.values + (
                first - cython.cast(cython.int, lag * speed + 0.5)
            )
            value: cython.float = state[0].recent[lag]
            weight: cython.float = per_value[lag]
            for i in range(count):
                gap = fabsf(values[i] - value) * weight
                distances[i] += min(gap, most)
        found: cython.int = 0
        nearest: cython.float = _BETTER * (ours - _LOST)
        for i in range(count):
            if distances[i] < nearest:
                found, nearest = first + i, distances[i]
        for _ in range(_NEWCOMERS if found else 0):
            bits: cython.ulonglong = self._random()
            i = (best + 1 + (bits >> 48) % (PARTICLES - 1)) % PARTICLES
            state[0].position[i], state[0].speed[i] = (
                found + _NEWCOMER_SPREAD * _normal(bits),
                speed,
            )
            state[0].level[i], state[0].weight[i] = 0, _NEWCOMER

    def _at(self, position: cython.float) -> cython.float:
        """Samples do not begin where the earlier run's did, so one is a mix of two of those."""
        last: cython.int = self.track.length - 1
        position = min(position, last) if position > 0 else 0
        index: cython.int = cython.cast(cython.int, position)
        value: cython.float = self.track.values[index]
        return value + (position - index) * (self.track.values[min(index + 1, last)] - value)

    def _random(self) -> cython.ulonglong:
        """xorshift64: the same samples always give the same forecasts."""
        bits: cython.ulonglong = self.state.random
        bits ^= bits << 13
        bits ^= bits >> 7
        bits ^= bits << 17
        self.state.random = bits
        return bits


@cython.cfunc
@cython.exceptval(check=False)
def _vectorised_follow(follower: Follower, value: cython.float) -> Vectorised:
    follower._follow(value)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _factor(level: cython.float) -> cython.float:
    """A relative difference as a ratio."""
    two: cython.float = 2
    return min((two + level) / max(two - level, two / _MOST_FACTOR), _MOST_FACTOR)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _uniform(bits: cython.ulonglong) -> cython.float:
    """From 16 bits."""
    return cython.cast(cython.int, bits & 0xFFFF) * cython.cast(cython.float, 1.0 / 65536)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _normal(bits: cython.ulonglong) -> cython.float:
    """Near enough: the sum of three bytes."""
    total: cython.int = (bits & 0xFF) + (bits >> 8 & 0xFF) + (bits >> 16 & 0xFF)
    return (2 * total - 3 * 255) * cython.cast(cython.float, 1.0 / 256)


@cython.cfunc
@cython.exceptval(check=False)
def _quantile(values: cython.p_float, tickets: cython.p_int, share: cython.float) -> cython.float:
    """By bisection, since integer sums vectorise and sorting does not."""
    low: cython.float = values[0]
    high: cython.float = values[0]
    i: cython.int
    for i in range(PARTICLES):
        low, high = min(low, values[i]), max(high, values[i])
    wanted: cython.int = cython.cast(cython.int, share * (_TICKETS - PARTICLES // 2))
    for _ in range(_BISECTIONS):
        middle: cython.float = (low + high) / 2
        below: cython.int = 0
        for i in range(PARTICLES):
            below += tickets[i] & -cython.cast(cython.int, values[i] <= middle)
        low, high = (low, middle) if below >= wanted else (middle, high)
    return (low + high) / 2
