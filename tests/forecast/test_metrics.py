import numpy as np
import pytest

from phased.batch import CPU_TIME, WALL_TIME
from phased.errors import PhasedError
from phased.forecast.forecaster import metric_values
from phased.forecast.metrics import parse_metric, side_channels

LIVE = ("instructions", "cycles", "cache-misses", "branch-misses", CPU_TIME, WALL_TIME)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ipc", 2),
        (" IPC", 2),
        ("mpki", 1.5),
        ("utilization", 0.25),
        ("stall", 0.3),
        ("branch-misses / Instructions", 0.005),
    ],
)
def test_values(name, value):
    row = [2000, 1000, 3, 10, 1e7, 4e7]
    assert metric_values(parse_metric(name, LIVE), LIVE, [row]) == pytest.approx([value])


@pytest.mark.parametrize("row", [(1, 0), (0, 0), (np.nan, 1), (1, np.nan), (-1, 1), (1, np.inf)])
def test_what_is_no_ratio_is_a_gap(row):
    assert np.isnan(metric_values(parse_metric("ipc"), LIVE[:2], [row])).all()


@pytest.mark.parametrize(
    "misses", ["LLC-load-misses", "llc-load-misses", "offcore-demand-data-reads"]
)
def test_other_names_for_misses(misses):
    events = ("instructions", "cycles", "l2-misses", misses)
    assert {parse_metric(name, events).numerator for name in ("mpki", "stall")} == {misses}
    with pytest.raises(PhasedError, match="cache-misses"):
        parse_metric("cache-misses/cycles", events)


def test_the_cpu_s_own_miss_event_beats_the_generic_one():
    events = ("cycles", "cache-misses", "l2d_cache_refill", "ll_cache_miss_rd")
    assert parse_metric("stall", events).numerator == "ll_cache_miss_rd"
    assert parse_metric("stall", events, "l2d_cache_refill").numerator == "l2d_cache_refill"
    assert parse_metric("cache-misses/cycles", events, "l2d_cache_refill").numerator == events[1]


def test_events_may_hold_slashes():
    events = ("cpu/event=0xc0/", "cpu/event=0x3c/", "cycles")
    for pair in (events[:2], events[1:], events[::-2]):
        for metric in (parse_metric("/".join(pair), events), parse_metric("/".join(pair))):
            assert (metric.numerator, metric.denominator) == pair


@pytest.mark.parametrize(
    ("name", "message"),
    [("ipc", "needs the event cycles"), ("cpi", "ipc, mpki"), ("a/", "ratio"), ("\x1b", r"\\x1b")],
)
def test_mistakes_are_named(name, message):
    with pytest.raises(PhasedError, match=message):
        parse_metric(name, ["instructions"])


@pytest.mark.parametrize("stall", [0, 0.1, 0.5, 0.85])
@pytest.mark.parametrize("top_hz", [[1e9, 4e9], {1: 4e9}])
def test_stall_is_the_same_at_any_frequency(stall, top_hz):
    events = ("cache-misses", "cycles", CPU_TIME)
    frequencies = np.array([0.3, 0.5, 0.75, 1.0])
    nanoseconds = 1e7 * ((1 - stall) / frequencies + stall)  # for 4e7 cycles' work at the top
    counts = np.column_stack([[stall * 4e5] * 4, nanoseconds * 4 * frequencies, nanoseconds])
    metric = parse_metric("stall")
    assert metric_values(metric, events, counts, 1, top_hz) == pytest.approx([stall] * 4)
    uncorrected = np.minimum(0.9, 100 * counts[:, 0] / counts[:, 1])
    for unknown_cpu in (-1, 2):
        assert metric_values(metric, events, counts, unknown_cpu, top_hz) == pytest.approx(
            uncorrected
        )


def test_side_channels_leave_out_what_the_metric_says():
    misses = [("cache-misses", "instructions"), ("branch-misses", "instructions")]
    assert side_channels(parse_metric("ipc"), LIVE) == [*misses, (WALL_TIME, CPU_TIME)]
    assert side_channels(parse_metric("utilization"), LIVE[4:]) == []


def test_a_masked_count_is_a_gap():
    counts = np.ma.array([[6, 3], [6, 3]], mask=[[False, False], [True, False]])
    np.testing.assert_array_equal(metric_values(parse_metric("ipc"), LIVE[:2], counts), [2, np.nan])
