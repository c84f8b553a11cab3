"""Choosing between models for a window, and holding a process's class steady over many."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from phased.workload.models.features import FeatureWindows
from phased.workload.models.hmm import Reals
from phased.workload.models.model import Model, hyperparameters
from phased.workload.models.vocabulary import compare

_EXPECTED = np.log(20)  # the prior odds of an expected label
_SMOOTHING = 0.5  # the newest window's weight in a steady confidence
# In nats a feature:
_LEEWAY = 0.3  # by which a threshold may exceed the label's own held-out score
_MOTIF_LEEWAY = 1.0  # by which it falls where motifs turn most strangers away
_MOTIF_WEIGHT = 30  # nats a frame of an HMM's score, for one nat from the motifs
# Other inputs share little of a program's code. More of it shows in its instruction references.
_LEAST_EVIDENCE = {"data": -5.7, "all": -5.1, "instructions": -4.6}
_EVIDENCE_SHARPNESS = 1.4  # log odds, for one nat of evidence


class Decision(NamedTuple):
    label: str | None  # None for a window unlike every model
    confidence: float  # 0 to 1


class Evidence(NamedTuple):
    """Natural logarithms, by model and window."""

    scores: Reals  # which compare the models
    log_odds: Reals  # that the window is of this model, against its being of none


def classify(
    models: Mapping[str, Model], windows: FeatureWindows, expected: str | None = None
) -> list[Decision]:
    """The likeliest model for each window, among those that do not find it strange.

    The confidence is the answer's share of their likelihood, times its odds against strangers.
    Frames are far from independent, so both are taken from their mean, tempered.
    """
    labels = list(models)
    scores, log_odds = weigh(list(models.values()), windows)
    if expected is not None:
        scores[labels.index(expected)] += _EXPECTED
    decisions = []
    for own, odds in zip(scores.T, log_odds.T, strict=True):
        if not len(candidates := np.flatnonzero(odds >= 0)):
            decisions.append(Decision(None, probability(-odds.max())))
            continue
        best = candidates[own[candidates].argmax()]
        share = 1 / np.exp(own[candidates] - own[best]).sum()
        decisions.append(Decision(labels[best], float(share) * probability(odds[best])))
    return decisions


def weigh(models: Sequence[Model], windows: FeatureWindows) -> Evidence:
    """The HMMs' likelihoods, checked against footprints (live) or vocabularies (traces)."""
    temperature = hyperparameters(models[0].recipe).temperature
    scores = np.array([model.scores(windows.frames) for model in models])
    log_odds = (scores - thresholds(models)[:, None]) / temperature
    for model, odds in zip(models, log_odds, strict=True):
        if model.footprint and odds.max() >= 0:
            np.minimum(odds, model.footprint.log_odds(windows.addresses), out=odds)
    if vocabularies := [model.vocabulary for model in models if model.vocabulary is not None]:
        likeness, evidence = compare(vocabularies, windows.addresses)
        familiar = np.array([[model.familiar] for model in models])
        evidence += (scores - np.minimum(familiar, np.median(familiar))) / _MOTIF_WEIGHT
        evidence -= _LEAST_EVIDENCE[models[0].recipe.source]
        log_odds = np.minimum(log_odds, _EVIDENCE_SHARPNESS * evidence)
        scores += _MOTIF_WEIGHT * likeness
        # Among many labels some loose one would take a stranger, so only the likeliest is asked.
        log_odds[:] = np.take_along_axis(log_odds, scores.argmax(0)[None], 0)
    return Evidence(scores / temperature, log_odds)


def thresholds(models: Sequence[Model]) -> Reals:
    """For each model, the HMM's score below which a window is something else.

    One label's few inputs say little about the next, so all share the median of what held-out
    inputs reach. But none asks far more than its own reach, or rejects what it was taught.
    """
    recipe = models[0].recipe
    known = [model.held_out for model in models if model.held_out is not None]
    shared = np.median(known) if known else hyperparameters(recipe).threshold
    own = np.array([np.inf if model.held_out is None else model.held_out for model in models])
    familiar = [model.familiar for model in models]
    least = np.minimum(np.minimum(own + _LEEWAY * recipe.width, familiar), shared)
    return np.asarray(least - (0 if models[0].vocabulary is None else _MOTIF_LEEWAY * recipe.width))


def probability(log_odds: float) -> float:
    return float(1 + np.tanh(log_odds / 2)) / 2


class Debouncer:
    """A class that changes only when two windows in a row agree on another."""

    def __init__(self, first: Decision) -> None:
        self.current = first
        self.challenger: Decision | None = None

    def update(self, new: Decision) -> None:
        label, confidence = self.current
        if new.label == label:
            self.current = Decision(label, confidence + _SMOOTHING * (new.confidence - confidence))
            self.challenger = None
        elif self.challenger and self.challenger.label == new.label:
            self.current = Decision(new.label, (new.confidence + self.challenger.confidence) / 2)
            self.challenger = None
        else:
            # One odd window moves nothing. A run of them that disagree wears the confidence down.
            if self.challenger:
                self.current = Decision(label, confidence * (1 - _SMOOTHING))
            self.challenger = new
