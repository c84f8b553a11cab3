"""Hidden Markov models, continuous or discrete, ergodic or left-right, and Baum-Welch training."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from phased.workload.models.quantise import Frames, kmeans, nearest
from phased.workload.models.trellis import Trellis

Topology = Literal["ergodic", "left-right"]
Reals = NDArray[np.float64]
Indices = NDArray[np.int64]

# Added to every expected count, so that what training never saw stays possible.
PSEUDOCOUNT = 0.01
_TOLERANCE = 1e-3  # nats a frame; training stops at a smaller gain


@dataclass(frozen=True)
class Gaussians:
    """One Gaussian a state, with a diagonal covariance."""

    means: Reals
    variances: Reals
    floor: float = 0.0  # of the variances, which constant frames would drive to zero
    # Degrees of freedom, to score with Student's t in place of the Gaussian. Under its heavy tails
    # a few frames of something never seen do not outweigh the rest of a window.
    freedom: float | None = None

    def log_likelihoods(self, frames: Frames) -> Reals:
        quadratic, linear, constant, peaks = self._terms
        squares = frames**2 @ quadratic - frames @ linear + constant  # of Mahalanobis distances
        if self.freedom is None:
            return np.asarray(peaks - squares / 2)
        half, power = self.freedom / 2, (self.freedom + frames.shape[1]) / 2
        scale = math.lgamma(power) - math.lgamma(half) - (power - half) * math.log(half)
        return np.asarray(peaks + scale - power * np.log1p(np.abs(squares) / self.freedom))

    @cached_property
    def _terms(self) -> tuple[Reals, Reals, Reals, Reals]:
        precisions = 1 / self.variances
        return (
            precisions.T.copy(),
            (2 * self.means * precisions).T.copy(),
            (self.means**2 * precisions).sum(1),
            -np.log(2 * np.pi * self.variances).sum(1) / 2,
        )

    def refitted(self, frames: Frames, occupancy: Reals) -> "Gaussians":
        weights = occupancy.sum(0)[:, None]
        used = weights > 1e-9
        weights = np.where(used, weights, 1)
        means = occupancy.T @ frames / weights
        variances = np.maximum(occupancy.T @ frames**2 / weights - means**2, self.floor)
        return Gaussians(
            np.where(used, means, self.means), np.where(used, variances, self.variances), self.floor
        )


@dataclass(frozen=True)
class Codewords:
    """Each state has its own probabilities for the words of a codebook."""

    codebook: Frames
    probabilities: Reals

    def log_likelihoods(self, frames: Frames) -> Reals:
        return np.asarray(np.log(self.probabilities).T[nearest(frames, self.codebook)], order="C")

    def refitted(self, frames: Frames, occupancy: Reals) -> "Codewords":
        words = nearest(frames, self.codebook)
        counts = [np.bincount(words, share, len(self.codebook)) for share in occupancy.T]
        return Codewords(self.codebook, _normalised(np.array(counts, float) + PSEUDOCOUNT))


Emission = TypeVar("Emission", Gaussians, Codewords)


class Hmm(Generic[Emission]):
    def __init__(self, start: Reals, transitions: Reals, emission: Emission) -> None:
        self.start = start
        self.transitions = transitions
        self.emission: Emission = emission
        self._trellis = Trellis(start, transitions)

    @property
    def topology(self) -> Topology:
        return "ergodic" if self.transitions.all() else "left-right"

    def scores(self, windows: Frames) -> Reals:
        """The log likelihood of each window, in an array of windows by frames by features."""
        count, length, width = windows.shape
        scores = np.empty(count)
        if count:
            emitted = self.emission.log_likelihoods(windows.reshape(-1, width))
            self._trellis.forward(emitted, np.full(count, length), scores)
        return scores

    def viterbi(self, frames: Frames) -> tuple[float, Indices]:
        """The log probability of the likeliest sequence of states, and that sequence."""
        path = np.empty(len(frames), np.int64)
        return self._trellis.viterbi(self.emission.log_likelihoods(frames), path), path

    def reestimated(self, frames: Frames, lengths: Indices) -> tuple["Hmm[Emission]", float]:
        """One step of Baum-Welch on consecutive sequences, and their log likelihood before it."""
        emitted = self.emission.log_likelihoods(frames)
        occupancy, moves = np.empty_like(emitted), np.zeros_like(self.transitions)
        score = self._trellis.expect(emitted, lengths, occupancy, moves)
        firsts = occupancy[lengths.cumsum() - lengths].sum(0)
        return Hmm(
            _normalised(firsts + PSEUDOCOUNT * (self.start > 0)),
            _normalised(moves + PSEUDOCOUNT * (self.transitions > 0)),
            self.emission.refitted(frames, occupancy),
        ), score

    def trained(self, windows: Frames, iterations: int = 15) -> "Hmm[Emission]":
        frames, lengths = _flattened(windows), np.full(len(windows), windows.shape[1])
        model, before = self, -np.inf
        for _ in range(iterations):
            model, score = model.reestimated(frames, lengths)
            if score - before < _TOLERANCE * len(frames):
                break
            before = score
        return model

    def walk(self, first: int, draws: Sequence[float]) -> list[int]:
        """A path from the state `first`, with a step for each uniform draw."""
        path, bounds = [first], self.transitions.cumsum(1)[:, :-1]
        for draw in draws:
            path.append(int(bounds[path[-1]].searchsorted(draw, "right")))
        return path


def fit_continuous(
    windows: Frames, floor: float, states: int = 4, topology: Topology = "ergodic"
) -> Hmm[Gaussians]:
    frames = _flattened(windows)
    blank = Gaussians(
        np.tile(frames.mean(0), (states, 1)),
        np.tile(np.maximum(frames.var(0), floor), (states, 1)),
        floor,
    )
    emission = blank.refitted(frames, _first_guess(windows, states, topology))
    return Hmm(*_chain(states, topology), emission).trained(windows)


def fit_discrete(
    windows: Frames, codebook: Frames, states: int = 16, topology: Topology = "ergodic"
) -> Hmm[Codewords]:
    """Likelihoods can only be compared between models that share their codebook."""
    blank = Codewords(codebook, np.empty(0))
    emission = blank.refitted(_flattened(windows), _first_guess(windows, states, topology))
    return Hmm(*_chain(states, topology), emission).trained(windows)


def _chain(states: int, topology: Topology) -> tuple[Reals, Reals]:
    """Even odds for whatever the topology allows. Training keeps the zeros."""
    if topology == "ergodic":
        return _normalised(np.ones(states)), _normalised(np.ones((states, states)))
    return np.eye(states)[0], _normalised(np.eye(states) + np.eye(states, k=1))


def _first_guess(windows: Frames, states: int, topology: Topology) -> Reals:
    """Each frame's state: its cluster, or for left-right its place in the window."""
    count, length, _ = windows.shape
    if topology == "ergodic":
        frames = _flattened(windows)
        return np.eye(states)[nearest(frames, kmeans(frames, states))]
    return np.eye(states).take(np.tile(np.arange(length) * states // length, count), axis=0)


def _flattened(windows: Frames) -> Frames:
    return windows.reshape(-1, windows.shape[2])


def _normalised(counts: Reals) -> Reals:
    return np.asarray(counts / counts.sum(-1, keepdims=True))
