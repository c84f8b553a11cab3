"""How well programs are told apart, on inputs that were left out of training."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal

import numpy as np

from phased.workload.models.classifier import weigh
from phased.workload.models.features import FeatureWindows, Recipe
from phased.workload.models.hmm import Reals, fit_discrete
from phased.workload.models.model import Excerpt, bounded, frames_of, train, with_vocabulary
from phased.workload.models.quantise import kmeans

ModelKind = Literal["ergodic", "left-right", "discrete"]
Corpus = Mapping[str, Sequence[Excerpt]]  # the inputs of each label
Scorer = Callable[[FeatureWindows], Reals]  # gives scores by label and window
Confusion = dict[str, dict[str, float]]  # the percentage of each label's windows given each label

_CODEWORDS = 64
_CODEBOOK_FRAMES = 20_000


def folds(corpus: Corpus) -> Iterator[tuple[Corpus, dict[str, Excerpt]]]:
    """The inputs to train on, and the input of each label that is left out of them."""
    for out in range(max(map(len, corpus.values()))):
        training = {
            label: bounded([*inputs[:out], *inputs[out + 1 :]]) for label, inputs in corpus.items()
        }
        yield (
            training,
            {label: inputs[out] for label, inputs in corpus.items() if out < len(inputs)},
        )


def fit_all(training: Iterable[Sequence[Excerpt]], recipe: Recipe, kind: ModelKind) -> Scorer:
    """From the inputs of each label."""
    labels = list(training)
    if kind != "discrete":
        models = [train(frames_of(excerpts), recipe, kind) for excerpts in labels]
        if recipe.has_motifs:
            models = list(map(with_vocabulary, models, labels))
        return lambda windows: weigh(models, windows).scores
    frames = np.concatenate([frames_of(excerpts) for excerpts in labels]).reshape(-1, recipe.width)
    codebook = kmeans(frames[:: 1 + len(frames) // _CODEBOOK_FRAMES], _CODEWORDS)
    hmms = [fit_discrete(frames_of(excerpts), codebook) for excerpts in labels]
    return lambda windows: np.array([hmm.scores(windows.frames) for hmm in hmms])


def shares(scores: Reals) -> Reals:
    """The percentage of the windows that each label wins."""
    labels, windows = scores.shape
    return np.asarray(100 * np.bincount(scores.argmax(0), minlength=labels) / windows)


def confusion(corpus: Corpus, recipe: Recipe, kind: ModelKind = "ergodic") -> Confusion:
    """Every label needs two inputs or more, and they count equally, whatever their length."""
    rows = {label: np.zeros(len(corpus)) for label in corpus}
    for training, left_out in folds(corpus):
        score = fit_all(training.values(), recipe, kind)
        for label, excerpt in left_out.items():
            rows[label] += shares(score(excerpt.windows)) / len(corpus[label])
    return {label: dict(zip(corpus, row.tolist(), strict=True)) for label, row in rows.items()}


def accuracy(matrix: Confusion) -> float:
    return sum(row[label] for label, row in matrix.items()) / len(matrix)
