"""The predictors' cost per sample, beside NLTK's n-gram model and River's SNARIMAX.

The series is made up and noisy, so that the table and the SMM fill up and must keep making room.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from nltk.lm import AbsoluteDiscountingInterpolated, Vocabulary
from numpy.typing import NDArray
from river.time_series import SNARIMAX

from phased.batch import CPU_TIME, PERIOD_NS, WALL_TIME, Batch
from phased.forecast import MAX_AHEAD, PREDICTORS, create
from phased.forecast.bins import BINS, bins_of
from phased.forecast.forecaster import Forecaster
from phased.forecast.metrics import parse_metric
from tools import example_trace
from tools.bench.figure import Figure

EVENTS = (*example_trace.EVENTS, CPU_TIME, WALL_TIME)
SAMPLES = 30_000
THREADS = 256
GROWN = 2_800  # samples after which a thread's history is full
ORDER = 8

Values = NDArray[np.float64]


def figures() -> Iterator[Figure]:
    counts = _counts()
    ipc, side = counts[:, 0] / counts[:, 1], counts[:, 2:] / counts[:, :1]
    nltk = _nltk(bins_of(ipc[:1500], ipc.max()).tolist())
    river = _microseconds(partial(_river, ipc[:5000].tolist()), 5000)
    ours = {name: _microseconds(partial(_whole, name, ipc, side), SAMPLES) for name in PREDICTORS}
    for name, cost in ours.items():
        yield Figure(f"{name}, a whole array", cost, "µs/sample")
    for ahead in (10, MAX_AHEAD):
        # By turns, because the host's noise is as large as the difference.
        jobs = [partial(_whole, "blend", ipc, side, length) for length in (0, ahead)]
        costs = [[_microseconds(job, SAMPLES, repeats=1) for job in jobs] for _ in range(5)]
        plain, longer = np.min(costs, axis=0)
        what = f"blend with a path of {ahead}, against none"
        yield Figure(what, longer / plain, "times", f"{longer:.2f} µs", at_most=2)
    for name in ("smm", "blend"):
        singly = _microseconds(partial(_singly, name, ipc.tolist(), side.tolist()), SAMPLES)
        yield Figure(f"{name}, one Python call a sample", singly, "µs/sample")
    for name, peer, cost, goal in (
        ("smm", "NLTK", nltk, 1500),
        ("blend", "NLTK", nltk, 60),
        ("blend", "River", river, 2),
    ):
        what = f"{name}, faster than {peer}"
        yield Figure(what, cost / ours[name], "times", f"{peer}: {cost:.1f} µs", at_least=goal)
    yield from _many_threads(counts)


def _counts() -> Values:
    counts = np.column_stack([example_trace.counts(SAMPLES), np.full((SAMPLES, 2), PERIOD_NS)])
    return counts * np.random.default_rng(1).lognormal(0, 0.05, counts.shape)


def _microseconds(job: Callable[[], object], samples: int, repeats: int = 3) -> float:
    """Per sample, in the best of `repeats`."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times) / samples * 1e6


def _whole(name: str, ipc: Values, side: Values, ahead: int = 0) -> None:
    create(name, maximum=ipc.max(), channels=side.shape[1], ahead=ahead).run(ipc, side)


def _singly(name: str, ipc: list[float], side: list[list[float]]) -> None:
    update = create(name, maximum=max(ipc), channels=len(side[0])).update
    for value, others in zip(ipc, side, strict=True):
        update(value, others)


def _nltk(bins: list[int]) -> float:
    words, vocabulary = list(map(str, bins)), list(map(str, range(BINS)))

    def job() -> None:
        model = AbsoluteDiscountingInterpolated(ORDER, vocabulary=Vocabulary(vocabulary))
        for end in range(1, len(words) + 1):
            recent = tuple(words[max(end - ORDER, 0) : end])
            model.counts.update([[recent[start:] for start in range(len(recent))]])
            context = recent[1 - ORDER :]
            max(vocabulary, key=partial(model.unmasked_score, context=context))

    return _microseconds(job, len(words), repeats=2)


def _river(ipc: list[float]) -> None:
    model = SNARIMAX(p=ORDER, d=0, q=0)
    for value in ipc:
        model.learn_one(value)
        model.forecast(1)


def _many_threads(counts: Values) -> Iterator[Figure]:
    """As in the daemon: each thread's state has left the core's caches before its next sample."""
    batch = Batch(EVENTS, THREADS)
    batch.size, batch.slot[:] = THREADS, np.arange(THREADS)
    forecaster = Forecaster(batch, parse_metric("ipc"))
    starts = np.arange(THREADS) * ((SAMPLES - 2 * GROWN) // THREADS)

    def tick(number: int) -> float:
        batch.counts[:] = counts[starts + number]
        return _microseconds(forecaster.update, THREADS, repeats=1)

    costs = [tick(number) for number in range(GROWN + 300)]
    what = f"all predictors, {THREADS} grown threads in turn"
    yield Figure(what, float(np.mean(costs[GROWN:])), "µs/sample")
    yield Figure("a grown thread's state", forecaster.nbytes / THREADS / 1024, "KiB", at_most=256)

    batch.ended[:] = range(THREADS)
    yield Figure("a thread that lives for one sample", min(map(tick, range(20))), "µs")
    yield Figure("its state", forecaster.nbytes / THREADS / 1024, "KiB")
