"""Each CPU's samples on the ticks' fixed grid, idle time included."""

from collections.abc import Collection, Sequence

import numpy as np

from phased.batch import PERIOD_NS, Batch

_MOST_PERIODS = 4  # that a late tick makes up for


class CpuGrid:
    """A slot is a CPU's number. The thread table adds each slice to its CPU's row of `totals`."""

    def __init__(self, events: Sequence[str], cpus: int) -> None:
        self.batch = Batch(events, cpus * _MOST_PERIODS)
        # CPU time, the part of it for which the counters ran, then the counts.
        self.totals = np.zeros((cpus, len(events)))
        self._online = np.zeros(0, np.intp)
        self._began_ns = 0

    def watch(self, online: Collection[int]) -> None:
        self._online = np.array(sorted(cpu for cpu in online if cpu < len(self.totals)), np.intp)

    def fill(self, now_ns: int, unix_offset_ns: int, gap_ns: int) -> None:
        """Refill the batch with the time since the last call. Records up to `gap_ns` are lost.

        A tick that is whole periods late gives a sample for each, so that cycles keep their length.
        """
        batch, counts = self.batch, self.totals[self._online]
        began_ns, self._began_ns = self._began_ns, now_ns
        self.totals[:] = 0
        if not began_ns or gap_ns > began_ns:
            batch.size = 0
            return
        if counts.shape[1] > 2:
            busy, running = counts[:, :1], counts[:, 1:2]
            unknown = np.where(busy > 0, np.nan, 0)
            counts[:, 2:] *= np.divide(busy, running, out=unknown, where=running > 0)
        counts[:, 1] = np.maximum(counts[:, 0], now_ns - began_ns)
        periods = min(max(round((now_ns - began_ns) / PERIOD_NS), 1), _MOST_PERIODS)
        for period in range(periods):
            rows = slice(period * len(counts), (period + 1) * len(counts))
            batch.slot[rows] = batch.cpu[rows] = self._online
            batch.counts[rows] = counts / periods
            batch.end_ns[rows] = now_ns + unix_offset_ns - (periods - 1 - period) * PERIOD_NS
        batch.size = periods * len(counts)
