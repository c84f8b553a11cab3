import csv
import io
import itertools
import random

import numpy as np
import pytest

from phased.errors import PhasedError
from tests.traces.support import usable

ROWS = [(42654693, 24787979, 553), (318, 2916401200, 1049678), (1234, 123456, 0)]
CLEAN = "instructions,cycles,cache-misses\n" + "".join("{},{},{}\n".format(*row) for row in ROWS)


def assert_clean(trace):
    assert trace.events == ("instructions", "cycles", "cache-misses")
    assert trace.counts.tolist() == [list(row) for row in ROWS]
    assert [series.name for series in trace.series] == ["all"]


def test_real_traces_read_as_numpy_reads_them(data, read):
    paths = sorted((data / "ipc").glob("*.csv"))
    assert paths
    for path in paths:
        expected = np.loadtxt(path, delimiter=",", skiprows=1)
        np.testing.assert_array_equal(read(path.read_bytes()).counts, expected)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.rstrip(),
        lambda text: text.upper(),
        lambda text: text.replace("cache-misses", "Cache Misses").replace("cycles", "CPU_Cycles"),
        lambda text: text.replace(",", " , "),
        lambda text: text.replace(",", "    "),
        lambda text: text.replace("\n", ",,\n"),
        lambda text: text.replace("\n", "\n\n,,\n  \n# note\n"),
        lambda text: "# " + text,
        lambda text: "sep=;\n" + text.replace(",", ";"),
        lambda text: (
            "Instructions and cycles of x264, run 3, 10 ms,,\nHost,a,\nCores,4,\n,,\n" + text
        ),
        lambda text: "Cycles,,\n" + text,
        lambda text: text.replace("\n", "\ncount,count,count\n", 1),
        lambda text: text.replace("\n318", "\n" + text.split("\n")[0] + "\n318"),
        lambda text: "".join(f"{i or ''},{line}" for i, line in enumerate(text.splitlines(True))),
        lambda text: "time,note," + text.rstrip().replace("\n", '\n0.01,"a, ""b""",'),
        lambda text: text.replace("cycles", "Cycles:D").replace("instructions", "Instructions (#)"),
        lambda text: "t," + text.rstrip().replace("\n", "\n0.5,") + "\nTotal,7,8,9\nMean:,1,2,3",
        lambda text: "stage," + text.rstrip().replace("\n", "\nsum,"),
        lambda text: "when," + text.rstrip().replace("\n", "\n2024-03-05 10:15:00,"),
    ],
)
def test_as_people_save_it(read, change):
    assert_clean(read(change(CLEAN)))


def test_numbers_as_spreadsheets_write_them(read):
    styles = ["{}", "{:,}", "{:.1f}", "{:,.2f}", "{:.3f}", "{:.9E}"]
    marks = [",.", ".,", " ,", "\xa0,", "'.", "\u2019."]
    for separator, style, mark, quoting in itertools.product(",;\t|", styles, marks, (0, 1)):
        table = str.maketrans(",.", mark)
        out = io.StringIO()
        writer = csv.writer(out, delimiter=separator, quoting=quoting)
        writer.writerow(["instructions", "cycles", "cache-misses"])
        writer.writerows([style.format(n).translate(table) for n in row] for row in ROWS)
        assert_clean(read(out.getvalue()))


def test_numbers_agree_with_pythons(read):
    rng = random.Random(0)
    styles = ["{!r}", "{:.0f}", "{:e}", "{:.18e}", "{:.25f}", "{:.3g}"]
    cells = [rng.choice(styles).format(10 ** rng.uniform(-3, 19)) for _ in range(3000)]
    trace = read("instructions,cycles,x\n" + "".join(f"1,1,{cell}\n" for cell in cells))
    np.testing.assert_allclose(trace.counts[:, 2], [float(cell) for cell in cells], rtol=1e-14)


def test_a_row_that_looks_like_perfs_is_still_a_row(read):
    trace = read("time,instructions,cycles,stage\n0.01,4000,,warm\n0.02,4000,2000,run\n")
    assert usable(trace) == {"all": [(4000, 2000)]}


def test_names_lose_their_quoting(read):
    trace = read('comm,tid,instructions,cycles\n"a,b",1,4,2\n"say ""x""",2,4,2\n12,3,4,2\n')
    assert list(usable(trace)) == ["a,b-1", 'say "x"-2', "12-3"]


def test_a_doubtful_mark_is_not_guessed(read):
    with pytest.raises(PhasedError, match=r"line 3: 1\.234 may be a fraction"):
        read("instructions;cycles\n12;13\n1.234;2.345\n")


@pytest.mark.parametrize("cell", ["", "NaN", "#N/A", "n/a", "<not counted>", "0"])
def test_a_blank_or_idle_sample_is_a_gap(read, cell):
    assert usable(read(CLEAN.replace("318", cell)))["all"] == [ROWS[0][:2], ROWS[2][:2]]


@pytest.mark.parametrize(
    "line",
    [
        "12x,3,4",
        "-5,3,4",
        "inf,3,4",
        "1e999,3,4",
        "1 2,3,4",
        "1,2",
        "1,2,3,4",
        "1,2,x",
        "#DIV/0!,3,4",
        "\0",
    ],
)
@pytest.mark.parametrize("repeats", [1, 20_000])
def test_a_bad_line_is_named(read, line, repeats):
    with pytest.raises(PhasedError, match=f"line {repeats + 6}: "):
        read("Title\n" + CLEAN + "1234567,1234567,1234567\n" * repeats + line + "\n5,6,7\n")


def test_rows_of_several_cpus_or_threads_are_kept_apart(read):
    trace = read("cpu,instructions,cycles\n0,1,2\n0,3,4\n7,5,6\n7,7,8\n")
    assert usable(trace) == {"CPU0": [(1, 2), (3, 4)], "CPU7": [(5, 6), (7, 8)]}
    assert trace.cpu.tolist() == [0, 7, 0, 7]
    trace = read("comm,TID,cpu,instructions,cycles\na,5,0,1,2\nb,6,0,3,4\na,5.0,1,5,6\n")
    assert usable(trace) == {"a-5": [(1, 2), (5, 6)], "b-6": [(3, 4)]}


def test_a_name_may_begin_like_a_comment(read):
    rows = 'a,4,1,2\n#1,5,3,4\n"#a, b",6,5,6\n# a,4,7,8\n#note, to self\n#1,5,9,9\n'
    trace = read("comm,tid,instructions,cycles\n" + rows)
    assert usable(trace) == {"a-4": [(1, 2)], "#1-5": [(3, 4), (9, 9)], "#a, b-6": [(5, 6)]}
    assert_clean(read(CLEAN + "#1,2,3\n"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("1,2\n3,4\n", "header that names the events"),
        ("cycles,instructions,CPU-cycles\n1,2,3\n", "cells 1 and 3 both name cycles"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (b"PERFILE2h\0\0\0", "perf's binary data"),
        pytest.param("x" * 10**6, "a line of over", id="long"),
    ],
)
def test_other_files_are_refused_with_the_reason(read, content, message):
    with pytest.raises(PhasedError, match=message):
        read(content)


@pytest.mark.parametrize(("name", "bad"), [("cache-misses", 2), ("cache-misses", 4), ("mine", 2)])
def test_a_column_with_several_bad_cells_is_not_dropped(read, name, bad):
    cells = ["7"] * (4 - bad) + ["#REF!"] * bad
    text = f"instructions,cycles,{name}\n" + "".join(f"6,3,{cell}\n" for cell in cells)
    with pytest.raises(PhasedError, match=f"line {6 - bad}: .*#REF!"):
        read(text)


def test_a_column_that_is_mostly_text_is_ignored_with_a_word(read):
    trace = read("instructions,cycles,note\n6,3,1\n6,3,warm\n6,3,cold\n")
    assert trace.events == ("instructions", "cycles")
    assert trace.notes[0].endswith("such as 'warm' on line 3.")
