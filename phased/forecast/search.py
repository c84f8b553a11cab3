# GCC would unroll the loops over eight votes before it saw that each is one vector.
# distutils: extra_compile_args = --param=max-completely-peel-times=4
"""The moments in a history that were most like the present, at four time scales.

For every lag, the distance between now and that many samples ago is a fading average, so a sample
updates it in constant time. Two such averages are kept, a quick and a slow one, and the other two
time scales are mixtures. Signals and distances are 16-bit integers, in branch-free loops that the
C compiler turns into vector instructions.
"""

import cython
from cython.cimports.libc.math import fabsf
from cython.cimports.libc.string import memset
from cython.cimports.phased.forecast.layout import (
    CODES_PER_OCTAVE,
    DROP_BITS,
    EXPERTS,
    FAR,
    LANES,
    LEAST_ERROR_OCTAVE,
    MOST_DROP,
    SCALES,
    STRETCH,
    TOP_SHIFT,
    UNIT,
    VOTES,
    Distances,
    ErrorVotes,
    Findings,
    Keys,
    Lanes,
    Neighbours,
    Past,
    PerByte,
    Rankings,
    Rows,
    Stretch,
    Vectorised,
    Votes,
    prefetch,
    total,
)

# The share of a distance, in 65,536ths, that outlives a sample.
_QUICK_KEEP = cython.declare(cython.ushort, int(65536 * 0.6))
_SLOW_KEEP = cython.declare(cython.ushort, int(65536 * 0.96))
_LEAST_WEIGHT = cython.declare(cython.float, 0.05)  # a side channel with less is not compared
_LEAST_DISTANCE = cython.declare(cython.float, 4)  # added to each, where it becomes a weight
_RECENT_LAG = cython.declare(cython.float, 200)  # a neighbour this old has half of recency's bonus
_MOST_GAP = cython.declare(cython.float, 4)  # mean deviations
_NOVELTY_VOTES = cython.declare(cython.int, 3)  # the nearest, of which one must be at our level
_LN_2 = cython.declare(cython.float, 0.693)

_ERROR_OF = cython.declare(PerByte)  # by the top byte of a record's errors, after the most drop
for _byte in range(1, 256):
    _ERROR_OF[_byte] = 2.0 ** ((_byte + 0.5) / 4 + LEAST_ERROR_OCTAVE - MOST_DROP)


def find_neighbours(
    past: cython.pointer[Past], weights: cython.p_float, findings: cython.pointer[Findings]
) -> cython.void:
    """Take the newest sample into the distances, and rank the moments whose outcome is known."""
    _find(past, weights, findings)


@cython.cfunc
@cython.exceptval(check=False)
def _find(
    past: cython.pointer[Past], weights: cython.p_float, findings: cython.pointer[Findings]
) -> Vectorised:
    instant, middle = cython.declare(Distances), cython.declare(Distances)
    _compare(past, weights, instant, middle)
    rows, keys = cython.declare(Rows), cython.declare(Rankings)
    rows[0], rows[1] = cython.address(instant[0]), past[0].quick
    rows[2], rows[3] = cython.address(middle[0]), past[0].slow
    count: cython.int = min(max(past[0].size - past[0].horizon, 0), VOTES)
    scale: cython.int
    k: cython.int
    for scale in range(SCALES):
        for k in range(LANES):
            rows[scale][past[0].size + k] = FAR
        _rank(rows[scale], past[0].horizon, past[0].size, keys[scale])
        for k in range(count):
            prefetch(past[0].records + (keys[scale][k] & 0xFFFF))
            prefetch(past[0].records + ((keys[scale][k] & 0xFFFF) - past[0].horizon))
    findings[0].count = count
    if not count:
        return
    errors = cython.declare(ErrorVotes)
    memset(errors, 0, cython.sizeof(ErrorVotes))
    findings[0].novelty = 1
    for scale in range(SCALES):
        _describe(past, keys[scale], scale, findings, errors)
    for k in range(EXPERTS):
        findings[0].errors[k] = total(errors[k]) / SCALES
    if findings[0].wants_candidates:
        _list_candidates(rows, keys, findings)


@cython.cfunc
@cython.exceptval(check=False)
def _compare(
    past: cython.pointer[Past],
    weights: cython.p_float,
    instant: cython.p_short,
    middle: cython.p_short,
) -> cython.void:
    """Fold the newest sample's distance from each older one into the averages, and mix those."""
    steps, bounds, compared = cython.declare(Keys), cython.declare(Keys), cython.declare(Keys)
    count: cython.int = 0
    i: cython.int
    for i in range(past[0].signals):
        if not i or weights[i] >= _LEAST_WEIGHT:
            gain: cython.float = 16 * UNIT * weights[i] * past[0].per_deviation[i]
            steps[count] = cython.cast(cython.int, min(gain + 1, 65535)) if gain > 0 else 1
            bounds[count], compared[count] = min(65535 // steps[count], 32767), i
            count += 1
    distance = cython.declare(Stretch)
    stretch: cython.int
    for stretch in range((past[0].size + STRETCH - 1) // STRETCH):
        lag: cython.int = stretch * STRETCH
        for i in range(STRETCH):
            distance[i] = 0
        for i in range(count):
            codes: cython.p_short = past[0].codes[compared[i]]
            _add_gaps(distance, codes + lag, codes[0], steps[i], bounds[i])
        _fade(past[0].quick + lag, distance, _QUICK_KEEP)
        _fade(past[0].slow + lag, distance, _SLOW_KEEP)
        for i in range(STRETCH):
            quick: cython.ushort = past[0].quick[lag + i]
            slow: cython.ushort = past[0].slow[lag + i]
            instant[lag + i] = distance[i] - (distance[i] >> 3) + (quick >> 3)
            middle[lag + i] = quick - (quick >> 2) + (slow >> 2)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _add_gaps(
    distance: cython.p_ushort,
    codes: cython.p_short,
    now: cython.short,
    step: cython.ushort,
    most: cython.short,
) -> cython.void:
    """Add `step / 16` for each code between `now` and `codes`. No signal adds over `UNIT`."""
    lag: cython.int
    for lag in range(STRETCH):
        above: cython.short = codes[lag] - now
        below: cython.short = -above
        gap: cython.short = max(above, below)
        gap = min(gap, most)  # GCC 12 does not vectorise this nested in the line above
        scaled: cython.ushort = gap * step
        distance[lag] += scaled >> 4


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _fade(average: cython.p_short, distance: cython.p_ushort, keep: cython.ushort) -> cython.void:
    take: cython.ushort = 65535 - keep
    lag: cython.int
    for lag in range(STRETCH):
        old: cython.uint = cython.cast(cython.ushort, average[lag])
        new: cython.uint = distance[lag]
        average[lag] = (old * keep >> 16) + (new * take >> 16)


@cython.cfunc
@cython.exceptval(check=False)
def _rank(
    distances: cython.p_short, first: cython.int, size: cython.int, keys: cython.p_int
) -> cython.void:
    """Sort `distance << 16 | lag` of the nearest lags into `keys`.

    Only the best lag of each residue modulo 31 competes. A prime spreads the multiples of nearly
    any period over all residues; the 32nd lane only fills the vectors.
    """
    least, start = cython.declare(Lanes), cython.declare(Lanes)
    lane: cython.int
    for lane in range(LANES):
        least[lane], start[lane] = FAR, 0
    lag: cython.int = first
    while lag < size:
        lanes: cython.p_short = distances + lag
        here: cython.short = lag
        for lane in range(LANES):
            distance: cython.short = lanes[lane]
            nearer: cython.short = here if distance < least[lane] else 0
            start[lane] = max(start[lane], nearer)
            least[lane] = min(least[lane], distance)
        lag += LANES - 1

    unsorted, rank = cython.declare(Keys), cython.declare(Keys)
    for lane in range(LANES):
        unsorted[lane], rank[lane] = least[lane] << 16 | (start[lane] + lane), 0
    other: cython.int
    for other in range(LANES - 1):
        for lane in range(LANES):
            rank[lane] += unsorted[other] < unsorted[lane]
    for lane in range(LANES - 1):
        keys[rank[lane]] = unsorted[lane]


@cython.cfunc
@cython.exceptval(check=False)
def _describe(
    past: cython.pointer[Past],
    keys: cython.p_int,
    scale: cython.int,
    findings: cython.pointer[Findings],
    errors: cython.pointer[Votes],
) -> cython.void:
    """One time scale's neighbours. Adds their weighted errors, by expert, to `errors`."""
    count: cython.int = findings[0].count
    found: cython.pointer[Neighbours] = cython.address(findings[0].scales[scale])
    lags, packed = cython.declare(Keys), cython.declare(Keys)
    weights, units = cython.declare(Votes), cython.declare(Votes)
    most: cython.float = _MOST_GAP
    nearest: cython.float = (keys[0] >> 16) + _LEAST_DISTANCE
    k: cython.int
    for k in range(count, VOTES):  # stand-ins, with no weight
        keys[k] = keys[0]
    for k in range(VOTES):
        lags[k] = keys[k] & 0xFFFF
        nearness: cython.float = nearest / ((keys[k] >> 16) + _LEAST_DISTANCE)
        recency: cython.float = 1 + _RECENT_LAG / (_RECENT_LAG + lags[k])
        sharpness: cython.float = nearness if scale >= SCALES // 2 else 1  # long matches are surer
        weights[k] = nearness * nearness * sharpness * recency if k < count else 0
    per_weight: cython.float = 1 / total(weights)
    for k in range(VOTES):
        found[0].weight[k] = weights[k] = weights[k] * per_weight
    for k in range(VOTES):
        after: cython.int = lags[k] - past[0].horizon
        found[0].outcome[k] = past[0].records[after].outcome
        found[0].before[k] = past[0].records[lags[k]].outcome
        packed[k] = past[0].records[after].errors
        units[k] = weights[k] * _ERROR_OF[past[0].records[after].errors >> TOP_SHIFT]
    i: cython.int
    for i in range(EXPERTS):
        for k in range(VOTES):
            errors[i][k] += units[k] * (1 << (~packed[k] >> DROP_BITS * i & MOST_DROP))

    for i in range(past[0].signals):
        codes: cython.p_short = past[0].codes[i]
        for k in range(VOTES):
            found[0].gap[i][k] = codes[0] - codes[lags[k]]
    for k in range(_NOVELTY_VOTES):
        share: cython.float = fabsf(found[0].gap[0][k]) * _LN_2 / CODES_PER_OCTAVE
        findings[0].novelty = min(findings[0].novelty, share)
    for i in range(past[0].signals):
        unit: cython.float = past[0].per_deviation[i]
        for k in range(VOTES):
            found[0].gap[i][k] = min(max(found[0].gap[i][k] * unit, -most), most)


@cython.cfunc
@cython.exceptval(check=False)
def _list_candidates(
    rows: cython.pointer[cython.p_short],
    keys: cython.pointer[Keys],
    findings: cython.pointer[Findings],
) -> cython.void:
    """Every neighbour once, the longest time scale's first, with its distance at each scale."""
    count: cython.int = 0
    scale: cython.int
    k: cython.int
    other: cython.int
    for scale in range(SCALES - 1, -1, -1):
        for k in range(findings[0].count):
            lag: cython.int = keys[scale][k] & 0xFFFF
            repeats: cython.int = 0
            for other in range(count):
                repeats += findings[0].lags[other] == lag
            findings[0].lags[count] = lag
            count += not repeats
    findings[0].candidates = count
    for scale in range(SCALES):
        for k in range(count):
            findings[0].distances[scale][k] = rows[scale][findings[0].lags[k]] + _LEAST_DISTANCE
