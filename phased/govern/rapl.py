"""The energy that the CPU packages have used, from RAPL's counters in sysfs."""

import contextlib
from pathlib import Path


class EnergyCounter:
    """Call `update` more often than a counter wraps, which takes minutes."""

    def __init__(self, sysfs: Path) -> None:
        self._readings: dict[Path, tuple[int, int]] = {}  # microjoules: the last, and the range
        # Other zones lie inside a package, or around it. Only root may read a counter.
        for zone in sysfs.glob("class/powercap/intel-rapl:*"):
            with contextlib.suppress(OSError, ValueError):
                if (zone / "name").read_text().startswith("package"):
                    wrap = int((zone / "max_energy_range_uj").read_text())
                    self._readings[zone] = _read(zone), max(wrap, 1)
        self.joules: float | None = 0.0 if self._readings else None

    def update(self) -> None:
        for zone, (before, wrap) in self._readings.items():
            with contextlib.suppress(OSError, ValueError):  # while the package is offline
                now = _read(zone)
                self.joules = (self.joules or 0) + (now - before) % wrap / 1e6
                self._readings[zone] = now, wrap


def _read(zone: Path) -> int:
    return int((zone / "energy_uj").read_text())
