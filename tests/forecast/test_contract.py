"""What every predictor must do. PHASED_TEST_PREDICTOR names a user's own to try as well."""

import contextlib
import copy
import ctypes.util
import os
import pickle
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from phased.errors import PhasedError
from phased.forecast import MAX_HORIZON, PREDICTORS, create, restore
from phased.forecast.predictor import Predictor

OWN = os.environ.get("PHASED_TEST_PREDICTOR") or f"{Path(__file__).with_name('own.py')}:Smooth"
every_predictor = pytest.mark.parametrize("name", [*PREDICTORS, pytest.param(OWN, id="own")])
every_compiled = pytest.mark.parametrize("name", PREDICTORS)
some_horizons = pytest.mark.parametrize("horizon", [1, 7])


def phases(size, seed=0):
    random = np.random.default_rng(seed)
    values = np.resize([0.6, 0.6, 2.1, 3.4, 1.4], size) * random.lognormal(0, 0.1, size)
    return values, random.lognormal(size=(size, 2))


@every_predictor
@some_horizons
def test_an_array_is_its_samples_one_by_one(name, horizon):
    values, side = phases(500)
    whole = create(name, horizon=horizon, channels=2).run(values, side)
    single = create(name, horizon=horizon, channels=2)
    rows = [
        (single.update(v, s), single.low, single.high) for v, s in zip(values, side, strict=True)
    ]
    assert np.array_equal(np.transpose(rows), whole)


@every_predictor
@some_horizons
def test_the_future_changes_nothing(name, horizon):
    values, _ = phases(600)
    other = np.concatenate([values[:400], 100 * values[400:]])
    first, second = (np.array(create(name, horizon=horizon).run(v)) for v in (values, other))
    assert np.array_equal(first[:, :400], second[:, :400])
    assert not np.array_equal(first, second)


@every_predictor
@pytest.mark.parametrize("gap", [np.nan, np.inf, -1.0])
def test_a_gap_changes_nothing(name, gap):
    values, _ = phases(300)
    holed = np.insert(values, [0, 50, 50, 200], gap)
    forecasts = create(name).run(holed).forecast
    assert np.isnan(forecasts[0])
    assert forecasts[51] == forecasts[52] == forecasts[50]
    assert np.array_equal(np.delete(forecasts, [0, 51, 52, 203]), create(name).run(values).forecast)


@every_predictor
@some_horizons
def test_error_is_against_the_mean_of_the_next_samples(name, horizon):
    values, _ = phases(100)
    predictor = create(name, horizon=horizon)
    forecasts, errors = np.transpose([(predictor.update(v), predictor.error) for v in values])
    assert np.isnan(errors[:horizon]).all()
    expected = [abs(forecasts[t] - values[t + 1 :][:horizon].mean()) for t in range(100 - horizon)]
    assert errors[horizon:] == pytest.approx(expected)


@every_predictor
@pytest.mark.parametrize("level", [0.0, 1 / 3, 1.0, 1e9])
def test_a_constant_is_forecast_exactly(name, level):
    forecast, low, high = create(name).run(np.full(4000, level))
    assert (forecast == level).all()
    assert high[-1] - low[-1] < 1e-9


@every_predictor
@pytest.mark.parametrize("level", [0.0, 1.0])
def test_nothing_decays_into_denormals(name, level):
    # Many CPUs take a hundred times as long over those, and an idle thread is flat for days.
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    underflow = 0x10 if platform.machine() == "x86_64" else 0x08
    predictor = create(name, channels=2)
    predictor.run(*phases(500))
    values, side = np.full(60_000, level), np.ones((60_000, 2))
    predictor.run(values, side)
    libm.feclearexcept(underflow)
    predictor.run(values[:3000], side[:3000])
    assert not libm.fetestexcept(underflow)


@every_predictor
@pytest.mark.parametrize("horizon", [1, 3, MAX_HORIZON])
@pytest.mark.parametrize("seed", range(3))
def test_forecasts_are_finite_ordered_and_not_negative_on_any_input(name, horizon, seed):
    random = np.random.default_rng(seed)
    odd = [0, 5e-324, 1e-40, 1e-9, 1, 1e9, 1e30, 1.7e308]
    values, _ = phases(6000, seed)
    values *= np.repeat(random.choice([0, 1e-30, 1, 1, 1e20], 20), 300)
    values = np.where(random.random(6000) < 0.05, random.choice(odd, 6000), values)
    side = random.choice([*odd, np.nan, np.inf, -np.inf, -1], (6000, 4))
    forecast, low, high = create(name, horizon=horizon, channels=4).run(values, side)
    assert ((low >= 0) & (low <= forecast) & (forecast <= high) & np.isfinite(high)).all()


@every_predictor
@some_horizons
@pytest.mark.parametrize("noise", ["normal", "exponential", "standard_cauchy"])
def test_the_interval_holds_four_outcomes_in_five(name, horizon, noise):
    values = np.abs(2 + 0.2 * getattr(np.random.default_rng(1), noise)(size=4000))
    _, low, high = create(name, horizon=horizon).run(values)
    outcomes = np.convolve(values, np.ones(horizon) / horizon, "valid")[1:]
    assert 0.76 < np.mean((low[:-horizon] <= outcomes) & (outcomes <= high[:-horizon])) < 0.84


@pytest.mark.parametrize("horizon", [1, MAX_HORIZON])
def test_memory_starts_small_and_levels_off(horizon):
    random = np.random.default_rng(0)
    predictors = [create(name, horizon=horizon, channels=4) for name in PREDICTORS]
    sizes = []
    for samples in (3, 6000, 6000):
        for predictor in predictors:
            values = np.repeat(random.uniform(0, 5, samples), horizon)[:samples]
            predictor.run(values, random.random((samples, 4)))
        sizes.append(sum(predictor.nbytes for predictor in predictors))
    assert sizes[0] < 6000 + 250 * horizon
    assert sizes[2] <= min(sizes[1] + 100, 256 * 1024)


@every_predictor
@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"maximum": 0}, "--max"),
        ({"maximum": np.nan}, "--max"),
        ({"horizon": 0}, "horizon"),
        ({"horizon": MAX_HORIZON + 1}, "horizon"),
        ({"horizon": 10**30}, "horizon"),
        ({"channels": 5}, "side channels"),
    ],
)
def test_bad_settings_are_named(name, settings, named):
    with pytest.raises(PhasedError, match=named):
        create(name, **settings)


@every_predictor
def test_inputs_of_the_wrong_shape_are_refused(name):
    predictor = create(name, channels=2)
    with pytest.raises(PhasedError, match="2 side values"):
        predictor.update(1.0, [1.0])
    with pytest.raises(PhasedError, match="3 rows and 2 columns"):
        predictor.run([1, 2, 3], np.ones((2, 2)))
    with pytest.raises(PhasedError, match="one dimension"):
        predictor.run(np.ones((3, 2)))
    assert predictor.samples == 0


@every_predictor
def test_any_sequence_of_numbers_will_do(name):
    frozen = np.arange(20.0)[::2]
    frozen.flags.writeable = False
    assert np.array_equal(create(name).run(frozen), create(name).run(range(0, 20, 2)))
    assert create(name).run([]).forecast.shape == (0,)


@every_predictor
def test_a_predictor_that_was_never_initialised_refuses_samples(name):
    kind = type(create(name))
    with pytest.raises(TypeError, match="initialised"):
        kind.__new__(kind).update(1.0)
    assert issubclass(kind, Predictor)


def test_an_unknown_name_gets_the_known_ones():
    with pytest.raises(PhasedError, match="last, table, smm, blend"):
        create("arima")


def test_the_names_can_be_had_without_numpy():
    code = "import sys; from phased.forecast import PREDICTORS; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@every_compiled
def test_one_whose_initialisation_failed_refuses_to_work(name):
    kind = type(create(name))
    starts = [
        lambda one: None,
        lambda one: one.__init__(maximum=-1),
        lambda one: one.__init__(order=99),
        lambda one: one.__init__(order="x"),
    ]
    starts += [lambda one: kind.__base__.__init__(one)] * (name != "last")
    for start in starts:
        predictor = kind.__new__(kind)
        with contextlib.suppress(PhasedError, TypeError):
            start(predictor)
        uses = [lambda one: one.update(1.0), lambda one: one.run([1.0, 2.0])]
        for use in uses + [lambda one: one.probabilities()] * (name == "smm"):
            with pytest.raises(TypeError, match="never initialised"):
                use(predictor)


@every_predictor
def test_what_is_masked_is_a_gap(name):
    rng = np.random.default_rng(0)
    values, side = (
        np.ma.array(np.resize([1, 2, 4], shape), mask=rng.random(shape) < 0.2)
        for shape in (400, (400, 2))
    )
    plain = create(name, channels=2).run(*(a.astype(float).filled(np.nan) for a in (values, side)))
    np.testing.assert_array_equal(create(name, channels=2).run(values, side), plain)


@every_predictor
@some_horizons
@pytest.mark.parametrize("samples", [0, 1, 45, 3000])
@pytest.mark.parametrize(
    "duplicate",
    [
        lambda one: restore(one.save()),
        copy.copy,
        copy.deepcopy,
        lambda one: pickle.loads(pickle.dumps(one)),
    ],
)
def test_a_duplicate_carries_on_with_identical_forecasts(name, horizon, samples, duplicate):
    values, side = phases(samples + 400)
    values[::3] = np.random.default_rng(1).uniform(0, 5, len(values[::3]))
    original = create(name, maximum=4, horizon=horizon, channels=2)
    original.run(values[:samples], side[:samples])
    twin = duplicate(original)
    assert twin.samples == samples
    assert np.array_equal(*(one.run(values[samples:], side[samples:]) for one in (twin, original)))


@every_predictor
def test_a_saved_state_that_is_damaged_or_too_new_is_refused(name):
    data = create(name).save()
    for bad, words in [
        (data[:-1], "damaged"),
        (data[:99] + b"!" + data[100:], "damaged"),
        (data.replace(b"predictor 2", b"predictor 3"), "later format"),
        (b"", "not a predictor"),
    ]:
        with pytest.raises(PhasedError, match=words):
            restore(bad)


@every_compiled
def test_a_state_of_version_1_carries_on(name):
    """The files hold 100 samples of the pattern below, and are never to be rewritten."""
    predictor = restore(Path(__file__).with_name("version-1").joinpath(name).read_bytes())
    pattern = np.resize([0.6, 0.6, 2.1, 3.4, 1.4], 11)
    assert predictor.samples == 100
    expected = pattern[:-1] if name == "last" else pattern[1:]
    assert predictor.run(pattern[:-1]).forecast == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    ("body", "words"),
    [("1 / 0", "ZeroDivisionError"), ("float('nan')", "finite"), ("'x'", "failed")],
)
def test_a_users_predictor_that_fails_is_named(tmp_path, body, words):
    (tmp_path / "bad.py").write_text(f"class Bad:\n def predict(self, value, side): return {body}")
    with pytest.raises(PhasedError, match=f"bad.py:Bad.*{words}"):
        create(f"{tmp_path}/bad.py:Bad").update(1)


def test_a_history_of_version_1_that_had_wrapped_is_whole():
    """The file holds 3,000 samples of the cycle below."""
    predictor = restore(
        Path(__file__).with_name("version-1").joinpath("blend-wrapped").read_bytes()
    )
    values = np.resize(1 + np.arange(700) ** 2 % 701 / 200, 3800)[3000:]
    assert np.abs(predictor.run(values).forecast[:-1] - values[1:]).mean() < 0.005
