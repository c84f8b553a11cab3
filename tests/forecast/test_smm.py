from collections import Counter, defaultdict
from fractions import Fraction

import numpy as np
import pytest
from nltk.lm import MLE, AbsoluteDiscountingInterpolated, Laplace, Vocabulary

from phased.errors import PhasedError
from phased.forecast import create
from phased.forecast.smm import ESTIMATORS


def smm(**settings):
    """One whose bins are the whole numbers that it is fed."""
    return create("smm", maximum=20, **settings)


def wander(size, seed=0):
    """Every bin once, then a walk that often repeats itself."""
    steps = np.random.default_rng(seed).choice([0, 1, 7], size, p=[0.3, 0.6, 0.1])
    return [*range(20), *(np.cumsum(steps) % 20).tolist()]


def reference(bins, order, estimator):
    """The definitions, in exact arithmetic. Yields each forecast."""
    counts = defaultdict(Counter)

    def probability(s, context):
        followers = counts[context]
        total = followers.total()
        if total and estimator == "backoff":
            return Fraction(followers[s], total)
        if total and estimator == "add-one":
            return Fraction(followers[s] + 1, total + 20)
        lower = probability(s, context[1:]) if context else Fraction(1, 20)
        d = Fraction(3, 4)
        return (max(followers[s] - d, 0) + d * len(followers) * lower) / total if total else lower

    for t, newest in enumerate(bins):
        for length in range(min(order, t + 1)):
            counts[tuple(bins[t - length : t])][newest] += 1
        context = tuple(bins[max(t + 2 - order, 0) : t + 1])
        yield min((-probability(s, context), abs(s - newest), s) for s in range(20))[2]


@pytest.mark.parametrize("estimator", ["discount", "backoff", "add-one"])
@pytest.mark.parametrize("order", [1, 3, 8])
def test_forecasts_and_ties_follow_the_definition(estimator, order):
    bins = wander(400, order)
    forecasts = smm(order=order, estimator=estimator, capacity=None).run(bins).forecast
    assert forecasts.tolist() == list(reference(bins, order, estimator))


@pytest.mark.parametrize(
    ("estimator", "peer"),
    [("discount", AbsoluteDiscountingInterpolated), ("backoff", MLE), ("add-one", Laplace)],
)
@pytest.mark.parametrize("order", [2, 4, 8])
def test_probabilities_equal_nltks(estimator, peer, order):
    # NLTK's discounting ends in plain frequencies, which is the same once every bin has been seen.
    # Its other models don't back off, and it counts the unknown word, so one bin stands for that.
    words = list(map(str, range(20)))
    model = peer(order, vocabulary=Vocabulary(words[1:], unk_label=words[0]))
    ours = smm(order=order, estimator=estimator, capacity=None)
    bins = wander(150, order) * 2
    compared = 0
    for t, newest in enumerate(bins):
        ours.update(newest)
        recent = tuple(map(str, bins[max(t + 1 - order, 0) : t + 1]))
        model.counts.update([[recent[start:] for start in range(len(recent))]])
        context = recent[1 - order :]
        if t >= 20 and (estimator == "discount" or model.context_counts(context)):
            expected = [model.unmasked_score(word, context) for word in words]
            assert ours.probabilities() == pytest.approx(expected, abs=1e-12)
            compared += 1
    assert compared >= 150


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("horizon", [1, 4])
def test_under_pruning_the_forecast_is_the_mode_of_a_distribution(estimator, horizon):
    model = smm(estimator=estimator, capacity=64, horizon=horizon)
    for newest in wander(2000):
        forecast = model.update(newest)
        probabilities = model.probabilities()
        assert sum(probabilities) == pytest.approx(1)
        assert probabilities[int(forecast)] == pytest.approx(max(probabilities))


def log_likelihood(bins):
    model = smm(estimator="interpolation", capacity=None)
    logs = []
    for newest in bins:
        logs.append(np.log(model.probabilities()[newest]))
        model.update(newest)
    return np.mean(logs[-1000:])


def test_interpolation_fits_lambda_on_samples_it_has_not_trained_on():
    # Fitted on trained samples, λ would go to 1 and noise would score far below its entropy.
    noise = np.random.default_rng(0).integers(0, 4, 5000).tolist()
    assert log_likelihood(noise) == pytest.approx(np.log(1 / 4), abs=0.1)
    assert log_likelihood([1, 1, 1, 1, 2, 1, 1, 3] * 600) > -0.01


def test_pruning_drops_weak_patterns_and_keeps_old_strong_ones():
    cycle = [1, 1, 1, 1, 1, 2, 1, 1, 3]
    model = smm(capacity=256)
    model.run(cycle * 50)
    model.run(np.random.default_rng(0).integers(10, 20, 5000))
    assert model.run(cycle * 2).forecast[6:-1].tolist() == (cycle * 2)[7:]


def test_a_model_full_of_strong_patterns_still_learns_new_ones():
    random = np.random.default_rng(0)
    model = smm(capacity=256)
    model.run(np.resize(random.integers(0, 10, 60), 100_000))
    new = np.resize(random.integers(10, 20, 15), 40_000)
    assert np.array_equal(model.run(new).forecast[-101:-1], new[-100:])


@pytest.mark.parametrize("settings", [{"order": 0}, {"capacity": 8}, {"estimator": "kneser-ney"}])
def test_limits(settings):
    with pytest.raises(PhasedError, match=next(iter(settings))):
        smm(**settings)
