"""A series' recent past: each sample's outcome and signals, and how far each lag is from now."""

import cython
from cython.cimports.libc.math import exp2f, fabsf, log2f
from cython.cimports.libc.stdlib import calloc, free
from cython.cimports.libc.string import memcpy, memmove
from cython.cimports.phased.forecast.archive import Archive
from cython.cimports.phased.forecast.layout import (
    CODES_PER_OCTAVE,
    FAR,
    LANES,
    LENGTH,
    SCALES,
    STRETCH,
    UNIT,
    Findings,
    Past,
    PastSample,
    PerSignal,
    StoredRecords,
    prefetch,
    prefetch_all,
)
from cython.cimports.phased.forecast.records import pack_errors, store_records, take_records
from cython.cimports.phased.forecast.search import find_neighbours

_MOST_CODE = cython.declare(cython.int, 16383)  # so that any difference of two fits
_MEMORY = cython.declare(cython.float, 1000)  # samples in a signal's mean and mean deviation
_FIRST_ROOM = cython.declare(cython.int, 20)  # samples
_SLACK = cython.declare(cython.int, 64)  # samples that a full history takes between its shifts
_RECENT = cython.declare(cython.int, 4 * STRETCH)  # lags in a search that is not deep
_WARMED = cython.declare(cython.int, 256)  # bytes of a row, after which the CPU sees the stream
_ROWS = cython.declare(cython.int, 2)  # of distances; the search derives the other time scales


class History:
    """Arrays that run from the newest sample, at `_head`, to older ones above it."""

    _seen: PerSignal
    _mean: PerSignal
    _deviation: PerSignal
    _per_deviation: PerSignal
    _records: cython.pointer[PastSample]  # and behind them in one block, a row each:
    _codes: cython.p_short  # per signal
    _distances: cython.p_short  # by lag

    def __init__(self, signals: int, horizon: int) -> None:
        self._signals = signals
        self._horizon = horizon
        self.size = self._room = self._head = 0
        self.surprise = 0.0  # the newest side value furthest from its mean, in mean deviations
        self.nbytes: int = type(self).__basicsize__

    def __dealloc__(self) -> None:
        free(self._records)

    def push(
        self, outcome: cython.double, errors: cython.p_float, signals: cython.p_float
    ) -> cython.int:
        """Add a sample, with each expert's error on it."""
        if not self._head:
            self._make_room(min(max(2 * self.size, _FIRST_ROOM), LENGTH + _SLACK))
        self._head -= 1
        self._records[self._head].outcome = outcome
        self._records[self._head].errors = pack_errors(errors)
        self.surprise = 0
        i: cython.int
        for i in range(self._signals):
            self._signal(i)[0] = self._encode(i, signals[i])
        if self.size < LENGTH:
            for i in range(_ROWS):
                self._row(i)[self.size] = UNIT  # a new lag starts as a poor match
            self.size += 1
        return 0

    def search(
        self, weights: cython.p_float, deep: cython.bint, findings: cython.pointer[Findings]
    ) -> cython.void:
        """Compare the newest sample with all the rest, or unless `deep`, with the recent ones.

        `weights` are the signals', and sum to 1.
        """
        recent: cython.int = _RECENT + self._horizon // STRETCH * STRETCH
        size: cython.int = self.size if deep else min(self.size, recent)
        past = cython.declare(Past)
        past.size, past.signals, past.horizon = size, self._signals, self._horizon
        past.records = self._records + self._head
        past.per_deviation = cython.address(self._per_deviation[0])
        past.quick, past.slow = self._row(0), self._row(1)
        i: cython.int
        for i in range(self._signals):
            past.codes[i] = self._signal(i)
        find_neighbours(cython.address(past), weights, findings)
        if size < self.size:  # the search has marked its own end there
            self._forget(size, min(size + LANES, self.size) if self._forgotten else self.size)
        self._forgotten: bool = size < self.size

    def future(
        self, lag: cython.int, out: cython.p_float, length: cython.int, peak: cython.float
    ) -> cython.void:
        """The samples after a past moment. Where they reach the present, they repeat."""
        first: cython.int = self._head + lag - 1
        step: cython.int
        if self._horizon == 1:
            for step in range(min(lag, length)):
                out[step] = self._records[first - step].outcome
        else:  # an outcome is a mean, and only the code is of the sample itself
            for step in range(min(lag, length)):
                code: cython.float = self._codes[first - step]
                out[step] = min(exp2f(code / CODES_PER_OCTAVE), peak) if code > -_MOST_CODE else 0
        for step in range(lag, length):
            out[step] = out[step - lag]

    def warm(self, searching: cython.bint) -> cython.void:
        """Prefetch where `push` and `search` begin."""
        prefetch(self._records + (self._head - 1))
        i: cython.int
        for i in range(self._signals):
            prefetch_all(self._codes + (i * self._room + self._head - 1), _WARMED * searching)
        for i in range(_ROWS * searching):
            prefetch_all(self._row(i), _WARMED)

    def transfer(self, archive: Archive) -> cython.int:
        """Save it, or load it into a new one. What is stored is a ring, which may have wrapped."""
        ring: cython.int = archive.number(max(self.size, _FIRST_ROOM), 0, LENGTH)
        size: cython.int = archive.number(self.size, 0, ring)
        head: cython.int = archive.number(ring - size if size else 0, 0, max(ring - 1, 0))
        archive.check(size in (0, ring) or head == ring - size)
        archive.move(self._seen, cython.sizeof(PerSignal))
        archive.move(self._mean, cython.sizeof(PerSignal))
        archive.move(self._deviation, cython.sizeof(PerSignal))
        archive.move(self._per_deviation, cython.sizeof(PerSignal))
        if not size:
            return 0
        if archive.loading:
            archive.check(not self.size)
            self._make_room(size + _SLACK)
            self.size, self._head = size, _SLACK
        self._transfer_samples(archive, head if size == ring else 0)
        scale: cython.int
        lag: cython.int
        most: cython.ushort = 0
        for scale in range(SCALES):  # of each pair, the second is the one that counts
            distances: cython.p_short = self._row(scale * _ROWS // SCALES)
            archive.move(distances, 2 * size)
            for lag in range(size):
                distance: cython.ushort = distances[lag]
                most = max(most, distance)
        return archive.check(most < FAR)  # or a lag that is not there might rank first

    def _transfer_samples(self, archive: Archive, wrapped: cython.int) -> cython.int:
        """The oldest `wrapped` samples are stored first."""
        newer: cython.int = self.size - wrapped
        stored = cython.declare(StoredRecords)
        if not archive.loading:
            store_records(self._records + self._head, stored, self.size)
        archive.move(stored + newer, wrapped * cython.sizeof(stored[0]))
        archive.move(stored, newer * cython.sizeof(stored[0]))
        if archive.loading:
            take_records(stored, self._records + self._head, self.size)
        i: cython.int
        for i in range(self._signals):
            archive.move(self._signal(i) + newer, 2 * wrapped)
            archive.move(self._signal(i), 2 * newer)
        return 0

    def _forget(self, start: cython.int, stop: cython.int) -> cython.void:
        """These lags are not compared now, and will start afresh as poor matches."""
        row: cython.int
        lag: cython.int
        for row in range(_ROWS):
            distances: cython.p_short = self._row(row)
            for lag in range(start, stop):
                distances[lag] = UNIT

    def _encode(self, signal: cython.int, value: cython.float) -> cython.short:
        """The signal's logarithm in 15 bits, or its previous one if it is missing."""
        if not value >= 0:
            return self._signal(signal)[1] if self.size else 0
        steps: cython.float = min(max(CODES_PER_OCTAVE * log2f(value), -_MOST_CODE), _MOST_CODE)
        code: cython.short = cython.cast(cython.short, steps)
        self._seen[signal] = min(self._seen[signal] + 1, _MEMORY)
        rate: cython.float = 1 / self._seen[signal]
        # The halves stand for rounding, and keep both averages from decaying into denormals.
        half: cython.float = 0.5
        self._mean[signal] += rate * (code + half - self._mean[signal])
        deviation: cython.float = fabsf(code + half - self._mean[signal]) + half
        self._deviation[signal] += rate * (deviation - self._deviation[signal])
        self._per_deviation[signal] = 1 / self._deviation[signal]
        if signal:
            self.surprise = max(self.surprise, deviation * self._per_deviation[signal])
        return code

    def _signal(self, signal: cython.int) -> cython.p_short:
        """Its codes, by lag. The search reads on past their end, into the next row."""
        return self._codes + (signal * self._room + self._head)

    def _row(self, row: cython.int) -> cython.p_short:
        return self._distances + row * _row_length(self._room)

    def _make_room(self, room: cython.int) -> cython.int:
        """Move the samples to the top of arrays of that size, which are new unless it is theirs."""
        old_records: cython.pointer[PastSample] = self._records
        old_codes: cython.p_short = self._codes
        old_room: cython.int = self._room
        i: cython.int
        if room != old_room:
            records = cython.cast(
                cython.pointer[PastSample], calloc(_block_size(room, self._signals), 1)
            )
            if records == cython.NULL:
                raise MemoryError
            self._records, self._codes = records, cython.cast(cython.p_short, records + room)
            distances: cython.p_short = self._codes + self._signals * room
            for i in range(_ROWS if self.size else 0):
                memcpy(distances + i * _row_length(room), self._row(i), 2 * self.size)
            self._distances, self._room = distances, room
            self.nbytes += _block_size(room, self._signals)
            self.nbytes -= _block_size(old_room, self._signals) if old_room else 0
        self._head = room - self.size
        if self.size:
            memmove(self._records + self._head, old_records, self.size * cython.sizeof(PastSample))
            for i in range(self._signals):
                memmove(self._signal(i), old_codes + i * old_room, 2 * self.size)
        if room != old_room:
            free(old_records)
        return 0


@cython.cfunc
@cython.exceptval(check=False)
def _row_length(room: cython.int) -> cython.int:
    """The search writes whole stretches of distances, and a set of lanes after the last lag."""
    return (min(room, LENGTH) + STRETCH - 1) // STRETCH * STRETCH + LANES


@cython.cfunc
@cython.exceptval(check=False)
def _block_size(room: cython.int, signals: cython.int) -> cython.int:
    return room * (cython.sizeof(PastSample) + 2 * signals) + 2 * _ROWS * _row_length(room)
