"""HMMs beside hmmlearn, reading address traces, and what the worker costs."""

import asyncio
import fcntl
import gzip
import logging
import re
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from hmmlearn.hmm import GaussianHMM
from threadpoolctl import threadpool_limits

from phased.daemon.supervisor import Supervisor
from phased.perf import abi
from phased.traces.addresses import read_addresses, write_addresses
from phased.workload.live.sampling import SampleRing, open_timer
from phased.workload.models.features import Addresses, Recipe, windows
from phased.workload.models.hmm import fit_continuous
from phased.workload.models.model import joined
from tools.bench.figure import Figure
from tools.bench.processes import cpu_seconds

_STEADY_SECONDS = 20


def figures() -> Iterator[Figure]:
    with threadpool_limits(1):
        yield from _models()
    with tempfile.TemporaryDirectory() as name:
        yield from _reading(Path(name))
        yield from _commands(Path(name))
        yield from asyncio.run(_worker(Path(name) / "none"))


def _trace(references: int, seed: int = 0) -> Addresses:
    """Phases of short and long jumps about a heap."""
    rng = np.random.default_rng(seed)
    reach = np.repeat(rng.uniform(6, 17, references // 500), 500)
    return (0x5500_0000_0000 + 8 * rng.exponential(2**reach).astype(np.int64)).astype(np.uint64)


def _best(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=3))


def _models() -> Iterator[Figure]:
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    recipe = Recipe.of("data")
    frames = joined(windows([_trace(40 * recipe.references)], recipe)).frames
    frames += np.random.default_rng(0).normal(0, 0.1, frames.shape)  # hmmlearn has no floor
    flat = np.concatenate(frames)

    def fit_theirs(implementation: str) -> GaussianHMM:
        """With the same limit and the same rule for stopping as ours."""
        options = {"n_iter": 15, "tol": 1e-3 * len(flat), "implementation": implementation}
        return GaussianHMM(4, random_state=0, **options).fit(flat, [100] * len(frames))

    ways = ["log", "scaling"]  # the faster counts
    ours = _best(lambda: fit_continuous(frames, 1e-3))
    theirs = min(_best(lambda way=way: fit_theirs(way)) for way in ways)
    peer = f"{1e3 * ours:.0f} ms against {1e3 * theirs:.0f} ms"
    yield Figure(
        "training on 4,000 frames, against hmmlearn", theirs / ours, "times", peer, at_least=2
    )

    hmm, peers = fit_continuous(frames, 1e-3), [fit_theirs(way) for way in ways]
    theirs = min(_best(lambda peer=peer: [peer.score(one) for one in frames]) for peer in peers)
    for how, work in {
        "in a batch": lambda: hmm.scores(frames),
        "one a call": lambda: [hmm.scores(one[None]) for one in frames],
    }.items():
        ours = _best(work)
        peer = f"{1e9 * ours / len(flat):.0f} ns a frame against {1e9 * theirs / len(flat):.0f}"
        what = f"scoring windows {how}, against hmmlearn"
        yield Figure(what, theirs / ours, "times", peer, at_least=5)


def _reading(folder: Path) -> Iterator[Figure]:
    addresses = _trace(200_000)
    lackey = b"".join(
        b"I  %08x,3\nI  %08x,4\n L %x,8\n" % (0x400000 + n % 4000, 0x400003 + n % 4000, address)
        for n, address in enumerate(addresses.tolist())
    )
    (folder / "lackey").write_bytes(lackey * 10)
    (folder / "lackey.gz").write_bytes(gzip.compress(lackey * 10, 3))
    write_addresses(folder / "hex", [addresses] * 10)

    def seconds(name: str) -> float:
        return _best(lambda: deque(read_addresses(folder / name), 0))

    count = 10 * len(addresses) / 1e6
    yield Figure("reading an address a line", count / seconds("hex"), "M/s", at_least=10)
    took = seconds("lackey")
    peer = f"{count / took:.0f} M/s are data references"
    yield Figure("reading a lackey log", 3 * count / took, "M/s", peer, at_least=10)
    unpacking = _best(lambda: subprocess.run(["gzip", "-t", folder / "lackey.gz"], check=True))
    peer = f"gzip only unpacks it at {3 * count / unpacking:.0f} M/s"
    yield Figure("reading it gzipped", 3 * count / seconds("lackey.gz"), "M/s", peer, at_least=10)


def _commands(folder: Path) -> Iterator[Figure]:
    def seconds(*arguments: object) -> float:
        command = [sys.executable, "-m", "phased", "workload", *arguments, "--models", folder]
        started = time.perf_counter()
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started

    for millions in 1, 10:
        path, size = folder / "long", f"{millions} M references"
        write_addresses(path, (_trace(10**6, seed) for seed in range(millions)), replace=True)
        yield Figure(f"workload learn, {size}", seconds("learn", "a", path), "s")
        yield Figure(f"workload classify, {size}", seconds("classify", path), "s")
        generate = "generate", "a", "--references", millions * 10**6, "--force", "--out", path
        yield Figure(f"workload generate, {size}", seconds(*generate), "s")


def _loss_while_sampled() -> float:
    """In percent: fixed work in this process, with the timer on and off by turns."""
    ratios = []
    with closing(SampleRing(open_timer(0), 1024)) as ring:
        for _ in range(150):
            times = []
            for switch in abi.IOC_ENABLE, abi.IOC_DISABLE:
                fcntl.ioctl(ring.fd, switch, 0)
                times.append(timeit.timeit("pass", number=1_000_000))
            ratios.append(times[0] / times[1])
            ring.read()
    return 100 * (statistics.median(ratios) - 1)


async def _worker(models: Path) -> list[Figure]:
    loss = _loss_while_sampled()
    busy: list[int] = []
    classified = asyncio.Event()
    supervisor = Supervisor(
        models, SimpleNamespace(busiest=lambda: busy, excludes=lambda *_: False)
    )
    supervisor.on_change = lambda _: classified.set()
    task = asyncio.create_task(supervisor.run())
    await asyncio.sleep(1.21)  # just after a poll, which is the worst time for work to begin
    with subprocess.Popen(["perl", "-e", "1 while 1"]) as program:
        try:
            busy.append(program.pid)
            await asyncio.wait_for(classified.wait(), 30)
            first, before = cpu_seconds(program.pid), cpu_seconds(supervisor.pid)
            sampled = []
            for _ in range(50 * _STEADY_SECONDS):
                await asyncio.sleep(0.02)
                sampled.append("perf_event" in Path(f"/proc/{supervisor.pid}/maps").read_text())
            share = (cpu_seconds(supervisor.pid) - before) / (cpu_seconds(program.pid) - first)
            memory = Path(f"/proc/{supervisor.pid}/smaps_rollup").read_text()
        finally:
            program.kill()
            task.cancel()
            await asyncio.wait([task])
    duty = statistics.mean(sampled)
    peer = f"{loss:.1f}% while sampled, which is {100 * duty:.1f}% of the time"
    return [
        Figure("a new process's CPU time before it has a class", first, "s", at_most=1.2),
        Figure("speed that a watched program loses", loss * duty, "%", peer, at_most=0.5),
        Figure("the worker's CPU with one busy process", 100 * share, "% core", at_most=0.2),
        Figure(
            "the worker's memory (PSS)", int(re.findall(r"Pss: +(\d+)", memory)[0]) / 1024, "MB"
        ),
    ]
