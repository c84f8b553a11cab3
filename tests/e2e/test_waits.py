"""The time that threads were ready and had no CPU, against the scheduler's own accounting."""

import os
import signal
import subprocess
from functools import partial
from pathlib import Path

import numpy as np

from phased.traces import read
from tools import loads
from tools.machines import wait_for

WAITED = "phased_wait_seconds_total"
CROWDED = {"preexec_fn": partial(os.sched_setaffinity, 0, {max(os.sched_getaffinity(0))})}


def test_waits_after_wake_ups_and_preemptions_agree_with_the_scheduler_s(daemon, load, sampler):
    """`old` is there before the daemon, and what it had waited by then must not count."""
    hog = load("name", "hog", "busy", 2, **CROWDED)
    old = load("name", "old", "duty", 30, "duty", 30, **CROWDED)
    wait_for(lambda: old.wait_ns() > 3e8)
    old.freeze()
    before = old.wait_ns()
    running = daemon(*sampler, "--pid", os.getpid())
    old.process.send_signal(signal.SIGCONT)
    new = load("name", "new", "after", 50, "serve", "100:500", "wake", 3, **CROWDED)
    starting_ns = int(Path(f"/proc/{new.pid}/schedstat").read_text().split()[1])
    wait_for(lambda: old.wait_ns() - before > 3e9 and new.wait_ns() > 3e8)
    for one in (old, new, hog):
        one.freeze()
    expected = {"old": (old.wait_ns() - before) / 1e9, "new": new.wait_ns() / 1e9}
    # Before its exec, the first thread of `new` waited under this process's name.
    unnamed = {"old": 0, "new": starting_ns / 1e9}

    def is_complete(scrape):
        print(totals := {comm: scrape.total(WAITED, comm=comm) for comm in expected}, expected)
        return all(totals[comm] > 0.95 * (expected[comm] - unnamed[comm]) for comm in expected)

    scrape = running.scrape_until(is_complete, 10)
    for comm, seconds in expected.items():
        assert scrape.value(WAITED, comm=comm) < 1.05 * seconds


def test_processes_that_end_between_scrapes_leave_their_waits(daemon, load, whole_machine):
    running, expected = daemon("--no-classify", "--pid", os.getpid()), 0
    load("name", "hog", "busy", 1, **CROWDED)
    for _ in range(5):
        command = [loads.executable(), "spin", "15"]
        for child in [subprocess.Popen(command, **CROWDED) for _ in range(4)]:
            os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
            expected += int(Path(f"/proc/{child.pid}/schedstat").read_text().split()[1]) / 1e9
            child.wait()

    def counted(scrape):
        """Between its fork and its exec, a child has this process's name."""
        others = [s for s in scrape.select(WAITED) if s.labels["comm"] != "hog"]
        return sum(s.value for s in others)

    scrape = running.scrape_until(lambda s: counted(s) > 0.95 * expected, 5)
    assert 0.5 * expected < scrape.value(WAITED, comm="load") < 1.05 * expected


def test_demand_stays_whole_where_a_neighbour_halves_utilization(daemon, load, sampler, tmp_path):
    work = load("name", "pair", "busy", 2, **CROWDED)
    metrics = ["--metric", "utilization", "--metric", "demand"]
    running = daemon(*sampler, "--pid", work.pid, *metrics, "--record", tmp_path / "r")
    scrape = running.scrape_until(lambda s: s.total("phased_samples_total", metric="demand") > 50)
    assert running.stop() == 0
    count, total = (partial(scrape.value, f"phased_value_{part}") for part in ("count", "sum"))
    assert total(metric="utilization") / count(metric="utilization") < 0.65
    assert total(metric="demand") / count(metric="demand") > 0.9
    recorded = read(tmp_path / "r")
    assert np.all(recorded["task-clock"] <= recorded["ready-clock"])
    assert np.all(recorded["ready-clock"] <= recorded["wall-clock"])
