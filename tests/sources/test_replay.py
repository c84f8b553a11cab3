import contextlib
import dataclasses
import time
import tracemalloc

import numpy as np
import pytest

from phased.batch import Thread
from phased.errors import PhasedError
from phased.evaluation.scoring import Scoring, play
from phased.forecast.forecaster import Forecaster
from phased.forecast.metrics import parse_metric
from phased.sources.replay import Replay
from phased.traces import frames, recording
from phased.traces.counters import read_counters
from tests.traces.support import Machine
from tests.traces.test_perfstat import make
from tests.traces.test_recording import VERSION_1

MS = 1_000_000


def polls(path, speed):
    """The batch and the wait of each poll."""
    with contextlib.closing(Replay(path, speed)) as replay:
        while not replay.finished:
            wait = replay.poll()
            yield replay.batch, wait


def pace(path, speed):
    return [(batch.size, wait) for batch, wait in polls(path, speed)]


def lives(path, speed):
    """[thread, rows] for each series, as a stage that follows the batch's rules sees them."""
    found, live = [], {}
    for batch, _ in polls(path, speed):
        for slot in batch.ended:
            del live[slot]
        for slot in batch.named:
            if slot not in live:
                live[slot] = [None, []]
                found.append(live[slot])
            live[slot][0] = batch.threads[slot]
        assert live.keys() == batch.threads.keys()
        for slot, counts in zip(batch.slot[: batch.size], batch.counts, strict=False):
            live[slot][1].append(counts.tolist())
    return [(thread, rows) for thread, rows in found if rows]


@pytest.fixture
def sheet(tmp_path):
    path = tmp_path / "solver.v2.csv"
    path.write_text("instructions,cycles\n" + "".join(f"{i},7\n" for i in range(1, 3001)))
    return path


def test_a_lone_series_is_a_program_on_cpu_0_sampled_now(sheet):
    before = time.time_ns()
    batch, _ = next(polls(sheet, 1))
    assert batch.threads == {0: Thread(1, 1, "solver", "solver")}
    assert (batch.named, batch.slot[0], batch.cpu[0]) == ([0], 0, 0)
    assert before <= batch.end_ns[0] <= time.time_ns()


def test_speed_shortens_the_waits_and_then_fills_the_batches(sheet):
    assert pace(sheet, 1) == [(1, 10 * MS)] * 2999 + [(1, 0)]
    assert pace(sheet, 0.5)[0] == (1, 20 * MS)
    assert pace(sheet, 10)[:-1] == [(1, MS)] * 2999
    assert pace(sheet, 100)[:-1] == [(1, MS)] + [(10, MS)] * 299
    assert pace(sheet, 0) == [(1024, 0), (1024, 0), (952, 0)]


def test_a_long_interval_is_waited_out_in_short_steps(tmp_path):
    path = tmp_path / "slow"
    path.write_text("".join(f"{t}.000000000,CPU{c},5,,cycles,1,\n" for t in (1, 2) for c in (4, 6)))
    assert pace(path, 1) == [(2, 100 * MS)] + [(0, 100 * MS)] * 9 + [(2, 0)]
    batch, _ = next(polls(path, 1))
    assert batch.cpu[:2].tolist() == [4, 6]
    assert [thread.comm for thread in batch.threads.values()] == ["CPU4", "CPU6"]


def test_a_recording_keeps_its_ticks():
    assert pace(VERSION_1, 1) == [(2, 10 * MS), (1, 10 * MS), (2, 0)]


@pytest.mark.parametrize("speed", [0, 0.001, 1, 1e9])
@pytest.mark.parametrize("slots", [6, 1500])
def test_every_thread_keeps_its_samples_at_any_speed(tmp_path, monkeypatch, speed, slots):
    monkeypatch.setattr(recording, "_FLUSH_SECONDS", 0.001)
    machine = Machine(slots=slots)
    machine.record(tmp_path / "r", 9000 // slots)
    assert lives(tmp_path / "r", speed) == machine.expected()


@pytest.mark.parametrize("horizon", [1, 3])
@pytest.mark.parametrize("speed", [0, 1])
def test_replayed_forecasts_equal_those_that_evaluate_scores(tmp_path, horizon, speed):
    path = tmp_path / "perf"
    path.write_text("".join(make(kind="thread", intervals=300)[0]))
    forecaster, replayed = None, {}
    for batch, _ in polls(path, speed):
        metric = dataclasses.replace(parse_metric("ipc"), maximum=4.0)
        forecaster = forecaster or Forecaster(batch, metric, horizon=horizon)
        forecaster.update()
        for row in np.flatnonzero(np.isfinite(forecaster.value[: batch.size])):
            thread = batch.threads[batch.slot[row]]
            columns = [forecaster.low[row], forecaster.high[row], *forecaster.predictions[row]]
            replayed.setdefault(f"{thread.comm}-{thread.tid}", []).append(columns)
    runs = list(play(read_counters(path), Scoring(maximum=4.0, horizon=horizon)))
    assert len(runs) == len(replayed) == 5
    for run in runs:
        scored = np.column_stack([run.low, run.high, *run.forecasts.values()])
        np.testing.assert_array_equal(replayed[run.series][:-1], scored[1:])


def test_a_long_recording_of_short_lived_threads_replays_in_bounded_memory(tmp_path):
    rows = 100
    columns = bytes(8 * rows), bytes(4 * rows), bytes(4 * rows), np.ones((rows, 2)).tobytes()
    with (tmp_path / "r").open("wb") as out:
        out.write(frames.encode_header(["instructions", "cycles"]))
        for second in range(5000):
            changes = [(0, None), (0, Thread(second, second, "job", "job"))]
            tick = frames.Tick(second * 10**9, rows, not second, changes, *columns)
            out.write(frames.encode_ticks([tick]))
    tracemalloc.start()
    try:
        seen = [(batch.size, max(batch.threads)) for batch, _ in polls(tmp_path / "r", 0)]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sum(size for size, _ in seen) == 5000 * rows
    assert max(slot for _, slot in seen) < 30
    assert peak < (tmp_path / "r").stat().st_size / 20


def test_the_samples_before_damage_are_delivered_before_the_error(tmp_path):
    (tmp_path / "r").write_bytes(VERSION_1.read_bytes()[:-1] + b"?")
    replay = polls(tmp_path / "r", 0)
    assert next(replay)[0].size == 3
    with pytest.raises(PhasedError, match="damaged"):
        next(replay)


@pytest.mark.parametrize("speed", [-1, float("nan"), float("inf")])
def test_a_senseless_speed_is_refused(sheet, speed):
    with pytest.raises(PhasedError, match="cannot replay at speed"):
        Replay(sheet, speed)


def test_a_file_without_samples_is_refused_at_the_start(tmp_path):
    Machine().record(tmp_path / "r", 0)
    with pytest.raises(PhasedError, match="no samples"):
        Replay(tmp_path / "r")
