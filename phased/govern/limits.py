"""Capping cpufreq policies, in such a way that the administrator's limits always come back."""

import logging
import math
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from phased import cpufreq
from phased.errors import PhasedError
from phased.govern.inotify import Writes
from phased.govern.outlook import ANY_CPU
from phased.govern.policy import choose
from phased.govern.saved import Saved, still_capped

log = logging.getLogger(__name__)

# Seconds.
SETTLE = 0.2  # for someone else's write to show in a read
REVIEW = 1.0  # between looks at a policy, and between attempts after a failed write
_REVIEWS_AT_ONCE = 16  # each takes 0.2 ms, during which forecasts wait


@dataclass(eq=False)
class _Limit:
    """What we know of one policy, and have done to it."""

    path: Path
    policy: cpufreq.Policy | None = None  # None means hands off, until the next review
    original: int = 0  # the administrator's limit; 0 if unknown
    steps: list[int] = field(default_factory=list)  # what may be chosen: caps, then `original`
    cap: int = 0  # what the file may hold in place of `original`, which is then saved; or 0
    review_at: float = -math.inf
    failing: bool = False


class Limits:
    """Prints its decisions and writes nothing if `saved` is None. `now` is monotonic seconds."""

    def __init__(self, sysfs: Path, budget: float, saved: Saved | None, now: float) -> None:
        self._sysfs, self._budget, self._saved = sysfs.absolute(), budget, saved
        # What a killed controller left on an offline policy is ours to restore.
        left = saved.restore() if saved else {}
        self._limits = {p: _Limit(p, original=k, cap=k, failing=True) for p, k in left.items()}
        self._by_cpu: dict[int, _Limit] = {}
        self._search_at = -math.inf
        self._check_access()
        self._writes = Writes()
        self.review(now, len(cpufreq.find(sysfs)))

    def __len__(self) -> int:
        return len(self._limits)

    def speed(self, cpu: int) -> float:
        """The limit in force on a CPU, as a share of its top frequency."""
        limit = self._by_cpu.get(cpu)
        if not limit or not limit.policy:
            return 1
        return min(((self._saved and limit.cap) or limit.original) / limit.policy.top, 1)

    def follow(self, stalls: Mapping[int, float], now: float) -> None:
        """Cap each policy for the least stall on its CPUs. Without one, it gets its original."""
        least: dict[_Limit, float] = {}
        for cpu, stall in stalls.items():
            if (limit := self._by_cpu.get(cpu)) and stall < least.get(limit, math.inf):
                least[limit] = stall
        anywhere = stalls.get(ANY_CPU, math.inf)
        for limit in self._limits.values():
            if limit.policy and limit in least:
                stall = min(least[limit], anywhere)
                khz = int(choose(limit.steps, limit.policy.top, stall, self._budget))
                self._set(limit, khz, now, f"stall {stall:.0%}")
            elif limit.cap and not limit.failing:  # which is for `review` to retry
                self._set(limit, limit.original, now, "no forecast")

    def review(self, now: float, most: int = _REVIEWS_AT_ONCE) -> None:
        """Call often: it catches up with hotplug, other writers and failed writes."""
        self._notice_writes(now)
        if now >= self._search_at:
            self._search_at = now + REVIEW
            for path in cpufreq.find(self._sysfs):
                self._limits.setdefault(path, _Limit(path))
        due = [limit for limit in self._limits.values() if now >= limit.review_at]
        for limit in sorted(due, key=lambda limit: limit.review_at)[:most]:
            self._review(limit, now)

    def release(self, now: float) -> None:
        for limit in self._limits.values():
            self._release(limit, now)

    def close(self, now: float) -> None:
        self.release(now)
        self._writes.close()
        if stuck := [limit.path for limit in self._limits.values() if limit.cap]:
            raise still_capped(stuck)

    def _check_access(self) -> None:
        folder = cpufreq.folder(self._sysfs)
        if not (paths := cpufreq.find(self._sysfs)):
            raise PhasedError(
                f"there is no cpufreq policy in {folder}: no driver controls this machine's "
                "frequency, as in most virtual machines.\n`phased govern simulate` needs none."
            )
        file = paths[0] / cpufreq.LIMIT
        if self._saved and file.exists() and not os.access(file, os.W_OK):
            raise PhasedError(f"cannot write to {folder}. Run as root, or leave out --apply.")

    def _review(self, limit: _Limit, now: float) -> None:
        if not limit.policy:
            self._release(limit, now)
            if limit.review_at > now:
                return  # the write failed again, or someone else has written
        limit.review_at = now + REVIEW
        limit.policy = cpufreq.describe(limit.path) if self._writes.watch(limit.path) else None
        if not limit.policy:
            self._release(limit, now)
            return
        # With no write, a lower reading is our own cap or a thermal limit, and neither is to last.
        if limit.policy.limit > limit.original:
            limit.original = limit.policy.limit
        limit.steps = [*(khz for khz in limit.policy.steps if khz < limit.original), limit.original]
        self._by_cpu.update(dict.fromkeys(limit.policy.cpus, limit))

    def _release(self, limit: _Limit, now: float) -> None:
        if limit.cap:
            self._set(limit, limit.original, now, "restored")

    def _set(self, limit: _Limit, khz: int, now: float, why: str) -> None:
        cap = khz if khz < limit.original else 0
        if cap == limit.cap:
            return
        if not self._saved:
            limit.cap = cap
            clock = time.strftime("%T") + f"{time.time() % 1:.3f}"[1:]
            print(f"{clock}  {limit.path.name:<9} {khz // 1000:>5} MHz  {why}", flush=True)
            return
        try:
            self._write(limit, khz, self._saved, now)
        except OSError as error:
            if not limit.failing:
                file = error.filename or limit.path / cpufreq.LIMIT
                log.warning("cannot write %s: %s; retrying", file, error.strerror)
            limit.failing, limit.policy, limit.review_at = True, None, now + REVIEW
            if cap:
                self._release(limit, now)

    def _write(self, limit: _Limit, khz: int, saved: Saved, now: float) -> None:
        if not limit.cap:
            saved.put(limit.path, limit.original)
            limit.cap = khz
        self._notice_writes(now)  # as late as can be
        if not limit.cap:
            return
        try:
            cpufreq.set_limit(limit.path, khz)
        finally:
            self._notice_writes(now, ours=limit.path)
        limit.failing = False
        if limit.cap and khz < limit.original:
            limit.cap = khz
        else:
            limit.cap = 0
            saved.drop(limit.path)

    def _notice_writes(self, now: float, ours: Path | None = None) -> None:
        for (path, name), writers in self._writes.drain().items():
            limit = self._limits[path]
            if name == cpufreq.LIMIT and (path != ours or writers > 1):
                if limit.original:
                    log.info("%s: someone else set the limit; staying within it", path.name)
                limit.original = limit.cap = 0
                if self._saved:
                    self._saved.drop(path)
            elif name != cpufreq.FLOOR:  # which reads no higher than our cap, so that must go
                continue
            limit.policy, limit.review_at = None, now + SETTLE
