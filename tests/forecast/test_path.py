"""The path ahead and the next large move, of every predictor and of `blend` in particular."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from phased.errors import PhasedError
from phased.forecast import MAX_AHEAD, PREDICTORS, create, restore
from tests.forecast.test_blend import HARD
from tests.forecast.test_contract import every_predictor, phases
from tests.forecast.test_forecaster import bind

SQUARE = np.repeat([1.0, 3.0], 7)


def miss(paths, values, start=0):
    futures = sliding_window_view(values[1:], paths.shape[1])
    return np.abs(paths[: len(futures)] - futures)[start:].mean()


def flat(result):
    return np.column_stack([*result[:4], *result.change])


@every_predictor
@pytest.mark.parametrize("horizon", [1, 7])
def test_a_path_changes_no_other_forecast(name, horizon):
    values, side = phases(400)
    plain, ahead = (
        create(name, horizon=horizon, channels=2, ahead=k).run(values, side) for k in (0, 9)
    )
    assert np.array_equal(plain, ahead[:3])
    assert horizon > 1 or np.array_equal(ahead.path[:, 0], plain.forecast)


@every_predictor
def test_without_ahead_there_is_none(name):
    predictor = create(name)
    predictor.run(np.resize(SQUARE, 100))
    assert (predictor.path.shape, predictor.change) == ((0,), None)


@every_predictor
@pytest.mark.parametrize("ahead", [-1, MAX_AHEAD + 1])
def test_a_bad_length_is_named(name, ahead):
    with pytest.raises(PhasedError, match="--ahead must be 0 to 50"):
        create(name, ahead=ahead)


@every_predictor
def test_neither_the_future_nor_a_gap_changes_a_path(name):
    values, _ = phases(400)
    other = np.insert(np.concatenate([values[:300], 9 * values[300:]]), 50, np.nan)
    first, second = (flat(create(name, ahead=6).run(v)) for v in (values, other))
    np.testing.assert_array_equal(first[:300], np.delete(second, 50, 0)[:300])
    np.testing.assert_array_equal(second[49], second[50])


@every_predictor
@pytest.mark.parametrize("samples", [0, 3, 300])
@pytest.mark.parametrize("horizon", [1, 4])
def test_a_restored_predictor_has_the_same_paths(name, samples, horizon):
    values, _ = phases(samples + 100)
    original = create(name, horizon=horizon, ahead=11)
    original.run(values[:samples])
    twin = restore(original.save())
    np.testing.assert_array_equal(twin.path, original.path)
    assert twin.change == original.change
    np.testing.assert_array_equal(*(flat(one.run(values[samples:])) for one in (twin, original)))


@every_predictor
@pytest.mark.parametrize(("ahead", "horizon"), [(1, 1), (8, 1), (MAX_AHEAD, 1), (9, 3)])
def test_paths_and_moves_are_sound_on_any_input(name, ahead, horizon):
    random = np.random.default_rng(ahead)
    values = phases(3000)[0] * np.repeat(random.choice([0, 1e-30, 1, 1, 1e20], 20), 150)
    odd = random.choice([0, 5e-324, 1e-9, 1e9, 1e30, 1.7e308], 3000)
    values = np.where(random.random(3000) < 0.05, odd, values)
    result = create(name, ahead=ahead, horizon=horizon).run(values)
    probability, samples, level = result.change
    assert (np.isfinite(result.path) & (result.path >= 0)).all()
    assert ((probability >= 0) & (probability <= 1) & (samples >= 0) & (samples <= ahead)).all()
    assert np.array_equal(np.isfinite(level), samples > 0)


@pytest.mark.parametrize(
    ("name", "horizon"), [("table", 1), ("smm", 1), ("blend", 1), ("blend", 5)]
)
@pytest.mark.parametrize("ahead", [10, MAX_AHEAD])
def test_a_cycle_is_drawn_ahead_with_its_next_move(name, horizon, ahead):
    predictor = create(name, horizon=horizon, ahead=ahead)
    predictor.run(np.resize(SQUARE, 14 * 80 + 3))
    assert predictor.path == pytest.approx(np.resize(np.roll(SQUARE, -3), ahead), rel=0.005)
    assert predictor.change == pytest.approx((1, 5, 3), rel=0.01)


def test_a_move_is_a_tenth_of_the_scale():
    seen = []
    for maximum in (19.9, 20.1):
        predictor = create("blend", maximum=maximum, ahead=10)
        predictor.run(np.resize(SQUARE, 500))
        seen.append(predictor.change is not None)
    assert seen == [True, False]


@pytest.mark.parametrize("level", [0.0, 1 / 3, 1e9])
def test_a_constant_has_a_level_path_and_no_move(level):
    result = create("blend", ahead=10).run(np.full(500, level))
    assert (result.path == level).all()
    assert not result.change.samples.any()


@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize(("size", "most"), [(30, 1.1), (300, 1.05), (3000, 1.05)])
def test_never_much_worse_than_last_value(kind, size, most):
    ours = last = 0
    for seed in range(4):
        values = HARD[kind](np.random.default_rng(seed), size)
        ours += miss(create("blend", ahead=10).run(values).path, values)
        last += miss(np.tile(values, (10, 1)).T, values)
    assert ours <= most * last + 0.001


@pytest.mark.parametrize("rate", [0.02, 0.1])
def test_moves_that_come_by_chance_get_their_true_probability(rate):
    flips = np.random.default_rng(0).random(8000) < rate
    change = create("blend", ahead=10).run(1.0 + 2 * (flips.cumsum() % 2)).change
    assert change.probability[4000:].mean() == pytest.approx(1 - (1 - rate) ** 10, abs=0.07)


@pytest.mark.parametrize("headline", PREDICTORS)
def test_each_thread_has_its_headline_s_path_and_a_gap_has_none(headline):
    slots, values = np.arange(600) % 2, np.resize(SQUARE, 600)
    values[301] = np.nan
    forecaster, tick = bind(headline=headline, ahead=4)
    tick(slots, values)
    assert np.isnan([*forecaster.paths[301], *forecaster.changes[301]]).all()
    for slot in (0, 1):
        (rows,) = np.nonzero((slots == slot) & (values > 0))
        found = np.column_stack([forecaster.paths[rows], forecaster.changes[rows]])
        np.testing.assert_array_equal(
            found, flat(create(headline, ahead=4).run(values[rows]))[:, 3:]
        )
