"""What the programs work on: data and C sources made from a seed, scripts and chess positions."""

import random
import string
from collections.abc import Callable

import numpy as np

SIZE = 4 << 20  # bytes of each data file


def text() -> bytes:
    """Sentences of words with Zipf's frequencies."""
    rng = random.Random(1)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(9000)]
    drawn = rng.choices(words, [1 / rank for rank in range(1, 9001)], k=SIZE // 5)
    return "".join(word + (" " if rng.random() < 0.9 else ".\n") for word in drawn).encode()[:SIZE]


def edited_text() -> bytes:
    """The same, with a line in five replaced by another."""
    rng, lines = random.Random(4), text().splitlines(keepends=True)
    return b"".join(rng.choice(lines) if rng.random() < 0.2 else line for line in lines)


def audio() -> bytes:
    """16-bit samples of a changing tone over noise."""
    rng = np.random.default_rng(2)
    pitch = np.repeat(rng.uniform(0.02, 0.2, SIZE // 8192), 4096)
    wave = 8000 * np.sin(np.cumsum(pitch)) + rng.normal(0, 60, len(pitch))
    return wave.astype("<i2").tobytes()


def _arithmetic(rng: random.Random, n: int) -> str:
    terms = " + ".join(f"a[i + {k}] * {rng.random():.3f}" for k in range(rng.randint(2, 9)))
    return (
        f"double f{n}(double *a, int n) {{ double s = 0; for (int i = 0; i < n; i++)\n"
        f"  for (int j = 0; j < i; j++) s += ({terms}) / (j + {n}); return s; }}\n"
    )


def _switches(rng: random.Random, n: int) -> str:
    cases = "".join(
        f"  case {k}: s = s {rng.choice('+-^|*')} {rng.randrange(999)}; if (s & {k}) break;\n"
        for k in rng.sample(range(200), 20)
    )
    return f"int f{n}(const int *p, int s) {{ while (*p) switch (*p++) {{\n{cases}}} return s; }}\n"


def _lists(rng: random.Random, n: int) -> str:
    fields = "".join(f"long v{k}; " for k in range(rng.randint(2, 12)))
    return (
        f"struct s{n} {{ struct s{n} *next; {fields}}}; void use(const char *, void *);\n"
        f"struct s{n} *f{n}(struct s{n} *p, long x) {{ struct s{n} *q = 0, t; while (p) {{\n"
        f'  t = *p; if (t.v0 > x) use("node {n}", &t); p->next = q; q = p; p = t.next; }}\n'
        "  return q; }\n"
    )


def source(function: Callable[[random.Random, int], str]) -> bytes:
    rng = random.Random(3)
    return "".join(function(rng, n) for n in range(4000)).encode()


SOURCES = {"arithmetic": _arithmetic, "switches": _switches, "lists": _lists}

# Every script runs until it is stopped.
PERL = {
    "hashes": "while (1) { my %h; $h{int rand 20000} .= 'x' for 1..9000; my @k = sort keys %h }",
    "patterns": r"""$t = join ' ', map { "item$_=" . $_ * 7 } 1..400;
        while (1) { ($u = $t) =~ s/(\w+)=(\d+)/$2:\U$1/g; @w = split /[ :]/, $u }""",
    "recursion": "sub f { my $n = shift; $n < 2 ? $n : f($n - 1) + f($n - 2) } f(25) while 1",
}
PYTHON = {
    "dictionaries": """
while True:
    counts = {}
    for i in range(50000):
        word = str(i * 7919 % 10007)
        counts[word] = counts.get(word, 0) + 1
    sorted(counts.items())
""",
    "matrices": """
m = [[(i * j % 7) / 3 for j in range(40)] for i in range(40)]
while True:
    [[sum(a * b for a, b in zip(row, column)) for column in zip(*m)] for row in m]
""",
    "trees": """
class Node:
    def __init__(self, depth):
        self.children = [Node(depth - 1), Node(depth - 1)] if depth else []
    def size(self):
        return 1 + sum(child.size() for child in self.children)
while True:
    Node(11).size()
""",
}
_COUNT = "with recursive n(i) as (select 1 union all select i + 1 from n limit {})"
SQL = {
    "inserts": "create table t(a, b); create index k on t(b);"
    f"{_COUNT.format(30_000_000)} insert into t select i, hex(i * 7919 % 1000003) from n;",
    "arithmetic": f"{_COUNT.format(-1)} select sum(i * i % 97 + abs(i / 3.0)) from n;",
    "joins": f"create table t as {_COUNT.format(1500)} select i a, i * 31 % 101 b from n;"
    "create index k on t(b); select count(*) from t x, t y, t z, t w "
    "where x.b = y.b and y.a % 101 = z.b and w.a > z.a;",
}
AWK = {
    "counting": "{ for (i = 1; i <= NF; i++) seen[$i]++ }",
    "formatting": '{ printf "%8d %-12s %.3f\\n", NR, toupper($1), length($0) / 7 }',
    "series": "BEGIN { for (i = 1; ; i++) s += (i % 3 - 1) / (i * i + 1) }",
}
BASH = {
    "arrays": "declare -A a; while :; do a[k$((RANDOM % 500))]=$RANDOM; done",
    "functions": "f() { local n=$1; ((n > 0)) && f $((n - 1)); }; while :; do f 20; done",
    "strings": 's="the quick brown fox"; while :; do t=${s//o/0}; t=${t^^}; t=${t#* }; done',
}
GREP = {"classes": "[a-f]{3}[^ ]* [x-z]", "references": r"\b(\w+) \1\b", "words": "cat|dog|ox|elk"}
SED = {"letters": "y/abc/xyz/;s/x/-/g", "lines": "N;/e.$/d;P;D", "swaps": r"s/(\w+) (\w+)/\2 \1/g"}
LUA = {
    "closures": "local s = 0 for i = 1, math.huge do s = s + (function(x) return x % i end)(7) end",
    "sorting": "while true do local t = {} for i = 1, 3000 do t[i] = math.random() end "
    "table.sort(t) end",
    "strings": "while true do local t = {} for i = 1, 500 do t[i] = ('n%d'):format(i) end "
    "table.concat(t, ' '):gsub('%d+', string.reverse) end",
}
TCL = {
    "dictionaries": "while 1 {dict incr d k[expr {[incr i] * 7919 % 5003}]}",
    "lists": "while 1 {set l {}; for {set i 0} {$i < 900} {incr i} {lappend l [expr {$i ^ 77}]}; "
    "lsort -integer $l}",
    "procedures": "proc f n {expr {$n < 2 ? $n : [f [incr n -1]] + [f [incr n -1]]}}; f 99",
}
M4 = {
    "arithmetic": "define(`f', `eval($1 * 31 % 97 + $1 / 3) f(incr($1))')f(0)",
    "definitions": "define(`f', `define(`n'$1, `x')n$1 undefine(`n'decr($1))f(incr($1))')f(0)",
    "strings": "define(`f', `translit(`the quick fox', `a-z', `A-Z') substr(`lazy dog', 3) f')f",
}
BC = {
    "loops": "while (1) { i += 1; s = (s + i * i) % 1009 }",
    "powers": "while (1) x = 7 ^ 9000",
    "roots": "scale = 600; while (1) x = sqrt(2)",
}
POSITIONS = {
    "opening": "r1bqkbnr/pppp1ppp/2n5/4p3/2B1P3/5N2/PPPP1PPP/RNBQK2R b KQkq - 3 3",
    "middle": "r2q1rk1/pp2bppp/2n1bn2/3p4/3P4/2NBBN2/PP3PPP/R2Q1RK1 w - - 4 11",
    "ending": "8/5pk1/r5p1/3p3p/3P3P/1R4P1/5PK1/8 w - - 0 40",
}
DASH = {
    "arithmetic": "while :; do i=$((i + 1)); s=$(((s + i * i) % 1009)); done",
    "functions": "f() { [ $1 -gt 0 ] && f $(($1 - 1)); }; while :; do f 20; done",
    "patterns": "s=/usr/local/lib/a.so; while :; do t=${s##*/}; case ${s%.*} in *b/?) esac; done",
}
JQ = {
    "objects": 'range(1e9) | {a: ., b: "x"} | .c = .a + 1 | to_entries',
    "sorting": "range(1e9) | [range(500) | . * 7919 % 503] | sort | length",
    "strings": 'range(1e9) | "item \\(.) of many" | split(" ") | join("-") | ascii_upcase',
}
PHP = {
    "arrays": 'for ($i = 0;; $i++) { $k = "k" . $i * 7919 % 5003; $a[$k] = ($a[$k] ?? 0) + 1; }',
    "recursion": "function f($n) { return $n < 2 ? $n : f($n - 1) + f($n - 2); } f(99);",
    "strings": 'for ($i = 0;; $i++) $t = ucwords(str_replace("o", "0", sprintf("fox no %d", $i)));',
}
RUBY = {
    "blocks": "loop { (1..900).map { |x| x * x }.select(&:even?).inject(0) { |a, b| a + b } }",
    "hashes": 'h = Hash.new(0); i = 0; loop { h["k#{(i += 1) * 7919 % 5003}"] += 1 }',
    "recursion": "def f(n) = n < 2 ? n : f(n - 1) + f(n - 2); f(99)",
}
SORT = {"folded": ["-f"], "keys": ["-k3,3", "-k1,1r"], "plain": []}
DIFF = {"context": ["-c", "-i"], "minimal": ["-d"], "spaces": ["-w", "-y"]}


def _repeated(setup: str, step: str) -> str:
    return f"{setup}\nwhile True:\n    {step}\n"


_WORDS = "words = [f'w{i * 7919 % 10007}' for i in range(5000)]"
_RECORDS = "rows = [{'id': i, 'name': f'n{i}', 'tags': [i / 7, None]} for i in range(500)]"
# Kinds of work in one interpreter. Constants were chosen on these,
PYTHON_KINDS = PYTHON | {
    "integers": _repeated("s = 0", "for i in range(9999): s = (s + i * i) % 1009"),
    "floats": _repeated("s = 0.0", "for i in range(9999): s = s * 0.5 + i / 3.0"),
    "json": _repeated(f"import json; {_RECORDS}", "json.loads(json.dumps(rows))"),
    "patterns": _repeated(f"import re; {_WORDS}", r"re.findall(r'w(\d)\d*7\b', ' '.join(words))"),
    "sorting": _repeated(_WORDS, "sorted(words)"),
    "recursion": _repeated("f = lambda n: n if n < 2 else f(n - 1) + f(n - 2)", "f(20)"),
    "strings": _repeated(_WORDS, "[w.upper().replace('1', 'x').split('0') for w in words]"),
    "copying": _repeated(f"import copy; {_RECORDS}", "copy.deepcopy(rows)"),
    "parsing": _repeated("import ast, inspect; text = inspect.getsource(ast)", "ast.parse(text)"),
}
# and nothing on these.
FRESH_PYTHON_KINDS = {
    "csv": _repeated(f"import csv; {_WORDS}", "list(csv.reader(f'{w},1,{w}' for w in words))"),
    "dates": _repeated("from datetime import date", "date.fromordinal(738000).isoformat()"),
    "differences": _repeated(
        f"import difflib; {_WORDS}", "difflib.SequenceMatcher(a=words[:900], b=words[::5]).ratio()"
    ),
    "exceptions": _repeated("import contextlib", "with contextlib.suppress(KeyError): {}[1]"),
    "fractions": _repeated(
        "from fractions import Fraction", "sum(Fraction(1, n) for n in range(1, 60))"
    ),
    "heaps": _repeated(f"import heapq; {_WORDS}", "heapq.nsmallest(900, words)"),
    "pickles": _repeated(f"import pickle; {_RECORDS}", "pickle.loads(pickle.dumps(rows))"),
    "powers": _repeated("", "pow(3, 10**200, 10**300 + 7)"),
    "sets": _repeated(_WORDS, "set(words[:3000]) & set(words[2000:])"),
    "sieve": _repeated("", "[n for n in range(2, 900) if all(n % d for d in range(2, n))]"),
    "wrapping": _repeated(f"import textwrap; {_WORDS}", "textwrap.wrap(' '.join(words))"),
    "shuffling": _repeated(f"import random; {_WORDS}", "random.shuffle(words)"),
}

DC = {
    "loops": "0 [1 + d d * 1009 % s. lfx] sf lfx",
    "powers": "[7 3000 ^ s. lfx] sf lfx",
    "roots": "300 k [2 v s. lfx] sf lfx",
}
JAVASCRIPT = {
    "objects": "var h = {}; for (var i = 0; ; i++) h['k' + i * 7919 % 5003] = {n: i}",
    "recursion": "function f(n) { return n < 2 ? n : f(n - 1) + f(n - 2) } for (;;) f(20)",
    "strings": "for (var i = 0; ; i++) ('the fox ' + i).split(' ').join('-').toUpperCase()",
}
RIPGREP = {
    "classes": "[a-f]{3}[^ ]* [x-z]",
    "doubles": r"\b\w+ee\w* \w{7}\b",
    "words": "cat|ox|elk",
}
XML = {
    "counting": ["--xpath", "count(//w[@n mod 3 = 1])"],
    "printing": ["--format"],
    "streaming": ["--stream"],
}


def xml() -> bytes:
    sentences = text()[: SIZE // 16].decode().splitlines()
    marked = ("".join(f'<w n="{len(w)}">{w}</w>' for w in one.split()) for one in sentences)
    return f"<text>{''.join(f'<s>{one}</s>' for one in marked)}</text>".encode()
