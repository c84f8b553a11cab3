import asyncio
import random
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from phased.batch import CPU_TIME, WALL_TIME, Batch, Thread
from phased.config.settings import Settings
from phased.daemon import health
from phased.forecast.forecaster import Forecaster
from phased.forecast.metrics import METRICS, parse_metric
from phased.publish import tally
from phased.publish.exposition import Page
from phased.publish.grouping import grouping
from phased.publish.messages import Workload
from phased.publish.pods import Pods
from phased.publish.series import ForecastSeries
from tools.machines import Scrape


def by(group_by):
    return grouping(group_by, Pods(Path("/nonexistent")), str)


class Exporter:
    def __init__(self, hide_names=False, **settings):
        self.batch = Batch((CPU_TIME, WALL_TIME, "instructions", "cycles"), 256)
        self.forecaster = Forecaster(
            self.batch, parse_metric("ipc"), predictors=["last"], headline="last"
        )
        self.series = ForecastSeries(
            self.batch,
            [self.forecaster],
            chosen := Settings(**settings),
            by(chosen.group_by),
            hide_names,
        )
        self.slots = {}

    def tick(self, *samples):
        """Each sample is a process name or a Thread, an IPC and milliseconds of CPU time."""
        batch = self.batch
        batch.clear()
        for row, (who, ipc, ms) in enumerate(samples):
            if who not in self.slots:
                self.slots[who] = slot = len(self.slots)
                batch.threads[slot] = who if isinstance(who, Thread) else Thread(1, 1, who, who)
                batch.named.append(slot)
            batch.slot[row], batch.counts[row] = self.slots[who], (ms * 1e6, 1e7, ipc * 100, 100)
        batch.size = len(samples)
        self.forecaster.update()
        for stage in self.series.stages:
            stage()
        self.series.review()

    def wait(self, seconds):
        """As if that long had passed since each sample."""
        sums = self.series.groups.tally
        sums.counts[:, tally.ACTIVE] -= seconds
        sums.metrics[0].table[:, [tally.SEEN, tally.SHOWN]] -= seconds

    def scrape(self, buckets=False):
        lines = asyncio.run(Page(self.series.collect).get()).decode().splitlines(keepends=True)
        return Scrape("".join(line for line in lines if buckets or "_bucket" not in line))


@pytest.fixture
def clock(monkeypatch):
    now = [time.monotonic()]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def test_the_whole_page():
    exporter = Exporter(group_by="unit")
    thread = Thread(1, 2, "worker", 'a"\\\n\x1b', "/system.slice/a.service")
    for ipc in (1, 3, float("nan"), 2.5):
        exporter.tick((thread, ipc, 10))
    lines = exporter.scrape().text.replace('comm="a\\"\\\\\\\\n\\\\x1b"', "A").splitlines()
    assert [line for line in lines if line[0] != "#" and not line.endswith(" 0.0")] == [
        'phased_observed{A,metric="ipc",unit="a.service"} 2.5',
        'phased_forecast{A,metric="ipc",predictor="last",unit="a.service"} 2.5',
        'phased_forecast_phase{A,metric="ipc",predictor="last",unit="a.service"} 10.0',
        'phased_samples_total{A,metric="ipc",unit="a.service"} 3.0',
        'phased_scored_samples_total{A,metric="ipc",unit="a.service"} 2.0',
        'phased_forecast_error_total{A,metric="ipc",predictor="last",unit="a.service"} 2.5',
        'phased_value_count{A,metric="ipc",unit="a.service"} 3',
        'phased_value_sum{A,metric="ipc",unit="a.service"} 6.5',
        'phased_events_total{A,event="task-clock",unit="a.service"} 30000000.0',
        'phased_events_total{A,event="instructions",unit="a.service"} 650.0',
        'phased_events_total{A,event="cycles",unit="a.service"} 300.0',
        'phased_phase_seconds_total{metric="ipc",phase="4"} 0.01',
        'phased_phase_seconds_total{metric="ipc",phase="10"} 0.01',
        'phased_phase_seconds_total{metric="ipc",phase="12"} 0.01',
        'phased_metric_max{metric="ipc"} 5.0',
        "phased_groups 1.0",
    ]


def test_groups_are_capped_nothing_is_lost_and_counters_never_go_down():
    rng, exporter, before, count = random.Random(0), Exporter(max_groups=40), Counter(), 0
    for _ in range(40):
        names = rng.sample(range(300), 50)
        exporter.tick(*((f"p{name}", 1, rng.choice([0.1, 10])) for name in names))
        count += len(names)
        exporter.wait(3)
        samples = exporter.scrape().select("phased_samples_total")
        now = Counter({s.labels["comm"]: s.value for s in samples})
        assert len(now) == len(samples) <= 41
        assert now.total() == count
        assert now >= before
        before = now


def test_idle_names_do_not_shut_out_a_busy_one():
    exporter = Exporter(max_groups=8)
    exporter.tick(*((f"idle{n}", 1, 0.1) for n in range(20)))
    exporter.tick(("busy", 2, 10))
    assert exporter.scrape().value("phased_observed", comm="busy") == 2


def test_a_housekeeping_thread_does_not_hide_a_working_one():
    exporter = Exporter()
    exporter.tick((Thread(1, 1, "a", "p"), 3, 10), (Thread(1, 2, "b", "p"), 0.1, 0.05))
    assert exporter.scrape().value("phased_observed", comm="p") == 3


def test_groups_expire_and_make_room():
    exporter = Exporter(max_groups=1)
    exporter.tick(("old", 1, 10), ("new", 2, 10))
    exporter.wait(20)
    assert not exporter.scrape().select("phased_observed")
    assert exporter.scrape().value("phased_samples_total", comm="old") == 1
    exporter.wait(300)
    exporter.tick()
    exporter.tick(("new", 2, 10))
    samples = exporter.scrape().select("phased_samples_total")
    assert {s.labels["comm"]: s.value for s in samples} == {"other": 1, "new": 1}


def test_thread_series_are_the_busiest():
    exporter = Exporter(thread_series=2)
    exporter.tick(*((Thread(1, ms, "t", "p"), 1, ms) for ms in (3, 9, 1, 7)))
    found = exporter.scrape().select("phased_thread_observed")
    assert {s.labels["tid"] for s in found} == {"9", "7"}


def test_a_snapshot_lasts_a_second(clock):
    exporter = Exporter()

    async def counts():
        page, seen = Page(exporter.series.collect), []
        for _ in range(5):
            exporter.tick(("p", 1, 10))
            seen.append(Scrape((await page.get()).decode()).total("phased_samples_total"))
            clock[0] += 0.4
        return seen

    assert asyncio.run(counts()) == [1, 1, 1, 4, 4]


def test_a_page_is_rendered_while_long_ticks_follow_one_another():
    exporter, ticks = Exporter(), 0
    exporter.tick(*((f"p{n}", 1, 10) for n in range(200)))

    async def scrape():
        nonlocal ticks
        page = asyncio.create_task(Page(exporter.series.collect).get())
        while not page.done():
            ticks += 1
            time.sleep(0.1)
            await asyncio.sleep(0)

    asyncio.run(scrape())
    assert ticks < 40, "one for each stretch of 0.2 ms would be far more"


@pytest.mark.parametrize("seed", range(3))
def test_counts_are_summed_even_where_a_ratio_has_nothing_below_the_line(seed):
    rng = random.Random(seed)
    batch = Batch((CPU_TIME, WALL_TIME, "context-switches", "page-faults"), 1)
    metrics = map(parse_metric, ["context-switches/page-faults", "utilization"])
    forecasters = [Forecaster(batch, metric) for metric in metrics]
    series, expected = (
        ForecastSeries(batch, forecasters, Settings(thread_series=1), by("comm")),
        Counter(),
    )
    batch.threads[0], batch.named, batch.size = Thread(1, 1, "p", "p"), [0], 1
    for _ in range(200):
        row = [rng.randrange(1, 10**7), 10**7, rng.randrange(9), rng.choice([0] * seed + [0, 3])]
        expected.update(dict(zip(batch.events, row, strict=True)))
        batch.counts[0] = row
        for stage in [*(f.update for f in forecasters), *series.stages]:
            stage()
    scrape = Scrape(asyncio.run(Page(series.collect).get()).decode())
    assert {s.labels["event"]: s.value for s in scrape.select("phased_events_total")} == expected


def classes_page(names, hide_names=False):
    classes = {pid: Workload(1, 0, pid, name, name, 1.0) for pid, name in enumerate(names)}
    supervisor = SimpleNamespace(up=True, restarts=0, pid=None, classes=classes, unclassified={})
    return Scrape(
        asyncio.run(Page(lambda: health.worker(supervisor, 9, hide_names)).get()).decode()
    )


def test_names_that_are_spelled_alike_are_one_series():
    exporter, names = Exporter(), ["a\nb", "a\\nb"]
    exporter.tick(*((name, 1, 10) for name in names))
    assert [s.value for s in exporter.scrape().select("phased_samples_total")] == [2]
    assert [s.value for s in classes_page(names).select("phased_workload_class")] == [2]


def test_a_process_named_other_is_not_the_overflow():
    exporter = Exporter(max_groups=1)
    exporter.tick(("other", 1, 10), ("a", 1, 10), ("b", 1, 10))
    samples = exporter.scrape().select("phased_samples_total")
    assert {s.labels["comm"]: s.value for s in samples} == {r"\x6fther": 1, "other": 2}


def test_hidden_names_are_in_no_series():
    exporter = Exporter(hide_names=True, thread_series=5, group_by="unit")
    exporter.tick((Thread(1, 2, "secret-thread", "secret", "/a.service"), 1, 10))
    scrape = exporter.scrape()
    assert "secret" not in scrape.text + classes_page(["secret"], hide_names=True).text
    assert scrape.value("phased_samples_total", comm="hidden", unit="a.service") == 1


@pytest.mark.parametrize("seed", range(3))
def test_the_histogram_holds_every_sample(seed):
    rng, exporter = random.Random(seed), Exporter()
    values = [rng.choice([0, 5, 7, rng.uniform(0, 6)]) for _ in range(200)]
    exporter.tick(*(("p", value, 10) for value in [*values, float("nan")]))
    scrape = exporter.scrape(buckets=True)
    buckets = {float(s.labels["le"]): s.value for s in scrape.select("phased_value_bucket")}
    assert len(buckets) == 17
    assert buckets == {bound: sum(value <= bound for value in values) for bound in buckets}
    assert scrape.value("phased_value_sum") == pytest.approx(sum(values))


@pytest.mark.parametrize("seed", range(3))
def test_buckets_rise_whatever_the_top(seed):
    rng = random.Random(seed)
    for metric in METRICS.values():
        for _ in range(200):
            bounds = replace(metric, maximum=10 ** rng.uniform(-9, 9)).bounds
            assert bounds == sorted(set(bounds))


def test_a_pod_gets_its_name_once_the_kubelet_has_linked_its_log(tmp_path):
    pods, container = Pods(tmp_path), "c0ffee" * 10 + "abcd"
    groups = grouping("pod", pods, str)
    thread = Thread(1, 1, "p", "p", f"/kubepods/burstable/pod1/{container}")
    assert not pods.review()
    assert groups.key(thread, False) == ("p", "", "", "")
    (tmp_path / "stray.txt").touch()
    (tmp_path / f"web-5d9-x_shop_side-car-{container[:40]}.log").touch()  # cut at 255 bytes
    assert pods.review()
    assert groups.key(thread, False) == ("p", "shop", "web-5d9-x", "side-car")


def test_a_missing_folder_of_logs_is_said_once(caplog):
    pods = Pods(Path("/nonexistent"))
    assert [pods.read(), pods.read()] == [False, False]
    assert caplog.text.count("container_logs") == 1


@pytest.mark.parametrize("group_by", ["program", "class"])
def test_hidden_names_hide_programs_and_classes(group_by):
    thread = Thread(1, 1, "a", "a", "", "python3 a@b.py@0#0123456789abcdef")
    assert set(by(group_by).key(thread, True)) == {"hidden"}
    assert by("program").key(thread, False) == ("a", "python3 a@b.py", "012345")
