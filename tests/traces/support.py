"""A made-up machine to record, and what it did as plain lists, for comparison."""

import random

import numpy as np

from phased.batch import CPU_TIME, WALL_TIME, Batch, Thread
from phased.traces.recording import Recorder

EVENTS = (CPU_TIME, WALL_TIME, "instructions", "cycles")


class Machine:
    """Threads start, exit, exec and rename themselves. Slots and tids are soon used again."""

    def __init__(self, seed=0, slots=6):
        self.random = random.Random(seed)
        self.batch = Batch(EVENTS, 4 * slots)
        self.slots = slots
        self.lives = {}  # by slot: [thread, rows]
        self.history = []

    def tick(self):
        batch, rng = self.batch, self.random
        batch.clear()
        for slot in range(self.slots):
            if slot in self.lives and rng.random() < 0.05:
                batch.ended.append(slot)
                del self.lives[slot], batch.threads[slot]
            if rng.random() < (0.02 if slot in self.lives else 0.5):
                name = rng.choice(["app", 'a,"b"\n', "\x1b[2J", "=1+1", "名"])
                if slot not in self.lives:
                    self.lives[slot] = [None, []]
                    self.history.append(self.lives[slot])
                batch.threads[slot] = self.lives[slot][0] = Thread(7, 100 + slot, name, "app", "/x")
                batch.named.append(slot)
            for _ in range(rng.choice([0, 1, 1, 2]) if slot in self.lives else 0):
                row = [rng.uniform(1e6, 1e7), 1e7, float(rng.randrange(1, 9 * 10**7)), 3e7]
                batch.slot[batch.size], batch.cpu[batch.size] = slot, slot % 2
                batch.counts[batch.size] = row
                batch.size += 1
                self.lives[slot][1].append(row)

    def record(self, path, ticks):
        recorder = Recorder(path, self.batch)
        for _ in range(ticks):
            self.tick()
            recorder.write()
        recorder.close()
        assert (recorder.dropped, recorder.error) == (0, None)

    def expected(self):
        return [(thread, rows) for thread, rows in self.history if rows]


def series_of(trace):
    pairs = zip(trace.series, trace.rows_by_series(), strict=True)
    return [(series.thread, trace.counts[rows].tolist()) for series, rows in pairs]


def usable(trace):
    """Each series' (instructions, cycles), by name, without the gaps."""
    pairs = trace.counts[:, [trace.events.index("instructions"), trace.events.index("cycles")]]
    found = {
        series.name: [tuple(pair) for pair in pairs[rows].tolist() if not np.isnan(pair).any()]
        for series, rows in zip(trace.series, trace.rows_by_series(), strict=True)
    }
    return {name: samples for name, samples in found.items() if samples}
