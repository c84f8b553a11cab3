import json
import random
import re

import pytest

from phased.client import Ended, Rejected
from phased.client.table import ForecastTable

NOW_NS = 1_800_000_000 * 10**9
STATUS, STALL = "phased/a/status", "phased/a/forecast/stall"


def status(*metrics, **changes):
    fields = {"v": 1, "state": "online", "host": "a", "version": "1", "source": "per-cpu"}
    fields |= {"period_ns": 10**7, "horizon": 1, "predictor": "last"}
    fields["metrics"] = {metric: {"bins": 20, "max": 1} for metric in metrics}
    return json.dumps(fields | changes).encode()


def thread(tid=1, cpu=0, forecast=0.5, **changes):
    fields = {"pid": 1, "tid": tid, "comm": "x", "cpu": cpu, "end_ns": NOW_NS, "value": 0.5}
    fields["due_ns"] = NOW_NS + 10**7
    fields |= {"forecast": forecast, "low": 0, "high": 1, "phase": 1, "predictors": {}}
    return fields | changes


def message(*threads, **changes):
    fields = {"v": 1, "seq": 5, "time_ns": NOW_NS, "host": "a", "metric": "stall"}
    return json.dumps(fields | {"predictor": "last", "threads": threads} | changes).encode()


@pytest.fixture
def clock():
    return [0]


@pytest.fixture
def table(clock):
    table = ForecastTable(0.1, lambda: clock[0], lambda: NOW_NS)
    table.follow("a")
    table.take(STATUS, status("ipc", "stall", cpu_metrics={"utilization": {"bins": 20, "max": 1}}))
    return table


def test_a_thread_is_present_until_it_is_overdue_or_ends(table, clock):
    table.take(STALL, message(thread(1), thread(2, due_ns=NOW_NS + 10**8), thread(3), thread(3, 7)))
    assert {tid: row.cpu for tid, row in table.threads("stall").items()} == {1: 0, 2: 0, 3: 7}
    assert table.threads("ipc") == table.threads("mpki") == {}
    clock[0] = 0.15
    assert list(table.threads("stall")) == [2]
    ended, _ = table.take(STALL, message(thread(4), ended=[2, 4]))
    assert (ended, list(table.threads("stall"))) == (Ended("stall", [2, 4]), [4])


def test_the_cpus_have_a_table_too(table, clock):
    rows = [thread(cpu=cpu, forecast=cpu / 2) for cpu in (0, 1)]
    table.take("phased/a/cpu/utilization", message(metric="utilization", cpus=rows))
    assert {cpu: row.forecast for cpu, row in table.cpus("utilization").items()} == {0: 0, 1: 0.5}
    clock[0] = 1
    assert table.cpus("utilization") == {}


def test_threads_that_never_announce_their_end_do_not_pile_up(table, clock):
    for tid in range(5000):
        clock[0] += 0.01
        table.take(STALL, message(thread(tid)))
    assert len(table._threads["stall"].held) < 150


BAD = {
    "empty": (b"", "malformed"),
    "cut short": (message(thread())[:-5], "malformed"),
    "not text": (message(thread()).replace(b'"x"', b'"\xff"'), "malformed"),
    "deep": (b'{"x":' + b"[" * 100_000, "malformed"),
    "nan": (message(thread(forecast=float("nan"))), "malformed"),
    "null": (message(thread(forecast=None)), "malformed"),
    "version": (message(thread(), v=2), "version"),
    "host": (message(thread(), host="b"), "another host"),
    "metric": (message(thread(), metric="utilization"), "another metric"),
    "order": (message(thread(), seq=4), "two daemons"),
    "old": (message(thread(), time_ns=NOW_NS - 10**9), "stale"),
    "old sample": (message(thread(), thread(2, end_ns=NOW_NS - 10**9)), "stale"),
    "future": (message(thread(end_ns=10**400)), "future|malformed"),
    "negative": (message(thread(forecast=-0.1)), "out of range"),
    "value": (message(thread(value=-7)), "out of range"),
    "cpu": (message(thread(cpu=-2)), "out of range"),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_message_is_rejected_and_changes_nothing(table, kind):
    payload, reason = BAD[kind]
    table.take(STALL, message(thread(9)))
    (event,) = table.take(STALL, payload)
    assert re.search(reason, event.reason)
    assert list(table.threads("stall")) == [9]


def test_a_damaged_message_is_rejected_or_within_range(table):
    rng, refused = random.Random(2), 0
    for _ in range(3000):
        table.follow("a")
        payload = bytearray(message(thread(), thread(2, 1)))
        payload[rng.randrange(len(payload))] = rng.choice(b'0159-e."{}[],\xff\0')
        refused += isinstance(table.take(STALL, bytes(payload))[-1], Rejected)
        assert all(row.forecast >= 0 for row in table.threads("stall").values())
    assert 2000 < refused < 3000


@pytest.mark.parametrize("payload", [status("stall", state="offline"), b""])
def test_a_daemon_that_is_offline_has_no_threads(table, payload):
    table.take(STALL, message(thread()))
    (event,) = table.take(STATUS, payload)
    assert (event.state, table.take(STALL, message(thread()))) == ("offline", [])
    assert table.threads("stall") == {}


def test_a_status_is_news_only_if_it_differs(table):
    assert len(table.take(STATUS, status("stall"))) == 1
    table.take(STALL, message(thread()))
    assert (table.take(STATUS, status("stall")), len(table.threads("stall"))) == ([], 1)


@pytest.mark.parametrize("payload", [status(), status("stall", host="b"), status("x", horizon=0)])
def test_a_bad_status_is_rejected(table, payload):
    assert isinstance(table.take(STATUS, payload)[0], Rejected)


def test_a_code_phase_holds_until_it_ends_or_the_daemon_does(table):
    def enter(tid, number):
        fields = {"v": 1, "time_ns": NOW_NS, "pid": 1, "tid": tid, "comm": "x", "start_ns": NOW_NS}
        payload = json.dumps(fields | {"code_phase": number, "forecast": None}).encode()
        return table.take("phased/a/code_phase", payload)[0].code_phase

    assert [enter(1, 1), enter(2, 1), enter(1, 3), enter(2, None)] == [1, 1, 3, None]
    assert {tid: found.code_phase for tid, found in table.code_phases.items()} == {1: 3}
    table.take(STATUS, status("stall", state="offline"))
    assert table.code_phases == {}
