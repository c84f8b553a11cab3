"""Builds what is missing of the corpus: traces/LABEL/INPUT.lackey.gz and live/LABEL-INPUT.npy."""

import time
from contextlib import closing
from pathlib import Path

import numpy as np

from phased.workload.offline.follow import follow_process
from tools.corpus import lackey
from tools.corpus.programs import Run

_SETTLE = 0.2  # seconds of start-up that are not sampled


def trace(run: Run, folder: Path, references: int = 3_000_000) -> Path:
    path = folder / "traces" / run.label / f"{run.input}.lackey.gz"
    if not path.exists():
        lackey.record(run, _made(folder / "scratch"), _made(path.parent) / path.name, references)
    return path


def samples(run: Run, folder: Path, count: int = 6000) -> Path:
    """Code addresses, sampled as `phased workload learn --pid` does."""
    path = _made(folder / "live") / f"{run.label}-{run.input}.npy"
    if not path.exists():
        found = np.empty(0, np.uint64)
        with run.started(_made(folder / "scratch")) as process:
            time.sleep(_SETTLE)
            with closing(follow_process(process.pid)) as stream:
                for block in stream:
                    if len(found := np.concatenate([found, block])) >= count:
                        break
        if len(found) < count:
            raise RuntimeError(f"{run.label} ended too early on {run.input}")
        np.save(path, found)
    return path


def _made(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder
