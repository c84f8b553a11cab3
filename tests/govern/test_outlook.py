import json
import random

import pytest

from phased.govern.outlook import ANY_CPU, DISTRUST, LIFE, Outlook, Unusable

NOW_NS = 1_800_000_000 * 10**9


def status(*metrics, **changes):
    fields = {"v": 1, "state": "online", "host": "a", "version": "1", "source": "per-cpu"}
    fields |= {"period_ns": 10**7, "horizon": 1, "predictor": "last"}
    fields["metrics"] = {metric: {"bins": 20, "max": 1} for metric in metrics}
    return json.dumps(fields | changes).encode()


def thread(tid=1, cpu=0, forecast=0.5, **changes):
    fields = {"pid": 1, "tid": tid, "comm": "x", "cpu": cpu, "end_ns": NOW_NS, "value": 0.5}
    fields |= {"forecast": forecast, "low": 0, "high": 1, "phase": 1, "predictors": {}}
    return fields | changes


def message(*threads, **changes):
    fields = {"v": 1, "seq": 5, "time_ns": NOW_NS, "host": "a", "metric": "stall"}
    return json.dumps(fields | {"predictor": "last", "threads": threads} | changes).encode()


@pytest.fixture
def outlook():
    outlook = Outlook("a", lambda cpu: 0.5)
    outlook.take_status(status("ipc", "stall"))
    return outlook


def test_a_cpu_follows_its_least_stalled_thread_until_that_falls_silent(outlook):
    outlook.take_forecasts(message(thread(1, 0, 0.1), thread(3, ANY_CPU, 0.3)), 0, NOW_NS)
    outlook.take_forecasts(message(thread(2, 0, 0.8)), 0.14, NOW_NS)
    assert outlook.stalls(0.14) == {0: 0.1, ANY_CPU: 0.3}
    assert outlook.stalls(LIFE) == {0: 0.8}
    assert outlook.stalls(0.14 + LIFE) == {}


def test_a_thread_that_moves_takes_its_forecast_along(outlook):
    outlook.take_forecasts(message(thread(1, 0, 0.1), thread(1, 3, 0.7)), 0, NOW_NS)
    assert outlook.stalls(0) == {3: 0.7}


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
    "high": (message(thread(), thread(2, forecast=1.01)), "out of range"),
    "negative": (message(thread(forecast=-0.1)), "out of range"),
    "value": (message(thread(value=7)), "out of range"),
    "cpu": (message(thread(cpu=-2)), "out of range"),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_message_voids_everything_for_a_while(outlook, kind):
    payload, reason = BAD[kind]
    outlook.take_forecasts(message(thread()), 0, NOW_NS)
    with pytest.raises(Unusable, match=reason):
        outlook.take_forecasts(payload, 0, NOW_NS)
    for now, expected in ((0, {}), (DISTRUST / 2, {}), (DISTRUST, {0: 0.5})):
        outlook.take_forecasts(message(thread()), now, NOW_NS)
        assert outlook.stalls(now) == expected


def test_a_damaged_message_is_refused_or_within_range(outlook):
    rng, refused = random.Random(2), 0
    for turn in range(3000):
        outlook.take_status(status("stall"))
        payload = bytearray(message(thread(), thread(2, 1)))
        payload[rng.randrange(len(payload))] = rng.choice(b'0159-e."{}[],\xff\0')
        try:
            outlook.take_forecasts(payload, 2 * turn, NOW_NS)
        except Unusable:
            refused += 1
        assert all(0 <= stall <= 1 for stall in outlook.stalls(2 * turn).values())
    assert 2000 < refused < 3000


@pytest.mark.parametrize(
    "payload", [status("stall", state="offline"), status("stall", host="b"), b"", b"[]"]
)
def test_a_status_that_is_not_a_live_daemons_voids_everything(outlook, payload):
    outlook.take_forecasts(message(thread()), 0, NOW_NS)
    with pytest.raises(Unusable):
        outlook.take_status(payload)
    assert (outlook.metric, outlook.stalls(0)) == (None, {})


def test_ipc_stands_in_for_stall_and_utilization_does_not(outlook):
    outlook.take_status(status("utilization", "mpki"))
    assert outlook.metric is None
    outlook.take_status(status("utilization", "ipc"))
    outlook.take_forecasts(message(thread(1, 0, 0.5), thread(2, 1, 3), metric="ipc"), 0, NOW_NS)
    assert outlook.stalls(0) == {0: pytest.approx(2 / 3), 1: 0}
