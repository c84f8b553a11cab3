"""The statistical metric model over runs of phases: which phase comes next, and after how long."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

START = -1  # stands before a thread's first phase

_CONTEXT = 7  # runs, as in the SMM of order 8
_DISCOUNT = 0.75
_RECENT = 8  # occurrences of a context that count, so that a new habit soon wins
_RECENT_LENGTHS = 5


class PhaseRun(NamedTuple):
    phase: int
    length_ns: int


class RunForecast(NamedTuple):
    probabilities: dict[int, float]  # of the next phase; the rest is for one never seen here
    next: int
    length_ns: int  # of the present run
    support: int  # how often `next` has followed the present phase


class _Precedent(NamedTuple):
    matched: int  # runs of the context
    length_ns: int
    next: int


def forecast(context: Sequence[int], histories: Iterable[Sequence[PhaseRun]]) -> RunForecast | None:
    """`context` ends in the present phase. Of the `histories`, later ones count as more recent."""
    precedents = [one for history in histories for one in _precedents(context, history)]
    if not precedents:
        return None
    probabilities: dict[int, float] = defaultdict(float)
    for order in range(1, max(one.matched for one in precedents) + 1):
        followers = [one.next for one in precedents if one.matched >= order][-_RECENT:]
        backoff = _DISCOUNT * len(set(followers)) / len(followers)
        for phase in probabilities:
            probabilities[phase] *= backoff
        for phase in set(followers):
            probabilities[phase] += (followers.count(phase) - _DISCOUNT) / len(followers)
    newest_first = (one.next for one in reversed(precedents) if one.next in probabilities)
    likeliest = max(newest_first, key=probabilities.__getitem__)
    alike = [one for one in precedents if one.next == likeliest]
    longest = max(one.matched for one in alike)
    lengths = sorted([one.length_ns for one in alike if one.matched == longest][-_RECENT_LENGTHS:])
    median = (lengths[len(lengths) // 2] + lengths[(len(lengths) - 1) // 2]) // 2
    return RunForecast(dict(probabilities), likeliest, median, len(alike))


def _precedents(context: Sequence[int], history: Sequence[PhaseRun]) -> Iterator[_Precedent]:
    for at in range(len(history) - 1):
        if history[at].phase == context[-1]:
            matched, most = 1, min(_CONTEXT, len(context), at + 1)
            while matched < most and history[at - matched].phase == context[-1 - matched]:
                matched += 1
            yield _Precedent(matched, history[at].length_ns, history[at + 1].phase)
