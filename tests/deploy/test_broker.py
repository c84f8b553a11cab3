"""The shipped Mosquitto configuration, in a real Mosquitto."""

import subprocess

import pytest

from tools.machines import Mosquitto

PASSWORDS = {"web1": "one", "web2": "two", "observer": "three"}


@pytest.fixture
def broker(cleanup):
    return cleanup.enter_context(Mosquitto.shipped(PASSWORDS))


def test_nobody_gets_in_without_a_password(broker, program):
    publish = [program("mosquitto_pub"), "-L", f"{broker.url}/phased/web1/status", "-m", ""]
    assert subprocess.run(publish).returncode
    assert subprocess.run([*publish, "-u", "web1", "-P", "two"]).returncode
    assert not subprocess.run([*publish, "-u", "web1", "-P", "one"]).returncode


def test_a_host_writes_and_reads_only_its_own_topics(broker, subscribe):
    clients = {user: subscribe(broker, user=user, password=p) for user, p in PASSWORDS.items()}
    for sender in ("observer", "web2", "web1"):
        for host in ("web2", "web1"):
            clients[sender].publish(f"phased/{host}/status", sender)

    def heard(user, count):
        return [(m.topic, m.payload) for m in clients[user].wait(count=count)]

    first, second = ("phased/web2/status", b"web2"), ("phased/web1/status", b"web1")
    assert heard("observer", 2) == [first, second]
    assert heard("web1", 1) == [second]
