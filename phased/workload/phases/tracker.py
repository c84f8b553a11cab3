"""One thread's way through its program's phases, decided from its samples so far. No I/O.

The phases are the states of an ergodic HMM whose transition probabilities are the SMM's forecast:
a change that is expected needs a few samples, and any other a tenth of a second. Where no state
fits two windows in a row, a new one is founded.
"""

import bisect
from array import array
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from phased.workload.phases import sequence
from phased.workload.phases.emission import CodeHistogram, advance
from phased.workload.phases.program import MAX_STATES, WAITING, WINDOW, PhaseState, ProgramPhases
from phased.workload.phases.recompiled import Recompilation
from phased.workload.phases.sequence import START, PhaseRun, RunForecast

PERIOD_NS = 2_000_000  # of CPU time between samples
PAUSE_NS = 150_000_000  # without a sample, after which a thread is waiting
_EXPECTED_PAUSE_NS = 40_000_000  # the same, if that was forecast

# The least that a new phase lasts. The first must last longer, or starting up would be one.
_SHORTEST_NS, _FIRST_NS = 200_000_000, 270_000_000

# In samples.
_SPARSE_WINDOW = 24  # for a thread that gets only part of a CPU
_LONG_WINDOW = 65  # for phases that share much of their code
_STRIDE = 10  # between looks at the last two windows
_UNDECIDED = 5 * WINDOW  # the newest, which no state learns until they are surely its own
_EXPECTED_COST, _UNEXPECTED_COST = 6, 50  # of a transition, in samples that all speak for it

_ALIKE = 0.4  # two windows' distance, as a share of theirs from the present state
_DUE, _OVERDUE = 0.7, 2.0  # of a run's forecast length, between which its end is expected
# A phase that ran slow or fast, as beside a neighbour, says that the next will do so in part.
_CARRIED_OVER, _MOST_SLOWNESS = 0.5, 2.0
_BLIP_NS = 60_000_000  # a shorter run is left out of the history


class Segment(NamedTuple):
    """A stay in one phase. It lasts until the next one starts."""

    phase: int
    start_ns: int
    forecast: RunForecast | None


class Tracker:
    def __init__(self, program: ProgramPhases) -> None:
        self.program = program
        self.segment: Segment | None = None
        self._state: PhaseState | None = None  # as at the start, and after a pause
        self._history = [PhaseRun(START, 0)]  # ends in the present run, of unknown length
        self._opening = self._forecast()
        self._recompilation = Recompilation(program)
        self._symbols, self._times = array("i"), array("q")  # the undecided samples
        self._newest_ns = 0
        self._usual_ns = 0  # the present segment's length, going by the history alone
        self._slowness = 1.0  # the latest phase's length, over its usual one
        self._unchecked = 0  # samples since the last look at the windows
        self._misfits = 0  # samples since a window last fitted
        self._reset_paths()

    def add(self, times: Sequence[int], symbols: Sequence[int]) -> Iterator[Segment]:
        """Take the next few samples, and yield the segments that they reveal."""
        first, before = 0, self._newest_ns
        for at, time_ns in enumerate(times):
            if time_ns - before > _EXPECTED_PAUSE_NS or at - first == _STRIDE:
                yield from self._take(times[first:at], symbols[first:at])
                yield from self.idle_until(time_ns)
                first = at
            before = time_ns
        yield from self._take(times[first:], symbols[first:])

    def expects_change(self, now_ns: int) -> bool:
        segment = self.segment
        if not (segment and segment.forecast):
            return False
        return _DUE <= (now_ns - segment.start_ns) / (segment.forecast.length_ns + 1) < _OVERDUE

    def idle_until(self, now_ns: int) -> Iterator[Segment]:
        """There has been no sample since the last one."""
        forecast = self.segment and self.segment.forecast
        expected = forecast and forecast.next == WAITING and self.expects_change(self._newest_ns)
        pause_ns = _EXPECTED_PAUSE_NS if expected else PAUSE_NS
        if self._times and now_ns - self._newest_ns > pause_ns:
            self.interrupt()
            if self.segment:
                yield from self._begin(WAITING, self._newest_ns)

    def interrupt(self) -> None:
        """The next samples may be of any phase."""
        self._settle(len(self._times))
        self._state, self._misfits = None, 0

    def _take(self, times: Sequence[int], symbols: Sequence[int]) -> Iterator[Segment]:
        if not times:
            return
        new = array("i", symbols)
        self._times.extend(times)
        self._symbols.extend(new)
        self._newest_ns = times[-1]
        self._unchecked += len(new)
        if self._state:
            advance(self.program.histograms, self._state.histogram, new, self._leads, self._spans)
        if change := self._follow_paths() or self._check_windows():
            yield from self._enter(*change)
        elif len(self._times) >= _UNDECIDED + WINDOW:
            self._settle(WINDOW)

    def _follow_paths(self) -> tuple[PhaseState, int] | None:
        """A known state that has taken over, and the number of its samples."""
        count = len(self._times)
        if not self._state:
            state = self._best_fit(self._symbols)
            return (state, count) if state and count >= 2 * self._cost(state) else None
        if (lead := max(self._leads)) < _EXPECTED_COST:
            return None
        slot = self._leads.index(lead)
        state, span = self.program.states[slot], min(self._spans[slot], count)
        taken = lead >= self._cost(state) and state.misfit(self._symbols[-span:]) < 1
        return (state, span) if taken else None

    def _check_windows(self) -> tuple[PhaseState, int] | None:
        """The state that has taken over, maybe a new one, if the present one no longer fits."""
        if self._unchecked < _STRIDE or not (symbols := self._strange_samples()):
            return None
        present, known = self._state, self._best_fit(symbols)
        if known and known is present:
            return None
        histogram = known.histogram if known else CodeHistogram(symbols)
        span = len(symbols)
        if present:
            span = max(histogram.takes_over(present.histogram, self._symbols), span // 2)
        if not known:
            known = self._recompilation.found(histogram, self._expected(self._times[-span]))
        return known, span

    def _strange_samples(self) -> "array[int] | None":
        """The newest two windows, if they are like each other and unlike the present state."""
        present, symbols = self._state, self._symbols
        unchecked, self._unchecked = self._unchecked, 0
        if self._newest_ns - self._times[0] < (_SHORTEST_NS if self.segment else _FIRST_NS):
            return None
        recent = len(self._times) - bisect.bisect(self._times, self._newest_ns - _SHORTEST_NS)
        self._misfits += unchecked
        fitted = True
        for size in (max(_SPARSE_WINDOW, min(recent // 2, WINDOW)), _LONG_WINDOW):
            newer, older = symbols[-size:], symbols[-2 * size : -size]
            if present and present.misfit(newer) < 1:
                continue
            fitted = False
            if len(older) < size or (present and present.misfit(older) < 1):
                continue
            apart = present.histogram.distance(older + newer) if present else 1
            if CodeHistogram(older).distance(newer) < _ALIKE * apart:
                return older + newer
        if fitted:
            self._misfits = 0
        # A phase may be too restless for any two windows to be alike.
        return symbols[-self._misfits :] if self._misfits >= _UNDECIDED - WINDOW else None

    def _best_fit(self, symbols: "array[int]") -> PhaseState | None:
        fitting = (state for state in self.program.states if state.misfit(symbols) < 1)
        return min(fitting, key=lambda state: state.histogram.distance(symbols), default=None)

    def _cost(self, state: PhaseState) -> float:
        expected = self.segment.forecast if self.segment else self._opening
        probability = expected.probabilities.get(state.phase, 0) if expected else 0
        if not self._is_due(self._newest_ns):
            probability = 0
        return _UNEXPECTED_COST + probability * (_EXPECTED_COST - _UNEXPECTED_COST)

    def _is_due(self, time_ns: int) -> bool:
        if not (self.segment and self.segment.forecast):
            return True
        return time_ns - self.segment.start_ns >= _DUE * self.segment.forecast.length_ns

    def _expected(self, start_ns: int) -> list[int]:
        """The phases that should be running from then on, as far as that is sure."""
        segment, seen = self.segment, {run.phase for run in self._history}
        expected = segment.forecast if segment else None
        if not (segment and expected):  # starting up is a phase in some runs only
            first = self._opening.next if self._opening else None
            if first is None or first in seen:
                return []
            second = sequence.forecast([START, first], self.program.histories)
            return [first, second.next] if second else [first]
        # What has followed just once in this run may well be one of several successors.
        if expected.support < 2 and expected.next in seen:
            return []
        return [expected.next if self._is_due(start_ns) else segment.phase]

    def _enter(self, state: PhaseState, span: int) -> Iterator[Segment]:
        # What came before a thread's first phase, or the first after a pause, was its start.
        start_ns = self._times[-span if self._state else 0] - PERIOD_NS // 2
        self._settle(len(self._times) - span)
        self.program.enter(state)
        self._recompilation.enter(state)
        self._state, self._misfits = state, 0
        self._reset_paths()
        yield from self._begin(state.phase, start_ns)

    def _begin(self, phase: int, start_ns: int) -> Iterator[Segment]:
        history, before = self._history, self.segment
        if before:
            if phase == before.phase:
                return
            start_ns = max(start_ns, before.start_ns + 1)
            history[-1] = PhaseRun(before.phase, history[-1].length_ns + start_ns - before.start_ns)
            if before.forecast and before.forecast.next == phase and before.phase != WAITING:
                slowness = (start_ns - before.start_ns) / max(self._usual_ns, _BLIP_NS)
                self._slowness = min(max(slowness, 1 / _MOST_SLOWNESS), _MOST_SLOWNESS)
            if history[-1].length_ns < _BLIP_NS:
                blip = history.pop()
                history[-1] = PhaseRun(history[-1].phase, history[-1].length_ns + blip.length_ns)
        if phase != history[-1].phase:
            self.program.extend(history, PhaseRun(phase, 0))
        if expected := self._forecast():  # less what had passed before a blip
            self._usual_ns = max(expected.length_ns - history[-1].length_ns, 0)
            pace = 1 if phase == WAITING else self._slowness**_CARRIED_OVER
            expected = expected._replace(length_ns=int(pace * self._usual_ns))
        self.segment = Segment(phase, start_ns, expected)
        yield self.segment

    def _forecast(self) -> RunForecast | None:
        return sequence.forecast([run.phase for run in self._history], self.program.histories)

    def _settle(self, count: int) -> None:
        """The oldest undecided samples were the present state's."""
        if state := self._state:
            for first in range(0, count - WINDOW + 1, WINDOW):
                state.note(state.histogram.distance(self._symbols[first : first + WINDOW]))
            state.histogram.add(self._symbols[:count])
        del self._symbols[:count], self._times[:count]

    def _reset_paths(self) -> None:
        self._leads, self._spans = array("d", [0] * MAX_STATES), array("q", [0] * MAX_STATES)
