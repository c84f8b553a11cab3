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
    first = groups.tallies[0]
    forecaster, pause = first.forecaster, 2
    while True:
        before, began = first.table.copy(), time.monotonic()
        await asyncio.sleep(pause)
        pause = 10
        since = np.maximum(first.table - before, 0)
        total = since.sum(axis=0)
        if not total[tally.SCORED]:
            log.info("nothing that is watched has run")
            continue
        row = int(since[:, tally.CPU_NS].argmax())
        errors = total[tally.ERRORS :] / total[tally.SCORED]
        log.info(
            "%.0f forecasts/s; busiest %s, %s %.2f; mean error %s",
            total[tally.SAMPLES] / (time.monotonic() - began),
            groups.labels[row]["comm"],
            forecaster.metric.name,
            first.table[row, tally.OBSERVED],
            ", ".join(f"{p} {e:.3f}" for p, e in zip(forecaster.predictors, errors, strict=False)),
        )
