"""Who else has lately run on the CPUs that a group ran on."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from phased.publish.exposition import Labels
from phased.publish.groups import Groups

MOST_GROUPS, MOST_NEIGHBOURS = 50, 3  # the busiest groups, and the series for each
_NOTICEABLE = 0.01  # of a CPU
_KEPT = 0.5  # of the past, at each `fade`


class Neighbours:
    def __init__(self, groups: Groups, now: float) -> None:
        self._groups = groups
        self._since = now  # as if all that is remembered had happened from then on

    def fade(self, now: float) -> None:
        self._groups.tally.by_cpu[:] *= _KEPT
        self._since = now - (now - self._since) * _KEPT

    def shares(self, now: float) -> Iterator[tuple[Labels, float]]:
        """The share of the time for which a neighbour had the CPUs, weighed by the group's use."""
        if now <= self._since:
            return iter(())
        labels = self._groups.labels
        used = self._groups.tally.by_cpu[list(labels)] / ((now - self._since) * 1e9)
        return _shares(list(labels.values()), used)


def _shares(labels: list[Labels], used: NDArray[np.float64]) -> Iterator[tuple[Labels, float]]:
    totals = used.sum(axis=1)
    for row in np.argsort(-totals)[:MOST_GROUPS].tolist():
        if totals[row] < _NOTICEABLE:
            return
        shares = np.einsum("gc,c", used, used[row] / totals[row])  # `@` would wake up BLAS
        shares[row] = 0
        for other in np.argsort(-shares)[:MOST_NEIGHBOURS].tolist():
            if shares[other] >= _NOTICEABLE:
                neighbour = " ".join(dict.fromkeys(filter(None, labels[other].values())))
                yield {**labels[row], "neighbour": neighbour}, min(shares[other], 1)
