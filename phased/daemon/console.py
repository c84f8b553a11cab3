"""The status line that `phased run` prints now and then on a terminal."""

import asyncio
import logging
import time

import numpy as np

from phased.publish import tally
from phased.publish.groups import Groups

log = logging.getLogger(__name__)


async def report(groups: Groups) -> None:
    """Until cancelled: soon after the start, then every ten seconds."""
    counts, metrics, pause = groups.tally.counts, groups.tally.metrics, 2
    while True:
        tables, cpu_ns = [one.table.copy() for one in metrics], counts[:, tally.CPU_NS].copy()
        began = time.monotonic()
        await asyncio.sleep(pause)
        pause = 10
        for metric, before in zip(metrics, tables, strict=True):
            since = np.maximum(metric.table - before, 0)
            if (total := since.sum(axis=0))[tally.SCORED]:
                break
        else:
            log.info("nothing that is watched has had a forecast")
            continue
        used = np.where(since[:, tally.SAMPLES] > 0, counts[:, tally.CPU_NS] - cpu_ns, -np.inf)
        row, forecaster = int(used.argmax()), metric.forecaster
        errors = total[tally.ERRORS :] / total[tally.SCORED]
        log.info(
            "%.0f forecasts/s; busiest %s, %s %.3g; mean error %s",
            total[tally.SAMPLES] / (time.monotonic() - began),
            groups.labels[row]["comm"],
            forecaster.metric.name,
            metric.table[row, tally.OBSERVED],
            ", ".join(f"{p} {e:.2g}" for p, e in zip(forecaster.predictors, errors, strict=False)),
        )
