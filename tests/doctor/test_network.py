"""The checks of the port and the broker, against a real daemon and a real Mosquitto."""

import socket
import threading
from collections import Counter

import pytest

from phased.config.settings import Settings
from phased.doctor import broker, port
from tools.machines import free_port

HOST = "127.0.0.1"
LOGIN = ("ok", "logged in")


@pytest.fixture
def stranger(cleanup, monkeypatch):
    """`stranger(reply)` is the port of a server that says only that, or nothing."""
    monkeypatch.setattr(port, "_PATIENCE_SECONDS", 1)

    def start(reply=None):
        listener = cleanup.enter_context(socket.create_server((HOST, 0)))

        def answer():
            with listener.accept()[0] as connection:
                connection.recv(4096)
                connection.sendall(reply)

        if reply:
            threading.Thread(target=answer, daemon=True).start()
        return listener.getsockname()[1]

    return start


def test_a_free_port(expect):
    expect(port.port((HOST, free_port())), ("ok", "is free"))
    expect(port.port(None), ("skipped", "off"))


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        (None, "does not answer"),
        (b"HTTP/1.0 200 OK\r\n\r\nnode_load1 3\n", "ss -ltnp"),
        (b'\xff\nphased_build_info{"\nphased_threads NaN\n', "ss -ltnp"),
    ],
)
def test_another_program_on_the_port(expect, stranger, reply, text):
    expect(port.port((HOST, stranger(reply))), ("failure", text))


def test_a_running_daemon_is_fine_unless_it_lacks_its_broker(expect, daemon):
    running = daemon("--no-classify")
    expect([next(port.port((HOST, running.port)))], ("ok", "is running on"))
    assert "failure" not in [finding.verdict for finding in port.port((HOST, running.port))]
    lonely = daemon("--no-classify", "--mqtt", f"{HOST}:{free_port()}")
    failures = [f for f in port.port((HOST, lonely.port)) if f.verdict == "failure"]
    expect(failures, ("failure", "not connected to its MQTT broker"))


def test_health_minds_only_losses_that_matter(expect):
    usual = {"samples_total": 10**6, "ticks_total": 10**5, "mqtt_published_total": 10**5}
    losses = ["lost_records", "ticks_missed", "threads_evicted", "mqtt_dropped"]
    expect(port.health(Counter(usual | {f"{name}_total": 60 for name in losses})))
    for name in [*losses, "threads_unwatched", "worker_restarts"]:
        expect(port.health(Counter(usual | {f"{name}_total": 20_000})), ("warning", "20,000"))


def examine(url, host="web1", **more):
    return broker.broker(Settings(mqtt=url, host=host, **more))


def test_a_running_daemon_and_its_subscribers_are_undisturbed(expect, daemon, mosquitto, subscribe):
    running = daemon("--no-classify", "--mqtt", mosquitto.url, "--host", "web1")
    watcher = subscribe(mosquitto)
    (before,) = watcher.wait("phased/web1/status")
    expect(examine(mosquitto.url), ("ok", "anonymously"), ("ok", "status there is online"))

    late = subscribe(mosquitto)
    assert late.wait("phased/web1/status")[0].payload == before.payload
    late.wait("phased/web1/forecast/#")
    assert not late.on("phased/web1/doctor")
    assert {m.payload for m in watcher.on("phased/+/status")} == {before.payload}
    assert "retrying" not in running.stderr


def test_a_broker_that_is_not_there(expect, stranger):
    expect(examine(f"mqtt://{HOST}:{free_port()}"), ("failure", "Start the broker"))
    url = f"mqtt://{HOST}:{stranger(b'HTTP/1.0 400 Bad Request')}"
    expect(examine(url), ("failure", "does not answer in MQTT"))


def test_tls(expect, start_mosquitto, mosquitto):
    secure = start_mosquitto(tls=True)
    expect(examine(secure.url, mqtt_ca=secure.ca), ("ok", "over TLS"), ("ok", ""))
    expect(examine(secure.url), ("failure", "Set mqtt_ca"))
    expect(examine(secure.url.replace("mqtts", "mqtt")), ("failure", "use mqtts://"))
    expect(examine(mosquitto.url.replace("mqtt", "mqtts")), ("failure", "use mqtt://"))
    expect(examine(secure.url, mqtt_ca=secure.folder / "none"), ("failure", "cannot load PEM"))


def test_plain_text_is_a_concern_only_off_the_machine(expect):
    expect(broker.exposure("192.0.2.1", False), ("warning", "mqtts://"))
    expect(broker.exposure("192.0.2.1", True))
    expect(broker.exposure("::1", False))


def test_logins_and_topic_rights(expect, start_mosquitto, tmp_path):
    acl = "user web1\ntopic readwrite phased/web1/#\nuser mute\ntopic write phased/web1/#\n"
    server = start_mosquitto(passwords={"web1": "right", "mute": "right"}, acl=acl)

    def login(user, password="right", **more):
        (tmp_path / "password").write_text(password)
        return examine(server.url, mqtt_user=user, mqtt_password_file=tmp_path / "password", **more)

    expect(login("web1"), ("ok", "as web1"), ("ok", "may publish and subscribe"))
    expect(login("web1", "wrong"), ("failure", "mqtt_password_file"))
    expect(examine(server.url), ("failure", "refuses the login"))
    expect(login("web1", host="web2"), LOGIN, ("failure", "topic readwrite phased/web2/#"))
    expect(login("mute"), LOGIN, ("warning", "but not read it"))


def test_a_broker_that_holds_messages_back(expect, start_mosquitto):
    slow = start_mosquitto(tcp_nodelay=False)
    expect(examine(slow.url), LOGIN, ("ok", ""), ("warning", "set_tcp_nodelay true"))
