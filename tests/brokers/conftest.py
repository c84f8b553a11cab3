import asyncio
import logging

import pytest

from phased.config.settings import Settings
from phased.doctor.broker import broker
from phased.publish.broker import Broker
from phased.top.protocol import Query
from phased.top.remote import Remote
from tools.machines.cpufreq import Controller, Policy


@pytest.fixture(autouse=True)
def _no_bug_is_logged(caplog):
    caplog.set_level(logging.INFO)
    yield
    assert not [record for record in caplog.get_records("call") if record.exc_info]


@pytest.fixture
def until():
    """`await until(condition)` is its first true value."""

    async def wait(condition):
        async with asyncio.timeout(30):
            while not (value := condition()):
                await asyncio.sleep(0.005)
        return value

    return wait


@pytest.fixture
def doctor():
    """`doctor(server, **settings)` is the broker check's verdicts, and all of its text."""

    def examine(server, host="box", **more):
        findings = broker(Settings(mqtt=server.url, host=host, mqtt_ca=server.ca, **more))
        return {f.verdict for f in findings}, "\n".join(f"{f.summary} {f.fix}" for f in findings)

    return examine


@pytest.fixture
def top():
    """`top(url, condition)` is the first frame of `phased top --mqtt` that meets it."""

    async def watch(url, condition):
        async with asyncio.timeout(30), asyncio.TaskGroup() as tasks:
            await (remote := Remote(Broker(Settings(mqtt=url)), None, tasks)).start()
            while not condition(frame := await remote.answer(Query(count=10))):
                await asyncio.sleep(0.02)
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()
        return frame

    return lambda *arguments: asyncio.run(watch(*arguments))


@pytest.fixture
def replay(daemon, tmp_path):
    """`replay(*options)` is a daemon whose one thread is stalled on CPU 0."""
    (trace := tmp_path / "a.csv").write_text(
        "instructions,cycles,cache-misses\n" + "100,1000,9\n" * 20_000
    )
    return lambda *options, **more: daemon("--replay", trace, "--metric", "stall", *options, **more)


@pytest.fixture
def govern(tmp_path, cleanup):
    """`govern(*options)` is a controller that has capped CPU 0, and that CPU's policy."""
    policy = Policy(tmp_path / "sys", [0])

    def start(*options, **more):
        options = "--apply", "--slowdown", 100, *options
        controller = Controller(tmp_path / "sys", tmp_path / "run", *options, **more)
        cleanup.enter_context(controller).until(lambda: policy.limit < 3_000_000, "a cap")
        return controller, policy

    return start
