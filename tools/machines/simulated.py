"""CPUs that obey the caps in a cpufreq tree, and tell the daemon of their work through a pipe."""

import itertools
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np

from phased.batch import CPU_TIME, PERIOD_NS, WALL_TIME, Thread
from phased.evaluation.machine import TOP_HZ, Machine, Work
from phased.traces.frames import Tick, encode_header, encode_ticks
from tools.machines.cpufreq import Policy

EVENTS = (CPU_TIME, WALL_TIME, "instructions", "cycles", "cache-misses")


class Core:
    """A CPU with one thread. `frequency` gives the kHz that it really runs at, under the limits."""

    def __init__(
        self,
        cpu: int,
        work: Work,
        policy: Policy,
        frequency: Callable[[], float] | None = None,
        full: float = TOP_HZ / 1e3,  # kHz, without a cap
        name: str = "work",
    ) -> None:
        self.cpu, self.policy = cpu, policy
        self.thread = Thread(4_100_000 + cpu, 4_100_000 + cpu, name, name)
        self.machine = Machine(work, delay=0.002, price=1e-4)
        self.done = [0.0]  # after each sample
        self._frequency, self._full = frequency or (lambda: policy.limit), full

    def run(self) -> list[float]:
        """The next 10 ms, as counts of `EVENTS`."""
        machine, scale = self.machine, 1e3 * self._full / TOP_HZ
        machine.run(min(self._frequency() / self._full, 1))
        self.done.append(machine.done)
        counts = machine.instructions, machine.cycles, machine.misses
        return [1e9 * machine.seconds] * 2 + [scale * count for count in counts]

    @property
    def slowdown(self) -> float:
        return self.machine.now / self.machine.done - 1

    @property
    def worst_10_seconds(self) -> float:
        done = np.array(self.done)
        return float(10 / (done[1000:] - done[:-1000]).min() - 1)

    @property
    def energy_saved(self) -> float:
        return 1 - self.machine.energy / self.machine.done


class Feed(threading.Thread):
    """Runs the cores in real time, and writes a frame a tick to the new named pipe `path`.

    A tick's caps are read as it begins, so a decision acts a whole sample late.
    """

    def __init__(self, path: Path, cores: Sequence[Core], seconds: float) -> None:
        super().__init__(daemon=True)
        self._path, self._cores, self._ticks = path, cores, round(seconds * 1e9 / PERIOD_NS)
        self._stopping = threading.Event()
        os.mkfifo(path)

    def run(self) -> None:
        cores = self._cores
        cpus = np.array([core.cpu for core in cores], "<i4").tobytes()
        with suppress(BrokenPipeError), self._path.open("wb", buffering=0) as pipe:
            pipe.write(encode_header(EVENTS, [TOP_HZ] * (max(core.cpu for core in cores) + 1)))
            began = time.monotonic()
            for tick in itertools.islice(itertools.count(1), self._ticks):
                counts = np.array([core.run() for core in cores]).tobytes()
                if self._stopping.wait(began + tick * PERIOD_NS / 1e9 - time.monotonic()):
                    return
                names = [(core.cpu, core.thread) for core in cores if tick == 1]
                ends = bytes(8 * len(cores))
                frame = Tick(
                    tick * PERIOD_NS, len(cores), tick == 1, names, ends, cpus, cpus, counts
                )
                pipe.write(encode_ticks([frame]))

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self.join(1)
