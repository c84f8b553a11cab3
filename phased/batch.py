# cython: auto_pickle=True
"""The unit of work: one tick's samples, in columns that are allocated once and refilled."""

from collections.abc import Sequence
from dataclasses import dataclass

import cython
import numpy as np

PERIOD_NS = 10_000_000
BUSY_NS = 2_000_000  # of CPU time in a sample, from which a thread's program matters

# Time is counted like any other event, in nanoseconds.
CPU_TIME = "task-clock"
WALL_TIME = "wall-clock"
READY_TIME = "ready-clock"  # running, or waiting for a CPU
CLOCKS = (CPU_TIME, WALL_TIME, READY_TIME)


@dataclass(frozen=True, slots=True)
class Thread:
    """Whose samples a slot holds. Names are valid Unicode but may hold control characters."""

    pid: int
    tid: int
    comm: str
    process: str  # the name of the thread group's leader
    cgroup: str = ""
    program: str = ""  # `NAME@UID#DIGEST`, if it is known


class Batch:
    """The first `size` rows are samples, oldest first; a thread may have several.

    A source owns one batch for life, so stages bind to its columns once. Per-thread state is kept
    by slot, a small integer that is reused. A stage handles `ended`, then `named`, then the rows.
    """

    def __init__(self, events: Sequence[str], capacity: cython.Py_ssize_t) -> None:
        self.events = tuple(events)
        self.capacity = capacity
        self.size = 0
        self.slot = np.zeros(capacity, np.int32)
        self.cpu = np.zeros(capacity, np.int32)  # where the sample ended; -1 if unknown
        self.end_ns = np.zeros(capacity, np.int64)  # Unix time
        self.counts = np.zeros((capacity, len(self.events)))  # NaN is a gap, never a zero
        # From a live source, and not recorded: what has become known since the last sample.
        self.wait_ns = np.zeros(capacity, np.int64)  # ready to run, without a CPU
        self.wakeups = np.zeros(capacity, np.int64)  # the per-CPU sampler alone sees them
        self.threads: dict[int, Thread] = {}  # by slot
        self.ended: list[int] = []  # slots whose earlier history is void: exit, exec or eviction
        self.named: list[int] = []  # slots whose entry in `threads` is new or has changed

    def clear(self) -> None:
        self.size = 0
        self.ended.clear()
        self.named.clear()
