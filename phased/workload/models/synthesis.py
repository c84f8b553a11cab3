"""Synthetic address traces, from a walk through a model's states."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from phased.errors import PhasedError
from phased.workload.models.features import FRAME, PAPER_OFFSET, Addresses, cepstra, invert_cepstra
from phased.workload.models.model import Excerpt, Model, joined
from phased.workload.models.quantise import Frames
from phased.workload.models.reuse import PAGE_SHIFT, REGION_GAP

_LAST_PAGE = (1 << 64 - PAGE_SHIFT) - 1
_PERIODS = (120, 60, 40, 30, 20, 12, 6, 2, 1)  # references; each divides a frame
_GOLDEN = (5**0.5 - 1) / 2
_RUN = 8  # frames of one state that stay in their order


def generate(
    model: Model, excerpts: Sequence[Excerpt], references: int, seed: int | None = None
) -> Iterator[Addresses]:
    """Exactly `references` addresses, a window at a time."""
    if model.recipe.source == "live":
        raise PhasedError(
            "that label was taught from live samples, which are too far apart to make a trace from."
            "",
            "Teach another from a log of `valgrind --tool=lackey --trace-mem=yes`.",
        )
    rng = np.random.default_rng(seed)
    paper = model.recipe.features == "paper"
    return _cut((_inverted if paper else _stitched)(model, excerpts, rng), references)


def _cut(stream: Iterator[Addresses], references: int) -> Iterator[Addresses]:
    while references > 0:
        window = next(stream)[:references]
        references -= len(window)
        yield window


def _inverted(
    model: Model, excerpts: Sequence[Excerpt], rng: np.random.Generator
) -> Iterator[Addresses]:
    """The paper's way: draw a cepstrum in each state, and invert it."""
    hmm = model.hmm
    level = float(np.median(excerpts[0].windows.addresses >> PAGE_SHIFT))
    while True:
        first = rng.choice(len(hmm.start), p=hmm.start / hmm.start.sum())
        states = hmm.walk(first, rng.random(model.recipe.frames - 1).tolist())
        drawn = rng.normal(hmm.emission.means[states], np.sqrt(hmm.emission.variances[states]))
        tries = np.array([_pages(drawn, period, level) for period in _PERIODS])
        errors = ((cepstra(tries, PAPER_OFFSET) - drawn) ** 2).sum(2)
        pages = tries[errors.argmin(0), np.arange(len(drawn))].astype(np.uint64)
        yield np.left_shift(pages.ravel(), PAGE_SHIFT)


def _pages(drawn: Frames, period: int, level: float) -> Frames:
    """Frames of whole pages that repeat with this period, and have about these cepstra.

    Rounding would wipe out a faint signal. In a trace, a faint cepstrum comes from a periodic one,
    whose spectrum is mostly zeros.
    """
    share = period / FRAME  # of the spectrum's lines that are not zero
    lines = drawn / share
    lines[:, 0] -= np.log(PAPER_OFFSET) * (1 - share) / share
    with np.errstate(all="ignore"):
        signals = np.nan_to_num(share * invert_cepstra(lines)[:, :period]).clip(-1e18, 1e18)
    # Ten coefficients cannot hold a frame's mean, and inverted pages are often negative. Lifting
    # a frame to the source's pages changes one line of its spectrum, and no more.
    pages = (signals - signals.min(1, keepdims=True) + level).round().clip(0, _LAST_PAGE)
    return np.tile(pages, FRAME // period)


def _stitched(
    model: Model, excerpts: Sequence[Excerpt], rng: np.random.Generator
) -> Iterator[Addresses]:
    """Each state emits stored frames of its own, as speech is made from recorded sounds.

    Locality lies in which pages neighbouring frames share, and that no state's mean can tell.
    So each window is made from the frames of one stored window.
    """
    frames, addresses = joined(excerpt.windows for excerpt in excerpts)
    addresses = relocated(addresses, rng)
    # Steps of the golden ratio through this order give even a short trace all phases in proportion.
    by_distance = frames[:, :, 0].mean(1).argsort()
    place = rng.random()
    while True:
        place = (place + _GOLDEN) % 1
        index = by_distance[int(place * len(frames))]
        _, states = model.hmm.viterbi(frames[index])
        yield addresses[index][_walk(states.tolist(), model, rng)].ravel()


def _walk(states: list[int], model: Model, rng: np.random.Generator) -> list[int]:
    """An order for frames in these states. The chain picks among the states with any left."""
    left: dict[int, list[int]] = {}
    for state in sorted(set(states)):
        own = [frame for frame, its in enumerate(states) if its == state][::-1]
        runs = [own[first : first + _RUN] for first in range(0, len(own), _RUN)]
        left[state] = [frame for run in rng.permutation(len(runs)) for frame in runs[run]]
    order, odds = [], model.hmm.start.tolist()
    transitions = model.hmm.transitions.tolist()
    for draw in rng.random(len(states)).tolist():
        reach = list(accumulate(odds[state] + 1e-9 for state in left))
        state = list(left)[bisect_left(reach, draw * reach[-1])]
        order.append(left[state].pop())
        if not left[state]:
            del left[state]
        odds = transitions[state]
    return order


def relocated(addresses: Addresses, rng: np.random.Generator) -> Addresses:
    """The same references, with every region moved by a random number of pages of its own."""
    pages = np.unique(addresses >> PAGE_SHIFT)
    gaps = np.diff(pages, prepend=pages[0])
    apart = gaps > REGION_GAP
    apart[0] = True
    gaps[apart] = rng.integers(2 * REGION_GAP, 1 << 20, apart.sum())
    moved = (gaps.cumsum() - pages) << PAGE_SHIFT  # wraps around, as does the sum
    return np.asarray(addresses + moved[pages.searchsorted(addresses >> PAGE_SHIFT)])
