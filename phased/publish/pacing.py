"""Long work on the event loop, in stretches so short that no tick is held up."""

import asyncio
import time
from collections.abc import Iterable

_STRETCH_SECONDS = 0.0002
_SHARE = 0.1  # of the loop, when ticks fill it, as an unpaced replay's do


async def paced(steps: Iterable[object]) -> None:
    """Run through `steps`, each of which must be short, and let the loop run in between."""
    until = 0.0
    for _ in steps:
        if (paused := time.perf_counter()) >= until:
            await asyncio.sleep(0)
            resumed = time.perf_counter()
            until = resumed + max(_STRETCH_SECONDS, (resumed - paused) * _SHARE)
