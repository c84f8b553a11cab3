"""What goes wrong around the real daemon: it carries on, publishes nothing wrong, and counts."""

import itertools
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tools import loads
from tools.machines import Scrape, free_port


@pytest.fixture
def busy(load):
    return ["--no-classify", "--host", "h", "--pid", load("busy", 1).pid]


def grows(daemon, name="phased_samples_total"):
    before = daemon.scrape().total(name)
    return daemon.scrape_until(lambda scrape: scrape.total(name) > before)


def assert_sound(rows):
    """Utilization lies in (0, 1], and each thread's samples are in order."""
    assert rows
    last = {}
    for row in rows:
        assert 0 < row["value"] <= 1
        assert 0 <= row["low"] <= row["high"]
        assert row["tid"] > 0
        assert row["end_ns"] >= last.get(row["tid"], 0) - 5e6  # an exec's two samples share a tick
        last[row["tid"]] = row["end_ns"]


def test_a_broker_that_is_absent_then_killed_then_back(daemon, start_mosquitto, subscribe, busy):
    port = free_port()
    running = daemon(*busy, "--mqtt", f"mqtt://127.0.0.1:{port}")
    assert grows(running, "phased_mqtt_dropped_total").value("phased_mqtt_connected") == 0
    assert running.stderr.count("Connection refused") == 1

    broker = start_mosquitto(port=port)
    subscribe(broker).wait("phased/h/forecast/+", 5)
    broker.kill()
    grows(running, "phased_mqtt_dropped_total")
    broker.start()
    subscriber = subscribe(broker)
    forecasts = subscriber.wait("phased/h/forecast/+", 20)
    assert subscriber.wait("phased/h/status")[0].json()["state"] == "online"
    numbers = [message.json()["seq"] for message in forecasts]
    assert numbers == list(range(numbers[0], numbers[-1] + 1)), "no backlog came first"
    scrape = running.scrape_until(lambda s: s.total("phased_mqtt_published_total") > 25)
    accounted = scrape.total(
        "phased_mqtt_published_total",
    ) + scrape.total("phased_mqtt_dropped_total")
    assert accounted == pytest.approx(scrape.total("phased_samples_total"), abs=2)


def test_a_broker_that_refuses_the_password(daemon, start_mosquitto, busy, tmp_path):
    broker = start_mosquitto(passwords={"u": "right"})
    (tmp_path / "p").write_text("wrong")
    running = daemon(
        *busy, "--mqtt", broker.url, "--mqtt-user", "u", "--mqtt-password-file", tmp_path / "p"
    )
    assert grows(running, "phased_mqtt_dropped_total").value("phased_mqtt_published_total") == 0
    assert running.stderr.count("check mqtt_user and mqtt_password_file") == 1


def test_a_broker_that_refuses_the_topics(daemon, start_mosquitto, busy):
    running = daemon(*busy, "--mqtt", start_mosquitto(acl="topic readwrite other/#\n").url)
    running.until(lambda: "refuses phased/h/status" in running.stderr)


@pytest.mark.parametrize(
    "answer", [b"", b"\x20\x03\0\0\0", b"HTTP/1.1 400 Bad Request\r\n\r\n" * 9]
)
def test_a_broker_that_accepts_and_never_reads(daemon, busy, cleanup, answer):
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    running = daemon(*busy, "--mqtt", f"mqtt://127.0.0.1:{listener.getsockname()[1]}")
    cleanup.enter_context(listener.accept()[0]).sendall(answer)  # nothing, a CONNACK, or nonsense
    running.scrape_until(lambda scrape: scrape.total("phased_mqtt_dropped_total") > 50)
    assert grows(running).total("phased_mqtt_published_total") < 300
    running.process.terminate()
    assert running.wait(timeout=5) == 0
    assert "Traceback" not in running.stderr


def test_a_broker_that_stalls_gets_the_newest_forecast_afterwards(stream, mosquitto, load):
    seen = stream("--no-classify", "--pid", load("busy", 1).pid)
    seen.wait()
    mosquitto.process.send_signal(signal.SIGSTOP)
    stalled = time.time_ns()
    seen.daemon.scrape_until(lambda scrape: scrape.total("phased_mqtt_dropped_total") > 20)
    mosquitto.process.send_signal(signal.SIGCONT)
    resumed = time.time_ns()
    seen.daemon.until(lambda: seen.rows()[-1]["end_ns"] > resumed)
    numbers = [message.json()["seq"] for message in seen.subscriber.on("phased/+/forecast/+")]
    assert max(b - a for a, b in itertools.pairwise(numbers)) > 20
    assert sum(stalled < row["end_ns"] < resumed for row in seen.rows()) < 90


def test_scrapers_that_hang_or_come_fifty_at_once(daemon, busy, cleanup):
    running = daemon(*busy)
    descriptors = running.scrape().value("process_open_fds")
    for request in [b"", b"GET /metr", b"GET /metrics HTTP/1.1\r\n\r\n", b"\xff" * 30_000] * 50:
        client = socket.create_connection(("127.0.0.1", running.port))
        cleanup.enter_context(client).sendall(request)
    with ThreadPoolExecutor(50) as pool:
        scrapes = list(pool.map(lambda _: running.scrape(), range(50)))
    assert all(scrape.select("phased_build_info") for scrape in scrapes)
    assert grows(running).value("process_open_fds") <= descriptors + 66
    assert "Traceback" not in running.stderr


@pytest.mark.parametrize(
    ("request_", "status", "has_body"),
    [
        (b"GET /metrics?x=1 HTTP/1.0\n\n", b"200", True),
        (b"HEAD /metrics HTTP/1.1\r\nHost: x\r\n\r\n", b"200", False),
        (b"GET /etc/passwd HTTP/1.1\r\n\r\n", b"404", False),
        (b"POST /metrics HTTP/1.1\r\n\r\n", b"405", False),
    ],
)
def test_http(daemon, busy, request_, status, has_body):
    with socket.create_connection(("127.0.0.1", daemon(*busy).port)) as client:
        for part in (request_[:-3], request_[-3:-1], request_[-1:]):
            client.sendall(part)
            time.sleep(0.02)
        head, _, body = client.makefile("rb").read().partition(b"\r\n\r\n")
    assert head.split()[1] == status
    assert (b"phased_build_info" in body) == has_body
    assert not has_body or Scrape(body.decode()).samples


def test_a_port_that_is_taken(daemon, busy):
    port = daemon(*busy).port
    second = daemon(*busy, port=port, wait=False)
    assert second.wait() == 1
    assert f"127.0.0.1:{port}: the port is taken" in second.stderr


@pytest.mark.alone
def test_a_storm_of_forks(stream, load, target):
    seen = stream(*target, "--metric", "utilization", "--max-threads", 64, "--max-groups", 20)
    storm = load("after", 100, "name", "steady", "busy", 1, "churn", 2000)
    seen.daemon.until(lambda: len({row["pid"] for row in seen.rows()}) > 300)
    scrape = grows(seen.daemon)
    assert scrape.value("phased_threads") <= 64
    assert len(scrape.select("phased_samples_total")) <= 21
    assert scrape.total("phased_samples_total", comm="other") > 0
    storm.close()
    assert_sound(seen.rows())
    seen.daemon.scrape_until(lambda s: s.value("process_open_fds") < 300)


@pytest.mark.alone
def test_a_storm_of_switches_that_overflows_the_rings(stream, load, whole_machine):
    seen = stream("--no-classify", "--metric", "utilization")
    work = load("duty", 30)
    seen.wait(5, pid=work.pid)
    storm = load("switch", 2 * os.cpu_count())
    for _ in range(3):  # the daemon keeps up with any storm unless it is held back
        seen.daemon.process.send_signal(signal.SIGSTOP)
        time.sleep(0.3)
        seen.daemon.process.send_signal(signal.SIGCONT)
        time.sleep(0.1)
    scrape = seen.daemon.scrape_until(lambda s: s.total("phased_lost_records_total") > 1000)
    assert scrape.total("phased_gaps_total") >= 3
    storm.close()
    seen.wait(20, pid=work.pid)
    assert_sound(seen.rows())
    # A window that spanned a loss would show the thread as nearly idle.
    assert max(row["cpu_ns"] / row["value"] for row in seen.rows(pid=work.pid)) < 0.29e9


def test_a_daemon_that_is_stopped_for_ten_seconds(stream, load, daemon, whole_machine):
    work = load("busy", 1)
    tid = max(work.cpu_ns())
    seen = stream("--no-classify", "--metric", "utilization", "--host", "a")
    other = daemon(
        "--no-classify", "--sampler", "per-thread", "--metric", "utilization", "--pid", work.pid
    )
    seen.wait(10, tid=tid)
    for each in (seen.daemon, other):
        each.process.send_signal(signal.SIGSTOP)
    time.sleep(10)
    for each in (seen.daemon, other):
        each.process.send_signal(signal.SIGCONT)
    seen.wait(50, tid=tid)
    assert_sound(seen.rows())
    for each in (seen.daemon, other):
        scrape = each.scrape_until(lambda s: s.total("phased_ticks_missed_total") >= 990)
        assert scrape.total("phased_ticks_total") < 900, "no burst made up for them"


def test_names_stay_text(stream, load, target):
    seen = stream(*target)
    names = {b"\xff\xfe": "\\xff\\xfe", b'a"b\\': 'a"b\\', b"x\ny": "x\ny", b"\x1b[2J": "\x1b[2J"}
    names["ééééééééé".encode()] = "ééééééé\\xc3"  # cut by the kernel at 15 bytes
    for raw, text in names.items():
        work = load("after", 50, "name", raw, "duty", 20)
        seen.wait(pid=work.pid, comm=text)
    wanted = {"\\xff\\xfe", 'a"b\\', "x\\ny", "\\x1b[2J", "ééééééé\\xc3"}
    seen.daemon.scrape_until(
        lambda s: wanted <= {one.labels["comm"] for one in s.select("phased_samples_total")}
    )


@pytest.mark.parametrize("mode", [[], ["--pid", "1"], ["--pid", "1", "--sampler", "per-thread"]])
def test_a_reused_tid_is_a_new_thread(stream, whole_machine, mode, tmp_path):
    """In a PID namespace of its own, where the next pid can be chosen and strangers are pid 0."""
    script = f"""
        "$@" &
        while [ ! -e {tmp_path}/go ]; do sleep 0.05; done
        for name in first second; do
            echo 499 > /proc/sys/kernel/ns_last_pid
            {loads.executable()} after 50 name $name busy 1 &
            sleep 0.5; kill $!; wait $!
        done
        wait
    """
    namespace = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", script, "sh"]
    if subprocess.run([*namespace[:4], "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a PID namespace")
    seen = stream("--no-classify", *mode, prefix=namespace)
    (tmp_path / "go").touch()
    seen.wait(5, comm="second")
    first, second = (
        [r for r in seen.rows(comm=n) if r["tid"] != r["pid"]] for n in ("first", "second")
    )
    assert {r["pid"] for r in first + second} == {500}
    assert second[0]["predictors"]["smm"] == second[0]["value"], "it has no history"
    assert all(0 < row["pid"] < 1000 for row in seen.rows())


def test_a_disk_that_fills_while_recording(daemon, busy, tmp_path):
    limit = ["prlimit", "--fsize=8000"]
    env = {"PYTHONDONTWRITEBYTECODE": "1"}  # which the limit would cut short, for every later test
    running = daemon(*busy, "--record", tmp_path / "r", prefix=limit, env=env)
    running.scrape_until(lambda scrape: scrape.total("phased_recording_dropped_total"))
    grows(running)
    assert running.stop() == 0
    assert "cannot record to" in running.stderr
    subprocess.run([sys.executable, "-m", "phased", "evaluate", tmp_path / "r"], check=True)


def test_a_log_reader_that_is_stuck(daemon, busy, cleanup):
    reader, writer = os.pipe2(os.O_NONBLOCK)
    cleanup.callback(os.close, reader)
    cleanup.callback(os.close, writer)
    os.write(writer, bytes(1 << 20))
    os.set_blocking(writer, True)
    running = daemon(*busy, stderr=writer)
    grows(running)
    assert running.stop() == 0
