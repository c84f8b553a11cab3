"""What the caps have cost and what was used: the /metrics page, and the summary at exit."""

import time
from collections.abc import Iterator
from pathlib import Path

from phased.govern.governor import Governor
from phased.govern.limits import Limits
from phased.govern.rapl import EnergyCounter
from phased.publish.exposition import Family, single


class Accounting:
    def __init__(self, governor: Governor, limits: Limits, budget: float, sysfs: Path) -> None:
        self.energy = EnergyCounter(sysfs)
        self._governor, self._limits, self._budget = governor, limits, budget
        self._began = time.monotonic()

    def collect(self) -> Iterator[Family]:
        slowdown = self._governor.slowdown()
        lost = {"estimate": slowdown.lost, "low": slowdown.least_lost, "high": slowdown.most_lost}
        yield single("phased_govern_budget_ratio", "The slowdown allowed.", self._budget)
        yield Family(
            "phased_govern_slowdown_ratio",
            "The slowdown measured since the start, and its range.",
            [({"bound": bound}, slowdown.of(seconds)) for bound, seconds in lost.items()],
        )
        yield single(
            "phased_govern_cpu_seconds_total", "The governed threads' CPU time.", slowdown.seconds
        )
        yield Family(
            "phased_govern_lost_seconds_total",
            "The part of it that caps have cost, and its range.",
            [({"bound": bound}, seconds) for bound, seconds in lost.items()],
        )
        capped = self._limits.capped_seconds(time.monotonic())
        yield Family(
            "phased_govern_capped_seconds_total",
            "Time under a cap.",
            [({"policy": name}, seconds) for name, seconds in capped.items()],
        )
        yield single("phased_govern_writes_total", "Limits written.", self._limits.writes)
        if self.energy.joules is not None:  # whole joules: finer ones are a side channel
            joules = int(self.energy.joules)
            yield single("phased_govern_energy_joules_total", "Used by the CPU packages.", joules)

    def summary(self) -> str:
        now, slowdown = time.monotonic(), self._governor.slowdown()
        seconds, capped = now - self._began, self._limits.capped_seconds(now).values()
        parts = [
            f"in {seconds:,.1f} s, policies were capped {sum(capped) / len(capped) / seconds:.0%} "
            f"of the time, with {self._limits.writes:,} writes"
        ]
        if slowdown.seconds:
            parts.append(
                f"measured slowdown {slowdown.of(slowdown.lost):.1%} "
                f"({slowdown.of(slowdown.least_lost):.1%} to {slowdown.of(slowdown.most_lost):.1%})"
                f" over {slowdown.seconds:,.1f} s of CPU time, for a budget of {self._budget:.1%}"
            )
        self.energy.update()
        if (joules := self.energy.joules) is not None:
            parts.append(f"the CPU packages used {joules:,.0f} J, {joules / seconds:,.1f} W")
        return "\n".join(parts)
