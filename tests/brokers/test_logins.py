"""Client ids and certificates, and that the log and the doctor name each refusal's cause."""

import asyncio
import re
import socket
import ssl
import subprocess
import threading

import pytest

from phased.client import Client, Rejected
from phased.client.table import ForecastTable
from phased.config.settings import Settings
from phased.errors import PhasedError
from phased.publish import faults
from phased.publish.broker import Broker
from phased.publish.link import negotiate
from phased.publish.terms import Terms
from tools.fleet import publishing, tick
from tools.machines import Nats
from tools.machines.certificates import Authority


@pytest.fixture
def both(doctor, caplog):
    """`both(server, pattern, **settings)`: the daemon's log and the doctor's failure say that."""

    def check(server, pattern, **more):
        async def attempt():
            async with publishing(Settings(mqtt=server.url, mqtt_ca=server.ca, **more)) as daemon:
                assert not daemon.session

        caplog.clear()
        asyncio.run(attempt())
        verdicts, text = doctor(server, **more)
        assert verdicts == {"failure"}
        assert re.search(pattern, text), text
        assert re.search(pattern, caplog.text)
        return text + caplog.text

    return check


def ids(server):
    return re.findall(r"New client connected from \S+ as (\S+)", server.log)


def test_all_who_share_a_client_id_stay_connected(mosquitto, replay, govern, doctor):
    shared = {"PHASED_MQTT": mosquitto.url, "PHASED_HOST": "box", "PHASED_MQTT_CLIENT_ID": "box-7"}
    assert doctor(mosquitto, mqtt_client_id="box-7")[0] == {"ok"}
    assert ids(mosquitto)[-1] == "box-7", "with no daemon there, the doctor tries the id itself"
    running = replay(env=shared)
    assert govern(env=shared)[0].stop() == 0
    assert doctor(mosquitto, mqtt_client_id="box-7")[0] == {"ok"}
    govern("--mqtt-client-id", "mine", env=shared)
    assert re.fullmatch(r"box-7 box-7-\w+ box-7-\w+ mine", " ".join(ids(mosquitto)[2:]))
    assert "retrying" not in running.stderr


def test_a_client_id_that_is_taken_over(mosquitto, caplog, until):
    async def main():
        settings = Settings(mqtt=mosquitto.url, mqtt_client_id="same")
        async with publishing(settings), Client(mosquitto.url, client_id="same"):
            await until(lambda: "its own mqtt_client_id" in caplog.text)

    asyncio.run(main())


def test_a_broker_that_wants_certain_client_ids(start_mosquitto, both, doctor):
    server = start_mosquitto(clientid_prefixes="plant-")
    both(server, "mqtt_client_id")
    assert doctor(server, mqtt_client_id="plant-1")[0] == {"ok"}


def test_rights_that_go_with_the_client_id(start_mosquitto, doctor):
    server = start_mosquitto(acl="pattern readwrite phased/%c/#\n")
    assert doctor(server, mqtt_client_id="box")[0] == {"ok"}
    assert "failure" in doctor(server, mqtt_client_id="other")[0]


def test_a_password_over_3_1_1(cleanup, both, doctor, tmp_path):
    server = cleanup.enter_context(Nats("authorization { user: box, password: right }"))
    both(server, "refuses the login without a user")
    both(server, "refuses the login as box without a password", mqtt_user="box")
    login = {"mqtt_user": "box", "mqtt_password_file": tmp_path / "password"}
    (tmp_path / "password").write_text("wrong")
    both(server, r"refuses the login as box \(.*mqtt_password_file", **login)
    (tmp_path / "password").write_text("right")
    assert doctor(server, **login)[0] == {"ok"}


def test_an_acl_that_refuses_in_silence(start_mosquitto, doctor, caplog, until):
    server = start_mosquitto(max_qos=0, acl="topic read #\n")

    async def main():
        async with publishing(Settings(mqtt=server.url, host="box")):
            await until(lambda: "does not come back; check its ACL" in caplog.text)

    asyncio.run(main())
    verdicts, text = doctor(server)
    assert ("failure" in verdicts, "topic readwrite phased/box/#" in text) == (True, True)


def test_client_certificates(start_mosquitto, both, doctor, replay, govern, tmp_path):
    server = start_mosquitto(
        tls=True,
        require_certificate="true",
        use_identity_as_username="true",
        acl="pattern readwrite phased/%u/#\n",
    )

    def pair(files):
        return dict(zip(("mqtt_cert", "mqtt_key"), files, strict=True))

    texts = [
        both(server, "requires a client certificate.*mqtt_cert"),
        both(server, "certificate expired", **pair(server.authority.issue("old", days=-1))),
        both(server, "refuses the client certificate", **pair(Authority(tmp_path).issue("box"))),
    ]
    assert not [text for text in texts if "password" in text]

    certificate, key = server.authority.issue("box")
    assert doctor(server, **pair((certificate, key)))[0] == {"ok"}
    (joined := tmp_path / "both.pem").write_text(key.read_text() + certificate.read_text())
    options = "--mqtt", server.url, "--host", "box", "--mqtt-ca", server.ca
    replay(*options, "--mqtt-cert", certificate, "--mqtt-key", key)
    govern(*options, "--mqtt-cert", joined)


def test_a_renewed_certificate_is_taken_up(start_mosquitto, until):
    server = start_mosquitto(tls=True, require_certificate="true")
    certificate, key = server.authority.issue("box", days=-1)

    async def main():
        async with Client(server.url, ca=server.ca, cert=certificate, key=key) as client:
            assert not await client.first_attempt(30)
            server.authority.issue("box")
            await until(lambda: client.connected)

    asyncio.run(main())


def test_mistakes_in_certificate_files_show_at_start(program, tmp_path):
    authority, locked = Authority(tmp_path), tmp_path / "locked.key"
    (certificate, key), (_, other) = authority.issue("a"), authority.issue("b")
    lock = ["pkey", "-in", key, "-aes256", "-passout", "pass:secret", "-out", locked]
    subprocess.run([program("openssl"), *lock], check=True)
    for scheme, files, cause in [
        ("mqtts", (certificate, locked), "needs a passphrase"),
        ("mqtts", (certificate, other), "is not that of the certificate"),
        ("mqtts", (certificate, None), "and its key from"),
        ("mqtts", (certificate, tmp_path / "none"), "cannot read .*none: No such file"),
        ("mqtts", (None, key), "without a certificate"),
        ("mqtt", (certificate, key), "not encrypted"),
    ]:
        with pytest.raises(PhasedError, match=cause):
            Broker(Settings(mqtt=f"{scheme}://127.0.0.1", mqtt_cert=files[0], mqtt_key=files[1]))


def test_the_manual_s_ca_passes_where_python_is_strict(start_mosquitto, doctor, monkeypatch):
    def strict(usual=ssl.create_default_context, **options):  # as from Python 3.13 on
        context = usual(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    server = start_mosquitto(tls=True)
    monkeypatch.setattr(ssl, "create_default_context", strict)
    with (
        socket.create_connection(("127.0.0.1", server.port)) as plain,
        pytest.raises(ssl.SSLCertVerificationError, match="key usage"),
    ):
        strict(cafile=server.ca).wrap_socket(plain, server_hostname="localhost")
    assert doctor(server)[0] == {"ok"}


@pytest.mark.parametrize(
    ("address", "days", "fix"), [(None, 1, "a name that is in"), ("127.0.0.1", -1, "Renew")]
)
def test_a_broker_s_certificate_that_is_wrong(start_mosquitto, both, address, days, fix):
    server = start_mosquitto(tls=True)
    server.authority.issue("localhost", address, days)
    server.restart()
    assert "mqtt_ca" not in both(server, f"not trusted.*{fix}")


@pytest.fixture
def peer(cleanup):
    """`peer(*replies)` answers each connection's first packet with the next, and hangs up."""

    def start(*replies):
        listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))

        def serve():
            for reply in replies:
                with listener.accept()[0] as connection:
                    connection.recv(4096)
                    connection.sendall(reply)

        threading.Thread(target=serve, daemon=True).start()
        return Broker(Settings(mqtt=f"mqtt://127.0.0.1:{listener.getsockname()[1]}"))

    return start


def test_a_broker_that_hangs_up_once_is_not_taken_for_an_old_one(peer):
    async def main():
        session = await negotiate(peer(b"", b"\x20\2\0\0", b"\x20\3\0\0\0"), None)
        session.close()
        return session.terms

    assert asyncio.run(main()) == Terms()


@pytest.mark.parametrize(
    ("code", "fix"),
    [(0x85, "mqtt_client_id"), (0x88, "load"), (0x8A, "ban"), (0x97, "quota"), (0x9D, "address")],
)
def test_only_a_refused_login_blames_the_password(peer, code, fix):
    with pytest.raises(faults.RefusedError, match=fix) as refusal:
        asyncio.run(negotiate(peer(bytes([0x20, 3, 0, code, 0])), None))
    assert "password" not in str(refusal.value)


def test_a_bug_in_a_callback_is_ours_and_costs_one_message(mosquitto, monkeypatch, caplog, until):
    def take(table, topic, payload, usual=ForecastTable.take):
        return 1 / 0 if b'"seq":1,' in payload else usual(table, topic, payload)

    async def main():
        settings = Settings(mqtt=mosquitto.url, host="box")
        async with Client(mosquitto.url, "box", max_age=None) as client:
            await client.first_attempt(30)
            async with publishing(settings) as daemon:
                await until(lambda: client.status)
                for seq in (1, 1, 2):
                    daemon.offer(tick("box", seq, 1))
                    await daemon._flushed(30)
                events = [await anext(client) for _ in range(4)]
                assert (client.connected, client.problem) == (True, None)
        return events

    monkeypatch.setattr(ForecastTable, "take", take)
    _, first, second, forecasts = asyncio.run(asyncio.wait_for(main(), 30))
    assert first == second == Rejected("a bug in phased has lost a message (ZeroDivisionError)")
    assert forecasts.seq == 2
    (record,) = caplog.records
    assert (record.exc_info[0], "broker" in record.message) == (ZeroDivisionError, False)
    caplog.clear()
