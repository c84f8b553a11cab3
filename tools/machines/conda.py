"""Programs that Debian has only in too old a version, from conda-forge, with micromamba."""

import os
import shutil
import subprocess
from pathlib import Path

from tools.machines.cache import Unavailable, cached, digest


def install(package: str) -> Path:
    """The prefix that holds it. That has been moved since, so paths inside its files are wrong."""

    def fill(folder: Path) -> None:
        if not shutil.which("micromamba"):
            raise Unavailable(f"no micromamba here with which to fetch {package}")
        private = {"MAMBA_ROOT_PREFIX": str(folder / "mamba"), "MAMBA_REGISTER_ENVS": "false"}
        command = ["micromamba", "create", "-qy", "--override-channels", "-c", "conda-forge"]
        done = subprocess.run(
            [*command, "-p", folder / "prefix", package],
            env=os.environ | private,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise Unavailable(f"micromamba failed on {package}: {done.stderr.strip()}")
        shutil.rmtree(folder / "mamba", ignore_errors=True)

    return cached(f"conda-{digest(package)}", fill) / "prefix"
