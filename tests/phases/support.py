"""Generated programs, whose stages the tracker is not told."""

import itertools
import random

from phased.workload.phases.emission import symbol
from phased.workload.phases.program import ProgramPhases
from phased.workload.phases.tracker import PERIOD_NS, Tracker
from tools.staged.score import Stage


def code(name, lines=200, process=0):
    """Some lines of code, hot and cold. With a `process`, that one has generated them."""
    draw = random.Random(f"{name}{process}")
    file, pages = draw.getrandbits(32), draw.sample(range(1000), 1 + lines // 15)
    offsets = [draw.choice(pages) << 12 | draw.randrange(4096) for _ in range(lines)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, lines + 1)))
    return [symbol(file, offset, bool(process)) for offset in offsets], weights


class Thread:
    """Runs stages, and keeps the truth beside what its tracker said."""

    def __init__(self, program=None, seed=0, share=1):
        self.tracker = Tracker(program or ProgramPhases())
        self.stages, self.found = [], []
        self.now = 10**12
        self._draw, self._period = random.Random(seed), int(PERIOD_NS / share)

    def run(self, name, seconds, lines=200, process=0):
        start, (symbols, weights) = self.now, code(name, lines, process)
        self.now += int(seconds * 1e9)
        times = range(start, self.now, self._period)
        for first in range(0, len(times) * (name != "sleep"), 10):
            some = list(times[first : first + 10])
            drawn = self._draw.choices(symbols, cum_weights=weights, k=len(some))
            self.found += [(one, some[-1]) for one in self.tracker.add(some, drawn)]
        self.stages.append(Stage(name, start, self.now))
        return self

    @property
    def numbers(self):
        return [segment.phase for segment, _ in self.found]

    @property
    def segments(self):
        ends = [*(segment.start_ns for segment, _ in self.found[1:]), self.now]
        return [
            {
                "phase": one.phase,
                "start_ns": one.start_ns,
                "end_ns": end,
                "recognised_ns": seen,
                "forecast": one.forecast
                and {"next": one.forecast.next, "end_ns": one.start_ns + one.forecast.length_ns},
            }
            for (one, seen), end in zip(self.found, ends, strict=True)
        ]
