"""Vector quantisation by k-means: the discrete HMM's codebook, and a start for every other."""

import random

import numpy as np
from numpy.typing import NDArray

Frames = NDArray[np.float64]  # a row of features for each frame


def nearest(frames: Frames, codebook: Frames) -> NDArray[np.int64]:
    """The index of each frame's closest codeword."""
    return np.asarray(((codebook**2).sum(1) / 2 - frames @ codebook.T).argmin(1))


def kmeans(frames: Frames, size: int, iterations: int = 8) -> Frames:
    """A codebook, the same for the same frames. With too few distinct frames, codewords repeat."""
    codebook = _spread(frames, size)
    for _ in range(iterations):
        members = np.eye(size)[nearest(frames, codebook)]
        counts = members.sum(0)[:, None]
        codebook = np.where(counts, members.T @ frames / np.maximum(counts, 1), codebook)
    return codebook


def _spread(frames: Frames, size: int) -> Frames:
    """k-means++: each codeword is a frame, drawn by its squared distance from those before."""
    rng = random.Random(0)  # numpy.random would add megabytes to the worker
    norms = np.einsum("ij,ij->i", frames, frames)
    chosen = [rng.randrange(len(frames))]
    gaps = np.full(len(frames), np.inf)
    while len(chosen) < size:
        gaps = np.minimum(gaps, norms + norms[chosen[-1]] - 2 * frames @ frames[chosen[-1]])
        reach = gaps.clip(0).cumsum()
        chosen.append(int(reach.searchsorted(rng.random() * reach[-1])))
    return frames[chosen]
