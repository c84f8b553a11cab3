"""How well programs are told apart, on inputs that were left out of training."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from phased.workload.models.features import Recipe
from phased.workload.models.hmm import Hmm, fit_discrete
from phased.workload.models.model import Excerpt, bounded, frames_of, train
from phased.workload.models.quantise import Frames, kmeans

Kind = Literal["ergodic", "left-right", "discrete"]
Corpus = Mapping[str, Sequence[Excerpt]]  # the inputs of each label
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


def fit_all(training: Iterable[Frames], recipe: Recipe, kind: Kind) -> list[Hmm[Any]]:
    """An HMM for each label's windows."""
    labels = list(training)
    if kind != "discrete":
        return [train(windows, recipe, kind).hmm for windows in labels]
    frames = np.concatenate(labels).reshape(-1, recipe.width)
    codebook = kmeans(frames[:: 1 + len(frames) // _CODEBOOK_FRAMES], _CODEWORDS)
    return [fit_discrete(windows, codebook) for windows in labels]


def shares(hmms: Sequence[Hmm[Any]], windows: Frames) -> Frames:
    """The percentage of the windows that each model wins."""
    winners = np.argmax([hmm.scores(windows) for hmm in hmms], axis=0)
    return 100 * np.bincount(winners, minlength=len(hmms)) / len(windows)


def confusion(corpus: Corpus, recipe: Recipe, kind: Kind = "ergodic") -> Confusion:
    """Every label needs two inputs or more, and they count equally, whatever their length."""
    rows = {label: np.zeros(len(corpus)) for label in corpus}
    for training, left_out in folds(corpus):
        hmms = fit_all(map(frames_of, training.values()), recipe, kind)
        for label, excerpt in left_out.items():
            rows[label] += shares(hmms, excerpt.windows.frames) / len(corpus[label])
    return {label: dict(zip(corpus, row.tolist(), strict=True)) for label, row in rows.items()}


def accuracy(matrix: Confusion) -> float:
    return sum(row[label] for label, row in matrix.items()) / len(matrix)
