"""From addresses to windows of feature frames.

Stored models hold these features. A change to any of them needs a new name in `Features`.
"""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from phased.workload.models.quantise import Frames
from phased.workload.models.reuse import PAGE_SHIFT, Reuse, tally

Addresses = NDArray[np.uint64]
ReferenceSource = Literal[
    "data", "instructions", "all", "live"
]  # references in a trace, or samples
Features = Literal["locality", "paper"]

FRAME = 120  # references
COEFFICIENTS = 10
PAPER_OFFSET = 0.001  # added to a spectrum's magnitudes, as many are zero
LIVE_RATE = 1000  # samples a second of CPU time
SIZE_SHIFT = 32  # a live address is its code segment's size in pages, then 32 bits of file offset

_DISTANCE_EDGES = (1, 2, 4, 8, 16, 64)
_STRIDE_EDGES = (0, 1, 4, 16, 64, 256)
_STEP_EDGES = (-513, -65, -9, -1, 0, 8, 64, 512)
_ALIGNMENT_EDGES = (0, 1, 2, 4, 8)
# A cepstrum's first coefficient is a level, and varies far more than the others.
_CEPSTRUM_WEIGHTS = np.r_[0.25, np.ones(COEFFICIENTS - 1)]
# The inverse transform of a real, even spectrum, for the first coefficients only.
_COSINES = np.fft.irfft(np.eye(FRAME // 2 + 1))[:, :COEFFICIENTS].copy()

# Three groups of eight waves over a segment's size and a position in it. All tell sizes apart
# at about 1%. The first ignores the position; the others resolve 1/16 and 1/256 of the segment.
_SCATTER = (np.arange(1, 49) ** 1.5 * np.pi % 1 * 4 - 2).reshape(2, 24)
_WAVES = _SCATTER * [np.full(24, 50), np.repeat([0, 16, 256], 8)]
_WAVE_WEIGHTS = np.tile(np.repeat([1, 0.5, 0.5], 8), 2)
_LIVE_LOCALITY_WEIGHT = 0.3  # samples 1 ms apart say less about reuse than a full trace does


class Recipe(msgspec.Struct, frozen=True):
    """What a model was made from. It applies to nothing else."""

    source: ReferenceSource
    features: Features = "locality"
    rate: int = 0  # samples a second; 0 for a full trace

    @classmethod
    def of(cls, source: ReferenceSource, features: Features = "locality") -> "Recipe":
        return cls(source, features, LIVE_RATE if source == "live" else 0)

    @property
    def frames(self) -> int:
        """In a window, which is what gets a class."""
        return 3 if self.source == "live" else 100

    @property
    def references(self) -> int:
        return self.frames * FRAME

    @property
    def width(self) -> int:
        """Features in a frame."""
        if self.features == "paper":
            return COEFFICIENTS
        return 49 + (len(_WAVE_WEIGHTS) if self.source == "live" else 0)

    @property
    def has_motifs(self) -> bool:
        return self.features == "locality" and self.source != "live"

    def __str__(self) -> str:
        origins = {"live": f"live samples at {self.rate} Hz", "all": "traces of all references"}
        origin = origins.get(self.source, f"traces of {self.source.rstrip('s')} references")
        return f"{origin} with the {self.features} features"


class FeatureWindows(NamedTuple):
    frames: Frames  # window, frame, feature
    addresses: Addresses  # window, frame, reference


def windows(stream: Iterable[Addresses], recipe: Recipe) -> Iterator[FeatureWindows]:
    """One window at a time, as the stream fills it. What is left at its end is dropped."""
    reuse, rest, size = Reuse(), np.empty(0, np.uint64), recipe.references
    for block in stream:
        rest = np.concatenate([rest, block])
        while len(rest) >= size:
            window, rest = rest[:size], rest[size:]
            if recipe.source == "live":
                reuse = Reuse()  # the worker samples one window at a time, with no history
            yield FeatureWindows(
                _describe(window, recipe, reuse)[None], window.reshape(1, -1, FRAME)
            )


def _describe(addresses: Addresses, recipe: Recipe, reuse: Reuse) -> Frames:
    if recipe.features == "paper":
        pages = (addresses >> PAGE_SHIFT).astype(np.float64)
        return cepstra(pages.reshape(-1, FRAME), offset=PAPER_OFFSET)
    frames = _locality(addresses, reuse)
    if recipe.source == "live":
        return np.hstack([_LIVE_LOCALITY_WEIGHT * frames, _places(addresses)])
    return frames


def cepstra(signals: Frames, offset: float) -> Frames:
    """The first real cepstral coefficients of each row. `offset` keeps a zero out of the log."""
    return np.asarray(np.log(np.abs(np.fft.rfft(signals)) + offset) @ _COSINES)


def invert_cepstra(frames: Frames) -> Frames:
    """Signals with these cepstra. The phase is lost, so each is the one of minimum phase."""
    folded = frames * np.r_[1, np.full(COEFFICIENTS - 1, 2)]
    return np.fft.irfft(np.exp(np.fft.rfft(folded, FRAME)))


def _locality(addresses: Addresses, reuse: Reuse) -> Frames:
    """The rhythm and the spread of each frame's stack distances, strides and steps."""
    measures = np.empty((3, len(addresses)), np.int64)
    reuse.measure(addresses, measures)
    distances, strides, steps = measures.reshape(3, -1, FRAME)
    lengths = np.abs(strides)
    return np.hstack(
        [
            _CEPSTRUM_WEIGHTS * cepstra(np.log2(distances), offset=1),
            _CEPSTRUM_WEIGHTS * cepstra(np.copysign(np.log2(1 + lengths), strides), offset=1),
            _root_shares(distances, _DISTANCE_EDGES),
            _root_shares(lengths, _STRIDE_EDGES),
            _root_shares(steps, _STEP_EDGES),
            _root_shares(steps & -steps, _ALIGNMENT_EDGES),  # the lowest set bit
        ]
    )


def _root_shares(values: NDArray[np.int64], edges: tuple[int, ...]) -> Frames:
    counts = np.zeros((len(values), len(edges) + 1))
    tally(values, edges, counts)
    return np.sqrt(counts / FRAME)


def _places(addresses: Addresses) -> Frames:
    """Where each frame's samples fall in which code, as the mean of Fourier features.

    Frames that spend their time in nearby places come out close, so a model outlives a small
    update of its program, which a histogram of exact offsets would not.
    """
    size, offset = np.divmod(addresses, 1 << SIZE_SHIFT)
    points = np.stack([np.log2(size + 1.0), offset / (np.maximum(size, 1) << PAGE_SHIFT)], 1)
    phases = (points @ _WAVES).astype(np.float32).reshape(-1, FRAME, _WAVES.shape[1])
    return np.asarray(np.hstack([np.cos(phases).mean(1), np.sin(phases).mean(1)]) * _WAVE_WEIGHTS)
