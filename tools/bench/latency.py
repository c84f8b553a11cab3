"""How soon and how often forecasts reach a subscriber on the same machine. Run as root."""

import random
import time
from collections.abc import Iterator

import numpy as np

from tools.bench.figure import Figure
from tools.loads import Load
from tools.machines import Daemon, Mosquitto, Subscriber

SECONDS = 8
FORECASTS = "phased/+/forecast/+"


def arrivals(subscriber: Subscriber, pid: int) -> list[tuple[int, int]]:
    """For each forecast of the process's second thread, when it arrived and its sample ended."""
    return [
        (message.time_ns, row["end_ns"])
        for message in subscriber.on(FORECASTS)
        for row in message.json()["threads"]
        if row["pid"] == pid != row["tid"]
    ]


def steady(broker: Mosquitto, by_pid: bool) -> Iterator[Figure]:
    mode = "--pid" if by_pid else "whole machine"
    with Load("busy", 1) as load, Subscriber(broker) as subscriber:
        began = time.time_ns()
        daemon = Daemon("--mqtt", broker.url, *(["--pid", load.pid] if by_pid else []))
        try:
            daemon.start(wait=False)
            time.sleep(2 + SECONDS)
        finally:
            daemon.close()
    arrived, ended = np.array(arrivals(subscriber, load.pid)).T
    yield Figure(
        f"{mode}: first forecast after the start", (arrived[0] - began) / 1e9, "s", at_most=1
    )
    settled = arrived > began + 2e9
    per_second = (settled.sum() - 1) / np.ptp(ended[settled]) * 1e9
    yield Figure(f"{mode}: forecasts of a busy thread", per_second, "/s", at_least=98, at_most=102)
    median, tail = np.percentile((arrived - ended)[settled] / 1e6, [50, 99])
    yield Figure(f"{mode}: age, median", median, "ms", at_most=2)
    yield Figure(f"{mode}: age, 99th percentile", tail, "ms", at_most=5)


def from_idle(broker: Mosquitto) -> Figure:
    delays = []
    with Daemon("--mqtt", broker.url), Subscriber(broker) as subscriber:
        for _ in range(10):
            time.sleep(random.uniform(0.6, 0.8))
            began = time.time_ns()
            with Load("busy", 1) as load:
                time.sleep(0.2)
            delays.append((arrivals(subscriber, load.pid)[0][0] - began) / 1e6)
    what = "idle machine: first forecast after work starts, worst of 10"
    return Figure(what, max(delays), "ms", at_most=100)


def figures() -> Iterator[Figure]:
    with Mosquitto() as broker:
        yield from steady(broker, by_pid=False)
        yield from steady(broker, by_pid=True)
        yield from_idle(broker)
