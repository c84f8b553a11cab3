"""A bounded set of label values: threads join groups, the rest share `other`, and groups expire."""

import time
from collections.abc import Sequence

import numpy as np

from phased.batch import Batch
from phased.forecast.forecaster import Forecaster
from phased.publish import labels as values
from phased.publish.exposition import Labels
from phased.publish.grouping import BY_THREAD, Grouping
from phased.publish.tally import ACTIVE, Tally

OTHER = 0  # its row


class Groups:
    def __init__(
        self,
        batch: Batch,
        forecasters: Sequence[Forecaster],
        grouping: Grouping,
        hide_names: bool,
        limit: int,
        expiry_seconds: float,
    ) -> None:
        self.tally = Tally(batch, forecasters, limit + 1, self._assign, grouping is not BY_THREAD)
        self.labels: dict[int, Labels] = {
            OTHER: dict.fromkeys(grouping.names, values.OTHER)
        }  # by row
        self._batch = batch
        self.grouping, self._hide_names = grouping, hide_names
        self._expiry = expiry_seconds
        self._rows = {tuple(self.labels[OTHER].values()): OTHER}
        self._free = list(range(limit, OTHER, -1))
        # The last quarter is for busy threads, so that a crowd of idle names cannot shut one out.
        self._reserved = limit // 4
        self._crowded = False

    def _assign(self, slot: int, busy: bool) -> int:
        key = self.grouping.key(self._batch.threads[slot], self._hide_names)
        if key not in self._rows:
            if len(self._free) <= (0 if busy else self._reserved):
                self._crowded = True
                return OTHER
            self._rows[key] = row = self._free.pop()
            self.labels[row] = dict(zip(self.grouping.names, key, strict=True))
        return self._rows[key]

    def regroup(self) -> None:
        """Some threads' labels have changed, though the batch does not say so."""
        self.tally.reassign([])

    def review(self) -> None:
        """Expire groups, and give threads in `other` another chance."""
        rows = np.array(list(self.labels)[1:], int)
        gone = rows[self.tally.counts[rows, ACTIVE] < time.monotonic() - self._expiry].tolist()
        for row in gone:
            del self._rows[tuple(self.labels.pop(row).values())]
        self._free += gone
        if gone or (self._crowded and self._free):
            self._crowded = False
            self.tally.reassign(gone)
