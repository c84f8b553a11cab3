"""The test machinery itself: were it wrong, other tests would pass for the wrong reason."""

import os
import shutil
import subprocess
import sys
import time

import pytest

from tools.machines import Scrape, wait_for
from tools.machines.cache import PROJECT


def test_a_subscriber_outlives_a_killed_broker(mosquitto, subscribe):
    subscriber = subscribe(mosquitto)
    mosquitto.kill()
    wait_for(lambda: not subscriber.subscribed.is_set())
    mosquitto.start()
    assert subscriber.subscribed.wait(30)
    before = time.time_ns()
    subscriber.publish("phased/a/status", "{}")
    [(arrival, topic, payload)] = subscriber.wait("phased/+/status")
    assert (topic, payload) == ("phased/a/status", b"{}")
    assert before < arrival < time.time_ns()


def test_a_guarded_broker_checks_passwords_and_topics(start_mosquitto, subscribe, program):
    broker = start_mosquitto(passwords={"a": "b"}, acl="user a\ntopic phased/a\n", tls=True)
    subscriber = subscribe(broker, user="a", password="b")
    publish = [program("mosquitto_pub"), "-L", f"{broker.url}/phased/a", "--cafile", broker.ca]
    assert subprocess.run([*publish, "-m", "wrong", "-u", "a", "-P", "c"]).returncode
    subscriber.publish("phased/other", "forbidden")
    subprocess.run([*publish, "-m", "right", "-u", "a", "-P", "b"], check=True)
    assert [message.payload for message in subscriber.wait()] == [b"right"]


def test_a_scrape_is_searched_by_label():
    scrape = Scrape('# TYPE n_total counter\nn_total{a="x",b="y"} 1\nn_total{a="z",b="y"} 2\n')
    assert (scrape.total("n_total", b="y"), scrape.value("n_total", a="z")) == (3, 2)
    with pytest.raises(LookupError):
        scrape.value("n_total")


SKIPS = """
import pytest
from tools.machines import Unavailable

def test_without_data(data): pass
def test_without_a_program(): raise Unavailable("no such program")
@pytest.mark.pmu
def test_without_counters(): pytest.skip("no PMU")
"""


@pytest.mark.parametrize(
    ("strict", "outcome"), [("", "3 skipped"), ("1", "1 failed, 1 skipped, 1 error")]
)
def test_skips_can_be_forbidden(tmp_path, strict, outcome):
    shutil.copy(PROJECT / "tests/conftest.py", tmp_path)
    (tmp_path / "test_skips.py").write_text(SKIPS)
    env = {"PHASED_TEST_NO_SKIP": strict, "PHASED_TEST_DATA": "", "PYTHONPATH": str(PROJECT)}
    command = [sys.executable, "-m", "pytest", "-ra"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | env, capture_output=True, text=True
    )
    assert outcome in done.stdout
    assert "no such program" in done.stdout
