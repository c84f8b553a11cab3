"""The view's pages, each from a frame to lines. No I/O."""

from collections.abc import Iterator

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from phased.errors import printable
from phased.forecast import PREDICTORS
from phased.top.cells import Line, bars, ceiling, fit, number, sparkline
from phased.top.protocol import Frame, Query, Row

HEAD = 2  # lines above every page
HEADINGS = 2  # lines above a list's entries
THREAD_LINES = 2

_BOLD, _DIM, _REVERSE = Style(bold=True), Style(dim=True), Style(reverse=True)
_OBSERVED, _FORECAST = Style(color="cyan"), Style(color="yellow")
_CLASS, _BEST = Style(color="magenta"), Style(color="green", bold=True)
_CODE = Style(color="blue", bold=True)
_CURSOR = Style(color="cyan", bold=True, reverse=True)
_LEVELS = {
    "good": Style(color="green", bold=True),
    "doubtful": Style(color="yellow", bold=True),
    "bad": Style(color="red", bold=True),
}
_NAME = 15  # cells: the longest that the kernel allows
_AXIS = 6  # cells to the left of a chart

HELP = """\
up down pgup pgdn home end  move; so do j, k and the wheel
enter                       one thread in detail; esc goes back
s S                         sort by the next or the previous column
r                           reverse the order
/                           filter by name, class, pid or tid; esc clears it
m                           the next metric, if there are several
h                           choose a host, with --mqtt
space                       pause
q                           quit

OBSERVED    a cell for each sample, the newest on the right, then its value
FORECAST    under each sample what had been forecast for it, then the next one
CPU         the share of one CPU that the thread has lately used
PHASE       the next forecast's bin, from 0 to 19
MEAN ERROR  absolute, over the thread's last 400 samples; the least is green
CLASS       the program whose pages of code the process runs in
code 2→3    the thread's code phase, the next one, and the time until then"""
_REASONS = {
    "denied": "sampling it is not allowed",
    "kernel": "it runs little code of its own",
    "queued": "it waits for its turn",
    "sampling": "it is being sampled",
}


def head(frame: Frame, query: Query, width: int) -> Iterator[Line]:
    state, daemon = frame.state, frame.daemon
    paused = query.paused and state.level != "bad" and not state.over
    badge = " PAUSED " if paused else f" {state.word} "
    style = _LEVELS["doubtful" if paused else state.level]
    totals = ""
    if daemon and frame.metric:
        ahead = f", {daemon.horizon} ahead" if daemon.horizon > 1 else ""
        totals = f" {daemon.predictor}{ahead}  {_count(frame.threads, 'thread')}"
        totals = printable(f"{totals}  {frame.rate:,.0f}/s")
    subject = f" {frame.metric} of {frame.watching}" if frame.metric else f" {frame.watching}"
    room = width - len(badge) - cell_len(totals)
    yield [Segment(badge, style + _REVERSE), Segment(fit(subject, room), _BOLD), Segment(totals)]
    detail = fit(state.detail.replace("\n", " "), width)
    yield [Segment(detail, _DIM if state.level == "good" else style)]


def keys(frame: Frame, query: Query, listing: bool) -> Line:
    """The last line."""
    if not listing:
        hints = {"esc": "back", "space": "pause"}
    elif query.choosing:
        hints = {"enter": "watch", "/": query.filter or "filter"}
    else:
        order = f"by {query.sort}{', reversed' * query.reverse}"
        hints = {"enter": "detail", "s": order, "/": query.filter or "filter"}
        if frame.daemon and len(frame.daemon.metrics) > 1:
            hints["m"] = "metric"
        hints |= {"h": "host"} if frame.remote else {"space": "pause"}
    line = []
    for key, action in (hints | {"?": "help", "q": "quit"}).items():
        style = _LEVELS["doubtful"] if key == "/" and query.filter else _DIM
        line += [Segment(key, _BOLD), Segment(f" {printable(action)}  ", style)]
    return line


def prompt(query: Query) -> Line:
    """The last line, while a filter is being typed."""
    what = "Host" if query.choosing else "Name, class, pid or tid"
    return [Segment(f"{what}: ", _BOLD), Segment(printable(query.filter)), Segment(" ", _REVERSE)]


def threads(frame: Frame, cursor: int, width: int) -> Iterator[Line]:
    predictors = list(frame.rows[0].newest.predictors if frame.rows else PREDICTORS)
    cells = max(width - (8 + _NAME + 1 + 6 + 7 + 6 * len(predictors)), 0)
    values = (value for row in frame.rows for value in row.observed[-cells:])
    top = ceiling(values, frame.scale.max if frame.scale else 1)
    names = "".join(f" {fit(name.rjust(5), 5)}" for name in predictors)
    for ids, name, chart, figure, rate, errors in (
        ("TID", "NAME", f"OBSERVED, 0 to {top:.3g}", "NOW", "CPU", " MEAN ERROR"),
        ("PID", "CLASS", "FORECAST", "NEXT", "PHASE", names),
    ):
        text = f"{ids:>7} {name:{_NAME}} {fit(chart, cells)} {figure:>5} {rate:>6}{errors}"
        yield [Segment(fit(text, width), _REVERSE)]
    for index, row in enumerate(frame.rows):
        yield from _thread(row, predictors, top, cells, index == cursor, frame.now_ns)
    if frame.metric and not frame.rows:
        why = "No thread matches the filter." if frame.threads else "No thread has run yet."
        yield [Segment(f"        {why}", _DIM)]


def _thread(
    row: Row, predictors: list[str], top: float, cells: int, chosen: bool, now_ns: int
) -> Iterator[Line]:
    (pid, tid, name), newest = row.key, row.newest
    style = _CURSOR if chosen else _BOLD if row.rate >= 0.5 else _DIM
    yield [
        Segment(f"{tid:7} {fit(name, _NAME)}", style),
        Segment(f" {sparkline(row.observed, top, cells)} {number(newest.value)}", _OBSERVED),
        Segment(f" {_share(row):>6}"),
        *(
            Segment(f" {number(row.errors[p])}", _BEST if _is_best(row, p) else None)
            for p in predictors
            if p in row.errors
        ),
    ]
    yield [
        Segment(f"{pid:7} ", _DIM),
        Segment(fit(_label(row), _NAME), _CLASS),
        Segment(f" {sparkline(row.forecast, top, cells)} {number(newest.forecast)}", _FORECAST),
        Segment(f" {newest.phase:6}", _FORECAST),
        Segment(fit(f"  {_code_phase(row, now_ns)}", 6 * len(predictors)), _CODE),
    ]


def detail(frame: Frame, width: int, height: int) -> Iterator[Line]:
    if not (frame.rows and frame.scale and frame.daemon):
        yield [Segment("This thread has ended, or has not run for a while.", _DIM)]
        return
    row = frame.rows[0]
    (pid, tid, name), newest = row.key, row.newest
    cpu = f" on CPU {newest.cpu}" if newest.cpu >= 0 else ""
    found = f"  class {_label(row)} ({row.workload.confidence:.0%})" if row.workload else ""
    title = f" {name}  pid {pid}  tid {tid}  {_share(row)}{cpu}{found}"
    yield [Segment(fit(title, width), _REVERSE + _BOLD)]

    cells = width - _AXIS
    top = ceiling(row.observed[-cells:], frame.scale.max)
    notes = list(_notes(row, frame.now_ns, top, cells))
    yield from notes
    lines = max((height - 5 - len(notes) - len(newest.predictors)) // 2, 1)
    horizon = frame.daemon.horizon
    means = f", in means of {horizon}" if horizon > 1 else ""
    span = f"{number(newest.low).strip()} to {number(newest.high).strip()}"
    captions = (
        f"observed{means}: now {number(newest.value).strip()}",
        f"forecast: next {number(newest.forecast).strip()} ({span}), phase {newest.phase}",
    )
    charts = zip(captions, (row.observed, row.forecast), (_OBSERVED, _FORECAST), strict=True)
    for caption, values, style in charts:
        yield [Segment(" " * _AXIS + caption, style + _BOLD)]
        for index, text in enumerate(bars(values, top, cells, lines)):
            mark = number(top) if index == 0 else "0" if index == lines - 1 else ""
            yield [Segment(f"{mark:>5}│", _DIM), Segment(text, style)]
    yield from _scores(row, frame.daemon.predictor, width)


def _notes(row: Row, now_ns: int, top: float, cells: int) -> Iterator[Line]:
    """What lies ahead of the next sample, and why there is no class."""
    notes: list[tuple[str, Style]] = []
    if present := row.code_phase:
        text = (
            f"code phase {present.code_phase} for {max(now_ns - present.start_ns, 0) / 1e9:.1f} s"
        )
        if expected := present.forecast:
            when = _until(expected.end_ns, now_ns)
            text += f", then {expected.next} ({expected.probability:.0%}) {when}"
        notes.append((text, _CODE))
    if path := row.newest.path:
        notes.append((f"next {len(path)} samples: {sparkline(path, top, len(path))}", _FORECAST))
        text = "no large move in sight"
        if change := row.newest.change:
            level, when = number(change.level).strip(), _count(change.samples, "sample")
            text = f"a move to {level} in {when}: {change.probability:.0%} likely"
        notes.append((text, _FORECAST))
    if row.reason and not row.workload:
        notes.append((f"no class yet: {_REASONS.get(row.reason, row.reason)}", _CLASS))
    return ([Segment(" " * _AXIS + fit(text, cells), style)] for text, style in notes)


def _code_phase(row: Row, now_ns: int) -> str:
    if not (present := row.code_phase):
        return ""
    expected = present.forecast
    then = f"→{expected.next} {_until(expected.end_ns, now_ns)}" if expected else ""
    return f"code {present.code_phase}{then}"


def _until(time_ns: int, now_ns: int) -> str:
    return f"in {(time_ns - now_ns) / 1e9:.1f} s" if time_ns > now_ns else "overdue"


def _scores(row: Row, headline: str, width: int) -> Iterator[Line]:
    yield [Segment(fit("      PREDICTOR   NEXT  MEAN ERROR", width), _REVERSE)]
    worst = max(row.errors.values(), default=0)
    for name, forecast in row.newest.predictors.items():
        error = row.errors.get(name, float("nan"))
        length = round(max(width - 36, 0) * error / worst) if 0 < error <= worst < 1e30 else 0
        yield [
            Segment(
                f"      {fit(name, 10)} {number(forecast)}", _BOLD if name == headline else None
            ),
            Segment(
                f"       {number(error)} {'━' * length}", _BEST if _is_best(row, name) else None
            ),
        ]
    if row.scored:
        summary = f"Of the last {row.scored} outcomes, {row.coverage:.0%} were in the 80% interval."
        yield [Segment(f"      {summary}", _DIM)]


def hosts(frame: Frame, cursor: int, width: int) -> Iterator[Line]:
    room = min(max(width - 44, 8), 64)
    yield [Segment(fit(f" Choose among {_count(frame.matches, 'host')}", width), _REVERSE)]
    columns = f" {'HOST':{room}} {'STATE':8} {'SOURCE':11} METRICS"
    yield [Segment(fit(columns, width), _REVERSE)]
    for index, status in enumerate(frame.hosts):
        yield [
            Segment(f" {fit(status.host, room)}", _CURSOR if index == cursor else None),
            Segment(f" {status.state:8}", _LEVELS["good" if status.state == "online" else "bad"]),
            Segment(f" {fit(status.source, 11)} {fit(', '.join(status.metrics), width)}"),
        ]


def help_page() -> Iterator[Line]:
    return ([Segment(f" {line}")] for line in HELP.splitlines())


def _label(row: Row) -> str:
    return (row.workload.label or "unknown") if row.workload else ""


def _is_best(row: Row, predictor: str) -> bool:
    return predictor in row.errors and row.errors[predictor] == min(row.errors.values())


def _share(row: Row) -> str:
    if row.rate < 0.5:
        return "idle"
    return f"{max(row.load, 0):.1%}" if row.load < 0.0995 else f"{min(row.load, 999):.0%}"


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
