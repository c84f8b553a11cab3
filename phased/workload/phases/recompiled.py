"""Keeps a phase's number when a just-in-time compiler moves its code.

Generated code lies elsewhere in each run, and moves whenever it is compiled again, so the tracker
founds a new state for it. What is not generated, and the order of phases, tell whose copy it is.
"""

from array import array

from phased.workload.phases.emission import CodeHistogram, portable
from phased.workload.phases.program import PhaseState, ProgramPhases

_SOME, _MOST = 0.03, 0.7  # shares of generated code
_ALIKE = 0.25  # the distance between two copies, in what stays in place


class Recompilation:
    """One thread's view."""

    def __init__(self, program: ProgramPhases) -> None:
        self._program = program
        self._entered: set[int] = set()  # phases
        self._doubtful: dict[PhaseState, int] = {}  # copies, with the phase that came before each
        self._present: PhaseState | None = None

    def found(self, histogram: CodeHistogram, expected: list[int]) -> PhaseState:
        """A new state. `expected` are the phases that the thread should be in, likeliest first."""
        alike = self._alike(histogram)
        phase = next((one for one in expected if one in alike), None)
        if phase is None and histogram.generated < _MOST:
            phase = min(alike.keys() - self._entered, key=alike.__getitem__, default=None)
        state = self._program.found(histogram, phase)
        before = self._present.phase if self._present else 0
        if phase in self._entered and phase != before:
            self._doubtful = {k: v for k, v in self._doubtful.items() if k in self._program.states}
            self._doubtful[state] = before if before in alike else 0
        return state

    def enter(self, state: PhaseState) -> None:
        """Code that runs again was not replaced, so what was taken for its copy is not one."""
        for copy, before in list(self._doubtful.items()):
            if copy.phase == state.phase and copy.founded > state.founded:
                del self._doubtful[copy]
                late = copy is self._present and before  # then it was the end of the phase before
                copy.phase = late or self._program.free_number()
        self._entered.add(state.phase)
        self._present = state

    def _alike(self, histogram: CodeHistogram) -> dict[int, float]:
        """The phases of which it could be a copy, with their distances."""
        if histogram.generated < _SOME:
            return {}
        symbols = array("i", map(portable, histogram.symbols))
        distances: dict[int, float] = {}
        for state in self._program.states:
            theirs = state.histogram
            if theirs.generated >= _SOME:
                distance = CodeHistogram(array("i", map(portable, theirs.symbols))).distance(
                    symbols
                )
                if distance < _ALIKE or min(theirs.generated, histogram.generated) >= _MOST:
                    distances[state.phase] = min(distance, distances.get(state.phase, 1))
        return distances
