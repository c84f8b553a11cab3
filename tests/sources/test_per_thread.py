import asyncio
import contextlib
import subprocess
import time

from phased.perf.probe import choose_counters
from phased.sources.names import Names
from phased.sources.per_thread import PerThread


def test_an_exec_just_before_the_ring_is_registered_is_not_missed(cleanup):
    script = "read go; exec awk 'BEGIN { while (1); }'"
    shell = cleanup.enter_context(subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE))
    cleanup.callback(shell.kill)

    async def names():
        loop = asyncio.get_running_loop()
        register = loop.add_reader

        def late(*arguments):
            shell.stdin.close()
            time.sleep(0.3)
            register(*arguments)

        loop.add_reader = late
        source = PerThread(loop, choose_counters(), Names(), 16, [shell.pid])
        with contextlib.closing(source):
            for _ in range(20):
                await asyncio.sleep(0.01)
                source.poll()
            return [thread.comm for thread in source.batch.threads.values()]

    assert asyncio.run(names())[-1] == "awk"
