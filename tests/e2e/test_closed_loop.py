"""The daemon, Mosquitto and the controller, around CPUs whose truths none of them is told."""

import re
from pathlib import Path

import pytest

from phased.evaluation.closed_loop import oracle
from phased.evaluation.truths import Truth, programs
from phased.traces.counters import read_counters
from tools.machines import Scrape
from tools.machines.cpufreq import Controller, Policy
from tools.machines.prometheus import get
from tools.machines.simulated import Core, Feed

SECONDS = 45
CASES = [
    ("parsec-ferret", Truth((0,), prefetch=10)),
    ("spec-perlbench-0", Truth((30,))),
    ("parsec-bodytrack", Truth((100,))),
    ("parsec-facesim", Truth((300,))),
    ("parsec-vips", Truth((1000, 0))),
    ("spec-x264-0", Truth((0, 1000))),
]


@pytest.mark.alone
@pytest.mark.exhaustive
def test_every_cpu_stays_within_the_budget(data, tmp_path, mosquitto, daemon, cleanup):
    works = [
        next(programs(read_counters(data / f"ipc/{name}.csv"))).lasting(SECONDS + 1).under(truth)
        for name, truth in CASES
    ]
    sysfs = tmp_path / "sys"
    cores = [Core(cpu, work, Policy(sysfs, [cpu], table=())) for cpu, work in enumerate(works)]
    (zone := sysfs / "class/powercap/intel-rapl:0").mkdir(parents=True)
    for name, text in {"name": "package-0", "energy_uj": 9e8, "max_energy_range_uj": 1e9}.items():
        (zone / name).write_text(f"{text}".removesuffix(".0"))
    common = ["--mqtt", mosquitto.url, "--host", "box"]
    controller = cleanup.enter_context(Controller(sysfs, tmp_path / "run", *common, "--apply"))
    feed = cleanup.enter_context(Feed(tmp_path / "pipe", cores, SECONDS))
    running = daemon(*common, "--replay", tmp_path / "pipe", "--metric", "stall")
    (zone / "energy_uj").write_text("350000000\n")  # it has wrapped
    feed.join()
    assert running.wait() == 0
    page = Scrape(get(controller.port, "/metrics"))
    assert controller.stop() == 0

    print(
        [
            (round(c.slowdown, 3), round(c.worst_10_seconds, 3), round(c.energy_saved, 3))
            for c in cores
        ]
    )
    assert max(core.slowdown for core in cores) <= 0.11
    assert max(core.worst_10_seconds for core in cores) <= 0.15
    best = sum(1 - oracle(work, 0.1).energy / work.seconds.sum() for work in works)
    assert sum(core.energy_saved for core in cores) >= 0.7 * best
    assert {core.policy.limit for core in cores} == {3_000_000}

    truth = sum(c.machine.now for c in cores) / sum(c.machine.done for c in cores) - 1
    bounds = ("low", "estimate", "high")
    low, estimate, high = (page.total("phased_govern_slowdown_ratio", bound=b) for b in bounds)
    assert low <= truth <= high
    assert estimate == pytest.approx(truth, abs=0.015)
    assert page.total("phased_govern_capped_seconds_total") > 0.5 * SECONDS * len(cores)
    assert page.total("phased_govern_energy_joules_total") == 450
    assert f"measured slowdown {estimate:.1%} ({low:.1%} to {high:.1%})" in controller.stderr
    assert "450 J" in controller.stderr
    manual = Path("docs/govern.md").read_text()
    assert [n for n in re.findall(r"# TYPE (\w+)", page.text) if f"`{n}`" not in manual] == []
