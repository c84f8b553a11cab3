"""job.py ROUNDS: a batch job that parses, searches, sorts, compresses, and waits for more."""

import json
import random
import re
import sys
import time
import zlib

words = ["".join(random.choices("etaoinshr", k=7)) for _ in range(5000)]
text = json.dumps([{"name": word, "price": random.random()} for word in words])
stages = [
    (0.5, lambda: json.loads(text)),
    (0.4, lambda: re.findall(r"(\w)\w*\1", text[:20_000])),
    (0.3, lambda: sorted(words)),
    (0.6, lambda: zlib.compress(text.encode())),
]

for _ in range(int(sys.argv[1])):
    for seconds, work in stages:
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            work()
    time.sleep(0.7)
