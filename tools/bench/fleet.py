"""A simulated fleet through one Mosquitto with the shipped configuration.

Every host logs in as a daemon does, and sends 100 messages a second, of 8 threads each. One host
publishes through the daemon's own code to a `phased.client`, which times it. The others write
ready-made packets to their sockets, since one core could not compose 30,000 messages a second.
"""

import asyncio
import contextlib
import os
import resource
import socket
import time
from collections.abc import Iterator
from multiprocessing import get_context
from multiprocessing.synchronize import Event

import numpy as np

from phased.client import Client, Forecasts
from phased.config.settings import Settings
from phased.publish.broker import Broker
from phased.publish.link import negotiate
from phased.publish.packing import encode
from phased.publish.topics import forecast_topic
from tools.bench.figure import Figure
from tools.bench.processes import cpu_seconds
from tools.fleet import publishing, tick
from tools.machines import Mosquitto

SECONDS = 5  # less than the keepalive, which the sockets of the others do not keep
THREADS = 8
PERIOD = 0.01
SLOTS = 10  # into which a period is cut: real hosts do not tick together
FORK = get_context("fork")
SENT = FORK.RawValue("q", 0)  # messages, by the others


def login(broker: Mosquitto, user: str) -> Settings:
    password = broker.folder / "secret"
    return Settings(mqtt=broker.url, host=user, mqtt_user=user, mqtt_password_file=password)


def packet(host: str) -> bytes:
    """A PUBLISH at QoS 0 that expires after 2 s, of between 128 and 16,383 bytes."""
    topic = forecast_topic(host, "ipc").encode()
    body = len(topic).to_bytes(2) + topic + b"\5\2\0\0\0\2" + encode(tick(host, 1, THREADS))
    return bytes([0x30, len(body) & 0x7F | 0x80, len(body) >> 7]) + body


async def others(broker: Mosquitto, hosts: list[str], governed: bool, ready: Event) -> None:
    """With `governed`, each host also has a subscriber to its own forecasts."""
    links: list[tuple[socket.socket, bytes, socket.socket | None]] = []
    sessions = []
    async with contextlib.AsyncExitStack() as stack:
        for host in hosts:
            daemon = await stack.enter_async_context(publishing(login(broker, host)))
            assert daemon.session
            reader = await negotiate(Broker(login(broker, host)), None) if governed else None
            if reader:
                reader.subscribe(forecast_topic(host, "ipc"))
            sessions.append(reader)
            daemon.session.socket.setblocking(True)  # a broker that is behind holds the fleet up
            links.append((daemon.session.socket, packet(host), reader.socket if reader else None))
        ready.set()
        flood(links)


def flood(links: list[tuple[socket.socket, bytes, socket.socket | None]]) -> None:
    began, sink, slot = time.monotonic(), bytearray(1 << 20), 0
    while True:
        for writer, data, reader in links[slot % SLOTS :: SLOTS]:
            writer.sendall(data)
            if reader:
                with contextlib.suppress(BlockingIOError):
                    reader.recv_into(sink)
        slot += 1
        SENT.value = slot * len(links) // SLOTS
        time.sleep(max(began + slot * PERIOD / SLOTS - time.monotonic(), 0))


async def observe(broker: Mosquitto, hosts: int, name: str) -> list[Figure]:
    ages: list[float] = []

    async def listen(client: Client) -> None:
        async for event in client:
            if isinstance(event, Forecasts):
                ages.append((time.time_ns() - event.time_ns) / 1e6)

    async with publishing(login(broker, "timed")) as daemon:
        began = time.monotonic()
        observer = Broker(login(broker, "observer"))
        async with Client(observer, "timed", discover=True, max_age=None) as client:
            while len(client.hosts) < hosts and time.monotonic() - began < SECONDS:
                await client.changed(0.1)
            listed = time.monotonic() - began
            found = len(client.hosts)
            listener = asyncio.create_task(listen(client))
            began, cpu, sent = time.monotonic(), cpu_seconds(broker.pid), SENT.value
            for seq in range(ticks := round(SECONDS / PERIOD)):
                daemon.offer(tick("timed", seq + 1, THREADS))
                await asyncio.sleep(began + (seq + 1) * PERIOD - time.monotonic())
            seconds = time.monotonic() - began
            cpu, sent = cpu_seconds(broker.pid) - cpu, SENT.value - sent
            await asyncio.sleep(0.1)
            listener.cancel()
    median, tail = np.percentile(ages, [50, 99])
    return [
        Figure(f"{name}: statuses listed", found, "", f"in {listed:.2f} s", at_least=hosts),
        Figure(f"{name}: published", (sent + ticks) / seconds, "/s", at_least=99 * hosts),
        Figure(f"{name}: the broker's CPU", 100 * cpu / seconds, "%"),
        Figure(f"{name}: one host's messages that arrive", 100 * len(ages) / ticks, "%"),
        Figure(f"{name}: their delay, median", median, "ms", f"99th percentile {tail:.1f} ms"),
    ]


def measure(hosts: int, governed: bool) -> list[Figure]:
    names = [f"web{number}" for number in range(hosts - 1)]
    with Mosquitto.shipped(dict.fromkeys([*names, "timed", "observer"], "secret")) as broker:
        (broker.folder / "secret").write_text("secret")
        os.sched_setaffinity(broker.pid, {max(os.sched_getaffinity(0))})
        ready = FORK.Event()
        fleet = FORK.Process(target=lambda: asyncio.run(others(broker, names, governed, ready)))
        fleet.start()
        try:
            if not ready.wait(30):
                raise TimeoutError("the fleet has not logged in")
            name = f"{hosts} hosts{', each with a subscriber' * governed}"
            return asyncio.run(observe(broker, hosts, name))
        finally:
            fleet.kill()
            fleet.join()


def figures() -> Iterator[Figure]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for hosts, governed in ((100, True), (300, False), (300, True)):
        yield from measure(hosts, governed)
