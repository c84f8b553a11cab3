"""Checks of cpufreq, which only `phased govern` needs."""

import os
from collections.abc import Iterator

from phased.doctor.findings import Finding, Roots
from phased.govern import saved
from phased.system import cpufreq


def frequency(roots: Roots) -> Iterator[Finding]:
    if not (paths := cpufreq.find(roots.sys)):
        yield Finding("skipped", "this machine has none; only `phased govern run` needs it")
        return
    policies = {path: policy for path in paths if (policy := cpufreq.describe(path))}
    if not (steps := [step for policy in policies.values() for step in policy.steps]):
        fix = "See what `cpupower frequency-info` says of the driver."
        yield Finding("warning", "no policy is online and readable", fix)
        return
    writable = all(os.access(path / cpufreq.LIMIT, os.W_OK) for path in policies)
    yield Finding(
        "ok",
        f"{len(policies)} of {len(paths)} policies online, from {min(steps) // 1000} to "
        f"{max(policy.top for policy in policies.values()) // 1000} MHz"
        + ("" if writable else "; `govern run --apply` needs root and a writable /sys"),
    )
    if pinned := sorted(path.name for path, policy in policies.items() if _is_pinned(policy)):
        yield Finding(
            "warning",
            f"govern has no lower frequency to choose on {', '.join(pinned)}",
            f"Lower {cpufreq.FLOOR} there, or raise {cpufreq.LIMIT}.",
        )
    if saved.abandoned(roots.govern):
        summary = "a controller has ended without restoring the frequency limits"
        yield Finding("failure", summary, "Run `sudo phased govern restore`.")


def _is_pinned(policy: cpufreq.CpufreqPolicy) -> bool:
    return not any(step < policy.limit for step in policy.steps)
