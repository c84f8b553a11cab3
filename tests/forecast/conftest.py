"""The real traces, and the measure of error, written out apart from the product's."""

import numpy as np
import pytest

from phased.batch import Batch
from phased.forecast.forecaster import Forecaster
from phased.forecast.metrics import Metric, parse_metric


@pytest.fixture(scope="session")
def error():
    """The paper's error in percent, where `forecasts[t]` is for `actual[t + ahead]`."""

    def error(forecasts, actual, ahead=1, maximum=None):
        ours, true = (
            np.minimum(np.floor(series / (maximum or actual.max()) * 20), 19)
            for series in (forecasts[:-ahead], actual[ahead:])
        )
        return np.abs(ours - true).mean() * 5

    return error


@pytest.fixture(scope="session")
def traces(data):
    """Each real trace by name, as one thread's full batch."""
    batches = {}
    for path in sorted((data / "ipc").glob("*.csv")):
        header, *lines = path.read_text().splitlines()
        batch = batches[path.stem] = Batch(header.split(","), len(lines))
        batch.counts[:] = np.loadtxt(lines, delimiter=",")
        batch.size = len(lines)
    return batches


@pytest.fixture(scope="session")
def forecast_ipc(traces):
    """`forecast_ipc(**settings)` is each trace's Forecaster, on the trace's own scale."""

    def forecast(batch, **settings):
        ipc = parse_metric("ipc")
        top = (batch.counts[:, 0] / batch.counts[:, 1]).max()
        metric = Metric(ipc.name, ipc.numerator, ipc.denominator, maximum=top)
        forecaster = Forecaster(batch, metric, **settings)
        forecaster.update()
        return forecaster

    return lambda **settings: {name: forecast(batch, **settings) for name, batch in traces.items()}
