"""What all threads of a program share: the states of its HMM, and their histories of phases."""

import itertools
import math
from array import array
from dataclasses import dataclass

from phased.workload.phases.emission import CodeHistogram
from phased.workload.phases.sequence import PhaseRun

WAITING = 0  # the phase of a thread that does not run
WINDOW = 45  # samples that are compared with a state at once
MAX_STATES = 32
MAX_HISTORIES = 8
MAX_RUNS = 256  # in a history

# A window belongs to a state while its distance is within a margin above the state's usual one.
_FIRST_SPREAD = 0.08
_SPREAD_RATE = 0.1
_SPREADS = 3.0
_MARGIN, _WIDEST = 0.12, 0.7


@dataclass(eq=False)
class PhaseState:
    """A phase has one state, and more if a just-in-time compiler has moved its code."""

    phase: int
    histogram: CodeHistogram
    spread: float  # the usual distance of its own windows
    founded: int = 0  # by the program's count of entries
    entered: int = 0

    def misfit(self, symbols: "array[int]") -> float:
        """Under 1 if these samples may be its own. The more there are, the closer they must be."""
        reach = min(_MARGIN + _SPREADS * self.spread, _WIDEST)
        return self.histogram.distance(symbols) / reach * math.sqrt(max(len(symbols) / WINDOW, 1))

    def note(self, distance: float) -> None:
        self.spread += _SPREAD_RATE * (max(distance, 0) - self.spread)


class ProgramPhases:
    def __init__(self) -> None:
        self.states: list[PhaseState] = []
        self.histograms: list[CodeHistogram] = []  # theirs
        self.histories: list[list[PhaseRun]] = []  # by thread, the most recently extended last
        self.entries = 0  # into any state

    def found(self, histogram: CodeHistogram, phase: int | None = None) -> PhaseState:
        """A new state, of a new phase unless one is given. It may replace the longest unused."""
        slot = len(self.states)
        if slot == MAX_STATES:
            slot = min(range(slot), key=lambda one: self.states[one].entered)
        state = PhaseState(
            phase or self.free_number(), histogram, _FIRST_SPREAD, founded=self.entries + 1
        )
        self.states[slot : slot + 1], self.histograms[slot : slot + 1] = [state], [histogram]
        return state

    def enter(self, state: PhaseState) -> None:
        self.entries += 1
        state.entered = self.entries

    def extend(self, history: list[PhaseRun], run: PhaseRun) -> None:
        history.append(run)
        del history[:-MAX_RUNS]
        if len(history) > 2:  # START and one phase teach nothing of what follows a phase
            others = [one for one in self.histories if one is not history]
            self.histories = [*others, history][-MAX_HISTORIES:]

    def free_number(self) -> int:
        taken = {state.phase for state in self.states}
        return next(number for number in itertools.count(1) if number not in taken)
