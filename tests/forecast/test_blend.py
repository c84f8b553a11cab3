import numpy as np
import pytest

from phased.forecast import create


def blend(values, side=None, **settings):
    channels = 0 if side is None else side.shape[1]
    return create("blend", channels=channels, **settings).run(values, side).forecast


def miss(forecasts, values, start=0):
    return np.abs(forecasts[start:-1] - values[start + 1 :]).mean()


def cycle(size, period=23, noise=0.02, seed=0):
    random = np.random.default_rng(seed)
    return np.resize(random.uniform(0.5, 3, period), size) + random.normal(0, noise, size)


def levels(random, size, rate, choices):
    return random.choice(choices, size + 1)[np.cumsum(random.random(size) < rate)]


HARD = {
    "noise": lambda r, n: np.abs(r.normal(1.5, 0.3, n)),
    "random walk": lambda r, n: np.abs(2 + np.cumsum(r.normal(0, 0.1, n))),
    "level shifts": lambda r, n: levels(r, n, 0.03, r.uniform(0.3, 3, 50)),
    "two states": lambda r, n: levels(r, n, 0.2, [1.0, 2.0]),
    "core types": lambda r, n: levels(r, n, 0.05, [1.05, 1.9]) * r.normal(1, 0.01, n),
    "spikes": lambda r, n: r.normal(1.2, 0.05, n) * np.where(r.random(n) < 0.02, 10, 1),
    "mostly zero": lambda r, n: np.where(np.arange(n) % 997 * r.integers(0, 9, n), 0, r.random(n)),
}


@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("size", [2, 10, 50, 300, 3000])
def test_never_much_worse_than_last_value(kind, size, error):
    for seed in range(5):
        random = np.random.default_rng(seed)
        values = HARD[kind](random, size)
        forecasts = blend(values, random.lognormal(size=(size, 2)))
        assert error(forecasts, values) <= 1.02 * error(values, values) + 0.01


@pytest.mark.parametrize("period", [2, 16, 31, 100, 2000])
def test_a_cycle_is_forecast_down_to_its_noise(period):
    values = cycle(9000, period)
    assert miss(blend(values), values, 6000) < 1.6 * 0.02 * np.sqrt(2 / np.pi)


def test_levels_on_the_edges_of_bins_come_back_exactly():
    values = np.resize([0.9, 0.9, 0.15, 0.6, 0.3], 3000)
    assert np.array_equal(blend(values)[2000:-1], values[2001:])


def test_a_side_channel_that_leads_is_found_among_noise():
    random = np.random.default_rng(0)
    values = random.choice([1.0, 3.0], 4001)
    side = random.lognormal(size=(4000, 4))
    side[:, 2] = values[1:] * random.normal(1, 0.05, 4000)
    assert miss(blend(values[:-1], side), values[:-1], 2000) < 0.01


@pytest.mark.parametrize("missing", [slice(None), slice(0, 500), slice(None, None, 3)])
def test_missing_side_values_do_little_harm(missing):
    values = cycle(3000)
    side = np.column_stack([cycle(3000, seed=1), cycle(3000, seed=2)])
    whole = miss(blend(values, side), values, 1000)
    side[missing, 0] = np.nan
    assert miss(blend(values, side), values, 1000) < 1.1 * whole


@pytest.mark.parametrize("where", [[0], [1000], [1000, 1001, 1002], [400, 700, 1000]])
@pytest.mark.parametrize("outlier", [0, 1e3, 1e12])
def test_outliers_are_soon_forgotten(where, outlier):
    values = cycle(1600)
    spoiled = values.copy()
    spoiled[where] = outlier
    assert miss(blend(spoiled), values, 1100) < 1.3 * miss(blend(values), values, 1100)


def test_a_thread_that_moves_between_core_types_keeps_its_pattern():
    values = cycle(6000) * levels(np.random.default_rng(0), 6000, 0.01, [0.55, 1.0])
    assert miss(blend(values), values, 2000) < 0.1 * miss(values, values, 2000)


def test_the_scale_is_never_seen():
    values = cycle(1000)
    assert np.array_equal(blend(values, maximum=0.1), blend(values, maximum=50))


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_any_unit_will_do(unit):
    values = cycle(3000)
    plain = miss(blend(values), values, 1000)
    assert miss(blend(values * unit) / unit, values, 1000) == pytest.approx(plain, rel=0.1)


@pytest.mark.parametrize("level", [0.0, 1.0])
def test_it_learns_again_after_half_an_hour_of_nothing(level):
    predictor = create("blend")
    predictor.run(cycle(1000, seed=1))
    predictor.run(np.full(180_000, level))
    values = cycle(3000)
    assert miss(predictor.run(values).forecast, values, 2000) < 1.2 * miss(
        blend(values), values, 2000
    )


def test_a_faint_pattern_is_not_taken_for_a_steady_level():
    values = 100 + cycle(6000, noise=0.002)
    assert miss(blend(values), values, 3000) < 0.2 * miss(values, values, 3000)


def test_a_faint_pattern_that_begins_on_a_steady_level_is_found():
    values = 100 + np.concatenate([np.full(1000, 1.7), cycle(6000, noise=0.002)])
    assert miss(blend(values), values, 4000) < 0.2 * miss(values, values, 4000)


def test_a_side_channel_gives_warning_on_a_steady_level():
    values, side = np.ones(9000), np.ones((9000, 1))
    values[400::400], side[399::400] = 3, 5
    high = create("blend", channels=1).run(values, side).high
    assert high[7998] < 1.1 < 3 <= high[7999]


def test_a_steady_level_is_forecast_through_its_noise():
    values = np.random.default_rng(0).normal(2, 0.005, 6000)
    assert miss(blend(values), values, 1000) < 0.8 * miss(values, values, 1000)
