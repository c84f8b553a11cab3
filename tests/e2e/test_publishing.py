"""The daemon against a real Mosquitto and a real Prometheus."""

import csv
import itertools
import json
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from phased.forecast import PREDICTORS
from tools import example_trace
from tools.machines import wait_for


@pytest.fixture
def busy(load):
    """Options for watching a busy process."""
    return ["--no-classify", "--host", "h", "--pid", load("busy", 1).pid]


def states(subscriber):
    return [message.json()["state"] for message in subscriber.on("phased/h/status")]


def test_a_replay_s_forecasts_arrive_and_equal_evaluate_s(data, stream, tmp_path):
    trace, out = data / "ipc/spec-x264-0.csv", tmp_path / "forecasts.csv"
    evaluate = [sys.executable, "-m", "phased", "evaluate", trace, "--max", "4", "--forecasts", out]
    subprocess.run(evaluate, check=True, capture_output=True)
    expected = list(csv.DictReader(out.read_text().splitlines()))

    seen = stream("--replay", trace, "--max", 4, "--speed", 20, "--predictor", "smm", wait=False)
    assert seen.daemon.wait() == 0
    seen.subscriber.wait("phased/+/status", 2)
    rows = seen.rows()
    assert len(rows) == len(expected) == 3268
    for row, now, then in zip(rows, expected, expected[1:], strict=False):
        assert row["value"] == pytest.approx(float(now["actual"]))
        assert row["predictors"] == pytest.approx({p: float(then[p]) for p in row["predictors"]})
        assert row["forecast"] == row["predictors"]["smm"]
        assert row["phase"] == min(int(row["forecast"] / 4 * 20), 19)
    numbers = [m.json()["seq"] for m in seen.subscriber.on("phased/+/forecast/ipc")]
    assert numbers == list(range(1, len(numbers) + 1))


def test_a_recording_replays_to_the_forecasts_that_were_published_live(
    stream, daemon, mosquitto, busy, tmp_path
):
    seen = stream(*busy, "--record", tmp_path / "r")
    seen.wait(100)
    seen.daemon.stop()
    seen.subscriber.wait("phased/h/status", 2)
    live = [(row["tid"], row["value"], row["predictors"]) for row in seen.rows()]
    replay = ["--replay", tmp_path / "r", "--speed", 0, "--mqtt", mosquitto.url, "--host", "h"]
    assert daemon(*replay, wait=False).wait() == 0
    seen.subscriber.wait("phased/h/status", 4)
    both = [(row["tid"], row["value"], row["predictors"]) for row in seen.rows()]
    assert both[-len(live) :] == live
    assert len(both) >= 2 * len(live)


def test_mosquitto_sub_shows_forecasts_that_expire(stream, mosquitto, program, busy):
    stream(*busy)
    command = [program("mosquitto_sub"), "-h", "127.0.0.1", "-p", str(mosquitto.port), "-V", "5"]
    options = ["-t", "phased/h/forecast/+", "-C", "1", "-W", "20", "-F", "%E %q %r %p"]
    expiry, qos, retained, payload = subprocess.check_output([*command, *options]).split(b" ", 3)
    assert (0 < int(expiry) <= 2, qos, retained) == (True, b"0", b"0")
    message = json.loads(payload)
    assert message["v"] == 1
    assert 0 <= message["time_ns"] - message["threads"][0]["end_ns"] < 1e9
    assert abs(message["time_ns"] - time.time_ns()) < 20e9


def test_the_documented_subscriber_runs(stream, mosquitto, busy, cleanup):
    stream(*busy)
    code = re.search(r"```python\n(.*?)```", Path("docs/mqtt.md").read_text(), re.DOTALL)[1]
    assert len([line for line in code.splitlines() if line]) <= 10
    command = [sys.executable, "-uc", code.replace("1883", str(mosquitto.port))]
    process = cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    cleanup.callback(process.kill)
    assert re.fullmatch(r"load \d+ \w+ [\d.]+ -> [\d.]+\n", process.stdout.readline())


@pytest.mark.parametrize(("end", "status"), [("terminate", 0), ("kill", -9)])
def test_the_retained_status_says_offline_after_any_end(
    stream, mosquitto, subscribe, busy, end, status
):
    seen = stream(*busy, "--metric", "utilization", "--max", 2)
    online = subscribe(mosquitto).wait("phased/h/status")[0].json()
    assert online["metrics"] == {"utilization": {"bins": 20, "max": 2}}
    getattr(seen.daemon.process, end)()
    assert seen.daemon.wait() == status
    seen.subscriber.wait("phased/h/status", 2)
    assert states(seen.subscriber) == ["online", "offline"]
    assert subscribe(mosquitto).wait("phased/h/status")[0].json()["state"] == "offline"


def test_tls_with_a_password(daemon, start_mosquitto, subscribe, busy, tmp_path):
    broker = start_mosquitto(tls=True, passwords={"u": "pass wörd"})
    (tmp_path / "mqtt-password").write_bytes("\ufeffpass wörd\r\n".encode())
    subscriber = subscribe(broker, user="u", password="pass wörd")
    login = [*busy, "--mqtt", broker.url, "--mqtt-user", "u"]
    environment = {"CREDENTIALS_DIRECTORY": str(tmp_path)}

    untrusting = daemon(*login, env=environment)
    untrusting.until(lambda: "certificate is not trusted" in untrusting.stderr)
    assert not subscriber.messages
    trusting = daemon(*login, "--mqtt-ca", broker.ca, env=environment)
    subscriber.wait("phased/h/forecast/+", 50)
    assert trusting.stop() == 0
    assert "wörd" not in trusting.stderr + untrusting.stderr


def test_prometheus_scrapes_it_and_promtool_accepts_it(
    daemon, prometheus, program, mosquitto, load
):
    work = load("name", b'a"\\\n\xff\x1b[2J', "busy", 1)
    options = ["--mqtt", mosquitto.url, "--thread-series", 2, "--group-by", "unit"]
    running = daemon("--pid", work.pid, *options)
    text = running.scrape_until(lambda s: s.select("phased_thread_forecast")).text
    subprocess.run([program("promtool"), "check", "metrics"], input=text.encode(), check=True)
    assert "\x1b" not in text

    server = prometheus(running.port)
    [(labels, rate)] = wait_for(lambda: server.query("rate(phased_samples_total[1m]) > 0"))
    assert labels["comm"] == 'a"\\\\n\\xff\\x1b[2J'
    assert rate < 110
    assert (
        len(server.query("phased_forecast"))
        == len(server.query("phased_forecast_phase"))
        == len(PREDICTORS)
    )


def test_the_documented_queries_return_data(daemon, prometheus, tmp_path):
    lines = example_trace.lines(example_trace.counts(6000), "csv")
    (tmp_path / "trace.csv").write_text("".join(lines))
    server = prometheus(daemon("--replay", tmp_path / "trace.csv").port)
    block = re.search(r"```promql\n(.*?)```", Path("docs/metrics.md").read_text(), re.DOTALL)[1]
    ipc, errors, quantile = block.split("\n\n")
    assert 0.5 < wait_for(lambda: server.query(f"{ipc} > 0"))[0][1] < 3
    assert {labels["predictor"] for labels, _ in server.query(errors)} == set(PREDICTORS)
    assert server.query(f"{quantile} > 0")


def test_every_series_is_documented(daemon, mosquitto, load, tmp_path):
    options = ["--mqtt", mosquitto.url, "--thread-series", 1, "--record", tmp_path / "r"]
    running = daemon("--pid", load("busy", 1).pid, *options)
    text = running.scrape_until(lambda s: s.select("phased_thread_forecast")).text
    page = Path("docs/metrics.md").read_text()
    assert [n for n in re.findall(r"# TYPE (phased\w+)", text) if f"`{n}`" not in page] == []


def test_a_service_that_restarts_records_beside_its_last_life(daemon, busy, tmp_path):
    for _ in range(3):
        options = [*busy, "--record", tmp_path / "a.rec", "--duration", 0.1]
        assert daemon(*options, env={"NOTIFY_SOCKET": "/nonexistent"}, wait=False).wait() == 0
    assert sorted(path.name for path in tmp_path.glob("*.rec")) == ["a.1.rec", "a.2.rec", "a.rec"]
    by_hand = daemon(*options, wait=False)
    assert by_hand.wait() == 1
    assert "already exists" in by_hand.stderr


def test_systemd_is_told_and_the_watchdog_is_fed(daemon, busy, cleanup):
    name = f"phased-test-{os.getpid()}"
    listener = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    listener.bind("\0" + name)
    listener.settimeout(20)
    running = daemon(*busy, env={"NOTIFY_SOCKET": "@" + name, "WATCHDOG_USEC": "400000"})
    told = (listener.recv(4096).split(b"\n")[0] for _ in itertools.count())
    assert list(itertools.islice(told, 4)) == [b"READY=1", *[b"WATCHDOG=1"] * 3]
    running.process.terminate()
    assert b"STOPPING=1" in told
    assert running.wait() == 0
