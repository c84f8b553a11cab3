"""Reading counter files and address traces, scoring at two sizes, recording and replay."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from phased.batch import Batch, Thread
from phased.sources.replay import Replay
from phased.traces.addresses import read_addresses
from phased.traces.counters import read_counters
from phased.traces.recording import Recorder
from tools import example_trace
from tools.bench.figure import Figure

_INTERVALS = 100_000
_REFERENCES = 2_000_000
_ADDRESS_LINES = {
    "lackey": " L {:08x},8\n",
    "pinatrace": "0x7f1234401000: R {:#x}\n",
    "memtrace_simple": "{:#018x}:  8, r\n",
    "gem5's packets": "r,{},64,123456789\n",
}
_PERF_COLUMNS = ["time", "count", "event"]

# Each peer is told the layout, reads only the columns it needs, and ends with the same table.
_PEERS: dict[str, Callable[[Path], pd.DataFrame]] = {
    "csv": pd.read_csv,
    "perf-csv": lambda path: _pivot(pd.read_csv(path, usecols=[0, 1, 3], names=_PERF_COLUMNS)),
    "perf-table": lambda path: _pivot(
        pd.read_csv(path, sep=r"\s+", thousands=",", usecols=[0, 1, 2], names=_PERF_COLUMNS)
    ),
    "perf-json": lambda path: pd.read_json(path, lines=True).pivot(
        index="interval", columns="event", values="counter-value"
    ),
}

# Not `ru_maxrss`, which a child inherits from this process.
_WITH_PEAK = """
import atexit, re, sys
from phased.cli.main import main
status = lambda: open("/proc/self/status").read()
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", status())[1], file=sys.stderr))
main()
"""


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from _reading(folder / "trace")
        yield from _addresses(folder / "trace")
        yield from _scoring(folder / "trace")
        yield from _recording(folder / "recording")


def _pivot(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.pivot(index="time", columns="event", values="count")


def _write(path: Path, intervals: int, form: str) -> None:
    with path.open("w") as out:
        out.writelines(example_trace.lines(example_trace.counts(intervals), form))


def _seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def _evaluate(path: Path) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    command = [sys.executable, "-c", _WITH_PEAK, "evaluate", "--json", path]
    start = time.perf_counter()
    result = subprocess.run(command, capture_output=True, check=True)
    return time.perf_counter() - start, int(result.stderr) / 1024


def _reading(path: Path) -> Iterator[Figure]:
    """What users feel is reading's share of `evaluate`, so pandas is only for scale."""
    for form, peer in _PEERS.items():
        _write(path, _INTERVALS, form)
        jobs = partial(read_counters, path, progress=False), partial(peer, path)
        trace, frame = (job() for job in jobs)
        assert np.array_equal(trace.counts[:, :4], frame[list(trace.events[:4])].to_numpy())
        ours, theirs = np.min([[_seconds(job) for job in jobs] for _ in range(3)], axis=0)
        remark = (
            f"pandas {_INTERVALS / theirs / 1e6:.2f}; {ours / _evaluate(path)[0]:.0%} of evaluate"
        )
        yield Figure(f"reading {form}, 4 events", _INTERVALS / ours / 1e6, "M intervals/s", remark)


def _addresses(path: Path) -> Iterator[Figure]:
    addresses = np.random.default_rng(0).integers(0x7FFD0000, 0x7FFF0000, _REFERENCES)

    def read() -> None:
        assert np.array_equal(np.concatenate(list(read_addresses(path))), addresses)

    def uncompiled() -> None:
        """The least that Python can do: it is told the layout, and checks nothing."""
        with path.open("rb") as lines:
            np.array([int(line[3:11], 16) for line in lines if line[1] != ord(" ")], np.uint64)

    for tool, line in _ADDRESS_LINES.items():
        path.write_text("".join(map(line.format, addresses.tolist())))
        rate = _REFERENCES / min(_seconds(read) for _ in range(3)) / 1e6
        yield Figure(f"reading {tool}", rate, "M references/s", at_least=10)
        if tool == "lackey":
            yield Figure(
                "  in plain Python", _REFERENCES / _seconds(uncompiled) / 1e6, "M references/s"
            )


def _scoring(path: Path) -> Iterator[Figure]:
    costs = []
    for intervals in (_INTERVALS, 10 * _INTERVALS):
        _write(path, intervals, "perf-csv")
        costs.append(_evaluate(path))
        what = f"phased evaluate, {intervals:,} intervals of perf stat"
        yield Figure(what, costs[-1][0], "s", f"peak {costs[-1][1]:.0f} MB")
    for what, small, large in zip(("time", "memory"), *costs, strict=True):
        yield Figure(f"  its {what} at ten times the size", large / small, "x", at_most=11)


def _recording(path: Path) -> Iterator[Figure]:
    threads, ticks = 256, 2000
    batch = Batch(example_trace.EVENTS, threads)
    batch.size = threads
    batch.slot[:] = range(threads)
    batch.counts[:] = example_trace.counts(threads)
    batch.threads = {slot: Thread(1, slot, "worker", "worker") for slot in range(threads)}
    recorder = Recorder(path, batch)
    writes = []
    start = time.process_time()
    for _ in range(ticks):
        writes.append(_seconds(recorder.write))
        time.sleep(0.0005)
    recorder.close()
    cpu = time.process_time() - start
    assert not recorder.dropped
    yield Figure("recording 256 threads: added to a tick", 1e6 * float(np.median(writes)), "µs")
    yield Figure("  CPU in all, at 100 ticks a second", 100 * 100 * cpu / ticks, "% of a core")

    def replay() -> None:
        source = Replay(path, 0)
        while not source.finished:
            source.poll()
        source.close()

    yield Figure("replaying it", threads * ticks / _seconds(replay) / 1e6, "M samples/s")
