"""A Debian kernel under QEMU, with no network and no disk, that runs shell commands for a test."""

import base64
import platform
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tools.machines import debian, initramfs
from tools.machines.cache import Unavailable, cached, locked
from tools.machines.server import Server

NATIVE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
BOARDS = {  # emulator, its options, console
    "arm64": ("qemu-system-aarch64", ["-M", "virt", "-cpu", "cortex-a57"], "ttyAMA0"),
    "amd64": ("qemu-system-x86_64", ["-M", "q35", "-cpu", "Nehalem", "-vga", "none"], "ttyS0"),
}
OVERLAY = Path(__file__).with_name("overlay")
REPLY = re.compile(r"^reply (\d+) (\S*) end\r?$", re.MULTILINE)


class Guest(Server):
    """Its files are those of `layers`, later over earlier; the first comes from `system`.

    With `shift`, the CPU retires one instruction every 2**shift cycles, and on arm64 its PMU counts
    both. A busy guest's time then passes with its instructions, whatever the load on the host.
    """

    def __init__(
        self,
        architecture: str,
        layers: Sequence[Path],
        *,
        cpus: int = 1,
        shift: int | None = None,
        systemd: bool = False,
    ) -> None:
        if architecture not in BOARDS:
            raise Unavailable(f"no guest is defined for {architecture}")
        emulator, board, console = BOARDS[architecture]
        # The kernel hands init the words that it does not know.
        words = f"console={console} quiet panic=-1 nokaslr mitigations=off cryptomgr.notests"
        self._command = [
            *(debian.program(emulator), "-accel", "tcg", *board, "-smp", str(cpus), "-m", "2G"),
            *(["-icount", f"shift={shift}"] if shift is not None else []),
            *("-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"),
            *("-kernel", str(kernel(architecture))),
            *("-append", f"{words} manager={'systemd' if systemd else 'none'}"),
        ]
        super().__init__(stdin=subprocess.PIPE, bufsize=0)
        with (self.folder / "initramfs").open("wb") as archive:
            for layer in (*layers, OVERLAY):
                initramfs.append(archive, layer)

    def command(self) -> list[str | Path]:
        return [*self._command, "-initrd", self.folder / "initramfs"]

    def ready(self) -> bool:
        return "listening for commands" in self.stdout

    def start(self, wait: bool = True) -> "Guest":
        super().start(wait=False)
        if wait:
            self.until(self.ready, "the guest to boot", timeout=180)
        return self

    @property
    def log(self) -> str:
        return self.stderr + REPLY.sub("", self.stdout)

    def attempt(self, script: str, timeout: float = 200) -> tuple[int, str]:
        """The status and output of `sh -e`, run on `script` as root."""
        assert self.process.stdin
        known = len(REPLY.findall(self.stdout))
        self.process.stdin.write(base64.b64encode(script.encode()) + b"\n")
        [(status, output)] = self.until(lambda: REPLY.findall(self.stdout)[known:], script, timeout)
        return int(status), base64.b64decode(output).decode(errors="replace")

    def run(self, script: str, timeout: float = 200) -> str:
        """The output of a script that must succeed."""
        status, output = self.attempt(script, timeout)
        if status:
            raise ChildProcessError(f"status {status} from: {script}\n{output}")
        return output


def system(architecture: str, *packages: str) -> Path:
    """A root file system with BusyBox, Debian's Python and `packages`."""
    root = debian.unpack("python3", "busybox", "libstdc++6", *packages, architecture=architecture)
    with locked(root.name):
        precompile(root, python_version(root))
    return root


def python_version(system: Path) -> str:
    return (system / "usr/bin/python3").readlink().name.removeprefix("python")


def precompile(root: Path, version: str) -> None:
    """Write the missing bytecode here, in a fraction of the time that the guest would take."""
    own = version == "{}.{}".format(*sys.version_info)
    python = sys.executable if own else debian.program(f"python{version}")
    modules = root.glob(f"usr/**/lib/python{version}")
    options = ["-q", "-j0", "-x", "/tests?/"]
    folders = [path.relative_to(root) for path in modules]
    subprocess.run([python, "-m", "compileall", *options, *folders], cwd=root, check=True)


def kernel(architecture: str) -> Path:
    """Debian's stock kernel for cloud machines, in which perf_event_paranoid starts at 3."""

    def fetch(folder: Path) -> None:
        newest = f"linux-image-cloud-{architecture}"
        depends = debian.apt("apt-cache", "depends", newest, architecture=architecture)
        if not (image := re.search(r"Depends: (linux-image-\S+)", depends)):
            raise Unavailable(f"this machine's package sources have no {newest}")
        root = debian.unpack(image[1], architecture=architecture, depends=False)
        (folder / "vmlinuz").hardlink_to(next(root.glob("boot/vmlinuz-*")))

    return cached(f"kernel-{architecture}", fetch) / "vmlinuz"
