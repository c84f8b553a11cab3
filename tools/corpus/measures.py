"""The classifier's figures on a corpus, all in percent."""

from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from phased.workload.models import synthesis
from phased.workload.models.classifier import classify, weigh
from phased.workload.models.features import Addresses, FeatureWindows, Recipe, windows
from phased.workload.models.model import Excerpt, Model, bounded, joined, sample, teach
from phased.workload.models.quantise import Frames
from phased.workload.offline import evaluation
from phased.workload.offline.commands import votes
from phased.workload.offline.evaluation import Corpus, ModelKind

Streams = Mapping[str, Sequence[Addresses]]  # the inputs of each program
CACHE_PAGES = [2, 4, 8, 16, 32, 64, 128, 256]


def described(streams: Streams, recipe: Recipe) -> Corpus:
    return {k: [sample(windows([one], recipe)) for one in inputs] for k, inputs in streams.items()}


def per_program(
    corpus: Corpus, recipe: Recipe, kind: ModelKind = "ergodic", tested: Corpus | None = None
) -> float:
    """Windows given to their program, by models that never saw their input.

    `tested` is another version of the same inputs, and may have only some of the programs.
    """
    tested, right = tested or corpus, []
    for fold, (training, _) in enumerate(evaluation.folds(corpus)):
        score = evaluation.fit_all(training.values(), recipe, kind)
        for label, inputs in tested.items():
            right.append(evaluation.shares(score(inputs[fold].windows))[list(corpus).index(label)])
    return float(np.mean(right))


def per_trace(corpus: Corpus, recipe: Recipe, kind: ModelKind = "ergodic") -> float:
    """With a model for each input, trained on its first half: windows of the second given to it."""
    halves = [_halves(one) for inputs in corpus.values() for one in inputs]
    score = evaluation.fit_all(([first] for first, _ in halves), recipe, kind)
    shares = [evaluation.shares(score(second.windows))[n] for n, (_, second) in enumerate(halves)]
    return float(np.mean(shares))


class Outcome(NamedTuple):
    """Of windows."""

    likeliest: float  # whose own label has the highest score, which is right if none is rejected
    right: float
    rejected: float  # called unknown, although their label has a model
    unknown: float  # called unknown when it has none


def outcome(models: Mapping[str, Model], tested: Mapping[str, Excerpt]) -> Outcome:
    """`tested` has an input for some of the labels, which their models have not seen."""
    rows = []
    for label, excerpt in tested.items():
        others = {other: model for other, model in models.items() if other != label}
        given, alone = _labels(models, excerpt.windows), _labels(others, excerpt.windows)
        scores = weigh(list(models.values()), excerpt.windows).scores
        likeliest = evaluation.shares(scores)[list(models).index(label)]
        rows.append([likeliest, given[label], given[None], alone[None]])
    return Outcome(*np.mean(rows, 0))


def taught_folds(
    corpus: Corpus, recipe: Recipe
) -> list[tuple[dict[str, Model], dict[str, Excerpt]]]:
    """For each fold, every label's model and the input that it has not seen."""
    return [
        ({label: teach(excerpts, recipe) for label, excerpts in training.items()}, left_out)
        for training, left_out in evaluation.folds(corpus)
    ]


def on_taught_work(corpus: Corpus, recipe: Recipe) -> Outcome:
    """With each label taught the first halves of all its inputs, and tested on the second."""
    halves = {label: [_halves(one) for one in inputs] for label, inputs in corpus.items()}
    models = {label: teach([first for first, _ in own], recipe) for label, own in halves.items()}
    seconds = {k: Excerpt(joined(second.windows for _, second in v), 0) for k, v in halves.items()}
    return outcome(models, seconds)


def mean_outcome(
    folds: Iterable[tuple[Mapping[str, Model], Mapping[str, Excerpt]]],
    taught: Collection[str],
    tested: Collection[str],
) -> Outcome:
    """Over the folds, with only these labels taught."""
    outcomes = [
        outcome({k: models[k] for k in taught}, {k: left_out[k] for k in tested})
        for models, left_out in folds
    ]
    return Outcome(*np.mean(outcomes, 0))


def synthetic_recognised(corpus: Corpus, recipe: Recipe, references: int = 600_000) -> float:
    """Windows of each program's synthetic trace that are classified as that program."""
    excerpts = {label: bounded(inputs) for label, inputs in corpus.items()}
    models = {label: teach(own, recipe) for label, own in excerpts.items()}
    right = []
    for label, model in models.items():
        trace = synthesis.generate(model, excerpts[label], references, seed=1)
        right.append(_labels(models, joined(windows(trace, recipe)))[label])
    return float(np.mean(right))


def miss_ratio_errors(
    streams: Streams, recipe: Recipe, references: int = 300_000
) -> Iterator[float]:
    """For each trace, the widest gap in points between its miss ratios and a synthetic one's."""
    for source in (one for inputs in streams.values() for one in inputs):
        excerpt = sample(windows([source], recipe))
        trace = synthesis.generate(teach([excerpt], recipe), [excerpt], references, 1)
        yield float(np.abs(miss_ratios(np.concatenate(list(trace))) - miss_ratios(source)).max())


def miss_ratios(addresses: Addresses) -> Frames:
    """Of LRU caches of CACHE_PAGES, each simulated in the obvious way."""
    pages = addresses >> 12
    changes = pages[np.r_[True, pages[1:] != pages[:-1]]].tolist()
    misses = np.zeros(len(CACHE_PAGES))
    for n, size in enumerate(CACHE_PAGES):
        cache: OrderedDict[int, None] = OrderedDict()
        missed = 0
        for page in changes:
            if page in cache:
                cache.move_to_end(page)
                continue
            missed += 1
            cache[page] = None
            if len(cache) > size:
                cache.popitem(last=False)
        misses[n] = missed
    return 100 * misses / len(addresses)


def _labels(models: Mapping[str, Model], windows: FeatureWindows) -> Mapping[str | None, float]:
    """The percentage of the windows that get each label."""
    return defaultdict(float, votes(classify(models, windows)))


def _halves(excerpt: Excerpt) -> list[Excerpt]:
    frames, addresses = (np.array_split(array, 2) for array in excerpt.windows)
    return [Excerpt(half, half.addresses.size) for half in map(FeatureWindows, frames, addresses)]
