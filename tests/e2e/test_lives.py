"""Processes that are short, orphaned, privileged or excluded, on the real kernel."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from phased.batch import CPU_TIME, WALL_TIME
from phased.traces.counters import read_counters
from tools import loads

NOBODY = 65534
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
AS_NOBODY += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]  # to read Python


@pytest.fixture
def program_named(tmp_path):
    return lambda name: shutil.copy(loads.executable(), tmp_path / name)


@pytest.fixture
def samples(daemon, tmp_path):
    """Runs a script under the daemon. Gives each series' (CPU time, wall time) rows, by name."""

    def run(options, script):
        running = daemon(*options, "--record", tmp_path / "r", "--", "sh", "-c", script, wait=False)
        assert running.wait() == 0, running.stderr
        trace, found = read_counters(tmp_path / "r"), {}
        times = trace.counts[:, [trace.events.index(CPU_TIME), trace.events.index(WALL_TIME)]]
        for series, rows in zip(trace.series, trace.rows_by_series(), strict=True):
            found.setdefault(series.thread.comm, []).append(times[rows])
        return found

    return run


@pytest.fixture
def namespace():
    def prefix(*options):
        command = ["unshare", "--pid", "--fork", "--kill-child", *options]
        if subprocess.run([*command, "true"], capture_output=True).returncode:
            pytest.skip("this user may not make a PID namespace")
        return command

    return prefix


@pytest.mark.alone
@pytest.mark.parametrize("ms", [4, 33])
def test_a_process_that_is_busy_all_its_life_is_so_in_its_last_sample(
    samples, sampler, program_named, ms
):
    script = f"for i in $(seq 30); do {program_named('spin')} spin {ms}; done"
    last = [rows[-1] for rows in samples(sampler, script)["spin"]]
    assert len(last) >= 20
    assert np.median([cpu_ns / wall_ns for cpu_ns, wall_ns in last]) > 0.8


@pytest.mark.alone
def test_orphans_are_followed(samples, sampler, program_named):
    script = (
        f"sleep .3; for i in 1 2 3; do ( ({program_named('spin')} spin 100 &) & ); done; sleep 1"
    )
    cpu_ms = [rows[:, 0].sum() / 1e6 for rows in samples(sampler, script)["spin"]]
    assert sum(ms > (95 if "per-cpu" in sampler else 70) for ms in cpu_ms) == 3


@pytest.mark.alone
def test_from_the_cpus_rings_not_even_the_shortest_is_missed(samples, whole_machine, program_named):
    found = samples(["--no-classify"], f"for i in $(seq 200); do {program_named('s')} spin 0; done")
    assert len(found["s"]) == 200
    assert found.keys() <= {"s", "sh", "seq"}


def test_what_the_per_thread_sampler_misses_is_counted_and_said(daemon):
    script = "kill -STOP $PPID; for i in 1 2 3; do /bin/true; done; kill -CONT $PPID; sleep 99"
    running = daemon("--no-classify", "--sampler", "per-thread", "--", "sh", "-c", script)
    scrape = running.scrape_until(lambda s: s.total("phased_threads_unseen_total"))
    assert scrape.total("phased_threads_unseen_total") == 3
    assert running.stderr.count("end before their counters are open") == 1


@pytest.fixture
def becomes_setgid(cleanup):
    """A process that starts a busy set-gid program once its input is closed."""
    if os.geteuid():
        pytest.skip("only root can make a program of another group")
    program = shutil.copy(loads.executable(), f"{loads.executable()}-sgid")
    cleanup.callback(os.unlink, program)
    os.chown(program, 0, 12345)
    os.chmod(program, 0o2755)  # noqa: PTH101
    process = subprocess.Popen(
        ["sh", "-c", f"read go; exec {program} spin 100000"],
        stdin=subprocess.PIPE,
        user=NOBODY,
        group=NOBODY,
        cwd="/",
    )
    cleanup.enter_context(process)
    cleanup.callback(process.kill)
    return process


def test_root_follows_a_process_into_a_setgid_program(stream, sampler, becomes_setgid):
    seen = stream(*sampler, "--pid", becomes_setgid.pid)
    becomes_setgid.stdin.close()
    rows = seen.wait(50, comm="load-sgid")
    assert np.median([row["cpu_ns"] for row in rows]) > 5e6, "whole samples, as of a living thread"
    becomes_setgid.kill()
    assert seen.daemon.wait() == 0


def test_a_user_is_told_of_a_setgid_program_and_the_daemon_waits_for_it(daemon, becomes_setgid):
    options = ["--no-classify", "--sampler", "per-thread", "--pid", becomes_setgid.pid]
    running = daemon(*options, "--config", os.devnull, prefix=AS_NOBODY)
    becomes_setgid.stdin.close()
    first = running.scrape_until(lambda s: s.total("phased_threads_unseen_total"))
    ticks = first.total("phased_ticks_total")
    later = running.scrape_until(lambda s: s.total("phased_ticks_total") > ticks + 25)
    assert later.total("phased_threads_unseen_total") == 1
    assert running.stderr.count("set-uid or set-gid") == 1
    becomes_setgid.kill()
    assert running.wait() == 0


def test_a_long_name_is_excluded_however_briefly_it_runs(samples, sampler, program_named):
    names = ["a-very-long-secret-name", "nightly-offsite-backup", "a-very-long-public-name"]
    script = "; ".join(f"{program_named(name)} spin {ms}" for name in names for ms in (1, 200))
    found = samples([*sampler, "--exclude", names[0], "--exclude", "*-backup"], script)
    assert found.keys() - {"sh"} == {"a-very-long-pub"}


def test_exits_are_announced_and_dead_processes_lose_their_class(
    stream, load, mosquitto, subscribe, tmp_path
):
    work, other = load("busy", 1), load("duty", 1)
    tids = set(work.cpu_ns())
    seen = stream("--pid", work.pid, "--pid", other.pid, "--models", tmp_path)

    def retained():
        processes = seen.subscriber.on("phased/+/classes")[-1].json()["processes"]
        return {process["pid"] for process in processes}

    def ended():
        return {tid for m in seen.subscriber.on("phased/+/forecast/#") for tid in m.json()["ended"]}

    seen.wait()
    seen.daemon.until(lambda: work.pid in retained(), "a class")
    assert not ended()
    work.close()
    seen.daemon.until(lambda: work.pid not in retained() and ended() == tids, "the exit")
    assert work.pid not in {
        one["pid"] for one in subscribe(mosquitto).wait("phased/+/classes")[0].json()["processes"]
    }


def test_another_namespace_s_proc_is_refused(daemon, namespace):
    running = daemon(prefix=namespace(), wait=False)
    assert running.wait() == 1
    assert "--mount-proc" in running.stderr


@pytest.mark.parametrize(("options", "name"), [([], "hidden"), (["--process-names"], "secret")])
def test_under_hidepid_the_page_names_no_process_unless_asked(
    daemon, namespace, program_named, tmp_path, options, name
):
    script = 'mount -t proc -o hidepid=2 proc /proc && exec "$@"'
    running = daemon(
        *(*options, "--models", tmp_path, "--thread-series", 3),
        *("--", program_named("secret"), "busy", 1),
        prefix=[*namespace("--mount"), "sh", "-c", script, "sh"],
    )
    scrape = running.scrape_until(lambda s: s.select("phased_workload_class"))
    assert {s.labels["comm"] for s in scrape.samples if "comm" in s.labels} == {name}
    assert ("secret" in scrape.text) == bool(options) != ("hidepid" in running.stderr)


def test_a_pmu_s_own_event_counts_like_its_generic_name(daemon, sampler, tmp_path):
    options = ["--metric", "software/config=2//faults", "--record", tmp_path / "r"]
    assert daemon(*sampler, *options, "--", sys.executable, "-c", "", wait=False).wait() == 0
    trace = read_counters(tmp_path / "r")
    ours, theirs = (trace.events.index(name) for name in ("software/config=2/", "page-faults"))
    assert np.nansum(trace.counts[:, ours]) == np.nansum(trace.counts[:, theirs]) > 100


def test_a_recording_stops_at_its_limit_and_says_so(daemon, load, tmp_path):
    options = ["--record", tmp_path / "r", "--record-limit", "16K"]
    running = daemon("--no-classify", "--pid", load("busy", 1, "wake", 20).pid, *options)
    scrape = running.scrape_until(lambda s: s.total("phased_recording_dropped_total") > 200)
    assert 0 < scrape.value("phased_recording_bytes") == (tmp_path / "r").stat().st_size <= 16384
    assert running.stderr.count("record_limit") == 1
