"""Ticks that run inside the selector must not keep the loop from its other work."""

import asyncio
import os
import threading

import pytest

from phased.daemon.loop import TickLoop


@pytest.fixture
def ticking(cleanup):
    """`ticking(tick, main)` runs `main()` while a descriptor that is always ready calls `tick`."""
    ready = os.eventfd(1)
    cleanup.callback(os.close, ready)

    def run(tick, main):
        with asyncio.Runner(loop_factory=TickLoop) as runner:
            runner.get_loop().add_reader(ready, tick)
            runner.get_loop().expedite(ready, tick)
            return runner.run(main())

    return run


@pytest.mark.timeout(30)
@pytest.mark.parametrize("delay", [None, 0.001])
def test_what_a_tick_schedules_is_run(ticking, delay):
    event, ticks = asyncio.Event(), []

    def tick():
        ticks.append(1)
        if len(ticks) == 100:
            event.set() if delay is None else asyncio.get_running_loop().call_later(
                delay, event.set
            )

    assert ticking(tick, event.wait)
    assert delay or len(ticks) < 110


@pytest.mark.timeout(30)
def test_timers_threads_and_other_descriptors_get_their_turns(ticking):
    async def main():
        loop, (reading, writing) = asyncio.get_running_loop(), os.pipe()
        await asyncio.sleep(0.01)
        thread = await asyncio.to_thread(threading.get_ident)
        hung_up = asyncio.Event()
        loop.add_reader(reading, hung_up.set)
        os.close(writing)
        await hung_up.wait()
        loop.remove_reader(reading)
        os.close(reading)
        return thread

    assert ticking(tuple, main) != threading.get_ident()
