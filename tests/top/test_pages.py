import asyncio
import math
import random

import numpy as np
import pytest
from rich.cells import cell_len

from phased.publish.messages import CodePhase, CodePhaseForecast, NextMove, Unclassified, Workload
from phased.top import cells, pages
from phased.top.feed import Feed
from phased.top.protocol import Query, State

NAMES = [
    "\x1b]0;x\x07",
    "[red]a[/]",
    "日本語のプロセスの名前",
    "a\nb\r\t",
    "\u202eabc",
    "e\u0301" * 40,
    "",
]


class Still(Feed):
    flowing = True

    async def start(self):
        pass

    def state(self):
        return State("LIVE")


@pytest.fixture
def feed(make):
    """Thread 1 is the least busy, and has the highest value; thread 3 is the worst forecast."""
    feed = Still()
    feed.follow(make.status())
    threads = [
        make.sample(1, 3, 3, "Zip"),
        make.sample(2, 2, 1, "ant"),
        make.sample(3, 1, 4, "moth", 2),
    ]
    for seq in range(1, 41):
        feed.add(make.message(seq, *threads[(seq > 5) + (seq > 20) :]))
    feed.boards["ipc"].sweep(1)
    feed.classes[2] = Workload(1, 0, 2, "ant", "solver", 0.9)
    feed.classes[1] = Workload(1, 0, 1, "earlier", "shell", 0.9)
    return feed


def tids(feed, **query):
    return [row.key[1] for row in asyncio.run(feed.answer(Query(count=9, **query))).rows]


@pytest.mark.parametrize(
    ("sort", "order"),
    {
        "busy": [3, 2, 1],
        "observed": [1, 2, 3],
        "forecast": [3, 1, 2],
        "error": [3, 2, 1],
        "name": [2, 3, 1],
        "class": [3, 2, 1],
        "tid": [1, 2, 3],
    }.items(),
)
def test_sorting(feed, sort, order):
    assert tids(feed, sort=sort) == order
    assert tids(feed, sort=sort, reverse=True, first=1) == order[1::-1]


@pytest.mark.parametrize(
    ("text", "found"),
    [("zI", [1]), ("solv", [3, 2]), ("2", [3, 2]), ("3", [3]), ("shell", []), ("[*(", [])],
)
def test_filtering(feed, text, found):
    assert tids(feed, filter=text) == found


def test_each_forecast_is_drawn_under_the_sample_that_it_was_for(make):
    feed, values = Still(), [0, 5, 5, 0, 0, 5, 0]
    feed.follow(make.status())
    for seq in range(1, len(values)):
        feed.add(make.message(seq, make.sample(1, values[seq - 1], values[seq])))
    frame = asyncio.run(feed.answer(Query(count=1, samples=80)))
    above, below = ("".join(s.text for s in line) for line in [*pages.threads(frame, 0, 80)][2:])
    assert above.index("▇▇▁▁▇ 5.000") == below.index("▇▇▁▁▇ 0.000")


@pytest.mark.parametrize("width", [1, 30, 80, 200])
def test_any_name_and_any_number_stay_text_in_their_columns(make, width):
    feed, choose = Still(), random.Random(width).choice
    numbers = [0, -1, 1e-300, 0.5, 99999.6, 1e24, 1e300]
    feed.watching = NAMES[0]
    feed.follow(make.status(metrics=[NAMES[0]]))
    for seq in range(1, 30):
        threads = [
            make.sample(i + 1, choose(numbers), choose(numbers), n) for i, n in enumerate(NAMES)
        ]
        feed.add(make.message(seq, *threads, metric=NAMES[0]))
    feed.classes = {i + 1: Workload(1, 0, i + 1, n, n, 1) for i, n in enumerate(NAMES)}
    query = Query(count=99, samples=width)
    with np.errstate(all="ignore"):
        frame = asyncio.run(feed.answer(query))
    frame.hosts = [make.status(name, metrics=[name]) for name in NAMES]

    table = ["".join(s.text for s in line) for line in pages.threads(frame, 0, width)]
    assert len({cell_len(line) for line in table[2::2]}) == 1
    assert len({cell_len(line) for line in table[3::2]}) == 1
    assert width < 80 or max(map(cell_len, table)) == width
    assert any("[red]a[/]" in line for line in table)
    lines = [*pages.head(frame, query, width), *pages.hosts(frame, 0, width)]
    while frame.rows:
        lines += pages.detail(frame, width, 21)
        frame.rows.pop(0)
    assert all(text.isprintable() for text in [*table, *(s.text for line in lines for s in line)])


def test_what_lies_ahead_is_shown(feed):
    frame = asyncio.run(feed.answer(Query(count=1)))
    now, [row] = frame.now_ns, frame.rows
    pid, tid, name = row.key
    forecast = CodePhaseForecast(3, 0.9, now + 5 * 10**9)
    feed.code_phases[tid] = CodePhase(1, now, pid, tid, name, 2, now - 10**9, forecast)
    feed.classes.clear()
    feed.unclassified[pid] = Unclassified(pid, name, "denied")
    row.newest.path, row.newest.change = [1, 1, 4], NextMove(0.8, 3, now, 4)
    frame = asyncio.run(feed.answer(Query(count=1, samples=9)))
    frame.now_ns = now
    table = "".join(s.text for line in pages.threads(frame, 0, 100) for s in line)
    assert "code 2→3" in table
    detail = ["".join(s.text for s in line).strip() for line in pages.detail(frame, 80, 21)]
    assert len(detail) <= 21
    assert detail[1] == "code phase 2 for 1.0 s, then 3 (90%) in 5.0 s"
    assert detail[2].startswith("next 3 samples: ")
    assert detail[3] == "a move to 4.000 in 3 samples: 80% likely"
    assert detail[4] == "no class yet: sampling it is not allowed"


def test_a_number_takes_five_cells_and_is_close():
    for value in 10 ** np.random.default_rng(0).uniform(-9, 24, 2000):
        assert len(text := cells.number(value)) == 5
        assert float(text) == pytest.approx(value, rel=0.34, abs=5e-4)
    assert cells.number(math.nan).strip() == "-"


def test_an_outlier_does_not_flatten_a_chart():
    assert cells.ceiling([1.0] * 99 + [1e6], 5) == 1.25


def test_the_help_fits_the_smallest_terminal():
    lines = [line[0].text for line in pages.help_page()]
    assert len(lines) <= 24 - pages.HEAD - 1
    assert max(map(len, lines)) <= 80
