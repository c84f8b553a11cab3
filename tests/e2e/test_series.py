"""CPUs as series, and a replay through a named pipe."""

import os

import numpy as np
import pytest

from phased.batch import CPU_TIME, WALL_TIME, Thread
from phased.traces.frames import Tick, encode_header, encode_ticks
from tools.bench.wakeups import foreseen

CPUS = "phased/+/cpu/utilization"


@pytest.mark.alone
def test_the_forecast_rises_before_a_periodic_task_wakes(whole_machine):
    risen, false = foreseen(75, pinned=True)
    assert (risen >= 0.8, false <= 0.1) == (True, True)


@pytest.mark.alone
@pytest.mark.parametrize("excluded", [False, True])
def test_a_cpus_utilization_is_that_of_the_reported_threads(
    whole_machine, stream, load, cleanup, excluded
):
    cpu = max(cpus := os.sched_getaffinity(0))
    cleanup.callback(os.sched_setaffinity, 0, cpus)
    os.sched_setaffinity(0, cpus - {cpu} or cpus)  # the daemon and the subscriber are reported too
    load("duty", 60, preexec_fn=lambda: os.sched_setaffinity(0, {cpu}))
    options = ["--series", "cpu", "--series", "thread", "--metric", "utilization", "--no-classify"]
    seen = stream(*options, *["--exclude", "load"] * excluded)
    rows = [r for m in seen.subscriber.wait(CPUS, 150)[50:] for r in m.json()["cpus"]]
    own = [row for row in rows if row["cpu"] == cpu]
    assert {row["cpu"] for row in rows} >= cpus
    assert np.median(np.diff([row["end_ns"] for row in own])) == pytest.approx(1e7, rel=0.02)
    assert np.median([row["value"] for row in own]) == pytest.approx(
        0 if excluded else 0.6, abs=0.1
    )
    assert seen.rows()
    assert seen.daemon.scrape().select("phased_cpu_forecast", cpu=str(cpu))


def test_cpus_alone_give_no_threads(whole_machine, stream):
    seen = stream("--series", "cpu", "--no-classify")
    seen.subscriber.wait(CPUS, 20)
    status = seen.subscriber.wait("phased/+/status")[0].json()
    assert (status["metrics"], status["cpu_horizon"], seen.rows()) == ({}, 3, [])
    assert "utilization" in status["cpu_metrics"]
    assert seen.daemon.stop() == 0


def frame(tick, value):
    names = [(0, Thread(1, 1, "a", "a"))] * (tick == 0)
    counts = np.array([value * 1e7, 1e7]).tobytes()
    one = Tick(tick * 10**7, 1, tick == 0, names, bytes(8), bytes(4), bytes(4), counts)
    return encode_ticks([one])


@pytest.fixture
def piped(stream, tmp_path, cleanup):
    os.mkfifo(path := tmp_path / "pipe")
    pipe = cleanup.enter_context(path.open("r+b", buffering=0))
    pipe.write(encode_header((CPU_TIME, WALL_TIME)))
    return pipe, stream("--replay", path)


def test_each_frame_of_a_pipe_is_published_without_waiting_for_the_next(piped):
    pipe, seen = piped
    for tick in range(5):
        pipe.write(frame(tick, tick / 10)[:9])  # a scrape is answered meanwhile
        assert seen.daemon.scrape().samples
        pipe.write(frame(tick, tick / 10)[9:])
        seen.daemon.until(lambda tick=tick: len(seen.rows()) > tick)
    assert [row["value"] for row in seen.rows()] == pytest.approx(np.arange(5) / 10)
    assert seen.daemon.stop() == 0  # while the writer holds the pipe open


def test_frames_that_come_early_wait_for_their_time(piped):
    pipe, seen = piped
    pipe.write(frame(0, 0.1) + frame(80, 0.2))
    pipe.close()
    assert seen.daemon.wait() == 0
    first, second = seen.daemon.until(lambda: len(seen.rows()) == 2 and seen.rows())
    assert second["end_ns"] - first["end_ns"] > 4e8


@pytest.mark.parametrize(("tail", "words"), [(b"", "has no samples"), (b"x" * 99, "is damaged")])
def test_a_pipe_that_goes_wrong_is_an_error(piped, tail, words):
    pipe, seen = piped
    pipe.write(tail)
    pipe.close()
    assert (seen.daemon.wait(), words in seen.daemon.stderr) == (1, True)


def test_a_process_moves_to_the_group_of_its_class(daemon, load):
    running = daemon("--pid", load("name", "spinner", "busy", 1).pid, "--group-by", "class")

    def classes(scrape, series):
        return {one.labels["class"] for one in scrape.select(series, comm="spinner")} - {"unknown"}

    scrape = running.scrape_until(lambda s: classes(s, "phased_run_seconds_total"), timeout=90)
    assert classes(scrape, "phased_run_seconds_total") == classes(scrape, "phased_workload_class")
