"""What is usual for one ratio of one service, and how far its recent value lies outside that.

Time passes in blocks. The recent value is the ratio over a window of the last blocks, and the usual
range is that of the earlier windows. So a program's phases, which come and go, widen its range.
"""

import bisect
import itertools
import math
from collections import Counter, deque

WINDOW = 18  # blocks
DEPARTURE = 0.15  # a drift beyond this is not learned until it is over, or has lasted
_SHORTEST = 6  # blocks: the first windows are partial, so that there is soon a usual range
_PATIENCE = 20 * WINDOW  # blocks after which a departure has become usual
_MEMORY = 480 * WINDOW  # windows at which the weights of all are halved
_TAIL = 0.02  # the share of windows that is left out at each end of the usual range
_ERRORS = 3  # standard errors by which the range is widened, which matters while it is young
_STEP = 0.01  # between levels, on a log scale


class UsualRange:
    """`floor` is added to every value, so that a change from nearly nothing is a small one."""

    def __init__(self, floor: float, levels: dict[int, int] | None = None) -> None:
        self.floor = floor
        self.recent = self.usual = self.drift = math.nan  # NaN until there are enough blocks
        self._levels: Counter[int] = Counter(levels or {})  # the earlier windows
        self._blocks: deque[tuple[float, float]] = deque(maxlen=WINDOW)
        self._pending: deque[int] = deque()  # windows that overlap the recent one, or have departed

    def add(self, above: float, below: float) -> None:
        """Take a block's sums of the ratio's two halves. `below` is positive."""
        self._blocks.append((above, below))
        if len(self._blocks) < _SHORTEST:
            return
        above, below = map(sum, zip(*self._blocks, strict=True))
        if not 0 <= above / below < math.inf:
            return
        self.recent = above / below
        level = math.log(self.recent + self.floor)
        if self._levels and len(self._blocks) == WINDOW:
            low, median, high = self._quantiles(_TAIL, 0.5, 1 - _TAIL)
            margin = _ERRORS * self._spread(level) / math.sqrt(self._levels.total() + _SHORTEST)
            self.usual = max(math.exp(median) - self.floor, 0)
            self.drift = math.expm1(level - min(max(level, low - margin), high + margin))
        self._learn(round(level / _STEP))

    def levels(self) -> dict[int, int]:
        """All that is usual so far, from which a later run can start."""
        return dict(self._levels + Counter(() if abs(self.drift) > DEPARTURE else self._pending))

    def _learn(self, level: int) -> None:
        self._pending.append(level)
        if abs(self.drift) > DEPARTURE and len(self._pending) < _PATIENCE:
            return
        while len(self._pending) >= WINDOW:
            self._levels[self._pending.popleft()] += 1
        if self._levels.total() >= _MEMORY:
            self._levels = +Counter({level: n // 2 for level, n in self._levels.items()})

    def _quantiles(self, *shares: float) -> list[float]:
        levels = sorted(self._levels)
        below = list(itertools.accumulate(self._levels[level] for level in levels))
        found = (levels[bisect.bisect_left(below, share * below[-1])] for share in shares)
        return [level * _STEP for level in found]

    def _spread(self, level: float) -> float:
        """The standard deviation of the window's blocks, on the log scale."""
        squares = sum(b * (math.log(a / b + self.floor) - level) ** 2 for a, b in self._blocks)
        return math.sqrt(squares / sum(b for _, b in self._blocks))
