"""The code in which some work spends its time, and how far a live window keeps to it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from phased.workload.models.features import FRAME, SIZE_SHIFT, Addresses
from phased.workload.models.hmm import Reals

_BLOCK_SHIFT = np.uint64(10)  # a page of an interpreter serves many kinds of work; a quarter, fewer
_SIZE_BITS = SIZE_SHIFT - _BLOCK_SHIFT  # where the size of its file's code is in a block's number
_SIZE_TOLERANCE = 0.01  # by which an update may change that size
_HEADROOM = 2  # a block's ceiling, as a multiple of its share in the stage that uses it most
_SELECTIVITY = 4  # the power of two windows' likeness by which they count as one stage
_FOLDS = 8  # into which a single input's windows are dealt, to be held out in turn
# The threshold is a factor times a power of the held-out windows' median overlap, since work that
# has varied may well vary further, and all the more from one input to another.
_ONE_INPUT, _SEVERAL_INPUTS = (0.75, 2), (0.7, 3)
_SHARPNESS = 30  # log odds, for the whole range of overlaps


@dataclass(frozen=True, eq=False)
class Footprint:
    """Each block of code has a ceiling: the share of a window's samples that may fall in it.

    A window's overlap is the share of its samples that fit under the ceilings. So one that spans
    two stages of the work overlaps as well as one of either stage.
    """

    blocks: Addresses  # sorted
    ceilings: Reals
    threshold: float  # the least overlap of a window of the same work

    @classmethod
    def of(cls, inputs: Sequence[Addresses]) -> "Footprint":
        """From the windows of each input. Unlike inputs make a footprint that asks for less.

        Each input is held out in turn; of a single one its windows, and of one window its frames.
        """
        windows = np.concatenate(inputs)
        parts = windows if len(windows) > 1 else windows.reshape(-1, FRAME)
        blocks, shares = _histograms(parts >> _BLOCK_SHIFT)
        folds = np.arange(len(parts)) % _FOLDS
        if len(inputs) > 1:
            folds = np.repeat(np.arange(len(inputs)), [len(one) for one in inputs])
        overlaps = [
            np.minimum(shares[folds == fold], _ceilings(shares[folds != fold])).sum(1)
            for fold in range(folds.max() + 1)
        ]
        ordered = np.sort(np.concatenate(overlaps))  # np.median would load numpy.ma into the worker
        factor, power = _SEVERAL_INPUTS if len(inputs) > 1 else _ONE_INPUT
        return cls(blocks, _ceilings(shares), factor * float(ordered[len(ordered) // 2]) ** power)

    def overlaps(self, windows: Addresses) -> Reals:
        blocks, shares = _histograms(self._resized(windows >> _BLOCK_SHIFT))
        places = self.blocks.searchsorted(blocks).clip(max=len(self.blocks) - 1)
        ceilings = self.ceilings[places] * (self.blocks[places] == blocks)
        return np.asarray(np.minimum(shares, ceilings).sum(1))

    def log_odds(self, windows: Addresses) -> Reals:
        """That each window is of this work."""
        return _SHARPNESS * (self.overlaps(windows) - self.threshold)

    def _resized(self, blocks: Addresses) -> Addresses:
        """The same blocks, with a file that is nearly the size of a known one taken for that."""
        known, sizes = (self.blocks >> _SIZE_BITS).astype(float), blocks >> _SIZE_BITS
        nearest = known[((known[1:] + known[:-1]) / 2).searchsorted(sizes)]
        same = np.abs(nearest - sizes) <= _SIZE_TOLERANCE * nearest
        return np.where(same, blocks ^ (sizes ^ nearest.astype(np.uint64)) << _SIZE_BITS, blocks)


def _histograms(windows: Addresses) -> tuple[Addresses, Reals]:
    """The distinct values, and each one's share of each window."""
    distinct, places = np.unique(windows, return_inverse=True)
    rows = places.reshape(len(windows), -1)
    counts = np.array([np.bincount(row, minlength=len(distinct)) for row in rows])
    return distinct, counts / rows.shape[1]


def _ceilings(shares: Reals) -> Reals:
    """Each window is averaged with those like it, or chance would raise a long input's ceilings."""
    roots = np.sqrt(shares)
    weights = (roots @ roots.T) ** _SELECTIVITY  # of Bhattacharyya coefficients
    stages = weights @ shares / weights.sum(1, keepdims=True)
    return np.asarray(np.minimum(1, _HEADROOM * stages.max(0)))
