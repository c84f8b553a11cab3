"""Which processes get a class from the real daemon, untaught: a build's compilers, and servers."""

import contextlib
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from phased.workload.live import processes
from tools.bench.figure import Figure
from tools.bench.processes import cpu_seconds
from tools.corpus.inputs import SOURCES
from tools.machines import Daemon, Mosquitto, Subscriber, free_port, program, wait_for

_FILES = 36
_FEWEST_FUNCTIONS, _MOST_FUNCTIONS = 4, 36  # in a file, which takes 0.1 to 0.5 s to compile


def figures() -> Iterator[Figure]:
    with (
        tempfile.TemporaryDirectory() as name,
        Mosquitto() as broker,
        Subscriber(broker, "phased/+/workload") as subscriber,
        Daemon("--mqtt", broker.url, "--models", name) as daemon,
    ):
        daemon.scrape_until(lambda scrape: scrape.value("phased_worker_up") == 1)
        time.sleep(1)  # for the worker's imports
        yield from _server(subscriber)
        yield from _build(Path(name), subscriber, processes.family(daemon.pid)[1])


def _classes(subscriber: Subscriber) -> dict[int, str | None]:
    heard = (message.json() for message in subscriber.on("phased/+/workload"))
    return {message["pid"]: message["class"] for message in heard}


def _build(folder: Path, subscriber: Subscriber, worker: int) -> Iterator[Figure]:
    rng = random.Random(0)
    for n in range(_FILES):
        functions = range(rng.randint(_FEWEST_FUNCTIONS, _MOST_FUNCTIONS))
        text = "".join(rng.choice(list(SOURCES.values()))(rng, k) for k in functions)
        (folder / f"{n}.c").write_text(text)
    command = [program("make"), "-sj2", "CFLAGS=-O2", *(f"{n}.o" for n in range(_FILES))]
    started, before = time.monotonic(), cpu_seconds(worker)
    subprocess.run(command, cwd=folder, check=True, env={"PATH": "/usr/bin"})
    seconds, used = time.monotonic() - started, cpu_seconds(worker) - before
    time.sleep(0.5)
    count = list(_classes(subscriber).values()).count("cc1")
    peer = f"of {_FILES}, in {seconds:.1f} s"
    yield Figure("a build's compilers that get a class", count, "", peer, at_least=0.9 * _FILES)
    yield Figure("the worker's CPU during that build", 100 * used / seconds, "% core")


def _server(subscriber: Subscriber) -> Iterator[Figure]:
    """Redis, and one client that waits for each answer: the most switches for the least work."""
    port, quiet = str(free_port()), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    redis = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    client = [program("redis-benchmark", "redis-tools"), "-p", port, "-c", "1", "-l", "-t", "ping"]
    with contextlib.ExitStack() as stack:
        pids = []
        for command in redis, client:
            process = stack.enter_context(subprocess.Popen(command, **quiet))
            stack.callback(process.kill)
            pids.append(process.pid)
            time.sleep(0.3)
        started = time.monotonic()
        wait_for(lambda: _classes(subscriber).keys() >= set(pids), "their classes", 20)
        yield Figure(
            "until a busy server and its client have a class", time.monotonic() - started, "s"
        )
