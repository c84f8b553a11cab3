"""A series' recent past, and the moments in it that were most like the present.

For every lag, the distance between now and that many samples ago is a fading average, so a sample
updates it in constant time. Signals and distances are 16-bit integers, in branch-free loops that
the C compiler turns into vector instructions.
"""

import cython
from cython.cimports.libc.math import exp2f, fabs, log2f
from cython.cimports.libc.stdlib import free, malloc
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.phased.forecast.archive import Archive
from cython.cimports.phased.forecast.layout import (
    EXPERTS,
    LANES,
    LENGTH,
    SCALES,
    STRETCH,
    VOTES,
    Keys,
    Lanes,
    Neighbours,
    PerByte,
    PerExpert,
    PerSignal,
    Rankings,
    Record,
    Shares,
    Stretch,
    prefetch,
)

_STEPS = cython.declare(cython.float, 512)  # codes per octave of a signal
_MOST_CODE = cython.declare(cython.int, 16383)  # so that any difference of two fits
_LEAST_DISTANCE = cython.declare(cython.float, 4)  # added to each, where it becomes a weight
_UNIT = cython.declare(cython.int, 4096)  # the distance of one mean deviation in every signal
_FAR = cython.declare(cython.short, 0x7F7F)  # the distance to a lag that is not there yet

# The share of a distance, in 65,536ths, that outlives a sample at each time scale.
_KEEP = cython.declare(Shares)
for _scale, _share in enumerate((0.15, 0.55, 0.85, 0.96)):
    _KEEP[_scale] = int(65536 * _share)

# An error's byte counts quarter octaves from 2**-40.
_ERROR_OF = cython.declare(PerByte)
for _byte in range(1, 256):
    _ERROR_OF[_byte] = 2.0 ** ((_byte + 0.5) / 4 - 40)


class History:
    """Rings that run from the newest sample, at `_head`, to older ones above it."""

    _nearest: Rankings  # of the last search: see `_rank`
    _seen: PerSignal
    _mean: PerSignal
    _deviation: PerSignal
    _per_deviation: PerSignal
    _records: cython.pointer[Record]  # and behind them in one block, a row each:
    _codes: cython.p_short  # per signal
    _distances: cython.p_short  # per time scale, by lag

    def __init__(self, signals: int, horizon: int) -> None:
        self._signals = signals
        self._horizon = horizon
        self.neighbours = 0  # at each time scale, in the last search
        self._size = self._room = self._head = 0
        self.nbytes: int = type(self).__basicsize__

    def __dealloc__(self) -> None:
        free(self._records)

    def push(
        self,
        outcome: cython.double,
        errors: cython.p_float,
        signals: cython.p_float,
        weights: cython.p_float,
    ) -> cython.int:
        """Add a sample. `weights`, which sum to 1, say how much each signal counts in distances."""
        if self._size == self._room < LENGTH:
            self._grow(min(2 * self._room, LENGTH) or LENGTH // 128)
        self._head = (self._head or self._room) - 1
        record: cython.pointer[Record] = self._records + self._head
        record[0].outcome = outcome
        i: cython.int
        for i in range(EXPERTS):
            quarters: cython.float = 4 * log2f(errors[i] * 2.0**40 + 1)
            record[0].errors[i] = (
                cython.cast(cython.uchar, quarters) if 0 <= quarters < 255 else 255
            )
        for i in range(self._signals):
            self._codes[i * self._room + self._head] = self._encode(i, signals[i])
        if self._size < self._room:
            for i in range(SCALES):
                self._row(i)[self._size] = _UNIT  # a new lag starts as a poor match
            self._size += 1
        self._compare(weights)
        return 0

    def transfer(self, archive: Archive) -> cython.int:
        """Save it, or load it into a new one."""
        room: cython.int = archive.number(self._room, self._room, LENGTH)
        if room > self._room:
            archive.check(not self._room and room >= LENGTH // 128)
            self._grow(room)
        size: cython.int = archive.number(self._size, 0, room)
        self._size = size
        self._head = archive.number(self._head, 0, max(room - 1, 0))
        archive.check(size == room or (size > 0 and self._head == room - size))
        first: cython.int = room - size  # of the places in use
        archive.move(self._seen, cython.sizeof(PerSignal))
        archive.move(self._mean, cython.sizeof(PerSignal))
        archive.move(self._deviation, cython.sizeof(PerSignal))
        archive.move(self._per_deviation, cython.sizeof(PerSignal))
        if not size:
            return 0
        archive.move(self._records + first, size * cython.sizeof(Record))
        i: cython.int
        for i in range(self._signals):
            archive.move(self._codes + (i * room + first), 2 * size)
        lag: cython.int
        most: cython.ushort = 0
        for i in range(SCALES):
            distances: cython.p_short = self._row(i)
            archive.move(distances, 2 * size)
            for lag in range(size):
                distance: cython.ushort = distances[lag]
                most = max(most, distance)
        return archive.check(most < _FAR)  # or a lag that is not there might rank first

    def warm(self) -> cython.void:
        """Prefetch where `push` begins."""
        prefetch(self._records + (self._head - 1))
        i: cython.int
        for i in range(self._signals):
            _fetch_stretch(self._codes + (i * self._room + self._head - 1))
        for i in range(SCALES):
            _fetch_stretch(self._row(i))

    def find(self, found: cython.pointer[Neighbours]) -> cython.void:
        """The neighbours at each time scale, among the moments whose outcome is known."""
        keys: cython.pointer[Keys] = cython.address(self._nearest[0])
        count: cython.int = min(max(self._size - self._horizon, 0), VOTES)
        self.neighbours = count
        scale: cython.int
        k: cython.int
        for scale in range(SCALES):
            self._rank(scale, keys[scale])
            for k in range(count):
                lag: cython.int = keys[scale][k] & 0xFFFF
                prefetch(self._records + self._place(lag))
                prefetch(self._records + self._place(lag - self._horizon))
        for scale in range(SCALES):
            self._describe(keys[scale], count, found + scale)

    def distinct_lags(self, lags: cython.p_int) -> cython.int:
        """Those that `find` found, the longest time scale's first. Returns their number."""
        count: cython.int = 0
        scale: cython.int
        k: cython.int
        other: cython.int
        for scale in range(SCALES - 1, -1, -1):
            for k in range(self.neighbours):
                lag: cython.int = self._nearest[scale][k] & 0xFFFF
                repeats: cython.int = 0
                for other in range(count):
                    repeats += lags[other] == lag
                lags[count] = lag
                count += not repeats
        return count

    def distance(self, scale: cython.int, lag: cython.int) -> cython.float:
        """Never 0."""
        return self._row(scale)[lag] + _LEAST_DISTANCE

    def future(
        self, lag: cython.int, out: cython.p_float, length: cython.int, peak: cython.float
    ) -> cython.void:
        """The samples after a past moment. Where they reach the present, they repeat."""
        step: cython.int
        for step in range(min(lag, length)):
            place: cython.int = self._place(lag - 1 - step)
            if self._horizon == 1:
                out[step] = self._records[place].outcome
            else:  # an outcome is a mean, and only the code is of the sample itself
                code: cython.short = self._codes[place]
                out[step] = min(exp2f(code / _STEPS), peak) if code > -_MOST_CODE else 0
        for step in range(lag, length):
            out[step] = out[step - lag]

    def _describe(
        self, keys: cython.p_int, count: cython.int, found: cython.pointer[Neighbours]
    ) -> cython.void:
        memset(found, 0, cython.sizeof(Neighbours))
        total: cython.float = 0
        k: cython.int
        for k in range(count):
            nearness: cython.float = ((keys[0] >> 16) + 4.0) / ((keys[k] >> 16) + 4.0)
            found[0].weight[k] = nearness * nearness * nearness
            total += found[0].weight[k]

        errors = cython.declare(PerExpert)
        memset(errors, 0, cython.sizeof(PerExpert))
        i: cython.int
        for k in range(count):
            lag: cython.int = keys[k] & 0xFFFF
            then: cython.int = self._place(lag)
            after: cython.pointer[Record] = self._records + self._place(lag - self._horizon)
            weight: cython.float = found[0].weight[k] / total
            found[0].weight[k] = weight
            found[0].outcome[k] = after[0].outcome
            found[0].before[k] = self._records[then].outcome
            for i in range(EXPERTS):
                errors[i] += weight * _ERROR_OF[after[0].errors[i]]
            for i in range(self._signals):
                codes: cython.p_short = self._codes + i * self._room
                found[0].gap[i][k] = codes[self._head] - codes[then]
        memcpy(found[0].errors, errors, cython.sizeof(PerExpert))

        found[0].novelty = _STEPS
        for k in range(min(count, 3)):
            found[0].novelty = min(found[0].novelty, fabs(found[0].gap[0][k]))
        found[0].novelty *= 0.693 / _STEPS  # ln 2

        most: cython.float = 4
        for i in range(self._signals):
            gaps: cython.p_float = found[0].gap[i]
            unit: cython.float = self._per_deviation[i]
            for k in range(VOTES):
                gaps[k] = min(max(gaps[k] * unit, -most), most)

    def _encode(self, signal: cython.int, value: cython.float) -> cython.short:
        """The signal's logarithm in 15 bits, or its previous one if it is missing."""
        if not value >= 0:
            return self._codes[signal * self._room + self._place(1)] if self._size else 0
        steps: cython.float = min(max(_STEPS * log2f(value), -_MOST_CODE), _MOST_CODE)
        code: cython.short = cython.cast(cython.short, steps)
        self._seen[signal] = min(self._seen[signal] + 1, 1000)
        # The halves stand for rounding, and keep both averages from decaying into denormals.
        self._mean[signal] += (code + 0.5 - self._mean[signal]) / self._seen[signal]
        deviation: cython.float = fabs(code + 0.5 - self._mean[signal]) + 0.5
        self._deviation[signal] += (deviation - self._deviation[signal]) / self._seen[signal]
        self._per_deviation[signal] = 1 / self._deviation[signal]
        return code

    def _compare(self, weights: cython.p_float) -> cython.void:
        """Fold the newest sample's distance from each older one into the averages."""
        steps = cython.declare(Keys)
        i: cython.int
        for i in range(self._signals):
            gain: cython.float = 16 * _UNIT * weights[i] * self._per_deviation[i]
            steps[i] = cython.cast(cython.int, min(gain + 1, 65535)) if gain > 0 else 1
        # Other threads have had the cache since the last sample. Going through all rows a stretch
        # at a time lets the next stretch arrive from memory meanwhile.
        distance = cython.declare(Stretch)
        lag: cython.int = 0
        while lag < self._size:
            place: cython.int = self._place(lag)
            count: cython.int = min(STRETCH, self._size - lag, self._room - place)
            memset(distance, 0, 2 * count)
            for i in range(self._signals):
                codes: cython.p_short = self._codes + i * self._room
                _fetch_stretch(codes + self._place(lag + count))
                _add_gaps(distance, codes + place, count, codes[self._head], steps[i])
            for i in range(SCALES):
                _fetch_stretch(self._row(i) + lag + count)
                _fade(self._row(i) + lag, distance, count, _KEEP[i])
            lag += count

    def _rank(self, scale: cython.int, keys: cython.p_int) -> cython.void:
        """Sort `distance << 16 | lag` of the nearest lags into `keys`.

        Only the best lag of each residue modulo 31 competes. A prime spreads the multiples of
        nearly any period over all residues; the 32nd lane only fills the vectors.
        """
        least = cython.declare(Lanes)
        start = cython.declare(Lanes)
        lane: cython.int
        for lane in range(LANES):
            least[lane], start[lane] = _FAR, 0
        distances: cython.p_short = self._row(scale)
        lag: cython.short
        for lag in range(self._horizon, self._size, 31):
            lanes: cython.p_short = distances + lag
            for lane in range(LANES):
                distance: cython.short = lanes[lane]
                nearer: cython.short = lag if distance < least[lane] else 0
                start[lane] = max(start[lane], nearer)
                least[lane] = min(least[lane], distance)

        unsorted = cython.declare(Keys)
        rank = cython.declare(Keys)
        for lane in range(LANES):
            unsorted[lane], rank[lane] = least[lane] << 16 | (start[lane] + lane), 0
        other: cython.int
        for other in range(31):
            for lane in range(LANES):
                rank[lane] += unsorted[other] < unsorted[lane]
        for lane in range(31):
            keys[rank[lane]] = unsorted[lane]

    def _row(self, scale: cython.int) -> cython.p_short:
        """A time scale's distances, followed by at least `LANES` of `_FAR`."""
        return self._distances + scale * (self._room + LANES)

    def _place(self, lag: cython.int) -> cython.int:
        place: cython.int = self._head + lag
        return place - self._room if place >= self._room else place

    def _grow(self, room: cython.int) -> cython.int:
        """Enlarge the rings, which are full and have never wrapped."""
        old: cython.int = self._room
        per_sample: cython.int = cython.sizeof(Record) + 2 * self._signals + 2 * SCALES
        size: cython.int = room * per_sample + 2 * SCALES * LANES
        records = cython.cast(cython.pointer[Record], malloc(size))
        if records == cython.NULL:
            raise MemoryError
        codes = cython.cast(cython.p_short, records + room)
        distances: cython.p_short = codes + self._signals * room
        memset(distances, _FAR, 2 * SCALES * (room + LANES))
        self._head = room - old
        i: cython.int
        if old:
            memcpy(records + self._head, self._records, old * cython.sizeof(Record))
            for i in range(self._signals):
                memcpy(codes + i * room + self._head, self._codes + i * old, 2 * old)
            for i in range(SCALES):
                memcpy(distances + i * (room + LANES), self._row(i), 2 * old)
        free(self._records)
        self._records, self._codes, self._distances, self._room = records, codes, distances, room
        self.nbytes += (room - old) * per_sample if old else size
        return 0


@cython.cfunc
@cython.exceptval(check=False)
def _fetch_stretch(start: cython.p_short) -> cython.void:
    """Only a hint, which may reach past the end of a row."""
    line: cython.int
    for line in range(STRETCH // 32):
        prefetch(start + 32 * line)


@cython.cfunc
@cython.exceptval(check=False)
def _add_gaps(
    distance: cython.p_ushort,
    codes: cython.p_short,
    count: cython.int,
    now: cython.short,
    step: cython.ushort,
) -> cython.void:
    """Add `step / 16` for each code between `now` and `codes`. No signal adds over `_UNIT`."""
    most: cython.short = min(65535 // step, 32767)
    lag: cython.int
    for lag in range(count):
        above: cython.short = codes[lag] - now
        below: cython.short = -above
        gap: cython.short = max(above, below)
        gap = min(gap, most)  # GCC 12 does not vectorise this nested in the line above
        scaled: cython.ushort = gap * step
        distance[lag] += scaled >> 4


@cython.cfunc
@cython.exceptval(check=False)
def _fade(
    average: cython.p_short, distance: cython.p_ushort, count: cython.int, keep: cython.ushort
) -> cython.void:
    take: cython.ushort = 65535 - keep
    lag: cython.int
    for lag in range(count):
        old: cython.uint = cython.cast(cython.ushort, average[lag])
        new: cython.uint = distance[lag]
        average[lag] = (old * keep >> 16) + (new * take >> 16)
