"""Capping cpufreq policies, in such a way that the administrator's limits always come back."""

import logging
import math
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from phased.errors import PhasedError
from phased.govern.governor import Cap, Domain
from phased.govern.inotify import WriteWatcher
from phased.govern.policy import at_least
from phased.govern.saved import SavedLimits, still_capped
from phased.system import cpufreq

log = logging.getLogger(__name__)

# Seconds.
SETTLE = 0.2  # for someone else's write to show in a read
REVIEW = 1.0  # between looks at a policy, and between attempts after a failed write
_REVIEWS_AT_ONCE = 16  # each takes 0.2 ms, during which forecasts wait


@dataclass(eq=False)
class _Limit:
    """What we know of one policy, and have done to it."""

    path: Path
    policy: cpufreq.CpufreqPolicy | None = None  # None means hands off, until the next review
    original: int = 0  # the limit without us; 0 if unknown
    request: int = 0  # what is written to restore it
    domain: Domain | None = None
    steps: list[int] = field(default_factory=list)  # what may be chosen: caps, then `original`
    cap: int = 0  # what the file may hold in place of `original`, which is then saved; or 0
    review_at: float = -math.inf
    failing: bool = False
    hidden: bool = False  # whether heat or firmware keeps the original from being known
    seconds: float = 0  # under caps, up to `since`
    since: float = 0

    def capped(self, now: float) -> float:
        return self.seconds + (now - self.since if self.cap else 0)

    def set_cap(self, khz: int, now: float) -> None:
        self.seconds, self.since, self.cap = self.capped(now), now, khz


class Limits:
    """Prints its decisions and writes nothing if `saved` is None. `now` is monotonic seconds."""

    def __init__(self, sysfs: Path, saved: SavedLimits | None, now: float) -> None:
        self._sysfs, self._saved = sysfs.absolute(), saved
        self.domains: dict[int, Domain] = {}  # by CPU
        self.writes = 0
        # What a killed controller left on an offline policy is ours to restore.
        left = saved.restore() if saved else {}
        self._limits = {
            path: _Limit(path, None, khz, khz, cap=khz, failing=True, since=now)
            for path, khz in left.items()
        }
        self._regroup = False
        self._search_at = -math.inf
        self._check_access()
        self._writes = WriteWatcher()
        self.review(now, len(cpufreq.find(sysfs)))

    def __len__(self) -> int:
        return len(self._limits)

    def capped_seconds(self, now: float) -> dict[str, float]:
        """By policy."""
        return {path.name: limit.capped(now) for path, limit in self._limits.items()}

    def follow(self, caps: Mapping[Domain, Cap], now: float) -> None:
        """A policy that is in none of these domains gets its original limit."""
        for limit in self._limits.values():
            if limit.policy and limit.domain and (cap := caps.get(limit.domain)):
                if cap.khz != limit.cap:
                    why = f"stall {cap.stall:.0%}" if cap.stall >= 0 else "no stall assumed"
                    self._set(limit, int(at_least(limit.steps, cap.khz)), now, why)
            elif limit.cap and not limit.failing:  # which is for `review` to retry
                self._set(limit, limit.original, now, "no cap")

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
        if self._regroup:
            self._group()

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
                "frequency, as in most virtual machines.",
                "`phased govern simulate` needs none.",
            )
        file = paths[0] / cpufreq.LIMIT
        if self._saved and file.exists() and not os.access(file, os.W_OK):
            raise PhasedError(f"cannot write to {folder}.", "Run as root, or leave out --apply.")

    def _review(self, limit: _Limit, now: float) -> None:
        if not limit.policy:
            self._release(limit, now)
            if limit.review_at > now:
                return  # the write failed again, or someone else has written
        limit.review_at = now + REVIEW
        before = limit.policy, limit.steps
        limit.policy = cpufreq.describe(limit.path) if self._writes.watch(limit.path) else None
        if not limit.policy:
            self._release(limit, now)
            return
        # With no write, a lower reading is our own cap or a thermal limit, and neither is to last.
        if limit.policy.limit > limit.original and not self._adopt(limit, limit.policy):
            limit.policy = None
            return
        limit.steps = [*(khz for khz in limit.policy.steps if khz < limit.original), limit.original]
        if not before[0] or (before[0].cpus, before[1]) != (limit.policy.cpus, limit.steps):
            self._regroup = True

    def _adopt(self, limit: _Limit, policy: cpufreq.CpufreqPolicy) -> bool:
        """Take the present limit for the original. Returns whether it can be put back."""
        if limit.original:  # and something that held it down has gone
            limit.original, limit.request = policy.limit, max(limit.request, policy.limit)
            return True
        request = cpufreq.request_behind(self._sysfs, limit.path, policy)
        if request is None and not limit.hidden:
            log.info(
                "%s: heat, firmware or turbo's switch hides its own limit, so it is left alone",
                limit.path.name,
            )
        limit.hidden = request is None
        if request:
            limit.original, limit.request = policy.limit, request
        return not limit.hidden

    def _group(self) -> None:
        """Policies whose CPUs share a core are one domain, in which the fastest policy leads."""
        groups: dict[int, tuple[frozenset[int], list[_Limit]]] = {}  # by CPU
        for limit in self._limits.values():
            if policy := limit.policy:
                cpus = policy.cpus.union(*(cpufreq.siblings(self._sysfs, c) for c in policy.cpus))
                joined = [groups[cpu] for cpu in cpus if cpu in groups]
                cpus = cpus.union(*(others for others, _ in joined))
                members = [*{one for _, some in joined for one in some}, limit]
                groups.update(dict.fromkeys(cpus, (cpus, members)))
        self.domains.clear()
        for cpu, (cpus, members) in groups.items():
            lead = max(members, key=lambda one: one.original)
            latency = max(one.policy.latency for one in members if one.policy)
            self.domains[cpu] = Domain(cpus, lead.original, tuple(lead.steps), latency)
            for member in members:
                member.domain = self.domains[cpu]
        self._regroup = False

    def _release(self, limit: _Limit, now: float) -> None:
        if limit.cap:
            self._set(limit, limit.original, now, "restored")

    def _set(self, limit: _Limit, khz: int, now: float, why: str) -> None:
        cap = khz if khz < limit.original else 0
        if cap == limit.cap:
            return
        if not self._saved:
            limit.set_cap(cap, now)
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

    def _write(self, limit: _Limit, khz: int, saved: SavedLimits, now: float) -> None:
        if not limit.cap:
            saved.put(limit.path, limit.request)
            limit.set_cap(khz, now)
        self._notice_writes(now)  # as late as can be
        if not limit.cap:
            return
        try:
            cpufreq.set_limit(limit.path, khz if khz < limit.original else limit.request)
            self.writes += 1
        finally:
            self._notice_writes(now, ours=limit.path)
        limit.failing = False
        if limit.cap and khz < limit.original:
            limit.cap = khz
        else:
            limit.set_cap(0, now)
            saved.drop(limit.path)

    def _notice_writes(self, now: float, ours: Path | None = None) -> None:
        for (path, name), writers in self._writes.drain().items():
            limit = self._limits[path]
            if name == cpufreq.LIMIT and (path != ours or writers > 1):
                if limit.original:
                    log.info("%s: someone else set the limit; staying within it", path.name)
                limit.original = 0
                limit.set_cap(0, now)
                if self._saved:
                    self._saved.drop(path)
            elif name != cpufreq.FLOOR:  # which reads no higher than our cap, so that must go
                continue
            limit.policy, limit.review_at = None, now + SETTLE
