import math

import numpy as np
import pytest

from phased.forecast import create
from phased.forecast.bins import bin_of, bins_of


def test_bins_follow_the_formula():
    values = np.concatenate([np.random.default_rng(0).uniform(0, 4, 500), np.arange(81) * 0.05])
    expected = [min(math.floor(value / 3 * 20), 19) for value in values]
    assert bins_of(values, 3).tolist() == [bin_of(value, 3) for value in values] == expected


def test_gaps_and_extremes_keep_their_shape():
    assert bins_of([[np.nan, -1], [np.inf, 1e300]], 5).tolist() == [[-1, 0], [19, 19]]


@pytest.mark.parametrize("name", ["table", "smm"])
def test_a_bin_is_reported_as_the_mean_of_its_samples(name):
    lows, highs = np.linspace(1.0, 1.24, 50), np.linspace(3.0, 3.2, 50)
    forecasts = create(name, maximum=5).run(np.column_stack([lows, highs]).ravel()).forecast
    assert forecasts[-2:] == pytest.approx([highs[:-1].mean(), lows.mean()])


@pytest.mark.parametrize("name", ["table", "smm"])
@pytest.mark.parametrize("edge", np.arange(1, 20) * 0.15)
def test_rounding_never_moves_a_forecast_out_of_its_bin(name, edge):
    for value in (edge, np.nextafter(edge, 0)):
        forecasts = create(name, maximum=3).run(np.full(300, value)).forecast
        assert set(bins_of(forecasts, 3)) == {bin_of(value, 3)}
