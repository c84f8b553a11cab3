"""Machines larger than this one: generated rings through the real decoder and all that follows."""

import asyncio
import contextlib
import gc
import mmap
import os
import subprocess
import time
from collections.abc import Iterator

import numpy as np

from phased.batch import PERIOD_NS
from phased.config.settings import Settings
from phased.daemon.sampling import Sampling
from phased.daemon.service import Service
from phased.forecast.forecaster import Forecaster
from phased.forecast.metrics import parse_metric
from phased.perf.group import Counters
from phased.perf.meter import Meter
from phased.perf.ring import Ring
from phased.publish.exposition import Page
from phased.publish.grouping import BY_COMM
from phased.publish.series import ForecastSeries
from phased.sources.cpu_decoder import Cpu, CpuDecoder
from phased.sources.live import LiveSource
from phased.sources.names import Names
from phased.system.notify import Notifier
from tools import rings
from tools.bench.figure import Figure
from tools.bench.processes import pss_mb
from tools.loads import Load
from tools.machines import Daemon, Mosquitto, program

EVENTS = ("instructions", "cycles", "cache-misses", "branch-misses")
SECONDS, HISTORY = 5, 5000  # the latter in samples: enough for every predictor to be full-grown
FIRST_TID, KWORKER = 4_000_000, 3_999_999
RING_BYTES = 1 << 19


def phases(rng: np.random.Generator, ticks: int) -> np.ndarray:
    """Counts of a thread that moves at random among eight noisy phases."""
    levels = rng.uniform([8e6, 3e7, 1e3, 1e4], [1e8, 3e7, 2e5, 2e5], (8, len(EVENTS)))
    order = np.repeat(rng.integers(8, size=ticks), rng.integers(1, 12, ticks))[:ticks]
    return levels[order] * rng.lognormal(0, 0.05, (ticks, len(EVENTS)))


class Simulated(LiveSource):
    """A busy thread on every CPU, interrupted once a tick. All bytes are made beforehand."""

    name = "per-cpu"

    def __init__(self, cpus: int, ticks: int) -> None:
        super().__init__(asyncio.get_running_loop(), Counters(EVENTS), Names(), 16384)
        self._decoder, self._tick = CpuDecoder(self._windows), self._tick_rings
        self._memory = np.zeros((cpus, mmap.PAGESIZE + RING_BYTES), np.uint8)
        self._heads = self._memory.view(np.uint64)[:, 128]
        self._fds = [self._generate(number, ticks) for number in range(cpus)]

    def _generate(self, number: int, ticks: int) -> int:
        tid, fd, data = FIRST_TID + number, os.memfd_create("readings"), bytearray()
        counts = phases(np.random.default_rng(number), ticks).cumsum(axis=0).astype(int).tolist()
        start = time.monotonic_ns()
        data += rings.comm(tid, tid, start, b"program%d" % number)
        data += rings.switch(tid, tid, start, out=False)
        self._heads[number] = len(data)
        for tick, totals in enumerate(counts):
            enabled, before = (tick + 1) * PERIOD_NS, len(data)
            for step, (leaving, coming) in enumerate([(tid, KWORKER), (KWORKER, tid)], 1):
                at = enabled - 3000 + 1000 * step
                reading = rings.reading(at, at, 2 * tick + step, totals)
                data += rings.sample(leaving, leaving, start + tick, reading)
                data += rings.switch(leaving, leaving, start + tick, out=True)
                data += rings.switch(coming, coming, start + tick, out=False)
            self._step = len(data) - before
            os.write(fd, np.array(rings.reading(enabled, enabled, 2 * tick + 2, totals)).tobytes())
        os.lseek(fd, 0, os.SEEK_SET)
        self._memory[number, mmap.PAGESIZE :][: len(data)] = data
        ring = Ring(self._memory[number].data)
        self._decoder.cpus.append(Cpu(number, ring, Meter(fd, len(EVENTS))))
        return fd

    def _tick_rings(self) -> None:
        self._heads += self._step
        self._decoder.tick()

    def _upkeep(self) -> None:
        pass

    def close(self) -> None:
        for fd in self._fds:
            os.close(fd)


def grown(source: Simulated, cpus: int) -> Forecaster:
    """A forecaster that has a long history for every slot."""
    batch = source.batch
    forecaster = Forecaster(batch, parse_metric("ipc"))
    rng = np.random.default_rng(0)
    history = np.stack([phases(rng, HISTORY) for _ in range(cpus + 1)], axis=1)
    batch.size, batch.slot[: cpus + 1] = cpus + 1, np.arange(cpus + 1)
    for counts in history:
        batch.counts[: cpus + 1, :2] = rng.uniform(0.99, 1, (cpus + 1, 2)) * PERIOD_NS
        batch.counts[: cpus + 1, 2:] = counts
        forecaster.update()
    return forecaster


async def serve(
    source: Simulated, forecaster: Forecaster, url: str | None, seconds: float
) -> tuple[float, Service]:
    """Percent of a core."""
    settings = Settings(mqtt=url, classify=False, duration=seconds)
    with contextlib.ExitStack() as stack:
        service = Service(settings, Sampling(source, [forecaster], "a simulation"), stack)
        began = time.process_time()
        await service.run(Notifier())
        return 100 * (time.process_time() - began) / seconds, service


async def longest_stretch(source: Simulated, forecaster: Forecaster) -> tuple[float, int]:
    """The most milliseconds for which a scrape holds the event loop, and the series in it."""
    series = ForecastSeries(source.batch, [forecaster], Settings(), BY_COMM)
    source.batch.named += source.batch.threads
    for stage in series.stages:
        stage()
    gc.freeze()
    longest = 0.0
    for _ in range(5):
        page = asyncio.create_task(Page(series.collect).get())
        while not page.done():
            began = time.perf_counter()
            await asyncio.sleep(0)
            longest = max(longest, time.perf_counter() - began)
    return 1000 * longest, page.result().count(b"\nphased_")


async def simulate(url: str) -> list[Figure]:
    ticks = 100 * SECONDS + 20
    with contextlib.closing(Simulated(256, ticks)) as source:
        forecaster = grown(source, 256)
        cpu, service = await serve(source, forecaster, url, SECONDS)
        assert service.publisher
        samples = service.exporter.series.groups.tally.metrics[0].table[:, 0].sum() / SECONDS
        stretch, series = await longest_stretch(source, forecaster)
    with contextlib.closing(Simulated(64, 3 * ticks)) as source:
        small = grown(source, 64)
        # By turns, because the host's noise is as large as the difference.
        runs = [(await serve(source, small, to, SECONDS / 5))[0] for to in (url, None) * 7]
        added = float(np.median(np.subtract(runs[::2], runs[1::2])))
    return [
        Figure("256 CPUs: CPU", cpu, "% core", f"{samples:,.0f} samples/s", at_most=50),
        Figure("256 CPUs: ticks missed", service.pipeline.missed, "", at_most=0),
        Figure("256 CPUs: MQTT messages dropped", service.publisher.dropped, ""),
        Figure("64 CPUs: CPU added by MQTT", added, "% core", at_most=5),
        Figure(
            "a scrape at the cap delays a tick by", stretch, "ms", f"{series} series", at_most=2
        ),
        Figure(
            "a full-grown thread's predictors", forecaster.nbytes / 257 / 1024, "KiB", at_most=256
        ),
    ]


@contextlib.contextmanager
def subscribed(broker: Mosquitto) -> Iterator[None]:
    """Someone takes every message."""
    listen = [program("mosquitto_sub"), "-h", "127.0.0.1", "-p", str(broker.port), "-t", "#"]
    with subprocess.Popen(listen, stdout=subprocess.DEVNULL) as subscriber:
        try:
            yield
        finally:
            subscriber.kill()


def figures() -> Iterator[Figure]:
    with Mosquitto() as broker, subscribed(broker):
        simulated = asyncio.run(simulate(broker.url))
    yield from simulated
    with Load("wake", 99, "busy", 1), Daemon() as daemon:
        time.sleep(10)
        held, pss = daemon.scrape().value("phased_predictor_bytes") / 1e6, pss_mb(daemon.pid)
    yield Figure(
        "memory with the worker, 100 active threads, after 10 s", pss, "MB PSS", at_most=80
    )
    full = pss - held + 100 * simulated[-1].value * 1024 / 1e6
    yield Figure("the same plus 100 full-grown threads' predictors", full, "MB PSS", at_most=80)
