"""The grammars of perf's lines: `perf stat -I` as a table, with -x or with -j, and `perf script`.

JSON is no exception, since perf escapes nothing in it and writes its numbers in the user's locale.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from phased.perf.events import MODIFIERS
from phased.traces.stencil import GAP, count_pattern

JSON, SCRIPT = "json", "script"
_UNITS = "msec|ns|Joules|MiB|Bytes"
_EXACT_TIME = r"(?<!\d)\d{1,10}\.\d{9}"
_FRACTIONAL_TIME = r"\d{1,10}[.,]\d+(?:[eE][-+]\d\d?)?"  # as a spreadsheet or `jq` may leave it
_ANY_TIME = rf"(?:{_FRACTIONAL_TIME}|\d{{1,10}})"
_BLANK = r"\s*(?:#|$)"
_PERCENT = r"(?P<percent>\d{1,3}(?:[.,]\d\d?(?![\d.]))?)"
_NAME_START = r'(?=[^\s\d#("[]|\d+[._-]?[A-Za-z](?!\+))'  # 9p:read and 4.slice, but not 1E+07
# What stands between the time and the count. A thread's name may hold anything, and seem to end
# early, as `pool-1 #2` does.
_KEYS = {
    "cpu": r"CPU\d+",
    "group": r"S\d+(?:-[A-Z]+\d+)*|N\d+",
    "thread": r"(?:.{0,16}|.{17,64}?)-\d+",
}

# Looser forms of the grammars, for any separator and key, from which to tell the grammar.
_SOME_COUNT = r"(?:\d[\d.,' \xa0\u2009\u2019\u202f]{0,40}?(?:[eE]\+?\d+)?|<not [a-z]+>)"
_SOME_KEY = r"(?:(?P<cpu>{cpu})|(?P<group>{group}) *(?P=sep) *\d+|(?P<thread>.{{0,64}}?-\d+))"
_SOME_KEY = _SOME_KEY.format_map(_KEYS)
_SEPARATED = re.compile(
    r"(?<![\d.,])(?P<time>\d{1,10}[.,]\d{1,17}(?:E[-+]\d\d)?)(?P<sep>[^\w\n .<][^\w\n<]{0,3}?)"
    rf"(?:{_SOME_KEY}(?P=sep))? *{_SOME_COUNT}(?P=sep) *(?:{_UNITS})?(?P=sep) *[A-Za-z]"
)
_TABLE = re.compile(
    rf"(?P<time>{_EXACT_TIME})(?P<sep> ) {{0,64}}(?:{_SOME_KEY} +)?{_SOME_COUNT}"
    rf"(?:  +| (?:{_UNITS}) +| (?=\S*(?:cycles|instructions)))[A-Za-z]"
)
_LETTER = re.compile("[A-DF-Za-df-z]")  # every event has one, and no number has
_SCRIPT_HEADER = re.compile(r"CPU\W+THREAD\W+VAL\W+ENA\W+RUN\W+TIME\W+EVENT")
_INDENTED = re.compile(r'\{\n(?:[ \t]+".*\n){1,32}[ \t]*\}')


class Grammar(NamedTuple):
    form: str  # the separator, which is a space in the table; or JSON or SCRIPT
    key: str  # "cpu", "group", "thread", or empty
    line: str  # of a count, with a group for each field
    skip: str  # perf's other lines
    damaged: str  # a line that is neither, yet must be perf's
    is_exact: bool = True  # whether its times are unrounded


def find_grammar(head: str) -> Grammar | None:
    if re.search(r'"interval" *:', head) and re.search(r'"(counter-value|metric-unit)" *:', head):
        return _json("thread" if '"thread"' in head else "")
    if _SCRIPT_HEADER.search(head):
        return _script()
    for line in head.split("\n"):
        bare = line[:300].replace('"', "")
        if _LETTER.search(bare) and (match := _SEPARATED.search(bare) or _TABLE.search(bare)):
            key = next((name for name in _KEYS if match[name]), "")
            is_exact = bool(re.fullmatch(_EXACT_TIME, match["time"]))
            separator = match["sep"].rstrip(" ")
            return _separated(separator, key, is_exact) if separator else _table(key)
    return None


def lacks_intervals(head: str) -> bool:
    separated = rf"^{_SOME_COUNT}([,;\t])(?:{_UNITS})?\1[a-z]\S*\1\d"
    return bool(re.search(rf'(?m)Performance counter stats for|"counter-value"|{separated}', head))


def _key_cells(key: str, gap: str) -> str:
    """A group of CPUs is followed by their number."""
    cells = rf'(?P<key>"?(?:{_KEYS[key]})"?){gap}' if key else ""
    return rf'{cells}"?\d+{gap}' if key == "group" else cells


def _table(key: str) -> Grammar:
    """`0.100234046  CPU0  99.96 msec task-clock  /a.slice  #  1.0 CPUs utilized  (50.00%)`"""
    start = rf"(?! *#).*?(?P<time>{_EXACT_TIME}) +{_key_cells(key, ' +')}"
    word = rf"{_NAME_START}\S+"
    count = rf"(?:(?=\d){count_pattern('.,', '.,', myriads=True)}|{GAP})(?: (?P<unit>{word}))?"
    event = rf"(?P<event>{word}(?: \[\w+\])?)(?: +(?P<cgroup>{word}))?(?= *$| +[\d#(\[])"
    timing = rf"(?: +(?P<running>\d+) +|.*\( *(?=[\d.,]+%\)\s*$))?{_PERCENT}?"  # -x ' ' has both
    metric_alone = rf"{start}(?:#|Topdown|[A-Z]\w+ +#|(?<=    )\d+[.,]\d\d )"
    damaged = rf" *{_EXACT_TIME} (?!seconds)|.*{_EXACT_TIME} .*(?:cycles|instructions)"
    return Grammar(
        " ", key, f"{start}{count} +{event}{timing}", f"{_BLANK}|{metric_alone}", damaged
    )


def _separated(separator: str, key: str, is_exact: bool) -> Grammar:
    """`0.100234046,CPU0,99.96,msec,task-clock,/a.slice,99960000,50.00,1.0,CPUs utilized`

    A time with perf's nine decimals may follow a program's output. Any other must begin the line,
    and have a unit that perf has, or the program's own numbers might pass for it.
    """
    mark = re.escape(separator)
    gap, inside = rf'[ "]*{mark} *', rf'(?:(?!{mark})[^"])'
    time = _FRACTIONAL_TIME if is_exact else _ANY_TIME  # a line of totals begins with a count
    lead = rf'(?![ "]*#)(?:.*?(?={_EXACT_TIME}{gap})|(?P<rounded>)[ "]*)'
    start = rf"{lead}(?P<time>{time}){gap}{_key_cells(key, gap)}"
    count = rf"(?:(?=\d){count_pattern('.,', '.,')}|{GAP})?"
    unit = rf"(?P<unit>(?(rounded)(?:{_UNITS})?|(?!\d){inside}*?))"
    name = rf"(?:{inside}*?/[^/ ]*/)?{inside}*?(?::{MODIFIERS})?"  # cpu/a,b/ may hold the separator
    event = rf'(?P<event>(?!{mark}){_NAME_START}{name})(?={gap}|[ "]*$)'
    cgroup = rf'(?:{gap}"?(?P<cgroup>{_NAME_START}{inside}+))?'
    timing = rf'(?:(?:{gap})+"?(?P<running>\d+(?:[.,]\d+E\+\d+)?){gap}"?{_PERCENT})?'
    line = rf'{start}"?{count}{gap}"?{unit}{gap}"?{event}{cgroup}{timing}'
    skip = rf'(?:[\s"]|{mark})*(?:#|$)|{start}(?:"*{mark} *){{3}}'  # blank, or a metric alone
    damaged = rf' *{_EXACT_TIME}{mark}|[ "]*{_FRACTIONAL_TIME}{gap}.*(?:cycles|instructions)'
    return Grammar(separator, key, line, skip, damaged, is_exact)


def _json(key: str) -> Grammar:
    """The members may be in any order."""

    def member(name: str, value: str) -> str:
        return rf'(?=(?>.*?"(?:{name})" *:) *"?{value}(?<!\\)"? *(?:, *"|}}))'

    def string(name: str, field: str) -> str:
        return member(name, rf'(?<=")(?P<{field}>.{{0,4096}}?)(?=")')

    optional = [
        string("unit", "unit"),
        string("cgroup", "cgroup"),
        string("cpu|thread|core|cache|cluster|die|socket|node", "key"),
        member("event-runtime", r"(?P<running>\d+)"),
        member("pcnt-running", rf"{_PERCENT}\d*"),
    ]
    line = (
        member("interval", rf"(?P<time>{_ANY_TIME})")
        + member("counter-value", rf"(?:(?P<count>\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?)|{GAP})")
        + string("event", "event")
        + "".join(f"(?:{one})?" for one in optional)
        + r'(?!\s*#|.*"event" *: *"").*}'
    )
    metric_alone = '(?!.*"event" *: *"[^"]).*"metric'
    return Grammar(JSON, key, line, f"{_BLANK}|{metric_alone}", '.*"interval"')


def _script() -> Grammar:
    """The key is a CPU and a thread, either of which may be -1. The numbers are running totals."""
    gap = r'[\s",;]+'
    numbers = "".join(rf"(?P<{n}>\d{{1,20}}){gap}" for n in ("count", "enabled", "running", "time"))
    key = rf'[\s"]*(?P<key>-?\d{{1,6}}{gap}-?\d{{1,9}}){gap}'
    line = rf'{key}{numbers}(?P<event>{_NAME_START}[^"]*?)[\s",;]*$'
    return Grammar(SCRIPT, "", line, f"{_BLANK}|.*{_SCRIPT_HEADER.pattern}", key)


def object_a_line(chunks: Iterator[str]) -> Iterator[str]:
    """JSON that `jq` has indented, with each object on the first of its lines, or has joined."""

    def join(lines: re.Match[str]) -> str:
        return "".join(map(str.strip, lines[0].split("\n"))) + "\n" * lines[0].count("\n")

    rest = ""
    for chunk in chunks:
        text = re.sub(r'\}, ?\{"', '}\n{"', _INDENTED.sub(join, rest + chunk))
        start = text.rfind("{\n", -4096)  # of an object that goes on in the next chunk
        end = len(text) if start < 0 else text.rfind("\n", 0, start) + 1
        yield text[:end]
        rest = text[end:]
    yield rest
