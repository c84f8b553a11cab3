"""Forecasts by general-purpose libraries, which see the past only, as phased's predictors do."""

import numpy as np

from tools.paper.series import Series, Values

LAGS = 16  # of the metric
SIDE_LAGS = 3
FIRST_FIT = 200  # samples; the last value stands in until then
GROWTH = 1.3  # of the history, between fits


def lightgbm(series: Series) -> Values:
    """Boosted trees that learn the next step under absolute error, refitted as the past grows."""
    import lightgbm

    values, side = series.values, np.log(series.side)
    columns = [values, *(values - _lagged(values, lag) for lag in range(1, LAGS))]
    features = np.column_stack([*columns, *(_lagged(side, lag) for lag in range(SIDE_LAGS))])
    steps = np.diff(values)
    settings = {"objective": "l1", "min_data_in_leaf": 10, "num_threads": 1, "verbose": -1}
    forecasts = values.copy()
    start = FIRST_FIT
    while start < len(values):
        end = round(start * GROWTH)
        model = lightgbm.train(settings, lightgbm.Dataset(features[:start], steps[:start]))
        forecasts[start:end] += model.predict(features[start:end], num_threads=1)
        start = end
    return forecasts


def river(series: Series) -> Values:
    """SNARIMAX of order 8 on the steps, unscaled: with its default scaler it diverges."""
    from river.linear_model import LinearRegression
    from river.time_series import SNARIMAX

    model = SNARIMAX(p=8, d=1, q=0, regressor=LinearRegression())
    forecasts = series.values.copy()
    for t, value in enumerate(series.values.tolist()):
        model.learn_one(value)
        forecasts[t] = model.forecast(1)[0]
    return forecasts


def _lagged(values: Values, lag: int) -> Values:
    return values[np.maximum(np.arange(len(values)) - lag, 0)]
