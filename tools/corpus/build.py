"""Builds what the corpus lacks: traces/LABEL/INPUT.lackey.gz and live/LABEL-INPUT-TAKE.npy."""

from contextlib import closing
from pathlib import Path

import numpy as np

from phased.workload.offline.follow import follow_process
from tools.corpus import tracer
from tools.corpus.programs import Run

_START_UP, _SAMPLES = 60, 2880  # samples that are passed over, and kept


def trace(run: Run, folder: Path, references: int = 3_000_000) -> Path:
    path = folder / "traces" / run.label / f"{run.input}.lackey.gz"
    if not path.exists():
        tracer.record(run, _made(folder / "scratch"), _made(path.parent) / path.name, references)
    return path


def samples(run: Run, folder: Path, take: int = 0) -> Path:
    """Code addresses, sampled as `phased workload learn --pid` does. Each take is a new process."""
    path = _made(folder / "live") / f"{run.label}-{run.input}-{take}.npy"
    if not path.exists():
        found = np.empty(0, np.uint64)
        while len(found) < _SAMPLES:  # a program that ends early runs again
            start_up = _START_UP
            with (
                run.started(_made(folder / "scratch")) as process,
                closing(follow_process(process.pid)) as stream,
            ):
                for block in stream:
                    found = np.concatenate([found, block[start_up:]])
                    start_up = max(0, start_up - len(block))
                    if len(found) >= _SAMPLES:
                        break
            if start_up:
                raise RuntimeError(f"{run.label} ended too early on {run.input}")
        np.save(path, found)
    return path


def _made(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder
