"""Counter files of `perf script`, PCM and LIKWID, and other tools' names for events."""

import csv
import subprocess
import sys

import numpy as np
import pytest

from phased.batch import CPU_TIME, WALL_TIME
from phased.errors import PhasedError
from phased.traces.counters import read_counters
from tests.traces.support import usable
from tests.traces.test_perfstat import BUSY, interval

SCRIPT = "CPU   THREAD             VAL             ENA             RUN            TIME EVENT\n"


def test_the_shared_files_give_their_known_answers(data):
    folder = data / "other-forms"
    rows = [
        r for r in csv.DictReader((folder / "expected.csv").read_text().splitlines()) if r["ipc"]
    ]
    assert len(rows) >= 6
    for row in rows:
        (pairs,) = usable(read_counters(folder / row["file"])).values()
        instructions, cycles = np.sum(pairs, axis=0)
        assert (str(len(pairs)), f"{instructions / cycles:.4f}") == (row["samples"], row["ipc"]), (
            row
        )


@pytest.mark.parametrize(
    "names",
    [
        ("PAPI_TOT_INS", "PAPI_TOT_CYC"),
        ("perf::PERF_COUNT_HW_INSTRUCTIONS", "UNHALTED_CORE_CYCLES"),
        ("INST_RETIRED:ANY_P", "CPU_CLK_UNHALTED:THREAD_P"),
        ("INSTR_RETIRED_ANY:FIXC0", "CPU_CLK_UNHALTED_CORE:FIXC1"),
        ("RETIRED_INSTRUCTIONS", "CPU_CLOCKS_UNHALTED"),
        ("INST_RETIRED", "CPU_CYCLES"),
        ("r8:u", "r0011:u"),
        ("r08", "cycles"),
        ("armv8_pmuv3_0/event=0x08/", "armv8_pmuv3_0/event=0x11/"),
        ("r00c0", "r003c"),
        ("rc0", "r76"),
    ],
)
def test_other_names_for_instructions_and_cycles(read, names):
    assert usable(read(interval(**dict(zip(names, (6, 3), strict=True))))) == {"all": [(6, 3)]}
    assert usable(read(",".join(names) + "\n6,3\n")) == {"all": [(6, 3)]}


def test_a_raw_code_stays_raw_unless_ipc_needs_it(read):
    assert "r11" in read(interval(instructions=6, cycles=3, r11=1, r08=2)).events
    assert read(interval(r08=2, r3c=1)).events == ("r08", "r3c", WALL_TIME)
    assert read(interval(r08=2, r11=1, r37=1)).events[2] == "ll_cache_miss_rd"


def script(counters, intervals=3):
    """`counters` gives what is counted in each interval of 100 ns, and for how long."""
    return SCRIPT + "".join(
        f"{cpu:3} {tid:8} {n * count:15} {n * 100:15} {n * running:15} {n * 100:15} {event}\n"
        for n in range(1, intervals + 1)
        for (cpu, tid, event), (count, running) in counters.items()
    )


def test_perf_scripts_totals_become_counts_scaled_for_multiplexing(read):
    counters = {(0, -1, "cycles"): (30, 50), (1, -1, "cycles"): (7, 100)}
    counters |= {(0, -1, "instructions"): (20, 25), (1, -1, "instructions"): (9, 100)}
    trace = read(2 * script(counters))
    assert usable(trace) == {"CPU0": [(80, 60)] * 6, "CPU1": [(9, 7)] * 6}
    assert set(trace.counts[:, trace.events.index(WALL_TIME)]) == {100}


def test_a_threads_counter_is_not_scaled_up_for_its_time_elsewhere(read):
    events = {"instructions": 60, "cycles": 30}
    kinds = {"cpu_core": 75, "cpu_atom": 25}
    hybrid = {(-1, 7, f"{k}/{e}/"): (n, t) for k, t in kinds.items() for e, n in events.items()}
    np.testing.assert_allclose(usable(read(script(hybrid)))["7"], [(120, 60)] * 3)
    by_cpu = {(0, 7, event): (count, 25) for event, count in events.items()}
    assert usable(read(script(by_cpu))) == {"7 CPU0": [(60, 30)] * 3}


def test_a_damaged_line_of_perf_script_is_named(read):
    text = script({(-1, 7, "cycles"): (30, 100), (-1, 7, "instructions"): (41, 100)})
    with pytest.raises(PhasedError, match="line 5: "):
        read(text.replace(" 82 ", " 8x "))


def test_real_perf_script_agrees_with_what_perf_stat_printed(program, tmp_path):
    perf, data, printed = program("perf"), tmp_path / "perf.data", tmp_path / "printed"
    record = [perf, "stat", "record", "-o", data, "-I", "20", "-e", "task-clock,page-faults:u"]
    with printed.open("w") as out:
        if subprocess.run([*record, "--", sys.executable, "-c", BUSY], stderr=out).returncode:
            pytest.skip(f"perf stat fails here: {printed.read_text()[:200]}")
    (tmp_path / "script").write_bytes(subprocess.check_output([perf, "script", "-i", data]))
    ours, theirs = read_counters(tmp_path / "script"), read_counters(printed)
    assert ours.events == theirs.events == (CPU_TIME, "page-faults", WALL_TIME)
    np.testing.assert_array_equal(ours.counts[:, 1:], theirs.counts[:, 1:])
    np.testing.assert_allclose(ours.counts[:, 0], theirs.counts[:, 0], atol=1e4)  # two decimals


def pcm(groups, separator=",", named_once=False):
    """Each group has its own multiple of the same counts."""
    top, names, rows = ["System", "System"], ["Date", "Time"], [["2024-03-05", "10:15:00.010"]] * 2
    for multiple, group in enumerate(groups, 1):
        top += [group] * 7
        names += ["IPC", "L3MISS", "TEMP", "INST", "ACYC", "TIME(ticks)", "C0res%"]
        cells = [
            "2",
            f"{0.125 * multiple}",
            "N/A",
            f"{2.5e3 * multiple:.1e}",
            f"{1.234 * multiple:.3f}",
        ]
        rows = [[*row, *cells, "30", "-nan"] for row in rows]
    if named_once:
        top = [name if name not in top[:at] else "" for at, name in enumerate(top)]
    return "".join(separator.join(row) + f"{separator}\n" for row in (top, names, *rows))


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize("named_once", [False, True])
def test_pcm_gives_the_system_or_else_its_cores(read, separator, named_once):
    groups = ["System", "Socket 0", "Core0 (Socket 0)", "Core5 (Socket 0)"]
    trace = read(
        " Intel(r) Performance Counter Monitor\n\n" + 2 * pcm(groups, separator, named_once)
    )
    assert trace.events == ("instructions", "cycles", "cache-misses")
    assert trace.counts.tolist() == [[2.5e9, 1.234e6, 125e3]] * 4
    assert usable(read(pcm(groups[1:], separator, named_once))) == {
        "CPU0": [(5e9, 2.468e6)] * 2,
        "CPU5": [(7.5e9, 3.702e6)] * 2,
    }


LIKWID = """-----------------------------
CPU name:\tIntel(R) Xeon(R) Gold 6148 CPU @ 2.40GHz
# HWThreads: 2|5
# GID|EventCount|CpuCount|Total runtime [s]|L2_LINES_IN_ALL|CPU_CLK_UNHALTED_CORE|INSTR_RETIRED_ANY
# GID|EventCount|CpuCount|Total runtime [s]|INSTR_RETIRED_ANY|CPU_CLK_UNHALTED_CORE
1 3 2 0.5 1.0 nan 30.0 40.0 60.0 1e+03
the program says 1 2 3 4
2 2 2 1.25 7 8 5 6
"""


@pytest.mark.parametrize("as_csv", [False, True])
def test_likwid_gives_each_cpu_its_counts_from_every_event_set(read, as_csv):
    lines = LIKWID.splitlines(True)
    if as_csv:
        lines = [
            line.replace("|" if line[0] == "#" else " ", ",").replace(": ", ",") for line in lines
        ]
    trace = read("".join(lines) + "1 3 2 1.5 1.0")
    assert usable(trace) == {"CPU2": [(60, 30), (7, 5)], "CPU5": [(1000, 40), (8, 6)]}
    assert trace.counts[:, trace.events.index(WALL_TIME)].tolist() == [5e8, 5e8, 7.5e8, 7.5e8]


def test_a_short_row_of_likwid_is_named(read):
    with pytest.raises(PhasedError, match="line 8: "):
        read(LIKWID.replace(" 5 6", " 5"))


def test_likwids_performance_groups_give_the_ipc_that_they_print(read):
    trace = read(
        "# CORES: 0\n# GID|MetricsCount|CpuCount|Total runtime [s]|Runtime (RDTSC) [s]|"
        "Runtime unhalted [s]|Clock [MHz]|CPI\n1 4 1 1 1 0.5 2000 0.25\n1 4 1 2 1 1 2000 2\n"
    )
    assert usable(trace) == {"CPU0": [(4e9, 1e9), (1e9, 2e9)]}
    assert "estimate" in trace.notes[0]


def test_a_whole_last_row_of_likwid_needs_no_newline(read):
    assert usable(read(LIKWID.rstrip())) == usable(read(LIKWID))


def test_pcms_columns_in_another_order(read):
    trace = read(";System;;Other\nACYC;Date;INST;C0res%\n1.5;2024-03-05;3;50\n")
    assert usable(trace) == {"all": [(3e6, 1.5e6)]}
