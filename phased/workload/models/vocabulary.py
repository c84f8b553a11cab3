"""The motifs that a label's traces have shown, and what they say about a window."""

from collections.abc import Sequence

import numpy as np

from phased.workload.models.features import Addresses
from phased.workload.models.hmm import Reals
from phased.workload.models.motifs import Motifs, motifs

_LEAST_WINDOWS = 2  # that show a motif, if it is to be kept
_RARITY = 3  # a motif that n labels know counts 1 / n ** _RARITY: it is probably a library's
# Counts of motifs are relative to a usual one, and have a few added so that none is zero.
_FEW_IN_WINDOW, _USUAL_IN_WINDOW = 10, 1000
_FEW_IN_VOCABULARY, _USUAL_IN_VOCABULARY = 100, 3000
_CHANCE_LIKENESS, _CHANCE_COVERAGE = 0.002, 0.001  # differences well below these mean nothing
_CHANCE_GROWTH = 0.7  # the power of a vocabulary's size with which its chance matches grow


def vocabulary(windows: Addresses) -> Motifs:
    found = np.concatenate([motifs(window.ravel()) for window in windows])
    distinct, counts = np.unique(found, return_counts=True)
    return distinct[counts >= min(_LEAST_WINDOWS, len(windows))]


def compare(vocabularies: Sequence[Motifs], windows: Addresses) -> tuple[Reals, Reals]:
    """Two logarithms, by vocabulary and window, from the motifs that they share.

    Likeness is a cosine, which compares labels. Evidence is how far the match exceeds chance.
    """
    found = [motifs(window.ravel()) for window in windows]
    owners = np.repeat(np.arange(len(found)), [len(one) for one in found])
    distinct, places = np.unique(np.concatenate(found), return_inverse=True)
    known = np.array([np.isin(distinct, one, assume_unique=True) for one in vocabularies])
    weights = 1 / np.maximum(known.sum(0), 1) ** _RARITY
    everything, *shared = (
        np.bincount(owners, row[places], len(found)) for row in (weights, *(weights * known))
    )
    coverage = np.array(shared) / np.sqrt((everything + _FEW_IN_WINDOW) * _USUAL_IN_WINDOW)
    sizes = np.array([[len(one) + _FEW_IN_VOCABULARY] for one in vocabularies])
    relative = sizes / _USUAL_IN_VOCABULARY
    return (
        np.log(coverage / np.sqrt(relative) + _CHANCE_LIKENESS),
        np.log((coverage + _CHANCE_COVERAGE) / relative**_CHANCE_GROWTH),
    )
