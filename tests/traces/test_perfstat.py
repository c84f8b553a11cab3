import csv
import gzip
import io
import itertools
import random
import re
import subprocess
import sys

import numpy as np
import pytest

from phased.batch import CPU_TIME, WALL_TIME
from phased.errors import PhasedError
from phased.traces.counters import read_counters
from tests.traces.support import usable

KEYS = {
    "none": ["all"],
    "cpu": ["CPU0", "CPU1", "CPU10"],
    "core": ["S0-D0-C0", "S0-D0-C1"],
    "thread": ["GC Thread#0-41", "pool-1-thread-2-42", "a,b-1;c d-43", "7-44", "kworker/0:1-45"],
}
LOCALES = {  # marks for groups and for decimals
    "C": ("", "."),
    "en": (",", "."),
    "de": (".", ","),
    "fr": ("\u202f", ","),
    "old fr": (" ", ","),
    "ch": ("\u2019", "."),
    "in": ("lakh", "."),
    "old ch": ("'", "."),
    "tw": ("myriad", "."),
}
GROUPS = {"lakh": r"(\d\d)*\d{3}", "myriad": r"(\d{4})+"}  # the digits after a comma
FORMS = ["table", "json", ",", ";", "\t", " ", "|", ", ", "::", ":"]


def line(form, locale, kind, time, key, value, unit, event):
    """One line as perf 6.1 prints it."""
    group, point = LOCALES[locale]
    if value is None:
        count = "<not counted>"
    elif form == "json":
        count = f"{value:f}".replace(".", point)
    else:
        whole, _, fraction = f"{value:.{2 if unit else 0}f}".partition(".")
        if form == "table":
            after = GROUPS.get(group, r"(\d{3})+")
            whole = re.sub(rf"(?<=\d)(?={after}$)", "," if group in GROUPS else group, whole)
        count = whole + (point + fraction if fraction else "")
    if form == "json":
        whose = {
            "none": "",
            "cpu": f'"cpu" : "{key[3:]}", ',
            "core": f'"core" : "{key}", "aggregate-number" : 2, ',
            "thread": f'"thread" : "{key}", ',
        }[kind]
        return (
            f'{{"interval" : {time:.9f}, {whose}"counter-value" : "{count}", "unit" : "{unit}", '
            f'"event" : "{event}", "event-runtime" : 9931635, "pcnt-running" : 100{point}00}}\n'
        )
    whose = {"none": [], "core": [key, "2"]}.get(kind, [key])
    if form == "table":
        lead = "".join(f"{field:>20} " for field in whose)
        return f"{time:16.9f} {lead}{count:>18} {unit:4} {event:25} #  0{point}99 GHz  (5%)\n"
    rest = [count, unit, event, "9931635", f"100{point}00", f"0{point}58", "insn per cycle"]
    return form.join([f"{time:16.9f}", *whose, *rest]) + "\n"


def make(form=",", locale="C", kind="none", intervals=8, seed=0):
    """The lines of a file, and the usable (instructions, cycles) of each series in it."""
    rng = random.Random(seed)
    lines, expected = [], {}
    for interval in range(1, intervals + 1):
        counts = {
            key: [rng.randrange(1, 10 ** rng.randrange(1, 13)) for _ in range(2)]
            for key in KEYS[kind]
        }
        if interval % 3 == 0:
            counts[rng.choice(KEYS[kind])][rng.randrange(2)] = rng.choice([None, 0])
        for index, event in enumerate(["instructions:u", "cpu-cycles:u", "task-clock"]):
            for key, pair in rng.sample(list(counts.items()), len(counts)):
                value, unit = (pair[index], "") if index < 2 else (1234.5, "msec")
                lines.append(
                    line(form, locale, kind, interval * 0.0100002, key, value, unit, event)
                )
        for key, pair in counts.items():
            if all(pair):
                expected.setdefault(key, []).append(tuple(pair))
    return lines, expected


def test_the_shared_files_give_their_known_answers(data):
    folder = data / "perf-stat"
    rows = list(csv.DictReader((folder / "expected.csv").read_text().splitlines()))
    assert len(rows) >= 15
    for row in rows:
        trace = read_counters(folder / row["file"])
        assert not trace.notes
        if not row["ipc"]:
            assert "cycles" not in trace.events
            continue
        series = usable(trace)
        pairs = np.concatenate(list(series.values()))
        found = len(series), len(pairs), f"{pairs[:, 0].sum() / pairs[:, 1].sum():.4f}"
        assert found == (int(row["series"]), int(row["intervals"]), row["ipc"]), row["file"]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_in_every_locale_and_mode_gives_the_counts_that_went_in(read, form):
    for seed, (locale, kind) in enumerate(itertools.product(LOCALES, KEYS)):
        lines, expected = make(form, locale, kind, seed=seed)
        trace = read("# started on Tue Mar  5 10:15:00 2024\n\n" + "".join(lines))
        assert usable(trace) == expected, (locale, kind)
        assert set(trace.counts[:, trace.events.index(CPU_TIME)]) == {1234.5e6}, (locale, kind)
        assert set(trace.counts[:, trace.events.index(WALL_TIME)]) == {10_000_200}


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("style", ["{:.12g}", "{:,.12g}", "{:.12E}"])
@pytest.mark.parametrize("marks", [",.", ".,"])
def test_saved_again_by_a_spreadsheet(read, separator, quoting, style, marks):
    def resave(cell):
        if not re.fullmatch(r" *[\d.]+", cell):
            return cell
        return style.format(float(cell)).translate(str.maketrans(",.", marks))

    for kind in ("none", "cpu", "thread"):
        lines, expected = make("|", kind=kind)
        out = io.StringIO()
        rows = [["# started on Tue", "", ""], [""] * 8, *(row[:-1].split("|") for row in lines)]
        csv.writer(out, delimiter=separator, quoting=quoting).writerows(
            map(resave, r) for r in rows
        )
        assert usable(read("\ufeff" + out.getvalue())) == expected, kind


@pytest.mark.parametrize("form", ["table", "json", ",", " "])
@pytest.mark.parametrize("kind", KEYS)
def test_a_programs_own_output_is_passed_over(read, form, kind):
    lines, expected = make(form, kind=kind, intervals=40)
    noise = [
        "step 3... ",
        "1.5,2,3\n",
        "0.25 12 files\n",
        '{"a": 1}\n',
        "\x1b[1mdone\n",
        "x,y\n1,2\n",
    ]
    noise += ["[1700000000.123456789] ready\n", "took 1.123456789 s\n", "100 instructions run\n"]
    noise += ["1.5,2,done", "0.5,3,loss,high\n"]
    rng = random.Random(1)
    text = "".join(rng.choice(noise) * (rng.random() < 0.3) + line for line in lines)
    trace = read("a,b\n1,2\n" * 35_000 + text + "^C\n")
    assert usable(trace) == expected
    assert trace.events == ("instructions", "cycles", CPU_TIME, WALL_TIME)


@pytest.mark.parametrize("form", ["table", "json", ","])
def test_a_file_cut_at_any_byte_gives_the_intervals_before_the_cut(read, form):
    lines, expected = make(form, intervals=5)
    whole, events = "".join(lines), read("".join(lines)).events
    for size in range(len("".join(lines[:-3])), len(whole)):
        trace = read(whole[:size])
        assert usable(trace)["all"] in (expected["all"], expected["all"][:-1])
        assert trace.events == events


@pytest.mark.parametrize("form", ["table", "json", ","])
@pytest.mark.parametrize("kind", ["none", "cpu"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda line: "garbage\n",
        lambda line: "\0" * 40 + "\n",
        lambda line: line[:22] + "\n",
        lambda line: re.sub(r"\d(\.000000\", \"unit|,,|\s+instr)", r"x\1", line),
        lambda line: re.sub(r"0\.0", "0.x", line, count=1),
    ],
)
def test_a_damaged_line_is_named(read, form, kind, damage):
    lines, _ = make(form, kind=kind)
    at = 9 * len(KEYS[kind])
    lines[at] = damage(lines[at])
    with pytest.raises(PhasedError, match=f"line {at + 1}: "):
        read("".join(lines))


def test_a_missing_line_is_a_gap_and_is_told(read):
    lines, expected = make(intervals=2)
    trace = read("".join(lines[:1] + lines[2:]))
    assert usable(trace)["all"] == expected["all"][1:]
    assert "1 line(s) of cycles, the first at 0.010 s" in trace.notes[0]


def interval(time=1, cgroup="", **counts):
    return "".join(f"{time}.000000000,{n},,{e},{cgroup}1000,100.00,,\n" for e, n in counts.items())


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"instructions:u": 6, "instructions:k": 2, "cycles:u": 3, "cycles:k": 1}, (8, 4)),
        ({"instructions:u": 6, "cycles": 9, "cycles:u": 3}, (6, 3)),
        ({"instructions:u": 6, "cycles:u": 3, "instructions": 8, "cycles:ppp": 9}, (8, 9)),
        (
            {
                "ref-cycles": 1,
                "bus-cycles": 2,
                "cycles:D": 3,
                "branch-instructions": 4,
                "instructions": 5,
            },
            (5, 3),
        ),
        ({"cpu/instructions,period=1/u": 6, "cpu/cpu-cycles,percore/u": 3}, (6, 3)),
        ({"INST_RETIRED.ANY": 6, "cpu_clk_unhalted.thread": 3}, (6, 3)),
        ({"armv8_pmuv3_0/inst_retired/": 6, "armv8_pmuv3_0/cpu_cycles/u": 3}, (6, 3)),
        (
            {
                "cpu/event=0x3c,umask=0/": 1,
                "cpu/instructions/": 6,
                "arm_dsu_0/cycles/": 2,
                "cycles": 3,
            },
            (6, 3),
        ),
        (
            {
                "cpu_core/instructions:u/": 6,
                "cpu_core/cycles:u/": 3,
                "cpu_atom/instructions:u/": 1,
                "cpu_atom/cycles:u/": 2,
            },
            (7, 5),
        ),
        (
            {
                "cpu_core/instructions/": 6,
                "cpu_core/cycles/": 3,
                "cpu_atom/instructions/": "<not counted>",
                "cpu_atom/cycles/": 2,
            },
            (6, 3),
        ),
        (
            {
                "instructions [cpu_core]": 6,
                "cycles [cpu_core]": 3,
                "instructions [cpu_atom]": 1,
                "cycles [cpu_atom]": 2,
            },
            (7, 5),
        ),
    ],
)
def test_spellings_scopes_and_kinds_of_core(read, counts, expected):
    assert usable(read(interval(**counts))) == {"all": [expected]}


def test_an_event_in_two_groups_counts_once(read):
    text = (
        interval(cycles="<not counted>") + interval(cycles=3, instructions=6) + interval(cycles=4)
    )
    assert usable(read(text)) == {"all": [(6, 3)]}


def test_lines_that_only_hold_a_metric_are_passed_over(read):
    for form, kind in itertools.product(["table", ","], ["none", "cpu", "thread"]):
        lines, expected = make(form, kind=kind)
        key = "" if kind == "none" else KEYS[kind][0] + ("," if form == "," else " ")
        extra = (
            f",{key},,,,,0.5,stalled cycles" if form == "," else f" {key}    # 0.5 stalled cycles"
        )
        assert usable(read("".join(f"{line}{line[:16]}{extra}\n" for line in lines))) == expected


def test_each_cgroup_is_a_series(read):
    text = interval(1, "/a.slice,", instructions=6, cycles=3) + interval(
        1, "b,", instructions=1, cycles=2
    )
    assert usable(read(text)) == {"/a.slice": [(6, 3)], "b": [(1, 2)]}


def test_appended_runs_and_a_trimmed_start_keep_time_moving_forward(read):
    trace = read("".join(interval(t, instructions=1, cycles=1) for t in (50, 51, 1, 2)))
    assert (np.diff(trace.tick_ns) == 10**9).all()
    np.testing.assert_array_equal(trace.counts[:, -1], [np.nan, 1e9, 1e9, 1e9])


def test_gzip_and_its_damage(read):
    lines, expected = make()
    packed = gzip.compress("".join(lines).encode())
    assert usable(read(packed)) == expected
    with pytest.raises(PhasedError, match="gzip data is damaged or cut short"):
        read(packed[:-20])


BUSY = "import sys, time\nwhile time.process_time() < 0.15: pass\nsys.stderr.write('1.5,2,done')"


@pytest.fixture
def perf_stat(program, tmp_path):
    def run(*options):
        command = [program("perf"), "stat", "-e", "task-clock,page-faults:u", *options]
        with (tmp_path / "perf").open("w") as out:
            if subprocess.run(command, stderr=out, check=False).returncode:
                pytest.skip(f"perf stat fails here: {(tmp_path / 'perf').read_text()[:200]}")
        return tmp_path / "perf"

    return run


@pytest.mark.parametrize("form", [[], ["-x,"], ["-x", " "], ["-j"]])
def test_real_intervals_add_up_to_perfs_own_summary(perf_stat, form):
    path = perf_stat("-I", "20", "--summary", *form, "--", sys.executable, "-c", BUSY)
    trace = read_counters(path)
    summary = [line for line in path.read_text().splitlines() if "page-faults" in line][-1]
    total = re.search(r"\d+(,\d{3})*" if not form else r"\d+", summary)[0].replace(",", "")
    assert np.nansum(trace.counts[:, trace.events.index("page-faults")]) == int(total)
    assert np.nansum(trace.counts[:, trace.events.index(CPU_TIME)]) > 0.1e9


@pytest.mark.parametrize("form", [[], ["-x,"], ["-j"]])
def test_real_output_without_intervals_is_refused_with_the_option_that_it_lacks(perf_stat, form):
    with pytest.raises(PhasedError, match=r"no intervals.* -I 10"):
        read_counters(perf_stat(*form, "--", "true"))
