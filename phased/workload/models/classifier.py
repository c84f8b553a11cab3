"""Choosing between models for a window, and holding a process's class steady over many."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from phased.workload.models.hmm import Reals
from phased.workload.models.model import Model, settings
from phased.workload.models.quantise import Frames

_EXPECTED = np.log(20)  # the prior odds of an expected label
_LEEWAY = 0.3  # nats a feature
_SMOOTHING = 0.5  # the newest window's weight in a steady confidence


class Decision(NamedTuple):
    label: str | None  # None for a window unlike every model
    confidence: float  # 0 to 1


def classify(
    models: Mapping[str, Model], windows: Frames, expected: str | None = None
) -> list[Decision]:
    """The likeliest model for each window, unless the window is below that model's threshold.

    The confidence is the answer's share of the likelihood, with the threshold standing for all
    unknown programs. Frames are far from independent, so it is taken from their mean, tempered.
    """
    labels = [*models, None]
    scores = np.array([model.scores(windows) for model in models.values()])
    scores = np.vstack([scores, thresholds(list(models.values()))[scores.argmax(0)]])
    scores /= settings(next(iter(models.values())).recipe).temperature
    if expected is not None:
        scores[labels.index(expected)] += _EXPECTED
    confidences = 1 / np.exp(scores - scores.max(0)).sum(0)
    return [
        Decision(labels[best], confidence)
        for best, confidence in zip(scores.argmax(0).tolist(), confidences.tolist(), strict=True)
    ]


def thresholds(models: Sequence[Model]) -> Reals:
    """For each model, the score below which a window is something else.

    One label's few inputs say little about the next, so all share the median of what held-out
    inputs reach. But none asks far more than its own reach, or rejects what it was taught.
    """
    recipe = models[0].recipe
    known = [model.held_out for model in models if model.held_out is not None]
    shared = np.median(known) if known else settings(recipe).threshold
    own = np.array([np.inf if model.held_out is None else model.held_out for model in models])
    familiar = [model.familiar for model in models]
    return np.asarray(np.minimum(np.minimum(own + _LEEWAY * recipe.width, familiar), shared))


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
