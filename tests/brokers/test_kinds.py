"""The daemon, govern, top and the doctor on brokers that lack something."""

import asyncio
from contextlib import AsyncExitStack
from functools import partial

import pytest

from phased.client import Client
from phased.config.settings import Settings
from phased.publish.messages import CodePhase, Unclassified, Workload
from tools.fleet import publishing, tick
from tools.machines import Mosquitto, Nats, RabbitMQ

HOST = "web1.example.com"
KINDS = {  # with what the doctor and the log say of each
    "rabbitmq-4": (partial(RabbitMQ, 4), ""),
    "rabbitmq-3": (partial(RabbitMQ, 3), "its limits: MQTT 3.1.1"),
    "nats": (Nats, "its limits: MQTT 3.1.1"),
    "no-retain": (partial(Mosquitto, retain_available="false"), "its limits: no retained messages"),
    "qos-0": (partial(Mosquitto, max_qos=0), "its limits: QoS 0 only"),
}


MARKS = {"rabbitmq-4": pytest.mark.exhaustive}


@pytest.fixture(scope="module", params=[pytest.param(k, marks=MARKS.get(k, ())) for k in KINDS])
def kind(request):
    make, limits = KINDS[request.param]
    with make() as server:
        yield server, limits


def test_all_find_a_daemon_that_came_first(kind, replay, govern, top, doctor, subscribe):
    server, limits = kind
    options = "--mqtt", server.url, "--host", HOST
    listener = subscribe(server)
    running = replay(*options)
    listener.wait(count=20)

    frame = top(server.url, lambda frame: frame.rows)
    assert (frame.daemon.host, frame.state.word) == (HOST, "REPLAY")
    verdicts, text = doctor(server, HOST)
    assert (verdicts, limits in text, "status there is online" in text) == ({"ok"}, True, True), (
        text
    )
    controller, policy = govern(*options)
    assert limits in running.stderr
    for word in ("retrying", "another daemon", "ACL", "Traceback"):
        assert word not in running.stderr + controller.stderr

    running.kill()  # which leaves it to the will
    controller.until(lambda: "the daemon is offline" in controller.stderr)
    controller.until(lambda: policy.limit == 3_000_000)


def test_a_late_client_learns_hosts_classes_and_dotted_metrics(kind, until):
    url, metric = kind[0].url, "mem_load.l3_miss/instructions"
    hosts = {"db", "db.a.b.c.d.internal", "my pc"}

    async def main():
        async with AsyncExitStack() as stack:
            classes = [Workload(1, 0, 7, "x264", "encoder", 0.9)]
            publishers = {
                host: await stack.enter_async_context(
                    publishing(Settings(mqtt=url, host=host), [metric], classes)
                )
                for host in hosts
            }
            for publisher in publishers.values():
                publisher.unclassified = lambda: [Unclassified(8, "dd", "kernel")]
                for tid, number in ((7, 1), (9, 1), (9, None)):
                    publisher.announce_code_phase(CodePhase(1, 0, 7, tid, "x264", number, 0, None))
            client = await stack.enter_async_context(Client(url, discover=True, max_age=None))
            await until(lambda: hosts <= client.hosts.keys())
            for host, publisher in publishers.items():
                client.follow(host)
                await until(lambda: 7 in client.classes and 8 in client.unclassified)
                assert list(client.code_phases) == [7]
                while not client.threads(metric):
                    publisher.offer(tick(host, 1, 3, metric))
                    await client.changed(0.1)
                await publisher.leave(10)
                await until(lambda: client.status.state == "offline" and not client.classes)

    asyncio.run(asyncio.wait_for(main(), 60))
