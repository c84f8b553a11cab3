"""Whatever the bytes, a file is scored and replayed, or refused with a message."""

import contextlib
import gzip
import json
import os
import random
import struct

import pytest

from phased.errors import PhasedError
from phased.evaluation.report import evaluate_files
from phased.evaluation.scoring import Scoring
from phased.sources.replay import Replay
from phased.traces import frames
from tests.traces.test_other_tools import LIKWID, pcm, script
from tests.traces.test_perfstat import KEYS, LOCALES, make
from tests.traces.test_recording import VERSION_1
from tests.traces.test_sheet import CLEAN

# An index out of bounds in a compiled function that cannot raise is reported as a warning.
pytestmark = pytest.mark.filterwarnings("error")

ROUNDS = int(os.environ.get("PHASED_FUZZ_ROUNDS", "500"))
SCRAPS = [
    *(bytes([c]) for c in b'\0\n\r\t ",;.-#<>{}:/e09\xc2\xe2\xff'),
    *(
        b"9" * 30,
        b"1e308",
        b"1e-320",
        b"-1",
        b"null",
        b"cycles",
        b"cpu,",
        b"0.000000000",
        b"[" * 2000,
    ),
]


def mutate(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5, 20])):
        at = rng.randrange(len(content) + 1)
        other = rng.randrange(len(content) + 1)
        new = rng.choice([b"", rng.choice(SCRAPS), rng.randbytes(1), content[other : other + 30]])
        content[at : at + rng.choice([0, 1, 1, len(new), 12, 200])] = new
    return bytes(content)


def text(rng):
    if rng.random() < 0.3:
        sheet = rng.choice([CLEAN, "tid,comm," + CLEAN.rstrip().replace("\n", "\n5,a,")])
        return mutate(sheet.replace(",", rng.choice(",; \t")).encode(), rng)
    form = rng.choice(["table", "json", ",", ";", " "])
    lines, _ = make(form, rng.choice(list(LOCALES)), rng.choice(list(KEYS)), rng.choice([1, 3]))
    return mutate("".join(lines).encode(), rng)


def other_tools(rng):
    counters = {(cpu, -1, event): (30, 50) for cpu in (0, 1) for event in ("r08", "r11")}
    forms = [LIKWID, script(counters), pcm(["System", "Core0"]), pcm(["Core0", "Core1"], ";", True)]
    return mutate(rng.choice(forms).encode(), rng)


def recording(rng):
    """Mutated under valid checksums, or nothing would get past them."""
    magic, _, rest = VERSION_1.read_bytes().partition(b"\n")
    content = magic + b"\n"
    while rest:
        end = 12 + struct.unpack_from("<I", rest)[0]
        payload, rest = rest[12:end], rest[end:]
        if rng.random() < 0.2:
            payload = mutate(payload, rng)
        elif rng.random() < 0.5:
            at = rng.randrange(len(payload))
            payload = payload[:at] + bytes([rng.choice(b"0129\x7f\xff")]) + payload[at + 1 :]
        content += frames._frame(payload)
    return content


def packed(rng):
    return mutate(gzip.compress(rng.choice([CLEAN.encode(), VERSION_1.read_bytes()]), mtime=0), rng)


@pytest.mark.parametrize("generate", [text, other_tools, recording, packed])
def test_no_crash_and_no_hang(tmp_path, generate):
    path = tmp_path / "trace"
    accepted = 0
    for seed in range(ROUNDS):
        path.unlink(missing_ok=True)
        path.write_bytes(generate(random.Random(seed)))
        with contextlib.suppress(PhasedError):
            report = evaluate_files([str(path)], Scoring())
            json.loads(report.json(), parse_constant=lambda word: pytest.fail(f"{word} in JSON"))
            accepted += 1
        with contextlib.suppress(PhasedError), contextlib.closing(Replay(path, 0)) as replay:
            while not replay.finished:
                replay.poll()
                assert set(replay.batch.slot[: replay.batch.size]) <= replay.batch.threads.keys()
    assert 0 < accepted < ROUNDS
