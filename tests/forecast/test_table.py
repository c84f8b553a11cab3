from collections import OrderedDict

import numpy as np
import pytest

from phased.errors import PhasedError
from phased.forecast import create


def reference(bins, order, capacity):
    table = OrderedDict()
    for t, newest in enumerate(bins):
        if t >= order:
            key = tuple(bins[t - order : t])
            table[key] = newest
            table.move_to_end(key)
            if len(table) > capacity:
                table.popitem(last=False)
        key = tuple(bins[max(t + 1 - order, 0) : t + 1])
        if key in table:
            table.move_to_end(key)
        yield table.get(key, newest)


@pytest.mark.parametrize("order", [1, 4, 8, 12])
@pytest.mark.parametrize("capacity", [1, 7, 128, 65535])
def test_forecasts_equal_an_ordered_dictionarys(order, capacity):
    bins = np.random.default_rng(order).choice([0, 7, 19], 3000, p=[0.7, 0.2, 0.1])
    table = create("table", maximum=20, order=order, capacity=capacity)
    assert table.run(bins).forecast.tolist() == list(reference(bins.tolist(), order, capacity))


@pytest.mark.parametrize("name", ["table", "smm"])
def test_at_a_horizon_a_cycle_of_means_is_learned(name):
    values = np.resize([0.0, 0, 0, 6, 12, 18, 3], 400)
    forecasts = create(name, maximum=20, horizon=3).run(values).forecast
    assert forecasts[300:390] == pytest.approx(
        [values[t + 1 : t + 4].mean() for t in range(300, 390)]
    )


@pytest.mark.parametrize("settings", [{"order": 13}, {"capacity": 0}, {"capacity": 65536}])
def test_limits(settings):
    with pytest.raises(PhasedError, match="65,535"):
        create("table", **settings)
