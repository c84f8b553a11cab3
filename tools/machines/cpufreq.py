"""A cpufreq tree in a folder, and `phased govern run` as a child process that works on it."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tools.machines.server import Server

TABLE = (3_000_000, 2_700_000, 2_400_000, 2_100_000, 1_800_000, 1_500_000, 800_000)  # kHz


class Policy:
    """Laid out as in the kernel's admin-guide/pm/cpufreq. Without a `table`, as intel_pstate."""

    def __init__(
        self,
        sysfs: Path,
        cpus: Sequence[int],
        table: Sequence[int] = TABLE,
        top: int = TABLE[0],
        siblings: str = "",
        **files: object,
    ) -> None:
        root = sysfs / "devices/system/cpu"
        self.path = root / f"cpufreq/policy{cpus[0]}"
        self.file = self.path / "scaling_max_freq"
        self._hidden = self.path / ".limit"
        self._cpus = " ".join(map(str, cpus))
        contents = {
            "affected_cpus": self._cpus,
            "related_cpus": self._cpus,
            "cpuinfo_min_freq": TABLE[-1],
            "cpuinfo_max_freq": top,
            "scaling_min_freq": TABLE[-1],
            "scaling_max_freq": top,
            "scaling_driver": "acpi-cpufreq" if table else "intel_pstate",
            "scaling_governor": "schedutil" if table else "powersave",
        }
        if table:
            contents["scaling_available_frequencies"] = "".join(f"{khz} " for khz in table)
        self.path.mkdir(parents=True)
        for name, value in (contents | files).items():
            self.write(name, value)
        for cpu in cpus:
            (root / f"cpu{cpu}/topology").mkdir(parents=True)
            (root / f"cpu{cpu}/topology/thread_siblings_list").write_text(f"{siblings or cpu}\n")
            (root / f"cpu{cpu}/cpufreq").symlink_to(f"../cpufreq/{self.path.name}")

    @property
    def limit(self) -> int:
        return int((self._hidden if self._hidden.exists() else self.file).read_text())

    def write(self, name: str, value: object) -> None:
        (self.path / name).write_text(f"{value}\n")

    def jam(self) -> None:
        """Make the limit unreadable and unwritable, for root too. It keeps its value."""
        self._hidden.hardlink_to(self.file)
        self.file.unlink()

    def unjam(self) -> None:
        self.file.hardlink_to(self._hidden)
        self._hidden.unlink()

    def go_offline(self) -> None:
        self.write("affected_cpus", "")
        self.jam()  # the kernel answers EBUSY

    def come_online(self) -> None:
        self.unjam()
        self.write("affected_cpus", self._cpus)


class Controller(Server):
    """`phased govern run ARGUMENTS` on `sysfs`, untouched by the machine's own settings."""

    def __init__(
        self,
        sysfs: Path,
        run_dir: Path,
        *arguments: object,
        env: Mapping[str, str] | None = None,
        **popen: Any,
    ) -> None:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PHASED_")}
        super().__init__(env={**inherited, **(env or {})}, **popen)
        (self.folder / "phased.toml").touch()
        own = ["--config", self.folder / "phased.toml", "--sysfs", sysfs, "--run-dir", run_dir]
        self._arguments = [*own, "--listen", self.port, *arguments]

    def command(self) -> list[str]:
        return [sys.executable, "-m", "phased", "govern", "run", *map(str, self._arguments)]

    def ready(self) -> bool:
        return "slowdown of at most" in self.stderr
