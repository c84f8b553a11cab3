"""Accuracy on real counters. The errors of the paper's predictors were worked out independently."""

import numpy as np
import pytest

from phased.forecast.forecaster import Forecaster
from phased.forecast.metrics import parse_metric

EXPECTED = {  # last, table, and the SMM without a limit
    "parsec-blackscholes": (0.28, 0.30, 0.31),
    "parsec-bodytrack": (6.20, 3.83, 2.57),
    "parsec-facesim": (1.54, 1.17, 0.90),
    "parsec-ferret": (3.08, 3.41, 3.37),
    "parsec-swaptions": (0.04, 0.04, 0.05),
    "parsec-vips": (0.75, 0.80, 0.65),
    "spec-omnetpp": (0.14, 0.15, 0.16),
    "spec-perlbench-0": (8.49, 8.48, 8.66),
    "spec-perlbench-2": (1.98, 1.12, 1.06),
    "spec-x264-0": (7.37, 7.28, 6.12),
}


@pytest.fixture(scope="module")
def by_default(forecast_ipc):
    return forecast_ipc()


@pytest.fixture(scope="module")
def errors(error):
    """A row per trace and a column per predictor."""
    return lambda runs: np.array(
        [
            [error(column, runs[name].value) for column in runs[name].predictions.T]
            for name in EXPECTED
        ]
    )


def test_the_papers_predictors(forecast_ipc, errors):
    unlimited = {"smm": {"capacity": None}}
    ours = errors(forecast_ipc(predictors=["last", "table"], headline="smm", options=unlimited))
    assert ours == pytest.approx(np.array(list(EXPECTED.values())), abs=0.00501)
    assert ours.mean(axis=0) == pytest.approx([2.986, 2.659, 2.387], abs=0.0005)


def test_the_smms_limit_costs_little(by_default, errors):
    assert errors(by_default)[:, 2].mean() == pytest.approx(2.387, rel=0.03)


def test_blend(by_default, errors):
    last, _, _, blend = errors(by_default).T
    assert blend.mean() <= 1.55
    assert (blend <= 1.02 * last + 0.01).all()


def test_coverage(by_default):
    for run in by_default.values():
        inside = (run.low[:-1] <= run.value[1:]) & (run.value[1:] <= run.high[:-1])
        assert 0.75 <= inside.mean() <= 0.85


def test_ten_samples_ahead(forecast_ipc, error):
    rows = []
    for run in forecast_ipc(predictors=["blend"], horizon=10).values():
        moving = np.convolve(run.value, np.ones(10) / 10)[: len(run.value)]
        rivals = run.forecast, run.value, moving
        rows.append([error(rival, moving, 10, run.value.max()) for rival in rivals])
        inside = (run.low[:-10] <= moving[10:]) & (moving[10:] <= run.high[:-10])
        assert 0.75 <= inside.mean() <= 0.85
    blend, last, moving = np.mean(rows, axis=0)
    assert blend < 0.5 * min(last, moving)


def test_blend_on_stall_keeps_a_governors_budget(traces):
    frequencies = np.arange(10, 21) / 20

    def choose(stall):
        times = (1 - stall[:, None]) / frequencies + stall[:, None]
        return frequencies[np.argmax(times <= 1.1 + 1e-9, axis=1)]

    rows = []
    for batch in (b for b in traces.values() if "offcore-demand-data-reads" in b.events):
        run = Forecaster(batch, parse_metric("stall", batch.events), predictors=["last", "blend"])
        run.update()
        stall = run.value[1:]
        for chosen in map(choose, run.predictions[:-1].T):
            overrun = np.maximum((1 - stall) / chosen + stall - 1.1, 0)
            wrong = np.mean(chosen != choose(stall))
            rows.append([np.average(overrun, weights=batch.counts[1:, 1]), wrong])
    overrun, wrong = np.mean(rows[1::2], axis=0) / np.mean(rows[::2], axis=0)
    assert overrun <= 1 / 3
    assert wrong <= 1 / 2
