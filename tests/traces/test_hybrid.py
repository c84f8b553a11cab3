"""perf's files from hybrid CPUs, made from a truth that the reader is not told."""

import json
import random

import numpy as np
import pytest

from phased.traces.counters import read_counters
from tests.traces.support import usable

KINDS = {"cpu_core": (4.0, 2.4), "cpu_atom": (3.0, 0.8)}  # GHz, IPC
INTERVAL_NS = 10**7


def line(form, time, event, count, running, enabled):
    """As perf prints it: scaled up to the time that it was enabled."""
    text = str(round(count * enabled / running)) if running else "<not counted>"
    percent = f"{100 * running / enabled:.2f}"
    if form == "json":
        row = {"interval": time, "counter-value": text, "unit": "", "event": event}
        return json.dumps(row | {"event-runtime": running, "pcnt-running": float(percent)}) + "\n"
    if form == "table":
        remark = f"   #  1.25  insn per cycle    ({percent}%)" if running < enabled else ""
        return f"{time:16.9f} {text:>18}      {event}{remark}\n"
    percent = percent.replace(".", ",") if form == ";" else percent
    return form.join([f"{time:.9f}", text, "", event, str(running), percent, "1.25", "x"]) + "\n"


def check(read, form, times):
    """`times()` gives each kind's time in use, running and enabled in an interval."""
    text, expected = "", []
    for step in range(1, 41):
        expected.append(np.zeros(2))
        for (kind, (ghz, ipc)), (used, running, enabled) in zip(
            KINDS.items(), times(), strict=True
        ):
            expected[-1] += (ghz * ipc * used, ghz * used)
            for name, rate in (("instructions", ghz * ipc), ("cycles", ghz)):
                text += line(form, step / 100, f"{kind}/{name}/", rate * running, running, enabled)
    np.testing.assert_allclose(usable(read(text))["all"], expected, rtol=2e-3)


@pytest.mark.parametrize("form", [",", ";", " ", "table", "json"])
@pytest.mark.parametrize("threads", [1, 6])
@pytest.mark.parametrize("on_pmu", [1, 0.6])
def test_a_task_counts_on_each_kind_by_its_time_there(read, form, threads, on_pmu):
    rng, enabled = random.Random(0), threads * INTERVAL_NS

    def times():
        share = rng.choice([0, 1, 0.03, 0.97, 0.9, 0.1, rng.random()])
        return [(s * enabled, int(s * enabled * on_pmu), enabled) for s in (share, 1 - share)]

    check(read, form, times)


@pytest.mark.parametrize("form", [",", ";", " ", "table", "json"])
@pytest.mark.parametrize("on_pmu", [(1, 1), (0.8, 0.6), (0.45, 0.3)])
def test_the_whole_machine_s_counts_are_right_as_printed(read, form, on_pmu):
    enabled = [12 * INTERVAL_NS, 8 * INTERVAL_NS]
    check(read, form, lambda: [(e, int(e * s), e) for e, s in zip(enabled, on_pmu, strict=True)])


def test_a_thread_that_visits_both_kinds(data):
    trace = read_counters(data / "other-forms/hybrid-migrating.csv")
    instructions, cycles = np.sum(usable(trace)["all"], axis=0)
    assert (round(instructions / cycles, 4), round(cycles)) == (2.3799, 478_000_000)
