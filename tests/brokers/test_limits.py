"""Limits on size and rate, and a fleet, against Mosquitto."""

import asyncio
import itertools
import json
import random
import time
from contextlib import AsyncExitStack

import msgspec
import pytest

from phased.client import Client, CodePhase
from phased.config.settings import Settings
from phased.publish import packing
from phased.publish.broker import Broker
from phased.publish.messages import CpuForecast, CpuForecasts, Workload
from phased.publish.outbox import Outbox, Packet, RateLimit
from phased.publish.terms import Terms
from tools.fleet import publishing, tick
from tools.machines import Mosquitto

FORECASTS = "phased/box/forecast/#"


def test_a_tick_is_split(start_mosquitto, subscribe, daemon, top, tmp_path):
    server, threads = start_mosquitto(max_packet_size=4000), 40
    lines = (
        f"{(n + 1) / 100:.9f},work-{100 + i},{count},,{event},10000000,100.00,,\n"
        for n in range(1000)
        for event, count in (("instructions", 100), ("cycles", 1000))
        for i in range(threads)
    )
    (tmp_path / "a.csv").write_text("".join(lines))
    listener = subscribe(server, FORECASTS)
    options = "--replay", tmp_path / "a.csv", "--speed", 0.2
    running = daemon(*options, "--mqtt", server.url, "--host", "box")
    assert top(server.url, lambda frame: frame.threads == threads).state.detail == ""

    parts = [message.json() for message in listener.wait(count=50)]
    assert [part["seq"] for part in parts] == list(range(1, len(parts) + 1))
    *whole, _ = (list(run) for _, run in itertools.groupby(parts, lambda part: part["time_ns"]))
    for run in whole:
        assert len(run) > 1
        assert sorted(t["tid"] for part in run for t in part["threads"]) == [*range(100, 140)]
    assert "packets of at most 4,000 bytes" in running.stderr
    assert "retrying" not in running.stderr


@pytest.mark.parametrize("seed", range(20))
def test_splitting_loses_nothing_and_fills_its_packets(seed):
    rng = random.Random(seed)
    message, room = (
        tick("box", rng.choice([9, 10**12]), rng.randrange(1, 80)),
        rng.randint(700, 9000),
    )
    message.ended = rng.sample(range(1 << 22), rng.choice([0, 3, 2000]))
    cpus = [CpuForecast(t.tid, 0, t.value, 0, 0, 0, 0, t.predictors) for t in message.threads]
    by_cpu = CpuForecasts(1, message.seq, 0, "box", "ipc", "blend", cpus)
    for whole, lists in ((message, ("ended", "threads")), (by_cpu, ("cpus",))):
        payloads = packing.split(whole, room)
        assert max(map(len, payloads)) <= room < min(map(len, payloads[:-1]), default=room) + 500
        parts = [msgspec.json.decode(payload, type=type(whole)) for payload in payloads]
        assert [part.seq - whole.seq for part in parts] == list(range(len(parts)))
        in_order = [item for part in parts for name in lists for item in getattr(part, name)]
        assert in_order == [item for name in lists for item in getattr(whole, name)]


def test_classes_beyond_a_packet_and_a_window_of_one_all_arrive(start_mosquitto, until):
    server = start_mosquitto(max_packet_size=1000, max_inflight_messages=1)
    classes = [Workload(1, 0, pid, "x264", "encoder", 0.9) for pid in range(1, 101)]

    async def main():
        async with Client(server.url, "box") as client:
            await client.first_attempt(30)
            async with publishing(Settings(mqtt=server.url, host="box"), classes=classes) as daemon:
                daemon.announce_code_phase(CodePhase(1, 0, 1, 5, "etl", 2, 0, None))
                await until(lambda: client.code_phases and len(client.classes) == 100)
                assert (client.code_phases[5].code_phase, daemon.failure) == (2, None)

    asyncio.run(main())


def test_packets_too_small_for_one_thread(start_mosquitto, doctor, caplog):
    server = start_mosquitto(max_packet_size=420)

    async def main():
        async with publishing(Settings(mqtt=server.url, host="box")) as daemon:
            daemon.offer(tick("box", 1, 2))
            await daemon.leave(10)
            return daemon.dropped

    assert asyncio.run(main()) == 2
    assert caplog.text.count("does not fit its packets of 420 bytes") == 1
    verdicts, text = doctor(server)
    assert ("failure" in verdicts, "does not fit those packets" in text) == (True, True)


@pytest.mark.parametrize(("limit", "verdict"), [(4000, "warning"), (200, "failure")])
def test_the_doctor_finds_a_limit_that_is_not_stated(
    start_mosquitto, doctor, monkeypatch, limit, verdict
):
    assert doctor(start_mosquitto(max_packet_size=4000))[0] == {"ok"}
    monkeypatch.setattr("phased.doctor.broker._PATIENCE_SECONDS", 1)
    verdicts, text = doctor(start_mosquitto(message_size_limit=limit))
    assert (verdicts, "a limit that it does not state" in text) == ({"ok", verdict}, True)


def test_the_rate_is_kept_and_shared_fairly(mosquitto, replay, subscribe):
    listener, began = subscribe(mosquitto), time.time_ns()
    replay("--metric", "ipc", "--mqtt", mosquitto.url, "--host", "box", "--mqtt-rate", 20)
    messages = listener.wait(count=42)
    assert len(messages) <= 1 + 20 * (messages[-1].time_ns - began) / 1e9
    ipc, stall = ([m.json() for m in messages if m.topic.endswith(end)] for end in ("ipc", "stall"))
    assert abs(len(ipc) - len(stall)) <= 1
    assert ipc[-1]["seq"] > 5 * len(ipc), "the newest are sent, and not a backlog"


@pytest.mark.parametrize("rate", [1, 7, 100, 5000])
def test_no_second_holds_more_than_the_rate(rate):
    rng, limit, now, sent = random.Random(rate), RateLimit(rate), 0.0, []
    for _ in range(10 * rate + 50):
        now = max(now + rng.choices([0, 0.001, 3], [10 * rate, 1, 2])[0], limit.next_at)
        limit.spend(now)
        sent.append(now)
    tightest = min(last - first for first, last in zip(sent, sent[rate:], strict=False))
    assert 1 - 1e-6 <= tightest < 1.03


def test_changes_that_outrun_the_rate_do_not_pile_up():
    outbox, status = Outbox(), Packet("status", b"online", counted=False)
    outbox.put_first(status)
    for second in range(100):
        outbox.put_notice(Packet("code_phase", b"%d" % second))
        outbox.put_summary(summary := Packet("classes", b"%d" % second, counted=False))
    assert list(iter(lambda: outbox.take(Terms(), True), None)) == [status, summary]
    assert outbox.dropped == 100


def test_the_shipped_configuration_gives_a_fleet_s_statuses(cleanup, subscribe, until, tmp_path):
    hosts = [f"web{number}" for number in range(300)]
    server = cleanup.enter_context(Mosquitto.shipped(dict.fromkeys([*hosts, "observer"], "secret")))
    (tmp_path / "password").write_text("secret")

    def login(user):
        password = tmp_path / "password"
        return Settings(mqtt=server.url, host=user, mqtt_user=user, mqtt_password_file=password)

    async def main():
        async with AsyncExitStack() as stack:
            for host in hosts:
                await stack.enter_async_context(publishing(login(host)))
            async with Client(Broker(login("observer")), discover=True) as client:
                await until(lambda: len(client.hosts) == len(hosts))

    asyncio.run(main())
    listener = subscribe(server, user="observer", password="secret")  # at QoS 1, and to all
    statuses = listener.wait("phased/+/status", len(hosts), timeout=10)
    assert {json.loads(message.payload)["host"] for message in statuses} == set(hosts)
