"""What a scrape costs the daemon, and what a fleet of daemons costs one Prometheus."""

import asyncio
import functools
import gc
import http.server
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from phased.batch import CPU_TIME, PERIOD_NS, WALL_TIME, Batch, Thread
from phased.config.settings import Settings
from phased.daemon.exporter import Exporter
from phased.daemon.sampling import Sampling
from phased.forecast.forecaster import Forecaster
from phased.forecast.metrics import parse_metric
from phased.publish.exposition import Page
from phased.sources.base import Source
from tools.bench.figure import Figure
from tools.bench.processes import cpu_percent, pss_mb
from tools.machines import Prometheus
from tools.machines.monitoring import SHIPPED
from tools.machines.server import LOOPBACK

HOSTS, USUAL_GROUPS, CPUS = 100, 50, 64
INTERVAL, SHIPPED_INTERVAL = 3, 15  # seconds between scrapes


class Services(Source):
    """Each has one thread, which is busy for a third of the time."""

    name = "per-cpu"

    def __init__(self, count: int) -> None:
        self.batch = batch = Batch((CPU_TIME, WALL_TIME, "instructions", "cycles"), count)
        batch.threads = {n: Thread(n, n, f"service{n}", f"service{n}") for n in range(count)}
        batch.size, batch.slot[:], batch.wakeups[:] = count, np.arange(count), 3
        self._rng, self._polls = np.random.default_rng(0), 0

    def poll(self) -> int:
        batch = self.batch
        batch.named[:] = [] if self._polls else batch.threads
        batch.counts[:] = PERIOD_NS * self._rng.uniform(0.9, 1, batch.counts.shape) * [1, 3, 4, 3]
        batch.cpu[:] = (batch.slot // 4) % CPUS
        self._polls += 1
        return 0

    def seconds(self) -> float:
        return 3 * self._polls * PERIOD_NS / 1e9

    def close(self) -> None:
        pass


async def page(groups: int) -> tuple[bytes, float, float]:
    """A grown page, the milliseconds of CPU that it takes, and the longest that it holds a tick."""
    source = Services(groups)
    forecaster = Forecaster(source.batch, parse_metric("ipc"))
    exporter = Exporter(Settings(drift_window=1), Sampling(source, [forecaster], ""), False, str)
    for _ in range(100):
        source.poll()
        for stage in (forecaster.update, *exporter.stages):
            stage()
        if exporter.drift.is_due(source.seconds()):
            list(exporter.drift.close_block(source.seconds()))
    gc.freeze()
    totals, longest = [], []
    for _ in range(9):
        rendering, stretches = asyncio.create_task(Page(exporter.collect).get()), []
        while not rendering.done():
            began = time.perf_counter()
            await asyncio.sleep(0)
            stretches.append(1000 * (time.perf_counter() - began))
        totals.append(sum(stretches))
        longest.append(max(stretches))
    return rendering.result(), float(np.median(totals)), float(np.median(longest))


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def fleet(text: bytes) -> Iterator[Figure]:
    """Every host serves the same page, and Prometheus runs the shipped rules."""
    with http.server.ThreadingHTTPServer((LOOPBACK, 0), Quiet) as files:
        address = f"{LOOPBACK}:{files.server_port}"
        hosts = [{"targets": [address], "labels": {"instance": f"h{n}"}} for n in range(HOSTS)]
        job = {"job_name": "phased", "static_configs": hosts, "metrics_path": "/page.txt"}
        server = Prometheus(
            config={
                "global": dict.fromkeys(("scrape_interval", "evaluation_interval"), f"{INTERVAL}s"),
                "rule_files": [str(SHIPPED / "rules.yml")],
                "scrape_configs": [job],
            }
        )
        Path(server.folder, "page.txt").write_bytes(text)
        files.RequestHandlerClass = functools.partial(Quiet, directory=server.folder)
        threading.Thread(target=files.serve_forever, daemon=True).start()
        with server:
            scraped = f"count(count_over_time(up[1m]) > 2) == {HOSTS}"
            server.until(lambda: server.query(scraped), "three scrapes of each", timeout=120)
            cpu = cpu_percent(server.pid, 3 * INTERVAL) * INTERVAL / SHIPPED_INTERVAL
            [(_, series)], memory = server.query("sum(scrape_samples_scraped)"), pss_mb(server.pid)
        files.shutdown()
    note = f"{series:,.0f} series"
    yield Figure(
        f"Prometheus with {HOSTS} hosts: CPU, scaled to scrapes every 15 s", cpu, "% core", note
    )
    yield Figure(f"Prometheus with {HOSTS} hosts: memory", memory, "MB", note)


def figures() -> Iterator[Figure]:
    for groups in (Settings().max_groups, USUAL_GROUPS):
        text, total, longest = asyncio.run(page(groups))
        note = f"{text.count(b'phased_') - text.count(b'# ')} series"
        yield Figure(f"a scrape of {groups} groups: the daemon's CPU", total, "ms", note)
        yield Figure(f"a scrape of {groups} groups holds up a tick by", longest, "ms", at_most=2)
    yield from fleet(text)
