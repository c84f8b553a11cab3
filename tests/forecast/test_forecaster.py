import numpy as np
import pytest

from phased.batch import CPU_TIME, WALL_TIME, Batch
from phased.errors import PhasedError
from phased.forecast import PREDICTORS, create
from phased.forecast.bins import bins_of
from phased.forecast.forecaster import Forecaster
from phased.forecast.metrics import parse_metric


def bind(**settings):
    batch = Batch(("instructions", "cycles"), 2048)
    forecaster = Forecaster(batch, parse_metric("ipc"), **settings)

    def tick(slots, values, ended=()):
        batch.clear()
        batch.ended.extend(ended)
        size = batch.size = len(slots)
        batch.slot[:size], batch.counts[:size, 0], batch.counts[:size, 1] = slots, values, 1
        forecaster.update()

    return forecaster, tick


@pytest.mark.parametrize("headline", PREDICTORS)
@pytest.mark.parametrize("horizon", [1, 3])
def test_interleaved_threads_are_forecast_apart(headline, horizon):
    random = np.random.default_rng(0)
    slots, values = random.choice([0, 3, 900], 2048), random.uniform(0, 5, 2048)
    forecaster, tick = bind(headline=headline, horizon=horizon)
    tick(slots, values)
    assert np.array_equal(forecaster.value, values)
    assert np.array_equal(forecaster.phase, bins_of(forecaster.forecast, 5))
    for rows in (slots == slot for slot in (0, 3, 900)):
        alone = {name: create(name, horizon=horizon).run(values[rows]) for name in PREDICTORS}
        assert np.array_equal(forecaster.predictions[rows].T, [f.forecast for f in alone.values()])
        shown = forecaster.forecast[rows], forecaster.low[rows], forecaster.high[rows]
        assert np.array_equal(shown, alone[headline])


def test_a_gap_is_blank_and_settles_nothing():
    forecaster, tick = bind(predictors=["last"], headline="last")
    tick([0, 0, 0], [1, np.nan, 3])
    assert forecaster.phase[:3].tolist() == [4, -1, 12]
    np.testing.assert_equal(forecaster.forecast[:3], [1, np.nan, 3])
    np.testing.assert_equal(forecaster.errors[:3, 0], [np.nan, np.nan, 2])


def test_a_reused_slot_starts_afresh_and_ended_threads_hold_nothing():
    forecaster, tick = bind()
    tick([0, 1], [1, 1])
    tick([0, 1], [2, 2], ended=[1, 77])
    np.testing.assert_equal(forecaster.errors[:2], [[1] * 4, [np.nan] * 4])
    tick([], [], ended=[0, 1, 1])
    assert (forecaster.nbytes, forecaster.evicted) == (0, 0)


def test_a_storm_of_new_threads_evicts_no_busy_one():
    forecaster, tick = bind(budget=2**20)
    for number in range(300):
        newcomers = range(50 * number, 50 * number + 50) if number > 20 else []
        tick([*newcomers, 0, 1, 2], 1.0)
        assert forecaster.nbytes <= 2**20
        assert number == 0 or not np.isnan(forecaster.errors[len(newcomers) :][:3]).any()
    assert 279 * 50 - 250 < forecaster.evicted < 279 * 50 - 100


def test_a_thread_that_went_to_sleep_is_evicted_before_a_busy_one():
    forecaster, tick = bind(budget=75_000)
    for slots in [[0, 1]] * 700 + [[1, 2]] * 700:
        tick(slots, 1.0)
    assert forecaster.evicted == 1
    tick([1, 2, 0], 1.0)
    assert np.isnan(forecaster.errors[:3, 0]).tolist() == [False, False, True]


def test_a_budget_too_small_for_one_thread_still_forecasts():
    forecaster, tick = bind(budget=0)
    tick([0, 0], [1, 2])
    assert (forecaster.forecast[:2].tolist(), forecaster.nbytes) == ([1, 2], 0)


def test_the_headline_is_always_run():
    assert bind(predictors=["smm", "last", "smm"])[0].predictors == ("smm", "last", "blend")


@pytest.mark.parametrize(
    "settings", [{"headline": "arima"}, {"horizon": 0}, {"options": {"smm": {"order": 99}}}]
)
def test_bad_settings_are_refused_before_any_sample(settings):
    with pytest.raises(PhasedError):
        bind(**settings)


@pytest.mark.parametrize("name", ["utilization", "stall"])
def test_a_share_is_never_forecast_above_its_ceiling(name):
    batch = Batch((CPU_TIME, WALL_TIME, "cache-misses", "cycles"), 3000)
    ramps = np.resize([0.1, 0.4, 0.7, 1, 1], 3000) * np.random.default_rng(0).uniform(
        0.8, 1.2, 3000
    )
    batch.size, batch.counts[:] = 3000, 100
    batch.counts[:, 0], batch.counts[:, 2] = 100 * np.minimum(ramps, 1), ramps
    forecaster = Forecaster(batch, parse_metric(name))
    forecaster.update()
    ceiling = {"utilization": 1, "stall": 0.9}[name]
    assert forecaster.predictions.max() == forecaster.high.max() == ceiling


def test_a_slot_s_predictor_can_be_looked_at_until_its_thread_ends():
    forecaster, tick = bind()
    tick([2, 2, 5], [1.0, 3.0, 4.0])
    last = forecaster.predictor(2, "last")
    assert (last.name, last.samples, last.forecast) == ("last", 2, 3.0)
    assert forecaster.predictor(5, "blend").forecast == forecaster.forecast[2]
    assert [forecaster.predictor(slot, "last") for slot in (-1, 0, 99)] == [None] * 3
    tick([], [], ended=[2])
    assert forecaster.predictor(2, "last") is None
