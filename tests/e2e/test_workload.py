"""The running daemon tells real programs apart, and says so through Mosquitto and /metrics."""

import os
import shutil
import signal
from pathlib import Path

from phased.workload.live import processes
from tests.workload.support import BASH_LOOP, PERL_LOOP, Phased, start
from tools.machines import wait_for


def classes(subscriber, process):
    messages = [message.json() for message in subscriber.on("phased/+/workload")]
    return [message["class"] for message in messages if message["pid"] == process.pid]


def worker_of(daemon):
    return daemon.until(lambda: processes.family(daemon.pid)[1:], "the worker")[0]


def test_programs_are_learnt_then_taught(daemon, mosquitto, subscribe, cleanup, tmp_path):
    phased, subscriber = Phased(tmp_path / "models"), subscribe(mosquitto, "phased/+/workload")
    # Taught elsewhere, on other inputs than those below, so as to arrive all at once.
    hashes = "my %h; until ((times)[0] > 0.8) { $h{$_ % 999} .= 1 for 1..9999; %h = () }"
    elsewhere = Phased(tmp_path / "elsewhere")
    elsewhere("learn", "perl", "--", "perl", "-e", hashes)  # its name makes it cover any script
    numbers = "seq 4000000 | gzip -9 > /dev/null"
    elsewhere("learn", 'zip "it"/+', "--", "sh", "-c", numbers)

    disguise = shutil.copy(shutil.which("perl"), tmp_path / "disguised")
    perl, bash = start(cleanup, [disguise, *PERL_LOOP[1:]]), start(cleanup, BASH_LOOP)
    with Path(os.devnull).open("wb") as nowhere:
        gzip = start(cleanup, ["gzip", "-9c", *[shutil.which("bash")] * 3000], stdout=nowhere)
    watched = perl, bash, gzip
    pids = [word for process in watched for word in ("--pid", process.pid)]
    running = daemon("--mqtt", mosquitto.url, "--models", phased.models, *pids)

    def heard(count):
        running.until(
            lambda: all(len(classes(subscriber, p)) >= count for p in watched), timeout=60
        )
        return [classes(subscriber, process) for process in watched]

    assert heard(1) == [["disguised"], ["bash"], ["gzip"]]
    elsewhere.models.rename(phased.models)
    assert heard(2) == [["disguised", "perl"], ["bash", None], ["gzip", 'zip "it"/+']]
    for message in subscriber.messages:
        assert set(message.json()) == {"v", "time_ns", "pid", "comm", "class", "confidence"}
    expected = {("disguised", "perl"), ("bash", "unknown"), ("gzip", 'zip "it"/+')}
    running.scrape_until(
        lambda scrape: (
            expected
            == {
                (s.labels["comm"], s.labels["class"])
                for s in scrape.select("phased_workload_class")
            }
        )
    )


def test_forecasts_go_on_while_the_worker_is_stuck_or_dead(
    daemon, mosquitto, subscribe, cleanup, tmp_path
):
    subscriber, perl = subscribe(mosquitto, "phased/#"), start(cleanup, PERL_LOOP)
    running = daemon("--mqtt", mosquitto.url, "--models", tmp_path, "--pid", perl.pid)
    worker = worker_of(running)
    for fate in signal.SIGSTOP, signal.SIGKILL:
        os.kill(worker, fate)
        subscriber.wait("phased/+/forecast/#", len(subscriber.on("phased/+/forecast/#")) + 20)
    running.scrape_until(
        lambda s: s.value("phased_worker_restarts_total") == s.value("phased_worker_up") == 1
    )
    running.until(lambda: classes(subscriber, perl) == ["perl"], "a class from the new worker")


def test_the_worker_does_not_outlive_a_killed_daemon(
    daemon, mosquitto, subscribe, cleanup, tmp_path
):
    subscriber, perl = subscribe(mosquitto, "phased/+/workload"), start(cleanup, PERL_LOOP)
    running = daemon("--mqtt", mosquitto.url, "--models", tmp_path, "--pid", perl.pid)
    subscriber.wait()
    os.kill(worker := worker_of(running), signal.SIGSTOP)
    running.process.kill()
    wait_for(lambda: not Path(f"/proc/{worker}/exe").exists(), "the worker to end")
