"""Programs that log their own stages, as a truth for code phases that phased is not told."""

import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from tools.machines import program

HERE = Path(__file__).parent
_folder = tempfile.TemporaryDirectory(prefix="phased-staged-")

Staged = Callable[[int], list[str]]  # the command for so many rounds

_QUERIES = {
    "load": "DELETE FROM u; INSERT INTO u SELECT id, name FROM t LIMIT 0;"
    + " INSERT INTO u SELECT id * 7919 % 1000003, name FROM t;" * 3,
    "like": " SELECT count(*) FROM t WHERE name LIKE '%a_b%c%';" * 20,
    "join": " SELECT count(*) FROM t a JOIN t b ON b.id = a.id * 7919 % 100000;" * 12,
    "format": " SELECT sum(length(printf('%.6f', price))) FROM t;" * 16,
    "group": " SELECT count(*) FROM (SELECT 1 FROM t WHERE id < 4000 GROUP BY name);" * 300,
    "json": " SELECT sum(json_extract(json_object('n', name, 'i', id), '$.i')) FROM t;" * 10,
    "dates": " SELECT max(datetime(id * 1000, 'unixepoch', '+1 month')) FROM t;" * 8,
    "window": " SELECT max(s) FROM (SELECT sum(id) OVER (ORDER BY id ROWS 9 PRECEDING) s FROM t);"
    * 7,
    "recurse": " WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM c LIMIT 2500000)"
    " SELECT sum(x) FROM c;",
}


@functools.cache
def built(source: str) -> str:
    Path(_folder.name).chmod(0o755)
    if source.endswith(".java"):
        javac = program("javac", "default-jdk-headless")
        subprocess.run([javac, "-d", _folder.name, HERE / source], check=True)
        return _folder.name
    target = f"{_folder.name}/{Path(source).stem}"
    subprocess.run(["cc", "-O2", "-pthread", "-o", target, HERE / source, "-lm"], check=True)
    return target


def c(plan: str, threads: int = 1) -> Staged:
    return lambda rounds: [built("stages.c"), str(threads), str(rounds), *plan.split()]


def python(plan: str) -> Staged:
    return lambda rounds: [sys.executable, "-P", f"{HERE}/stages.py", str(rounds), *plan.split()]


def node(plan: str) -> Staged:
    script = f"{HERE}/stages.js"
    return lambda rounds: [program("node", "nodejs"), script, str(rounds), *plan.split()]


def perl(plan: str) -> Staged:
    return lambda rounds: [program("perl"), f"{HERE}/stages.pl", str(rounds), *plan.split()]


def java(plan: str) -> Staged:
    def command(rounds: int) -> list[str]:
        classes = built("Stages.java")
        runtime = program("java", "default-jdk-headless")
        return [runtime, "-cp", classes, "Stages", str(rounds), *plan.split()]

    return command


def sqlite(plan: str) -> Staged:
    """Its tid is logged as 0."""
    log = "SELECT printf('stage 0 {} %d000000', (julianday('now') - 2440587.5) * 864e5);"
    setup = (
        "CREATE TABLE t(id INTEGER PRIMARY KEY, name, price); CREATE TABLE u(id, name);"
        " CREATE INDEX i ON u(id); INSERT INTO t"
        " SELECT value, hex(randomblob(20)), value / 7.0 FROM generate_series(1, 100000);"
    )
    stages = [log.format(name) + _QUERIES[name] for name in plan.split()]
    return lambda rounds: [program("sqlite3"), "", setup, *stages * rounds, log.format("end")]


# In each, one stage comes twice a round, with different successors.
# The tracker's constants were chosen on these.
DESIGN = {
    "C": c("shuffle:.4 chase:.6 sort:.5 chase:.3 matrix:.7 input:.4"),
    "Python": python("json:.5 regex:.4 compress:.6 regex:.7 sort:.3 hash:.5"),
    "Python, bytecode alone": python("recurse:.5 count:.4 orbit:.6 count:.7 join:.4"),
    "Node": node("json:.6 recurse:.5 sieve:.6 recurse:.8 trees:.6"),
    "SQLite": sqlite("load like join like format"),
    "C, two threads": c("primes:.4 waves:.6 primes:.3 sort:.5 sleep:.4", threads=2),
}
HELD_OUT = {
    "C": c("primes:.3 checksum:.5 format:.4 checksum:.8 allocate:.5 waves:.4"),
    "Python": python("table:.4 queue:.5 decimal:.3 queue:.7 parse:.6 pickle:.4 diff:.5"),
    "Perl": perl("recurse:.5 sort:.3 regex:.6 sort:.5 count:.4 format:.5"),
    "Node": node("sort:.6 orbit:.5 regex:.6 orbit:.8 count:.6"),
    "Java": java("sort:.5 recurse:.4 regex:.6 recurse:.7 power:.5 tree:.5"),
    "SQLite": sqlite("group json dates json window recurse"),
    "C, two threads": c("format:.5 matrix:.3 allocate:.6 matrix:.5 checksum:.4", threads=2),
}
# The rules for generated code were mended on the Node and Java programs above, and not on these.
HELD_OUT["Node, again"] = node("count:.5 trees:.6 sort:.5 trees:.4 sieve:.6 regex:.5")
HELD_OUT["Java, again"] = java("regex:.7 tree:.8 sort:.5 tree:.6 recurse:.5")
STEADY = {
    "C": c("sort:1"),
    "Python, mixed requests": python("request:1"),
    "Python": python("parse:1"),
    "Node": node("trees:1"),
    "Java": java("tree:1"),
    "SQLite": sqlite("load"),
}
