"""Records a run's memory references with valgrind's lackey tool."""

import fcntl
import gzip
import os
import time
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from tools.corpus.programs import Run
from tools.machines import program

BURSTS = 10
_PIPE = 1 << 20  # bytes


def record(run: Run, scratch: Path, out: Path, references: int = 3_000_000) -> None:
    """Keep `references` in evenly spaced bursts, with twice as many left out in between."""
    burst = references // BURSTS
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, _PIPE)
    valgrind = [program("valgrind"), "-q", "--tool=lackey", "--trace-mem=yes", f"--log-fd={writer}"]
    valgrind.append("--trace-children=yes")  # an unpacked program comes behind a script
    partial = out.with_name(f".{out.name}")
    with run.started(scratch, valgrind, [writer]), gzip.open(partial, "wb", 3) as kept:
        os.close(writer)
        log = chain.from_iterable(_lines(reader))
        for skip in [run.start_up] + [2 * burst] * (BURSTS - 1):
            lines = list(islice(log, skip, skip + burst))
            if len(lines) < burst:
                raise RuntimeError(f"{run.label} ended too early on {run.input}")
            kept.write(b"\n".join(lines) + b"\n")
    os.close(reader)
    partial.rename(out)


def _lines(pipe: int) -> Iterator[list[bytes]]:
    rest = b""
    while block := os.read(pipe, _PIPE):
        *lines, rest = (rest + block).split(b"\n")
        yield lines
        time.sleep(0.01)  # valgrind writes a line at a time; waking for each makes it crawl
