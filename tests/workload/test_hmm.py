"""The HMMs against hmmlearn."""

import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM, GaussianHMM
from scipy.stats import multivariate_t

from phased.workload.models.hmm import (
    PSEUDOCOUNT,
    Codewords,
    Gaussians,
    Hmm,
    fit_continuous,
    fit_discrete,
)
from phased.workload.models.quantise import kmeans, nearest
from phased.workload.models.trellis import Trellis

TOPOLOGIES = ["ergodic", "left-right"]


def chain(rng, states, topology):
    if topology == "ergodic":
        return rng.dirichlet(np.ones(states)), rng.dirichlet(np.ones(states), states)
    steps = (np.eye(states) + np.eye(states, k=1)) * rng.uniform(0.1, 1, (states, states))
    return np.eye(states)[0], steps / steps.sum(1, keepdims=True)


def pair(seed, topology, spread=1.0):
    """One random continuous model, as ours and as hmmlearn's."""
    rng = np.random.default_rng(seed)
    states, width = rng.integers(2, 7), rng.integers(1, 9)
    means, variances = rng.normal(0, spread, (states, width)), rng.uniform(0.2, 2, (states, width))
    ours = Hmm(*chain(rng, states, topology), Gaussians(means, variances))
    priors = {"startprob_prior": 1 + PSEUDOCOUNT, "transmat_prior": 1 + PSEUDOCOUNT}
    theirs = GaussianHMM(states, n_iter=1, init_params="", covars_prior=0, **priors)
    theirs.startprob_, theirs.transmat_ = ours.start, ours.transitions
    theirs.means_, theirs.covars_ = means, variances
    return ours, theirs, rng.normal(0, spread, (5, 40, width))


@pytest.mark.parametrize("spread", [1, 100])  # at 100, likelihoods differ by thousands of nats
@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize("seed", range(5))
def test_likelihoods_and_paths_are_hmmlearns(seed, topology, spread):
    ours, theirs, windows = pair(seed, topology, spread)
    np.testing.assert_allclose(ours.scores(windows), [theirs.score(w) for w in windows], 1e-9)
    for window in windows:
        (score, path), (expected, expected_path) = ours.viterbi(window), theirs.decode(window)
        assert score == pytest.approx(expected, rel=1e-9)
        assert path.tolist() == expected_path.tolist()


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize("seed", range(5))
def test_a_step_of_baum_welch_is_hmmlearns(seed, topology):
    ours, theirs, windows = pair(seed, topology)
    frames, lengths = np.concatenate(windows), np.array([1, 79, 50, 70])
    after, score = ours.reestimated(frames, lengths)
    assert score == pytest.approx(theirs.score(frames, lengths))
    theirs.fit(frames, lengths)
    np.testing.assert_allclose(after.start, theirs.startprob_, atol=1e-9)
    np.testing.assert_allclose(after.transitions, theirs.transmat_, atol=1e-9)
    seen = after.emission.means != ours.emission.means  # a state that is never reached stays
    np.testing.assert_allclose(after.emission.means[seen], theirs.means_[seen], atol=1e-6)
    variances = np.diagonal(theirs.covars_, axis1=1, axis2=2)
    np.testing.assert_allclose(after.emission.variances[seen], variances[seen], atol=1e-4)


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_the_discrete_model_is_hmmlearns(topology):
    rng = np.random.default_rng(1)
    codebook, windows = rng.normal(size=(12, 3)), rng.normal(size=(4, 60, 3))
    ours = Hmm(*chain(rng, 5, topology), Codewords(codebook, rng.dirichlet(np.ones(12), 5)))
    priors = dict.fromkeys(["startprob_prior", "transmat_prior", "emissionprob_prior"], 1.01)
    theirs = CategoricalHMM(5, n_features=12, n_iter=1, init_params="", **priors)
    theirs.startprob_, theirs.transmat_ = ours.start, ours.transitions
    theirs.emissionprob_ = ours.emission.probabilities
    words = np.linalg.norm(windows[:, :, None] - codebook, axis=3).argmin(2)[..., None]

    np.testing.assert_allclose(ours.scores(windows), [theirs.score(w) for w in words])
    assert ours.viterbi(windows[0])[1].tolist() == theirs.decode(words[0])[1].tolist()
    after, _ = ours.reestimated(np.concatenate(windows), np.full(4, 60))
    theirs.fit(np.concatenate(words), [60] * 4)
    np.testing.assert_allclose(after.emission.probabilities, theirs.emissionprob_)
    np.testing.assert_allclose(after.transitions, theirs.transmat_)


def test_heavy_tails_are_students_t():
    rng = np.random.default_rng(2)
    means, variances, frames = rng.normal(size=(2, 5)), rng.random((2, 5)), rng.normal(size=(9, 5))
    expected = [
        multivariate_t(m, np.diag(v), df=3).logpdf(frames)
        for m, v in zip(means, variances, strict=True)
    ]
    np.testing.assert_allclose(
        Gaussians(means, variances, freedom=3).log_likelihoods(frames).T, expected
    )


def test_training_recovers_the_model_that_made_the_data():
    transitions = np.array([[0.9, 0.1], [0.3, 0.7]])
    source = Hmm(np.array([0.5, 0.5]), transitions, Gaussians(np.zeros((2, 1)), np.ones((2, 1))))
    rng = np.random.default_rng(3)
    states = np.array(source.walk(0, rng.random(9999)))
    fitted = fit_continuous(rng.normal(4.0 * states).reshape(100, 100, 1), 0.01, states=2)
    order = fitted.emission.means[:, 0].argsort()
    np.testing.assert_allclose(fitted.emission.means[order, 0], [0, 4], atol=0.1)
    np.testing.assert_allclose(fitted.transitions[order][:, order], transitions, atol=0.03)


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 2, 3), (3, 1, 3), (4, 50, 3)])
@pytest.mark.parametrize("noise", [0, 1])
def test_constant_frames_and_tiny_sets_give_finite_models(topology, shape, noise):
    windows = 7 + noise * np.random.default_rng(4).normal(size=shape)
    codebook = kmeans(np.concatenate(windows), 8)
    for hmm in (
        fit_continuous(windows, 0.01, 4, topology),
        fit_discrete(windows, codebook, 4, topology),
    ):
        assert hmm.topology == topology
        np.testing.assert_allclose(hmm.transitions.sum(1), 1)
        assert np.isfinite(hmm.scores(np.concatenate([windows, -1e3 * windows]))).all()


def test_kmeans_finds_separate_clusters():
    centres = np.array([[0, 0], [50, 0], [0, 50.0]])
    frames = np.random.default_rng(5).normal(centres, size=(200, 3, 2)).reshape(-1, 2)
    codebook = kmeans(frames, 3)
    np.testing.assert_allclose(codebook[nearest(centres, codebook)], centres, atol=0.3)


@pytest.mark.parametrize(("shape", "lengths"), [((4, 3), [4]), ((4, 2), [5]), ((4, 2), [5, -1])])
def test_the_unchecked_loops_are_never_given_mismatched_arrays(shape, lengths):
    with pytest.raises(ValueError, match="do not match"):
        Trellis([1, 0], np.eye(2)).forward(np.zeros(shape), np.array(lengths), np.empty(2))
