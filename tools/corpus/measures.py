"""The classifier's figures on a corpus, all in percent."""

from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from phased.workload.models import synthesis
from phased.workload.models.classifier import classify
from phased.workload.models.features import Addresses, Recipe, windows
from phased.workload.models.model import Model, bounded, frames_of, joined, sample, teach
from phased.workload.models.quantise import Frames
from phased.workload.offline import evaluation
from phased.workload.offline.evaluation import Corpus, Kind

Streams = Mapping[str, Sequence[Addresses]]  # the inputs of each program
CACHE_PAGES = [2, 4, 8, 16, 32, 64, 128, 256]


def described(streams: Streams, recipe: Recipe) -> Corpus:
    return {k: [sample(windows([one], recipe)) for one in inputs] for k, inputs in streams.items()}


def per_program(
    corpus: Corpus, recipe: Recipe, kind: Kind = "ergodic", tested: Corpus | None = None
) -> float:
    """Windows given to their program, by models that never saw their input.

    `tested` is another version of the same inputs, and may have only some of the programs.
    """
    tested, right = tested or corpus, []
    for fold, (training, _) in enumerate(evaluation.folds(corpus)):
        hmms = evaluation.fit_all(map(frames_of, training.values()), recipe, kind)
        for label, inputs in tested.items():
            shares = evaluation.shares(hmms, inputs[fold].windows.frames)
            right.append(shares[list(corpus).index(label)])
    return float(np.mean(right))


def per_trace(corpus: Corpus, recipe: Recipe, kind: Kind = "ergodic") -> float:
    """With a model for each input, trained on its first half: windows of the second given to it."""
    halves = [np.array_split(one.windows.frames, 2) for each in corpus.values() for one in each]
    hmms = evaluation.fit_all((first for first, _ in halves), recipe, kind)
    return float(np.mean([evaluation.shares(hmms, half[1])[n] for n, half in enumerate(halves)]))


def rejections(corpus: Corpus, recipe: Recipe, programs: Collection[str]) -> tuple[float, float]:
    """Windows called unknown when their program has no model, and when it has one."""
    unknown, known = [], []
    for training, left_out in evaluation.folds(corpus):
        models = {label: teach(excerpts, recipe) for label, excerpts in training.items()}
        for label in programs:
            frames = left_out[label].windows.frames
            others = {other: model for other, model in models.items() if other != label}
            unknown.append(_share(None, others, frames))
            known.append(_share(None, models, frames))
    return float(np.mean(unknown)), float(np.mean(known))


def synthetic_recognised(corpus: Corpus, recipe: Recipe, references: int = 600_000) -> float:
    """Windows of each program's synthetic trace that are classified as that program."""
    excerpts = {label: bounded(inputs) for label, inputs in corpus.items()}
    models = {label: teach(own, recipe) for label, own in excerpts.items()}
    right = []
    for label, model in models.items():
        trace = synthesis.generate(model, excerpts[label], references, seed=1)
        right.append(_share(label, models, joined(windows(trace, recipe)).frames))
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


def _share(label: str | None, models: Mapping[str, Model], frames: Frames) -> float:
    return 100 * float(np.mean([decision.label == label for decision in classify(models, frames)]))
