import pytest

from phased.forecast.bins import bin_of
from phased.forecast.metrics import parse_metric
from phased.perf.events import CATALOGUE, Kind, canonical, parse_event
from phased.perf.pmu import CoreType, encode


def test_every_name_that_a_file_may_have_can_be_counted_live():
    for event in CATALOGUE.values():
        for name in (event.name, event.name.upper(), *event.aliases.split()):
            assert parse_event(name).name == event.name
            assert parse_metric(f"{name}/task-clock").numerator == event.name
        if event.kind in (Kind.SOFTWARE, Kind.HARDWARE, Kind.CACHE):
            assert encode(event.name, CoreType()).config == event.config


def test_a_metric_finds_a_file_s_event_under_any_of_its_names():
    metric = parse_metric("inst_retired.any/cpu-cycles", ("cycles", "instructions"))
    assert (metric.numerator, metric.denominator, metric.maximum) == ("instructions", "cycles", 5)


@pytest.mark.parametrize("name", ["cycles:u", "cpu_atom/cycles/", "cpu/event=0x3c/", "r3c"])
def test_another_count_is_not_taken_for_the_catalogue_s(name):
    assert canonical(name) == name


@pytest.mark.parametrize(
    ("metric", "low", "high"),
    [
        ("page-faults/task-clock", 30 / 1e6, 300 / 1e6),  # in a millisecond
        ("minor-faults/wall-clock", 30 / 1e6, 300 / 1e6),
        ("context-switches/task-clock", 10 / 1e6, 60 / 1e6),
        ("cycles/task-clock", 1, 4.5),
        ("instructions/task-clock", 1.5, 14),
        ("cycles/instructions", 0.3, 2.5),
        ("branch-misses/instructions", 0.002, 0.015),
        ("branch-misses/branches", 0.01, 0.08),
        ("cache-misses/instructions", 0.003, 0.03),
        ("cache-misses/cache-references", 0.1, 0.9),
        ("stalled-cycles-backend/cycles", 0.1, 0.9),
    ],
)
def test_a_ratio_s_usual_values_spread_over_its_phases(metric, low, high):
    top = parse_metric(metric).maximum
    assert 0 < bin_of(low, top) < bin_of(high, top) - 5 < 14
