"""One build's side of `builds`: its own simulation of 256 CPUs, a turn for each line of input.

This file is run by another clone's Python, in that clone, so it imports that clone's code.
"""

import asyncio
import sys
from collections.abc import Callable

import numpy as np

from phased.batch import PERIOD_NS
from phased.forecast.forecaster import Forecaster
from phased.forecast.metrics import parse_metric
from tools.bench import scale


async def take_turns(counts: np.ndarray, grown: int, url: str, seconds: float) -> None:
    """`counts` is by CPU, tick and event. The first `grown` ticks are history."""
    rest = iter(counts[:, grown:])
    scale.phases = lambda rng, ticks: next(rest)
    source = scale.Simulated(len(counts), counts.shape[1] - grown)
    batch = source.batch
    while len(batch.threads) < len(counts):
        source.poll()
    cpus = {slot: one.tid - scale.FIRST_TID for slot, one in batch.threads.items()}
    slots = [slot for slot, cpu in cpus.items() if cpu >= 0]
    forecaster = Forecaster(batch, parse_metric("ipc"))
    batch.size, batch.slot[: len(slots)] = len(slots), slots
    rng = np.random.default_rng(0)
    for tick in counts[[cpus[slot] for slot in slots], :grown].swapaxes(0, 1):
        batch.counts[: len(slots), :2] = rng.uniform(0.99, 1, (len(slots), 2)) * PERIOD_NS
        batch.counts[: len(slots), 2:] = tick
        forecaster.update()
    print(forecaster.nbytes / len(slots), flush=True)
    unannounced: list[int] = []  # each turn's daemon is new, and must be told of the threads

    def poll(real: Callable[[], int] = source.poll) -> int:
        wait_ns = real()
        batch.named += unannounced
        unannounced.clear()
        return wait_ns

    source.poll = poll  # type: ignore[method-assign]
    for _ in sys.stdin:
        unannounced += batch.threads
        percent, service = await scale.serve(source, forecaster, url, seconds)
        ticks = service.pipeline.lags.sum()  # a build that falls behind must not seem the cheaper
        print(percent * seconds * 1e9 / PERIOD_NS / ticks, flush=True)


if __name__ == "__main__":
    file, grown, url, seconds = sys.argv[1:]
    asyncio.run(take_turns(np.load(file), int(grown), url, float(seconds)))
