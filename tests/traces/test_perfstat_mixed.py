"""perf's options in combination, and its output after other tools have been at it."""

import csv
import io
import itertools
import json
import random

import pytest

from phased.batch import CPU_TIME
from phased.errors import PhasedError
from tests.traces.support import usable
from tests.traces.test_perfstat import FORMS, KEYS, LOCALES, interval, line, make

NAMES = [
    *("pool-1 #2", "Thread-1 (work)", "a-1,2,3", "a-1;2;3", "a-1 2 3", "a-1 <b>", "a-1,,,b"),
    *('say "hi"', '"', "it's", "12,345", "1.5", "CPU0", "CPU 0/KVM", "S0-D0-C0", "(sd-pam)", "#1"),
    *("cycles", "{a}", "a\\d", "名前", "<not counted>", "kworker/u16:2-events_unbound"),
]
HYBRID = [
    "{pmu}/{e}/",
    "{pmu}/{e}/u",
    "{pmu}/{e}:u/",
    "{pmu}/{e}/:u",
    "{pmu}/{e}/kR",
    "{e}:u [{pmu}]",
]


@pytest.mark.parametrize("form", FORMS)
def test_a_thread_may_have_any_name(read, form):
    for name in NAMES:
        text = "".join(
            line(form, "en", "thread", time, f"{name}-77", count, "", event)
            for time in (0.01, 0.02)
            for count, event in ((1234567, "instructions"), (890, "cycles"))
        )
        assert usable(read(text)) == {f"{name}-77": [(1234567, 890)] * 2}, name


@pytest.mark.parametrize("form", ["table", "json", ",", " "])
@pytest.mark.parametrize("kind", KEYS)
def test_kinds_of_core_add_up_in_every_mode(read, form, kind):
    rng = random.Random(0)
    for spelling, locale in zip(HYBRID, LOCALES, strict=False):
        text, expected = "", {}
        for time, (number, key) in itertools.product((0.01, 0.02, 0.03), enumerate(KEYS[kind])):
            pmus = ["cpu_core", "cpu_atom"]
            pmus = [pmus[number % 2]] if kind in ("cpu", "core") else pmus
            ran = rng.sample(pmus, rng.randint(1, len(pmus)))
            counts = {pmu: [rng.randrange(1, 10**9) for _ in range(2)] for pmu in ran}
            expected.setdefault(key, []).append(tuple(map(sum, zip(*counts.values(), strict=True))))
            for (index, e), pmu in itertools.product(enumerate(["instructions", "cycles"]), pmus):
                count = counts[pmu][index] if pmu in ran else None
                text += line(
                    form, locale, kind, time, key, count, "", spelling.format(pmu=pmu, e=e)
                )
        assert usable(read(text)) == expected, spelling


@pytest.mark.parametrize("kind", KEYS)
def test_a_group_of_metrics_in_the_table_is_passed_over(read, kind):
    lines, expected = make("table", kind=kind)
    key = {"none": "", "core": "S0-D0-C0 2"}.get(kind, KEYS[kind][0])
    group = f" {key}    TopdownL1 (cpu_core)   #  10.0 %  tma_backend_bound\n"
    assert usable(read("".join(line + line[:16] + group for line in lines))) == expected


def test_a_cgroups_name_may_begin_with_digits(read):
    names = ["4.slice", "3F2a", "01-web"]
    text = "".join(interval(1, f"{name},", instructions=6, cycles=3) for name in names)
    assert usable(read(text)) == {name: [(6, 3)] for name in names}


def test_a_ratio_across_privilege_levels_is_told(read):
    assert "different privilege" in read(interval(**{"instructions:u": 6, "cycles": 3})).notes[0]
    assert not read(interval(**{"instructions:u": 6, "instructions:k": 1, "cycles": 3})).notes


def as_numbers(row):
    count = row["counter-value"]
    return row | {"counter-value": None if "<" in count else float(count)}


@pytest.mark.parametrize("kind", KEYS)
@pytest.mark.parametrize("sort_keys", [False, True])
@pytest.mark.parametrize(
    "dump",
    [
        lambda rows, **k: "".join(json.dumps(r, separators=",:", **k) + "\n" for r in rows),
        lambda rows, **k: "".join(json.dumps(as_numbers(r), **k) + "\n" for r in rows),
        lambda rows, **k: "".join(json.dumps(r, indent=2, **k) + "\n" for r in rows),
        lambda rows, **k: json.dumps(rows, indent="\t", **k),
        lambda rows, **k: json.dumps(rows, separators=",:", **k),
    ],
    ids=["jq -c", "tonumber", "jq .", "jq -s --tab", "jq -cs"],
)
def test_json_that_another_tool_has_rewritten(read, kind, sort_keys, dump):
    lines, expected = make("json", kind=kind)
    rows = [json.loads(line.replace("1234.5", "9.932")) for line in lines]
    trace = read(dump(rows, sort_keys=sort_keys))
    assert usable(trace) == expected
    assert set(trace.counts[:, trace.events.index(CPU_TIME)]) == {9.932e6}


def test_indented_json_keeps_its_names_and_line_numbers_over_many_chunks(read):
    name = '"}, \\ "é-7'
    rows = [
        {"interval": time, "counter-value": "3", "event": event, "thread": name}
        for time in range(1, 4001)
        for event in ("instructions", "cycles")
    ]
    text = "".join(json.dumps(row, indent=2, sort_keys=True) + "\n" for row in rows)
    assert usable(read(text)) == {name: [(3, 3)] * 4000}
    with pytest.raises(PhasedError, match=f"line {6 * len(rows) + 1}: 'x' is not a count"):
        read(text + json.dumps(rows[0] | {"counter-value": "x"}, indent=2) + "\n")


@pytest.mark.parametrize("form", ["table", "json", ",", ";", " "])
@pytest.mark.parametrize("label", ["", "summary"], ids=["--no-csv-summary", "--summary"])
def test_appended_runs_each_with_its_totals(read, form, label):
    for kind, locale in itertools.product(KEYS, ["en", "de"]):
        lines, expected = make(form, locale, kind)
        each = 3 * len(KEYS[kind])
        totals = lines[:each]
        if form == "json":
            totals = ["{" + total.partition(", ")[2] for total in totals]
        else:
            totals = [label + t[16:] if label and form != "table" else t[17:] for t in totals]
        if kind == "thread":  # an idle thread is left out, so the last interval is short
            idle = KEYS[kind][0]
            lines[-each:] = [line for line in lines[-each:] if idle not in line]
            expected[idle].pop()
        run = "# started on Tue Mar  5 10:15:00 2024\n\n" + "".join(lines + totals)
        trace = read(2 * run)
        assert usable(trace) == {key: 2 * pairs for key, pairs in expected.items()}, (kind, locale)
        assert len(trace.counts) == 2 * len(lines) // 3


@pytest.mark.parametrize("again", ["{}", "{}:k", "cpu_core/{}/"])
def test_an_appended_run_may_spell_its_events_otherwise(read, again):
    lines, expected = make()
    first = second = "".join(lines)
    for event in ("instructions", "cpu-cycles"):
        second = second.replace(f"{event}:u", again.format(event))
    trace = read(first + second)
    assert usable(trace) == {"all": 2 * expected["all"]}
    assert not trace.notes


@pytest.mark.parametrize(
    "forms", [*itertools.permutations(["table", "json", ",", ";"], 2)], ids=str
)
def test_an_appended_run_in_another_form_is_not_lost_in_silence(read, forms):
    with pytest.raises(PhasedError, match=r"line \d+: .* another form"):
        read("".join(line for form in forms for line in make(form)[0]))


def resaved(style, step):
    out = io.StringIO()
    csv.writer(out).writerows(
        [style.format(step * tick), "1.5E+09", "", event, 1000, 100]
        for tick in range(1, 201)
        for event in ("page-faults", "instructions", "cycles")
    )
    return out.getvalue()


@pytest.mark.parametrize(("style", "step"), [("{:g}", 0.1), ("{:g}", 0.5), ("{:.2E}", 0.01)])
def test_times_that_a_spreadsheet_has_shortened(read, style, step):
    assert usable(read(resaved(style, step))) == {"all": [(1.5e9, 1.5e9)] * 200}


@pytest.mark.parametrize(("style", "step"), [("{:.1f}", 0.01), ("{:.2E}", 0.0625 / 8)])
def test_times_rounded_until_intervals_merge_are_refused(read, style, step):
    with pytest.raises(PhasedError, match="have the same time"):
        read(resaved(style, step))
