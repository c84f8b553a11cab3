"""What goes into a forecast message."""

import json

import msgspec
import pytest

from phased.batch import CPU_TIME, PERIOD_NS, WALL_TIME, Batch, Thread
from phased.forecast.forecaster import Forecaster
from phased.forecast.metrics import parse_metric
from phased.publish.compose import Composer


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
