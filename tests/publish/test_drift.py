"""What is usual for a service, on real traces and on made-up requests whose cost is known."""

import math
import random
from pathlib import Path

import numpy as np
import pytest

from phased.daemon.baselines import NAME, BaselineFile
from phased.profiles import folder
from phased.publish.drift import PER_WAKEUP, ServiceBaselines
from phased.publish.usual import WINDOW, UsualRange

BLOCK = 1000  # samples of 10 ms
ALERTS_AT = {"ipc": -0.15, "other": 0.3}
KEY = (("comm", "web"),)


def drifts(above, below, floor=0.025):
    baseline = UsualRange(floor)
    for start in range(0, len(above) - BLOCK + 1, BLOCK):
        baseline.add(above[start : start + BLOCK].sum(), below[start : start + BLOCK].sum())
        yield baseline.drift


@pytest.fixture(scope="module")
def traces(data):
    paths = [path for kind in ("ipc", "runs", "threads") for path in (data / kind).glob("*.csv")]
    tables = {path.stem: np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2) for path in paths}
    names = {path.stem: path.read_text().partition("\n")[0].split(",") for path in paths}
    return {stem: dict(zip(names[stem], table.T, strict=True)) for stem, table in tables.items()}


def test_no_trace_alerts_however_often_it_is_played(traces):
    for name, trace in traces.items():
        counts = {event: np.resize(one, 100 * BLOCK) for event, one in trace.items()}
        ipc = list(drifts(counts["instructions"], counts["cycles"]))
        assert np.nanmin(ipc) > ALERTS_AT["ipc"], name
        if (misses := counts.get("offcore-demand-data-reads")) is not None:
            mpki = list(drifts(1000 * misses, counts["instructions"], 0.25))
            assert np.nanmax(mpki) < ALERTS_AT["other"], name


def test_half_as_many_cycles_again_alert_within_five_minutes(traces, data):
    for path in (data / "ipc").glob("*.csv"):
        trace = traces[path.stem]
        deploy = max(2 * len(trace["cycles"]), 7 * BLOCK)
        instructions, cycles = (
            np.resize(trace[event], deploy + 30 * BLOCK) for event in ("instructions", "cycles")
        )
        cycles[deploy:] *= 1.5
        assert list(drifts(instructions, cycles))[-1] < ALERTS_AT["ipc"], path.stem


def play(baseline, value, minutes):
    for _ in range(6 * minutes):
        baseline.add(value, 1)
    return baseline.drift


def test_a_change_is_reported_for_an_hour_and_is_then_usual():
    baseline = UsualRange(1e-9)
    assert math.isnan(play(baseline, 2, 3))
    assert play(baseline, 2, 48 * 60) == pytest.approx(0, abs=0.01)
    assert play(baseline, 1, 55) == pytest.approx(-0.5, abs=0.01)
    assert play(baseline, 1, 10) == pytest.approx(0, abs=0.01)
    assert baseline.usual == pytest.approx(2, rel=0.01)


def test_a_rare_episode_ends_with_its_cause_and_is_reported_again():
    baseline = UsualRange(1e-9)
    play(baseline, 2, 24 * 60)
    for _ in range(2):
        assert play(baseline, 1, 5) == pytest.approx(-0.5, abs=0.01)
        assert play(baseline, 2, 10) == pytest.approx(0, abs=0.01)


def serve(behaviour, rng, rate, cost, regular, timers=0):
    """A thread's queue for five minutes. Returns each block's drift."""
    found = []
    for _ in range(30):
        now = free = requests = wakeups = 0
        while (now := now + (1 / rate if regular else rng.expovariate(rate))) < 10:
            requests, wakeups = requests + 1, wakeups + (now >= free)
            free = max(now, free) + cost
        cpu = requests * cost
        behaviour.add_wakeups(cpu, cpu**2, wakeups + 10 * timers, 10)
        found.append(behaviour.drift(PER_WAKEUP))
    return found


@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize(("traffic", "timers"), [(0.3, 0), (2, 0), (5, 0), (3, 50)])
def test_traffic_alone_is_no_change(regular, traffic, timers):
    behaviour, rng = ServiceBaselines(), random.Random(0)
    serve(behaviour, rng, 50, 0.003, regular, timers)
    assert max(serve(behaviour, rng, 50 * traffic, 0.003, regular, timers)) < ALERTS_AT["other"]


@pytest.mark.parametrize("regular", [False, True])
def test_a_request_that_costs_double_is_a_change(regular):
    behaviour, rng = ServiceBaselines(), random.Random(0)
    serve(behaviour, rng, 50, 0.003, regular)
    assert serve(behaviour, rng, 50, 0.006, regular)[-1] > ALERTS_AT["other"]


def test_a_thread_that_no_longer_sleeps_keeps_no_old_verdict():
    behaviour = ServiceBaselines(active=0)
    behaviour.add_wakeups(1, 1, 500, 10)
    assert behaviour.current(-1) == [PER_WAKEUP]
    behaviour.active = 200
    behaviour.add_wakeups(10, 100, 0, 10)
    assert behaviour.current(20) == []


def reopened(directory, exclude=()):
    BaselineFile(directory, services := {}, exclude)
    return services


@pytest.fixture
def saved(tmp_path):
    services = {KEY: ServiceBaselines({"ipc": UsualRange(0.025)})}
    play(services[KEY].baselines["ipc"], 2, 3)
    BaselineFile(tmp_path, services, ["vault"]).close()
    return tmp_path / NAME


@pytest.mark.parametrize("released", [False, True])
def test_what_is_usual_outlasts_the_daemon(saved, released):
    directory = Path(__file__).with_name("version-1") if released else saved.parent
    baseline = reopened(directory)[KEY].baselines["ipc"]
    assert play(baseline, 1, WINDOW // 6) == pytest.approx(-0.5, abs=0.02)
    assert saved.stat().st_mode & 0o777 == 0o600


def test_a_new_exclusion_takes_the_names_with_it(saved):
    assert reopened(saved.parent, ["vault"])
    assert not reopened(saved.parent, ["vault", "web"])
    assert not saved.exists()


def test_deleting_the_file_makes_a_running_daemon_forget(saved):
    file = BaselineFile(saved.parent, services := {}, [])
    saved.unlink()
    file.close()
    assert (services, saved.exists()) == ({}, False)


def test_a_damaged_file_is_replaced_and_a_later_one_is_kept(saved, caplog):
    services, later = reopened(saved.parent), folder.seal(b"phased baselines 2\n")
    for data in (b"", saved.read_bytes()[:-9], folder.seal(b"phased baselines 1\n[]"), later):
        saved.write_bytes(data)
        caplog.clear()
        BaselineFile(saved.parent, services, []).close()
        assert "learned afresh" in caplog.text
        assert saved.read_bytes() == later if data is later else reopened(saved.parent)
