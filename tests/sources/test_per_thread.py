import asyncio
import contextlib
import subprocess
from pathlib import Path

from phased.perf.probe import choose_counters
from phased.sources.names import Names
from phased.sources.per_thread import PerThread
from tools.machines import wait_for


def test_an_exec_just_before_the_ring_is_registered_is_not_missed(cleanup):
    script = "read go; exec awk 'BEGIN { while (1); }'"
    shell = cleanup.enter_context(subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE))
    cleanup.callback(shell.kill)

    async def names():
        loop = asyncio.get_running_loop()
        register = loop.add_reader

        def late(*arguments):
            shell.stdin.close()
            wait_for(lambda: Path(f"/proc/{shell.pid}/comm").read_text() == "awk\n", "the exec")
            register(*arguments)

        loop.add_reader = late
        source = PerThread(loop, choose_counters(), Names(), 16, [shell.pid])
        with contextlib.closing(source):
            while "awk" not in (found := [one.comm for one in source.batch.threads.values()]):
                await asyncio.sleep(source.poll() / 1e9)
            return found

    # Ten seconds on, /proc would give the name even if the record had been missed.
    assert asyncio.run(asyncio.wait_for(names(), 8))[-1] == "awk"
