"""The motifs that a label's traces have shown, and how much of a window they explain."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from phased.workload.models.features import Addresses
from phased.workload.models.hmm import Reals
from phased.workload.models.motifs import Motifs, motifs

_LEAST_WINDOWS = 2  # that show a motif, if it is to be kept
_RARITY = 3  # a motif that n labels know counts 1 / n ** _RARITY: it is probably a library's
_FEW_MOTIFS, _USUAL_MOTIFS = 10, 1000  # in a window


@dataclass(frozen=True, eq=False)
class Vocabulary:
    motifs: Motifs
    typical: float  # the share of a taught window's motifs that another window had too

    @classmethod
    def of(cls, windows: Addresses) -> "Vocabulary":
        found = np.concatenate([motifs(window.ravel()) for window in windows])
        distinct, counts = np.unique(found, return_counts=True)
        kept = counts >= min(_LEAST_WINDOWS, len(windows))
        return cls(distinct[kept], float(counts[kept].sum() / max(1, len(found))))


def coverage(vocabularies: Sequence[Vocabulary], windows: Addresses) -> Reals:
    """For each vocabulary and window, the weighted share of the window's motifs that it has.

    A share of few motifs may be chance, so it is scaled by the square root of their number.
    """
    found = [motifs(window.ravel()) for window in windows]
    owners = np.repeat(np.arange(len(found)), [len(one) for one in found])
    distinct, places = np.unique(np.concatenate(found), return_inverse=True)
    known = np.array([np.isin(distinct, one.motifs, assume_unique=True) for one in vocabularies])
    weights = 1 / np.maximum(known.sum(0), 1) ** _RARITY

    def totals(values: Reals) -> Reals:
        return np.bincount(owners, values[places], len(found)).astype(float)

    explained, everything = np.array([totals(weights * row) for row in known]), totals(weights)
    # A window with no motifs has nothing that is strange.
    shares = np.divide(explained, everything, out=np.ones(explained.shape), where=everything > 0)
    return np.asarray(shares * np.sqrt(np.maximum(everything, _FEW_MOTIFS) / _USUAL_MOTIFS))
