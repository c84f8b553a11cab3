"""Made-up programs' traces, and real programs that keep a CPU busy."""

import json
import os
import subprocess
import sys

import numpy as np

WINDOW = 12_000  # references
BASH_LOOP = ["bash", "-c", "while :; do :; done"]
PERL_LOOP = ["perl", "-e", "$x++ while 1"]


def trace(program, seed=0, windows=4):
    """`scan` walks an array beside a stack, `hash` jumps about a heap, `loop` cycles 24 pages."""
    rng, n = np.random.default_rng(seed), windows * WINDOW
    steps = np.arange(n)
    stack = 0x7FFC_0000_0000 + 8 * rng.integers(0, 16, n)
    heap = 0x5500_0000_0000 + (int(rng.integers(1 << 20)) << 12)
    offsets = {
        "scan": 4 * steps,
        "hash": 16 * rng.integers(0, 100 * 256, n),
        "loop": steps // 3 % 24 * 4096 + steps % 3,
    }[program]
    return np.where(rng.random(n) < 0.3, stack, heap + offsets).astype(np.uint64)


def write(path, addresses):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{address:x}\n" for address in addresses.tolist()))
    return path


class Phased:
    """`phased workload ...` with a directory of models."""

    def __init__(self, models):
        self.models = models

    def command(self, *arguments):
        return [sys.executable, "-m", "phased", "workload", *map(str, arguments)]

    def run(self, *arguments, prefix=(), **options):
        return subprocess.run(
            [*prefix, *self.command(*arguments)],
            env=os.environ | {"PHASED_MODELS": str(self.models)},
            capture_output=True,
            text=True,
            **options,
        )

    def __call__(self, *arguments, **options):
        done = self.run(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def json(self, command, *arguments):
        return json.loads(self(command, "--json", *arguments))

    def refuses(self, *arguments, **options):
        """The message, after checking that it is one and that the models are untouched."""
        before = self.files()
        done = self.run(*arguments, **options)
        assert done.returncode == 1
        assert done.stderr.startswith("phased: ")
        assert self.files() == before
        return done.stderr

    def files(self):
        return {path.name: path.read_bytes() for path in self.models.glob("*")}


def start(cleanup, command, **options):
    """A process that is killed when the test ends."""
    process = cleanup.enter_context(subprocess.Popen(command, **options))
    cleanup.callback(process.kill)
    return process


def code_samples(blocks, windows, seed=0, size=900):
    """Live windows, spread evenly over these KiB of a file with `size` pages of code."""
    rng, shape = np.random.default_rng(seed), (windows, 3, 120)
    offsets = 1024 * rng.choice(blocks, shape) + rng.integers(0, 1024, shape)
    return ((size << 32) + offsets).astype(np.uint64)
