"""`--series cpu`: whether a CPU's forecast rises before a periodic task wakes on it."""

import os
import subprocess
import sys
from collections.abc import Iterator

import numpy as np

from tools import machines
from tools.bench.figure import Figure

# Runs 50 ms and sleeps 150 ms. Prints when, and on which CPU, it woke.
_TASK = """
import sys, time
for _ in range(int(sys.argv[1])):
    woke = time.time_ns()
    print(woke, open("/proc/self/stat").read().split()[38])
    while time.time_ns() - woke < 5e7: pass
    time.sleep(0.15)
"""
_RISEN = 0.5  # of the CPU


def figures() -> Iterator[Figure]:
    for pinned in (True, False):
        risen, false = foreseen(100, pinned)
        what = f"wake-ups foreseen, {'on one CPU' if pinned else 'free to move'}"
        yield Figure(what, 100 * risen, "%", "from the first of 100", at_least=80)
        yield Figure("  sleeps with a raised forecast in their middle", 100 * false, "%")


def foreseen(wakeups: int, pinned: bool) -> tuple[float, float]:
    """The shares of wake-ups with a raised forecast at a subscriber: by then, and 75 ms before."""
    pin = ["taskset", "-c", str(max(os.sched_getaffinity(0)))] * pinned
    with (
        machines.Mosquitto() as broker,
        machines.Subscriber(broker, "phased/+/cpu/utilization") as subscriber,
        machines.Daemon("--mqtt", broker.url, "--series", "cpu", "--no-classify"),
    ):
        subscriber.wait()
        lines = subprocess.check_output([*pin, sys.executable, "-c", _TASK, str(wakeups)])
        messages = list(subscriber.messages)
    arrivals = [message.time_ns for message in messages]

    def risen(time_ns: int, cpu: int) -> bool:
        rows = messages[np.searchsorted(arrivals, time_ns) - 1].json()["cpus"]
        return bool([row for row in rows if row["cpu"] == cpu][-1]["forecast"] > _RISEN)

    woke = [[int(word) for word in line.split()] for line in lines.splitlines()]
    shares = [np.mean([risen(at - lead, cpu) for at, cpu in woke]) for lead in (0, 75_000_000)]
    return float(shares[0]), float(shares[1])
