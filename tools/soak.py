"""Checks that the daemon's memory, descriptors and series level off. Exits with 1 if one does not.

`live` runs beside thread churn while the broker restarts; run it as root. `replay` plays a
generated recording at full speed, through a named pipe, so that a week needs no disk.
"""

import argparse
import contextlib
import itertools
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from phased.batch import CPU_TIME, PERIOD_NS, WALL_TIME, Thread
from phased.traces.frames import Tick, encode_header, encode_ticks
from tools.bench.processes import descriptors, pss_mb
from tools.bench.scale import EVENTS, phases
from tools.loads import Load
from tools.machines import Daemon, Mosquitto

COLUMNS = ("MB PSS", "descriptors", "series")
READINGS = 60
TICKS_PER_FRAME = 1000


def watch(daemon: Daemon, broker: Mosquitto, progress: Callable[[], float]) -> bool:
    """Take readings until `progress` reaches 1, and judge them."""
    readings = []
    for step in range(1, READINGS + 1):
        daemon.until(lambda step=step: progress() >= step / READINGS, timeout=3600)
        scrape = daemon.scrape()
        readings.append((pss_mb(daemon.pid), descriptors(daemon.pid), len(scrape.samples)))
        figures = (f"{n:8.1f} {name}" for n, name in zip(readings[-1], COLUMNS, strict=True))
        samples = scrape.total("phased_samples_total")
        print(f"{step / READINGS:4.0%}", *figures, f"{samples:14,.0f} samples", flush=True)
        if step % 4 == 0:
            broker.kill()
            broker.start()
    # The first third is for predictors and groups to fill up.
    _, middle, last = (np.median(third, axis=0) for third in np.split(np.array(readings), 3))
    level = last <= middle * 1.03 + 1
    for name, before, after, good in zip(COLUMNS, middle, last, level, strict=True):
        print(f"{name}: {before:.1f}, then {after:.1f}: {'level' if good else 'GROWING'}")
    return bool(level.all())


def live(minutes: float) -> bool:
    habits = ("duty", 15, "wake", 100, "churn", 20)
    with Mosquitto() as broker, Daemon("--mqtt", broker.url) as daemon, Load(*habits):
        began = time.monotonic()
        return watch(daemon, broker, lambda: (time.monotonic() - began) / (60 * minutes))


def frames() -> Iterator[bytes]:
    """Ten seconds each: one thread throughout, and each second another that lives for 50 ms."""
    rng = np.random.default_rng(0)
    slots, cpus = np.arange(2, dtype=np.int32), np.zeros(2, np.int32)
    for first in itertools.count(0, TICKS_PER_FRAME):
        counts = np.full((TICKS_PER_FRAME + 1, 2 + len(EVENTS)), float(PERIOD_NS))
        counts[:, 2:] = phases(rng, len(counts)).round()
        ticks = []
        for row, tick in enumerate(range(first, first + TICKS_PER_FRAME)):
            second, within = divmod(tick, 100)
            changes: list[tuple[int, Thread | None]] = []
            if tick == 0:
                changes.append((0, Thread(1, 1, "steady", "steady")))
            if within == 0:
                pid, name = 2 + second % 32000, f"job{second}"
                changes.append((1, Thread(pid, pid, name, name)))
            elif within == 5:
                changes.append((1, None))
            n = 2 if within < 5 else 1
            columns = (bytes(8 * n), slots[:n].tobytes(), cpus[:n].tobytes())
            data = counts[row : row + n].tobytes()
            ticks.append(Tick(tick * PERIOD_NS, n, tick == 0, changes, *columns, data))
        yield encode_ticks(ticks)


def replay(days: float) -> bool:
    needed, written = days * 86400 * 100 / TICKS_PER_FRAME, [0]

    def feed(pipe: Path) -> None:
        with contextlib.suppress(BrokenPipeError), pipe.open("wb", buffering=0) as file:
            file.write(encode_header((CPU_TIME, WALL_TIME, *EVENTS)))
            for frame in frames():
                file.write(frame)
                written[0] += 1

    with tempfile.TemporaryDirectory() as folder, Mosquitto() as broker:
        os.mkfifo(pipe := Path(folder, "week.rec"))
        threading.Thread(target=feed, args=(pipe,), daemon=True).start()
        with Daemon("--replay", pipe, "--speed", 0, "--mqtt", broker.url) as daemon:
            return watch(daemon, broker, lambda: written[0] / needed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tools.soak", description=__doc__)
    kinds = parser.add_subparsers(dest="kind", required=True)
    kinds.add_parser("live").add_argument("--minutes", type=float, default=30)
    kinds.add_parser("replay").add_argument("--days", type=float, default=7)
    options = parser.parse_args()
    sys.exit(not (live(options.minutes) if options.kind == "live" else replay(options.days)))
