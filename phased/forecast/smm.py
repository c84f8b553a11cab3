"""The statistical metric model (SMM): an n-gram model of bins, kept in a trie.

A pattern is a run of bins; its children are the bins that have followed it. The patterns that end
at the newest sample are the next sample's contexts, so none is ever looked up from the root.
"""

from typing import Any

import cython
from cython.cimports.libc.stdlib import calloc, free
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.phased.forecast.archive import Archive
from cython.cimports.phased.forecast.layout import (
    BINS,
    MAX_ORDER,
    STRONGEST,
    Contexts,
    Histogram,
    Pattern,
    PerBin,
    PerOrder,
    prefetch,
)
from cython.cimports.phased.forecast.predictor import BinPredictor

from phased.errors import PhasedError

ESTIMATORS = ("discount", "backoff", "add-one", "interpolation")
_DISCOUNT = cython.declare(cython.int, 0)
_BACKOFF = cython.declare(cython.int, 1)
_ADD_ONE = cython.declare(cython.int, 2)
_INTERPOLATION = cython.declare(cython.int, 3)

_D = cython.declare(cython.double, 0.75)  # the discount, as the paper names it
_UNLIMITED = cython.declare(cython.uint, 2**30)  # as a capacity or a lifetime
_LEAST_CAPACITY = 64  # patterns
_FIRST_ROOM = cython.declare(cython.uint, 32)
_LIFETIME = cython.declare(cython.uint, 2**16)  # samples, in a bounded model
_PLAUSIBLE_ROOM = 2**16  # what a saved state may ask for, however short it is
# Interpolation's weights. A rate is a sample's share in one.
_FIRST_LAMBDA = cython.declare(cython.double, 0.5)
_PRIOR_SAMPLES = cython.declare(cython.int, 10)  # that the first one counts for
_LAMBDA_RATE = cython.declare(cython.double, 0.002)
_LEAST_LAMBDA = cython.declare(cython.double, 0.001)


@cython.final
@cython.cclass
class SMM(BinPredictor):
    """Contexts of 0 to `order - 1` bins, and at most `capacity` patterns (None: no limit)."""

    name = "smm"

    _order: cython.int
    _estimator: cython.int
    _capacity: cython.uint
    _age: cython.uint
    _lifetime: cython.uint  # counts are halved at this age
    _size: cython.uint
    _room: cython.uint
    _patterns: cython.pointer[Pattern]
    _cursors: cython.p_uint  # `order` contexts per turn, by length; 0 past the first is "none"
    _contexts: cython.p_uint  # the newest sample's share of `_cursors`
    _lambdas: PerOrder
    _leader: cython.int  # the most probable bin at the last `_distribute`; -1 for a tie

    def __init__(
        self,
        maximum: float = 5.0,
        horizon: int = 1,
        channels: int = 0,
        *,
        ahead: int = 0,
        order: int = 8,
        capacity: int | None = 2048,
        estimator: str = "discount",
    ) -> None:
        BinPredictor.__init__(self, maximum, horizon, channels, ahead=ahead)
        if not 1 <= order <= MAX_ORDER:
            raise PhasedError(f"the SMM's order must be 1 to {MAX_ORDER}, not {order}.")
        if capacity is not None and not _LEAST_CAPACITY <= capacity <= _UNLIMITED:
            raise PhasedError(
                f"the SMM's capacity must be {_LEAST_CAPACITY} to 2**30, or None, not {capacity}."
            )
        if estimator not in ESTIMATORS:
            raise PhasedError(f"the SMM's estimator must be one of {', '.join(ESTIMATORS)}.")
        self._order = order
        self._estimator = ESTIMATORS.index(estimator)
        self._capacity = capacity or _UNLIMITED
        # Without ageing, yesterday's patterns would hold a bounded model against today's.
        self._lifetime = _LIFETIME if capacity else _UNLIMITED
        self._size = 1
        self._contexts = self._cursors = cython.cast(
            cython.p_uint, self.resize(cython.NULL, 0, 4 * order * horizon)
        )
        for length in range(self._order):
            self._lambdas[length] = _FIRST_LAMBDA
        self._make_room()

    def __dealloc__(self) -> None:
        free(self._patterns)
        free(self._cursors)

    def options(self) -> dict[str, Any]:
        return BinPredictor.options(self) | {
            "order": self._order,
            "capacity": None if self._lifetime == _UNLIMITED else self._capacity,
            "estimator": ESTIMATORS[self._estimator],
        }

    @cython.ccall
    @cython.exceptval(-1, check=False)
    def transfer(self, archive: Archive) -> cython.int:
        BinPredictor.transfer(self, archive)
        room: cython.uint = archive.number(self._room, self._room, self._capacity)
        self._size = archive.number(self._size, 1, room)
        archive.check(
            not archive.loading or room <= max(_FIRST_ROOM + len(archive.data), _PLAUSIBLE_ROOM)
        )
        while self._room < room:
            self._make_room()
        archive.move(cython.address(self._age), cython.sizeof(self._age))
        archive.move(self._lambdas, cython.sizeof(PerOrder))
        archive.move(self._patterns, self._size * cython.sizeof(Pattern))
        index: cython.uint
        for index in range(self._size):
            pattern: Pattern = self._patterns[index]
            archive.check(max(pattern.child, pattern.sibling) < self._size)
            archive.check(pattern.bin < BINS and pattern.length <= self._order)
        cursor: cython.int
        for cursor in range(self._order * self.horizon):
            self._cursors[cursor] = archive.number(self._cursors[cursor], 0, self._size - 1)
        self._contexts = self._cursors + ((self.turn or self.horizon) - 1) * self._order
        return 0

    def probabilities(self) -> list[float]:
        """The probability of each bin, for the forecast that was made last."""
        self.require_ready()
        mass = cython.declare(PerBin)
        unassigned = self._distribute(mass, exact=True)
        return [mass[b] + unassigned / BINS for b in range(BINS)]

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_ready(self) -> cython.bint:
        return self._patterns != cython.NULL

    @cython.cfunc
    @cython.exceptval(check=False)
    def warm(self, depth: cython.int) -> cython.void:
        BinPredictor.warm(self, depth)
        contexts: cython.p_uint = self._cursors + self.turn * self._order
        length: cython.int
        if depth == 1:
            prefetch(contexts)
        elif depth > 1:
            for length in range(self._order):
                index: cython.uint = contexts[length]
                prefetch(self._patterns + (index if depth == 2 else self._patterns[index].child))

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def predict_bin(self, newest: cython.int) -> cython.int:
        self._contexts = self._cursors + self.turn * self._order
        if self._estimator == _INTERPOLATION:
            self._fit_lambdas(newest)
        self._count(newest)
        return self._most_probable(newest)

    @cython.cfunc
    @cython.exceptval(check=False)
    def predict_bins(self, bins: cython.p_int, count: cython.int) -> cython.void:
        real: cython.p_uint = self._contexts
        imagined = cython.declare(Contexts)
        memcpy(imagined, real, self._order * cython.sizeof(cython.uint))
        self._contexts = imagined
        step: cython.int
        length: cython.int
        for step in range(1, count):
            for length in range(self._order - 2, -1, -1):
                index: cython.uint = self._first_follower(length)
                while index and self._patterns[index].bin != bins[step - 1]:
                    index = self._patterns[index].sibling
                imagined[length + 1] = index
            bins[step] = self._most_probable(bins[step - 1])
        self._contexts = real

    @cython.cfunc
    @cython.exceptval(check=False)
    def _most_probable(self, newest: cython.int) -> cython.int:
        mass = cython.declare(PerBin)
        self._distribute(mass, False)
        if self._leader >= 0:
            return self._leader
        best: cython.int = newest
        b: cython.int
        for b in range(BINS):
            if mass[b] > mass[best] or (
                mass[b] == mass[best] and abs(b - newest) < abs(best - newest)
            ):
                best = b
        return best

    @cython.cfunc
    @cython.exceptval(check=False)
    def _distribute(self, mass: cython.p_double, exact: cython.bint) -> cython.double:
        """Share probability among bins, longest context first; return what is left for all alike.

        Unless `exact`, stop as soon as what is left could not change the leader.
        """
        patterns: cython.pointer[Pattern] = self._patterns
        memset(mass, 0, cython.sizeof(PerBin))
        left: cython.double = 1
        leader: cython.int = 0
        most: cython.double = 0
        second: cython.double = 0  # the runner-up's mass
        length: cython.int
        for length in range(self._order - 1, -1, -1):
            first: cython.uint = self._first_follower(length)
            if not first:
                continue
            total: cython.uint = 0
            distinct: cython.int = 0
            index: cython.uint = first
            while index:
                total += patterns[index].count
                distinct += 1
                index = patterns[index].sibling

            discount: cython.double = _D if self._estimator == _DISCOUNT else 0
            passed_on: cython.double = self._passed_on(length, total, distinct)
            unit: cython.double = left * (1 - passed_on) / (total - discount * distinct)
            left *= passed_on
            index = first
            while index:
                b: cython.int = patterns[index].bin
                share: cython.double = mass[b] + unit * (patterns[index].count - discount)
                second = second if b == leader else max(second, min(most, share))
                leader = b if share > most else leader
                mass[b], most = share, max(most, share)
                index = patterns[index].sibling
            if self._estimator == _ADD_ONE or (not exact and most - second > left):
                break
        self._leader = leader if most > second else -1
        return left

    @cython.cfunc
    @cython.exceptval(check=False)
    def _passed_on(
        self, length: cython.int, total: cython.double, distinct: cython.int
    ) -> cython.double:
        """The share of its probability that a context does not give to its own followers."""
        if self._estimator == _DISCOUNT:
            return _D * distinct / total
        if self._estimator == _BACKOFF:
            return 0
        if self._estimator == _ADD_ONE:
            return BINS / (total + BINS)
        return 1 - self._lambdas[length]

    @cython.cfunc
    @cython.exceptval(check=False)
    def _first_follower(self, length: cython.int) -> cython.uint:
        context: cython.uint = self._contexts[length]
        return self._patterns[context].child if context or not length else 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def _fit_lambdas(self, newest: cython.int) -> cython.void:
        """One step of online expectation maximisation, on a sample that is not yet counted."""
        probability: cython.double = 1.0 / BINS
        rate: cython.double = max(1.0 / (self.samples + _PRIOR_SAMPLES), _LAMBDA_RATE)
        length: cython.int
        for length in range(self._order):
            total: cython.double = 0
            hits: cython.double = 0
            index: cython.uint = self._first_follower(length)
            while index:
                total += self._patterns[index].count
                if self._patterns[index].bin == newest:
                    hits = self._patterns[index].count
                index = self._patterns[index].sibling
            if total:
                weight: cython.double = self._lambdas[length]
                own: cython.double = weight * hits / total
                probability = own + (1 - weight) * probability
                weight += rate * (own / probability - weight)
                self._lambdas[length] = min(max(weight, _LEAST_LAMBDA), 1 - _LEAST_LAMBDA)

    @cython.cfunc
    def _count(self, newest: cython.int) -> cython.void:
        """Count `newest` after every context, and move the contexts on by it."""
        if self._size + self._order > self._room:
            self._make_room()
        length: cython.int
        for length in range(self._order - 1, -1, -1):
            index: cython.uint = self._contexts[length]
            if index or not length:
                index = self._follower(index, newest)
                self._patterns[index].count += 1
            if length + 1 < self._order:
                self._contexts[length + 1] = index
        self._age += 1
        if self._age >= self._lifetime:
            self._age = 0
            for index in range(self._size):
                self._patterns[index].count -= self._patterns[index].count // 2

    @cython.cfunc
    @cython.exceptval(check=False)
    def _follower(self, context: cython.uint, newest: cython.int) -> cython.uint:
        """The child for `newest`, made if need be, and moved to the front: bins come in runs."""
        patterns: cython.pointer[Pattern] = self._patterns
        previous: cython.uint = 0
        index: cython.uint = patterns[context].child
        while index and patterns[index].bin != newest:
            previous, index = index, patterns[index].sibling
        if not index:
            index = self._size
            self._size += 1
            patterns[index].bin = newest
            patterns[index].length = patterns[context].length + 1
        elif previous:
            patterns[previous].sibling = patterns[index].sibling
        else:
            return index
        patterns[index].sibling = patterns[context].child
        patterns[context].child = index
        return index

    @cython.cfunc
    def _make_room(self) -> cython.void:
        if self._room == self._capacity:
            self._prune(self._survival_threshold())
            self._age += self._capacity  # a crowded model ages faster
            return
        room: cython.uint = min(max(2 * self._room, _FIRST_ROOM), self._capacity)
        size: cython.Py_ssize_t = cython.sizeof(Pattern)
        self._patterns = cython.cast(
            cython.pointer[Pattern], self.resize(self._patterns, size * self._room, size * room)
        )
        self._room = room

    @cython.cfunc
    @cython.exceptval(check=False)
    def _strength(self, index: cython.uint) -> cython.uint:
        """Frequent patterns are stronger; among equals, short ones, which recur sooner."""
        count: cython.uint = min(self._patterns[index].count, cython.cast(cython.uint, STRONGEST))
        return min((count + 1) * self._order - self._patterns[index].length, STRONGEST)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _survival_threshold(self) -> cython.uint:
        """The lowest strength that at most half of the patterns reach."""
        histogram = cython.declare(Histogram)
        memset(histogram, 0, cython.sizeof(Histogram))
        index: cython.uint
        for index in range(1, self._size):
            histogram[self._strength(index)] += 1
        threshold: cython.uint = 0
        dropped: cython.uint = 0
        while dropped < self._size // 2 and threshold < STRONGEST:
            dropped += histogram[threshold]
            threshold += 1
        return threshold

    @cython.cfunc
    def _prune(self, threshold: cython.uint) -> cython.void:
        """Copy the strong patterns breadth first, which also puts siblings side by side."""
        old: cython.pointer[Pattern] = self._patterns
        new = cython.cast(cython.pointer[Pattern], calloc(self._room, cython.sizeof(Pattern)))
        moved = cython.cast(cython.p_uint, calloc(self._room, cython.sizeof(cython.uint)))
        if new == cython.NULL or moved == cython.NULL:
            free(new)
            free(moved)
            raise MemoryError
        new[0] = old[0]
        size: cython.uint = 1
        parent: cython.uint = 0
        while parent < size:
            index: cython.uint = new[parent].child
            new[parent].child = 0
            while index:
                if self._strength(index) >= threshold and size <= self._room // 2:
                    new[size] = old[index]
                    new[size].sibling = new[parent].child
                    new[parent].child = moved[index] = size
                    size += 1
                index = old[index].sibling
            parent += 1
        cursor: cython.int
        for cursor in range(self._order * self.horizon):
            self._cursors[cursor] = moved[self._cursors[cursor]]
        self._patterns, self._size = new, size
        free(old)
        free(moved)
