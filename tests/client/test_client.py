"""The library, and the manual's programs, against Mosquitto and the daemon."""

import asyncio
import re
import subprocess
import sys
from pathlib import Path

import pytest

from phased.client import Client, Disconnected, Ended, Forecasts, Status
from phased.errors import PhasedError
from tools.loads import Load
from tools.machines.cpufreq import Policy
from tools.machines.server import wait_for

PROGRAMS = re.findall(r"```python\n(.*?)```", Path("docs/client.md").read_text(), re.DOTALL)


@pytest.fixture
def replay(daemon, mosquitto, tmp_path):
    """A daemon named box, whose one thread has an IPC of 0.1."""
    (trace := tmp_path / "a.csv").write_text("instructions,cycles\n" + "100,1000\n" * 20_000)
    return lambda: daemon("--mqtt", mosquitto.url, "--host", "box", "--replay", trace)


async def until(client, kind, condition=lambda event: True):
    async with asyncio.timeout(30):
        async for event in client:
            if isinstance(event, kind) and condition(event):
                return event
    raise AssertionError("the events have ended")


def test_it_keeps_the_table_through_an_outage(replay, mosquitto):
    async def main():
        async with Client(mosquitto.url, "box") as client:
            replay()
            assert (await until(client, Status)).state == "online"
            await until(client, Forecasts)
            assert [row.value for row in client.threads("ipc").values()] == [0.1]
            mosquitto.kill()
            await until(client, Disconnected)
            assert (client.threads("ipc"), client.status, client.connected) == ({}, None, False)
            mosquitto.start()
            await until(client, Forecasts)
            assert len(client.threads("ipc")) == 1
        assert len(asyncio.all_tasks()) == 1

    asyncio.run(main())


def test_a_slow_reader_gets_only_fresh_forecasts(replay, mosquitto):
    async def main():
        async with Client(mosquitto.url, "box") as client:
            first = await until(client, Forecasts)
            while (
                max((t.end_ns for t in client.threads("ipc").values()), default=0)
                < first.time_ns + 5e8
            ):
                await asyncio.sleep(0.01)
            assert (await until(client, Forecasts)).time_ns > first.time_ns + 3.9e8
            assert client.dropped

    replay()
    asyncio.run(main())


def test_an_exit_is_announced(daemon, mosquitto):
    async def main(load):
        async with Client(mosquitto.url, "box", metrics=["utilization"]) as client:
            found = await until(client, Forecasts, lambda m: any(t.cpu_ns > 5e6 for t in m.threads))
            row = max(found.threads, key=lambda t: t.cpu_ns)
            assert (row.process, 1e7 <= row.due_ns - row.end_ns <= 1e8) == ("load", True)
            load.close()
            await until(client, Ended, lambda ended: row.tid in ended.tids)
            assert row.tid not in client.threads("utilization")

    with Load("busy", 1) as load, Load("wake", 1) as other:
        options = ["--mqtt", mosquitto.url, "--host", "box", "--metric", "utilization"]
        daemon(*options, "--pid", load.pid, "--pid", other.pid, "--no-classify")
        asyncio.run(main(load))


@pytest.mark.parametrize("arguments", [("http://x",), ("mqtt://x", "a/#"), ("mqtt://u:pw@x",)])
def test_bad_arguments_are_refused(arguments):
    async def main():
        Client(*arguments)

    with pytest.raises(PhasedError, match="cannot be"):
        asyncio.run(main())


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_the_survivor_of_two_daemons_of_one_name_is_online(replay, mosquitto, subscribe, end):
    survivor, listener = replay(), subscribe(mosquitto, "phased/box/status")
    listener.wait()
    other = replay()
    survivor.until(lambda: "another daemon is named box" in survivor.stderr)
    getattr(other, end)()
    states = [message.json()["state"] for message in listener.wait(count=4, timeout=10)]
    assert states == ["online", "online", "offline", "online"]
    assert subscribe(mosquitto, "phased/box/status").wait()[0].json()["state"] == "online"


def run_program(code, cleanup, **options):
    process = cleanup.enter_context(subprocess.Popen([sys.executable, "-uc", code], **options))
    cleanup.callback(process.kill)
    return process


def test_the_documented_controller_caps_and_restores(daemon, mosquitto, tmp_path, cleanup):
    assert len(PROGRAMS[0].splitlines()) < 30
    policy = Policy(tmp_path, [0])
    code = PROGRAMS[0].replace("/sys/", f"{tmp_path}/").replace("mqtt://localhost", mosquitto.url)
    (trace := tmp_path / "a.csv").write_text("instructions,cycles\n" + "100,1000\n" * 20_000)
    process = run_program(code, cleanup)
    for daemon_ends in (True, False):
        running = daemon("--mqtt", mosquitto.url, "--replay", trace)
        wait_for(lambda: policy.file.read_text() == "2400000")
        (running.process if daemon_ends else process).terminate()
        wait_for(lambda: policy.file.read_text() == "3000000")
    assert process.wait(10) == 0


def test_the_documented_aiomqtt_subscriber_runs(replay, mosquitto, cleanup):
    replay()
    code = PROGRAMS[1].replace("1883", str(mosquitto.port))
    process = run_program(code, cleanup, stdout=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "a 0.1\n"
