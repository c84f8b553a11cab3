import math
import tracemalloc

import numpy as np
import pytest

from phased.batch import Batch, Thread
from phased.forecast.forecaster import Forecaster
from phased.forecast.metrics import METRICS
from phased.publish.compose import Composer
from phased.top.board import HISTORY, IDLE_SECONDS, MAX_TRACKS, Board


def only_row(board, samples=1000):
    (track,) = board.tracks.values()
    return board.row(track, None, samples)


@pytest.mark.parametrize("horizon", [1, 2, 10, 200])
@pytest.mark.parametrize("samples", [1, 7, 250, 1000])
def test_errors_are_those_that_the_predictors_count_themselves(horizon, samples):
    batch = Batch(("instructions", "cycles"), 1)
    batch.threads[0], batch.size = Thread(1, 1, "work", "work"), 1
    forecaster = Forecaster(batch, METRICS["ipc"], horizon=horizon)
    composer, board, errors = Composer("a", batch, forecaster), Board(horizon), []
    for value in np.random.default_rng(samples).uniform(0, 4, samples):
        batch.counts[0] = value, 1
        forecaster.update()
        errors.append(forecaster.errors[0].copy())
        board.add(composer.compose())

    row, settled = only_row(board), errors[-HISTORY:][horizon:]
    assert row.scored == len(row.observed) == len(row.forecast) == len(settled)
    if settled:
        means = dict(zip(forecaster.predictors, np.mean(settled, axis=0), strict=True))
        assert row.errors == pytest.approx(means, rel=1e-4)
        headline = pytest.approx(means[forecaster.headline], rel=1e-4)
        assert np.abs(np.subtract(row.observed, row.forecast)).mean() == headline
        assert board.error(*board.tracks.values()) == headline
    else:
        assert row.errors == {}


@pytest.mark.parametrize("paused", [False, True])
def test_no_forecast_is_scored_across_missed_messages(make, paused):
    board = Board(1)
    for seq, value in [(1, 1), (2, 1), (6, 4), (7, 4)]:
        if paused and seq == 6:
            board.interrupt()
        board.add(make.message(seq, make.sample(value=value, forecast=value + 0.5)))
    row = only_row(board)
    assert (row.scored, row.errors, row.coverage) == (2, {"last": 0, "smm": 0.5}, 0.5)
    assert math.isnan(row.forecast[1])
    assert board.missed == (0 if paused else 3)


def test_a_restarted_daemon_starts_afresh(make):
    board = Board(1)
    for seq in (50, 51, 52, 1):
        board.add(make.message(seq, make.sample()))
    assert (only_row(board).scored, board.missed) == (0, 0)


def test_load_is_cpu_time_or_else_a_period_for_each_sample(make):
    board, threads = Board(1), [make.sample(tid) for tid in (1, 2, 3)]
    threads[0].cpu_ns, threads[1].cpu_ns = 100_000, 8_000_000
    for seq in range(1, 11):
        board.add(make.message(seq, *threads))
    board.sweep(1)
    tracks = board.tracks.values()
    assert [track.rate for track in tracks] == [10, 10, 10]
    assert [track.load for track in tracks] == pytest.approx([0.001, 0.08, 0.1])


def test_a_thread_that_has_stopped_is_dropped(make):
    board = Board(1)
    board.add(make.message(1, make.sample()))
    for _ in range(IDLE_SECONDS + 1):
        board.sweep(1)
    assert only_row(board).rate == 0
    board.sweep(1)
    assert not board.tracks


def test_churn_takes_bounded_memory_and_spares_the_busy_thread(make):
    board, sizes = Board(1), []
    tracemalloc.start()
    for seq in range(1, 601):
        storm = [make.sample(50 * seq + i) for i in range(50)]
        board.add(make.message(seq, make.sample(1), *storm))
        if not seq % 50:
            board.sweep(0.5)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert len(board.tracks) <= MAX_TRACKS
    assert max(sizes[400:]) < 1.05 * max(sizes[100:300])
    assert board.row(board.tracks[1, 1, "work"], None, 0).scored == HISTORY - 1


def test_a_thread_goes_when_it_ends_but_not_when_its_last_program_does():
    batch = Batch(("instructions", "cycles"), 1)
    forecaster = Forecaster(batch, METRICS["ipc"])
    composer, board = Composer("a", batch, forecaster), Board(1)

    def tick(slot=None, thread=None, ended=()):
        batch.clear()
        batch.ended += ended
        if thread:
            batch.threads[slot] = thread
            batch.named.append(slot)
        batch.size, batch.slot[0], batch.counts[0] = slot is not None, slot or 0, 1
        forecaster.update()
        if message := composer.compose():
            board.add(message)
        return [name for _, _, name in board.tracks]

    assert tick(0, Thread(7, 7, "sh", "sh")) == ["sh"]
    assert tick(1, Thread(7, 7, "cc", "cc")) == ["cc"]
    assert tick(2, Thread(8, 8, "ld", "ld"), ended=[0]) == ["cc", "ld"]
    tick(ended=[1])
    assert tick(2) == ["ld"]
