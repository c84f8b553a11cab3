"""Each experiment takes a series and returns a row of figures, in percent."""

import numpy as np

from phased.forecast import PREDICTORS
from phased.forecast.bins import bins_of
from phased.forecast.smm import ESTIMATORS
from tools.paper import peers
from tools.paper.series import Series

Row = dict[str, float]

SIZES = (128, 256, 512, 1024, 10_000)
HORIZON = 10


def predictors(series: Series) -> Row:
    """Error at the default settings, and the paper's two measures of variability"""
    values = series.values
    return {
        **{name: series.error(name) for name in PREDICTORS},
        "mean step": 100 * np.abs(np.diff(values)).mean() / (np.ptp(values) or 1),
        "bin changes": 100 * np.mean(np.diff(bins_of(values, values.max())) != 0),
    }


def sizes(series: Series) -> Row:
    """Error by the number of entries or patterns"""
    row = {f"{n} {s}": series.error(n, capacity=s) for n in ("table", "smm") for s in SIZES}
    return row | {"smm unlimited": series.error("smm", capacity=None)}


def orders(series: Series) -> Row:
    """Error by order, the SMM unlimited"""
    row = {f"table {n}": series.error("table", order=n) for n in (4, 6, 8)}
    return row | {f"smm {n}": series.error("smm", order=n, capacity=None) for n in (4, 6, 8)}


def estimators(series: Series) -> Row:
    """The unlimited SMM's error by estimator"""
    return {name: series.error("smm", estimator=name, capacity=None) for name in ESTIMATORS}


def doubled(series: Series) -> Row:
    """Error on the trace played once, and over two plays in a row"""
    row = {}
    for label, name, options in (
        ("table", "table", {}),
        ("smm", "smm", {}),
        ("unlimited smm", "smm", {"capacity": None}),
        ("blend", "blend", {}),
    ):
        row[label] = series.error(name, **options)
        row[f"{label} twice"] = series.doubled().error(name, **options)
    return row


def time(series: Series) -> Row:
    """Error in each quarter of the trace"""
    return {
        f"{name} {number}": quarter.mean()
        for name in PREDICTORS
        for number, quarter in enumerate(np.array_split(series.errors(series.forecast(name)), 4), 1)
    }


def horizon(series: Series) -> Row:
    """Error on the mean of the next ten samples"""
    size = len(series.values)
    sums = np.convolve(series.values, np.ones(HORIZON))[:size]
    moving = sums / np.minimum(np.arange(size) + 1, HORIZON)
    forecasts = {name: series.forecast(name, horizon=HORIZON) for name in PREDICTORS}
    forecasts = {"moving average": moving, **forecasts}
    return {name: series.errors(f, moving, HORIZON).mean() for name, f in forecasts.items()}


def libraries(series: Series) -> Row:
    """Error beside LightGBM's and River's"""
    return {
        "last": series.error("last"),
        "River": series.errors(peers.river(series)).mean(),
        "LightGBM": series.errors(peers.lightgbm(series)).mean(),
        "blend": series.error("blend"),
    }


EXPERIMENTS = {
    experiment.__name__: experiment
    for experiment in (predictors, sizes, orders, estimators, doubled, time, horizon, libraries)
}
