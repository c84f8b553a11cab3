"""stages.py ROUNDS NAME:SECONDS... As stages.c, in Python."""

import ast
import csv
import decimal
import difflib
import hashlib
import heapq
import io
import json
import os
import pickle
import random
import re
import sys
import time
import zlib

random.seed(1)
WORDS = ["".join(random.choices("etaoinshr", k=random.randint(3, 9))) for _ in range(4000)]
TEXT = " ".join(WORDS)
ROWS = [{"id": i, "name": word, "price": i / 7} for i, word in enumerate(WORDS[:1000])]


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def count():
    counts = {}
    for word in WORDS:
        counts[word] = counts.get(word, 0) + 1


def orbit():
    x, y = 0.1, 0.2
    for _ in range(10_000):
        x, y = 1.0 - 1.4 * x * x + y, 0.3 * x


def table():
    text = io.StringIO()
    csv.writer(text).writerows(row.values() for row in ROWS)
    list(csv.reader(text.getvalue().splitlines()))


def queue():
    heap = []
    for i, word in enumerate(WORDS):
        heapq.heappush(heap, (len(word), -i))
    while heap:
        heapq.heappop(heap)


def request():
    """Several kinds of work in quick succession, as in a server."""
    for name in random.choices(["json", "regex", "compress", "count", "sort"], k=3):
        for _ in range(random.randint(1, 8)):
            UNITS[name]()


UNITS = {
    "json": lambda: json.loads(json.dumps(ROWS)),
    "regex": lambda: re.findall(r"\b(\w)\w*\1\b", TEXT),
    "compress": lambda: zlib.compress(TEXT.encode()),
    "sort": lambda: sorted(WORDS),
    "hash": lambda: hashlib.sha512(TEXT.encode() * 20),
    "recurse": lambda: fibonacci(20),
    "count": count,
    "orbit": orbit,
    "join": lambda: "".join(f"{i:5} {word.upper()}" for i, word in enumerate(WORDS)),
    "table": table,
    "queue": queue,
    "decimal": lambda: sum(decimal.Decimal(i).sqrt() for i in range(300)),
    "parse": lambda: compile(ast.parse(repr(ROWS[:100])), "rows", "exec"),
    "pickle": lambda: pickle.loads(pickle.dumps(ROWS)),
    "diff": lambda: difflib.SequenceMatcher(None, TEXT[:190], TEXT[100:290]).ratio(),
    "request": request,
}

if __name__ == "__main__":
    plan = [stage.split(":") for stage in sys.argv[2:]]
    units = [0] * len(plan)
    for visit in range(int(sys.argv[1])):
        for stage, (name, seconds) in enumerate(plan):
            print("stage", os.getpid(), name, time.time_ns(), flush=True)
            for _ in range(units[stage]):
                UNITS[name]()
            began = time.thread_time()
            while not visit and time.thread_time() - began < float(seconds):
                UNITS[name]()
                units[stage] += 1
    print("stage", os.getpid(), "end", time.time_ns(), flush=True)
