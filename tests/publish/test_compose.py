"""What goes into a forecast message."""

import json

import msgspec
import numpy as np
import pytest

from phased.batch import CPU_TIME, PERIOD_NS, WALL_TIME, Batch, Thread
from phased.forecast.forecaster import Forecaster
from phased.forecast.metrics import parse_metric
from phased.publish.compose import Composer
from phased.publish.messages import Forecasts
from phased.publish.writer import Writer


def rows_after(values, ahead, pace_ns=PERIOD_NS):
    """The last message's row, as a thread's and as a CPU's."""
    batch = Batch(("instructions", "cycles", CPU_TIME, WALL_TIME), 1)
    batch.threads[0], batch.size, batch.end_ns[0] = Thread(1, 1, "a", "a"), 1, 10**18
    forecaster = Forecaster(batch, parse_metric("ipc"), ahead=ahead)
    for value in values:
        batch.counts[0] = value, 1, PERIOD_NS, pace_ns
        forecaster.update()
    composer = Composer("host", batch, forecaster)
    threads, cpus = (
        json.loads(msgspec.json.encode(m)) for m in (composer.compose(), composer.compose_cpus())
    )
    return threads["threads"][0], cpus["cpus"][0]


@pytest.mark.parametrize("pace_ns", [PERIOD_NS, 4 * PERIOD_NS])
def test_the_next_move_is_timed_at_the_thread_s_pace(pace_ns):
    thread, cpu = rows_after([3, 3, 1, 1, 1] * 200 + [3, 3, 1], 4, pace_ns)
    for row, pace in ((thread, pace_ns), (cpu, PERIOD_NS)):
        assert row["path"] == pytest.approx([1, 1, 3, 3], abs=0.001)
        assert row["change"].pop("end_ns") == 10**18 + 3 * pace
        assert row["change"] == pytest.approx(
            {"probability": 1, "samples": 3, "level": 3}, abs=0.01
        )


def test_a_steady_thread_has_a_null_change_and_without_ahead_no_field():
    for row in rows_after([2] * 30, 2):
        assert (row["path"], row["change"]) == ([2, 2], None)
    for row in rows_after([2] * 30, 0):
        assert not {"path", "change"} & row.keys()


@pytest.mark.parametrize("metric", ["ipc", "mpki", "stall"])
def test_encoded_rows_hold_each_field_of_the_message_exactly(metric):
    batch = Batch(("instructions", "cycles", "cache-misses", CPU_TIME, WALL_TIME), 1)
    batch.size, batch.cpu[0], batch.end_ns[0] = 1, -1, 1798891200010000001
    forecaster = Forecaster(batch, parse_metric(metric), ahead=3)
    composer = Composer("host", batch, forecaster)
    for tick, counts in enumerate(np.random.default_rng(0).integers(1, 10**7, (300, 5))):
        batch.counts[0], batch.threads[0] = counts, Thread(7, 8, f'"a\\\n{tick // 100}', "é")
        forecaster.update()
        text = msgspec.json.encode(composer.compose_encoded())
        message = msgspec.json.decode(text, type=Forecasts)
        assert json.loads(text) == json.loads(msgspec.json.encode(message))
        (row,) = message.threads
        assert (row.pid, row.tid, row.comm, row.process) == (7, 8, batch.threads[0].comm, "é")
        assert (row.cpu, row.end_ns, row.cpu_ns) == (-1, batch.end_ns[0], counts[3])
        assert (row.low, row.high) == (forecaster.low[0], forecaster.high[0])
        assert [*row.predictors.values()] == [*forecaster.predictions[0]]
        assert row.path == [*forecaster.paths[0]]
        assert (row.counts and row.counts.cycles) == (None if metric == "mpki" else counts[1])


def test_every_number_reads_back_as_it_was():
    rng, writer = np.random.default_rng(0), Writer()
    edges = np.concatenate([10.0 ** np.arange(-30, 30), 2.0 ** np.arange(-30, 30)])
    near = [edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf), [0, -1.5, 5e-324]]
    spread = 10 ** rng.uniform(-7, 9, 50_000)
    for value in np.concatenate([*near, spread, spread[:9000].round(3)]).tolist():
        writer.number(value)
        assert msgspec.json.decode(writer.take()) == value
    for value in (0.9, 1.0, 12.5, 0.000125, 1234567.0):
        writer.number(value)
        assert writer.take().decode() == repr(value)
