"""Debian's programs without root: fetched from the machine's own mirror, unpacked, not installed.

No maintainer script runs, so no service starts and no user is added.
"""

import functools
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from tools.machines.cache import CACHE, Unavailable, cached, digest, locked

# Programs whose package has another name.
PACKAGES = {
    "aarch64-linux-gnu-gcc": "gcc-aarch64-linux-gnu",
    "mosquitto_passwd": "mosquitto",
    "mosquitto_pub": "mosquitto-clients",
    "mosquitto_sub": "mosquitto-clients",
    "perf": "linux-perf",
    "promtool": "prometheus",
    "qemu-system-aarch64": "qemu-system-arm",
    "qemu-system-x86_64": "qemu-system-x86",
    "systemd-analyze": "systemd",
}
FOLDERS = ["usr/bin", "usr/sbin", "usr/games", "bin", "sbin"]
LISTS_LAST = 24 * 3600  # seconds; mirrors drop the versions that old lists name


@functools.cache
def program(name: str, package: str | None = None) -> str:
    """The path of a program: the machine's own, or else the one in Debian's `package`.

    One that needs unpacked libraries comes as a script that points to them and then execs it.
    """
    if found := shutil.which(name) or _find(name, Path("/")):
        return found
    package = package or PACKAGES.get(name, name)
    root = unpack(package)
    if not (found := _find(name, root)):
        raise Unavailable(f"the package {package} has no program named {name}")
    if not (settings := environment(root)):
        return found

    def write(folder: Path) -> None:
        exports = shlex.join(f"{key}={value}" for key, value in settings.items())
        (folder / name).write_text(f'#!/bin/sh\nexport {exports}\nexec {shlex.quote(found)} "$@"\n')
        (folder / name).chmod(0o755)

    return str(cached(f"run-{name}-{digest(found)}", write) / name)


def environment(root: Path) -> dict[str, str]:
    """The variables with which the programs unpacked in `root` find their own parts."""
    folders = [*root.glob("usr/lib/*-linux-gnu"), *root.glob("lib/*-linux-gnu"), root / "usr/lib"]
    libraries = [str(folder) for folder in folders if any(folder.glob("*.so*"))]
    settings = {"LD_LIBRARY_PATH": ":".join(libraries)} if libraries else {}
    if (valgrind := root / "usr/libexec/valgrind").exists():
        settings["VALGRIND_LIB"] = str(valgrind)
    return settings


def unpack(*packages: str, architecture: str | None = None, depends: bool = True) -> Path:
    """A folder with the files of `packages`, and of what they depend on that this machine lacks.

    With an `architecture`, nothing of this machine counts: the folder is a whole root file system.
    """

    def fill(root: Path) -> None:
        with tempfile.TemporaryDirectory(dir=CACHE) as archives:
            fetch = ["install", "--download-only", "--reinstall"] if depends else ["download"]
            apt("apt-get", *fetch, *packages, architecture=architecture, archives=Path(archives))
            for archive in sorted(Path(archives).glob("*.deb")):
                subprocess.run(["dpkg-deb", "--extract", archive, root], check=True)

    return cached(f"{packages[0]}-{digest(packages, architecture, depends)}", fill)


def apt(tool: str, *arguments: str, architecture: str | None, archives: Path | None = None) -> str:
    """Run `apt-get` or `apt-cache` on private lists, refreshed if need be; return its output."""
    if not shutil.which(tool):
        raise Unavailable(f"no {tool} here with which to fetch {arguments[-1]}")
    state = CACHE / f"apt-{architecture or 'native'}"
    with locked(state.name):
        settings, stamp = _configure(state, architecture), state / "updated"
        if not stamp.exists() or time.time() - stamp.stat().st_mtime > LISTS_LAST:
            _run(["apt-get", "-c", settings, "update"], state)
            if any((state / "lists").glob("*Packages*")):  # offline, it only warns
                stamp.touch()
        place = archives or state
        (place / "partial").mkdir(exist_ok=True)
        return _run(
            [tool, "-c", settings, "-o", f"Dir::Cache::archives={place}", *arguments], place
        )


def _configure(state: Path, architecture: str | None) -> str:
    """Sources, keys and proxies stay the machine's; its hooks, which change the machine, go."""
    (state / "lists/partial").mkdir(parents=True, exist_ok=True)
    lines = [
        *(
            f"#clear APT::Update::{h};"
            for h in ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success")
        ),
        f'Dir::State "{state}"; Dir::State::lists "{state}/lists"; Dir::Cache "{state}";',
        'Debug::NoLocking "true"; Acquire::Languages "none"; Acquire::Retries "3";',
        'APT::Get::Assume-Yes "true"; APT::Install-Recommends "false";',
    ]
    if architecture:
        (state / "status").touch()
        lines += [
            f'Dir::State::status "{state}/status"; APT::Architecture "{architecture}";',
            "#clear APT::Architectures;",
            f'APT::Architectures {{ "{architecture}"; }};',
        ]
    (state / "apt.conf").write_text("\n".join(lines) + "\n")
    return str(state / "apt.conf")


def _run(command: list[str], folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"{command[0]} failed on {command[-1]}: {done.stderr.strip()}")
    return done.stdout


def _find(name: str, root: Path) -> str | None:
    return shutil.which(name, path=os.pathsep.join(str(root / folder) for folder in FOLDERS))
