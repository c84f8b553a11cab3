"""One class of workload: the windows that it was taught with, and the HMM trained on them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from phased.workload.models.features import FeatureWindows, Recipe
from phased.workload.models.footprint import Footprint
from phased.workload.models.hmm import Gaussians, Hmm, Reals, Topology, fit_continuous
from phased.workload.models.motifs import Motifs
from phased.workload.models.quantise import Frames
from phased.workload.models.vocabulary import vocabulary

MAX_WINDOWS = 128  # kept for a label, shared evenly between its excerpts
MAX_INPUTS = 32
# Percentiles of windows' scores. Held-out ones come from half a model, and so are pessimistic.
_TAUGHT_TAIL, _HELD_OUT_TAIL = 5, 7
_SLACK = 1 / 16  # nats a feature, by which a model flatters the windows that it was trained on


class Hyperparameters(NamedTuple):
    """Features have fixed scales, so these are constants and no model depends on another."""

    states: int
    floor: float  # of a state's variances
    freedom: float | None  # see Gaussians
    threshold: float  # the highest for rejection, where no model has held-out scores to set it by
    temperature: float  # the lead, in nats a frame, that makes one answer e times as likely


def hyperparameters(recipe: Recipe) -> Hyperparameters:
    if recipe.features == "paper":
        return Hyperparameters(states=4, floor=0.01, freedom=None, threshold=0, temperature=1)
    if recipe.source == "live":
        return Hyperparameters(states=4, floor=0.01, freedom=None, threshold=-20, temperature=10)
    return Hyperparameters(states=8, floor=0.01, freedom=3, threshold=np.inf, temperature=2)


@dataclass(frozen=True)
class Excerpt:
    """An even sample of the windows of one input."""

    windows: FeatureWindows
    references: int  # in the whole input

    def thinned(self, limit: int) -> "Excerpt":
        count = len(self.windows.frames)
        if count <= limit:
            return self
        kept = ((np.arange(limit) + 0.5) * count / limit).astype(int)
        return Excerpt(
            FeatureWindows(self.windows.frames[kept], self.windows.addresses[kept]), self.references
        )


@dataclass(frozen=True, eq=False)
class Model:
    """A score is a window's log likelihood a frame."""

    recipe: Recipe
    hmm: Hmm[Gaussians]
    familiar: float  # a score that nearly all windows like the taught ones reach
    held_out: float | None = None  # and one that most windows of other inputs reach, if known
    # Only with the locality features. The first release saved neither.
    footprint: Footprint | None = None  # of live samples, unless it covers all a program's work
    vocabulary: Motifs | None = None  # of traces

    def scores(self, windows: Frames) -> Reals:
        return self.hmm.scores(windows) / self.recipe.frames


def teach(excerpts: Sequence[Excerpt], recipe: Recipe, topology: Topology = "ergodic") -> Model:
    """A model of all the excerpts, with thresholds from how parts of them score the rest."""
    model = train(frames_of(excerpts), recipe, topology)
    if (recipe.source, recipe.features) == ("live", "locality"):
        return replace(model, footprint=Footprint.of([one.windows.addresses for one in excerpts]))
    if recipe.has_motifs:
        model = with_vocabulary(model, excerpts)
    if len(excerpts) < 2:
        return model
    even, odd = frames_of(excerpts[::2]), frames_of(excerpts[1::2])
    scores = [train(a, recipe, topology).scores(b) for a, b in ((even, odd), (odd, even))]
    return replace(model, held_out=float(np.percentile(np.concatenate(scores), _HELD_OUT_TAIL)))


def with_vocabulary(model: Model, excerpts: Sequence[Excerpt]) -> Model:
    addresses = np.concatenate([excerpt.windows.addresses for excerpt in excerpts])
    return replace(model, vocabulary=vocabulary(addresses))


def train(windows: Frames, recipe: Recipe, topology: Topology = "ergodic") -> Model:
    chosen = hyperparameters(recipe)
    hmm = fit_continuous(windows, chosen.floor, chosen.states, topology)
    hmm = Hmm(hmm.start, hmm.transitions, replace(hmm.emission, freedom=chosen.freedom))
    # np.percentile would load numpy.ma into the worker.
    low = np.sort(hmm.scores(windows))[len(windows) * _TAUGHT_TAIL // 100] / recipe.frames
    return Model(recipe, hmm, float(low - _SLACK * recipe.width))


def frames_of(excerpts: Sequence[Excerpt]) -> Frames:
    return np.concatenate([excerpt.windows.frames for excerpt in excerpts])


def sample(stream: Iterable[FeatureWindows]) -> Excerpt:
    """Evenly spaced windows from a stream of one or more, in bounded memory."""
    kept: list[FeatureWindows] = []
    seen, step = 0, 1
    for frames, addresses in stream:
        if seen % step == 0:
            kept.append(FeatureWindows(frames, addresses.copy()))  # not a view of a whole block
        seen += 1
        if len(kept) == 2 * MAX_WINDOWS:
            kept, step = kept[::2], 2 * step
    return Excerpt(joined(kept), seen * kept[0].addresses.size).thinned(MAX_WINDOWS)


def joined(parts: Iterable[FeatureWindows]) -> FeatureWindows:
    return FeatureWindows(*map(np.concatenate, zip(*parts, strict=True)))


def bounded(excerpts: Sequence[Excerpt]) -> list[Excerpt]:
    """The excerpts, cut down to what a label keeps. Past the limit, the oldest are merged."""
    excess = len(excerpts) - MAX_INPUTS
    if excess > 0:
        oldest = excerpts[: excess + 1]
        merged = Excerpt(
            joined(one.windows for one in oldest), sum(one.references for one in oldest)
        )
        excerpts = [merged, *excerpts[excess + 1 :]]
    return [excerpt.thinned(MAX_WINDOWS // len(excerpts)) for excerpt in excerpts]
