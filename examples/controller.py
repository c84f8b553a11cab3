"""controller.py BROKER: runs a background task only while the watched job waits."""

import asyncio
import signal
import subprocess
import sys
import time

from phased.client import Client, CodePhase, Status

WAITING = 0  # the code phase of a thread that does not run
MARGIN = 0.05  # seconds by which to get out of the job's way


async def control(task: subprocess.Popen) -> None:
    loop, watched = asyncio.get_running_loop(), False
    async with Client(sys.argv[1]) as client:
        async for event in client:
            match event:
                case CodePhase(code_phase=phase, forecast=forecast):
                    watched = True
                    task.send_signal(signal.SIGSTOP)  # in case the forecast was wrong
                    if phase == WAITING and forecast:
                        spare = (forecast.end_ns - time.time_ns()) / 1e9 - MARGIN
                        print(f"the job waits: the task runs for {spare:.2f} s", flush=True)
                        task.send_signal(signal.SIGCONT)
                        loop.call_later(spare, task.send_signal, signal.SIGSTOP)
                case Status(state="offline") if watched:
                    return


with subprocess.Popen(["sha256sum", "/dev/zero"]) as background:
    try:
        background.send_signal(signal.SIGSTOP)
        asyncio.run(control(background))
    finally:
        background.kill()
