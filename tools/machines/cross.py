"""phased for the arm64 guest: cross-compiled into a wheel, and installed with its dependencies."""

import os
import shlex
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

from tools.machines import debian
from tools.machines.cache import PROJECT, Unavailable, cached, digest, locked
from tools.machines.guest import precompile, python_version

PLATFORMS = ["manylinux2014_aarch64", "manylinux_2_28_aarch64"]


def install(system: Path, destination: Path) -> list[Path]:
    """Layers that add the working tree's phased to `system`; `destination` becomes the last."""
    version = python_version(system)
    site = f"usr/local/lib/python{version}/dist-packages"
    with zipfile.ZipFile(_wheel(version, destination / "tmp")) as wheel:
        wheel.extractall(destination / site)
    script = destination / "usr/local/bin/phased"
    script.parent.mkdir(parents=True)
    script.write_text('#!/bin/sh\nexec python3 -m phased "$@"\n')
    script.chmod(0o755)
    precompile(destination, version)
    return [_dependencies(version, site), destination]


def _wheel(version: str, folder: Path) -> Path:
    libraries = (f"libpython{version}-dev", "libc6", "libc6-dev", "linux-libc-dev")
    root = debian.unpack(*libraries, architecture="arm64", depends=False)
    compiler = shlex.join([debian.program("aarch64-linux-gnu-gcc"), f"--sysroot={root}"])
    environment = os.environ | {
        "CC": compiler,
        "LDSHARED": f"{compiler} -shared",
        "CFLAGS": f"-DNDEBUG -fwrapv -I=/usr/include/python{version}",
        "SETUPTOOLS_EXT_SUFFIX": f".cpython-{version.replace('.', '')}-aarch64-linux-gnu.so",
    }
    steps = ["build", "--build-base=build/arm64", "bdist_wheel", "--plat-name=linux_aarch64"]
    with locked(f"build-{digest(PROJECT)}"):
        command = [sys.executable, "-Wignore", "setup.py", "--quiet", *steps, "--dist-dir", folder]
        subprocess.run(command, cwd=PROJECT, env=environment, check=True)
    return next(folder.glob("*.whl"))


def _dependencies(version: str, site: str) -> Path:
    names = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]

    def fetch(root: Path) -> None:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"]
        pip += ["--only-binary=:all:", f"--python-version={version}", f"--target={root / site}"]
        pip += [f"--platform={platform}" for platform in PLATFORMS]
        if (done := subprocess.run([*pip, *names], capture_output=True, text=True)).returncode:
            raise Unavailable(f"pip could not fetch the arm64 wheels: {done.stderr.strip()}")
        precompile(root, version)

    return cached(f"wheels-arm64-{digest(names, version)}", fetch)
