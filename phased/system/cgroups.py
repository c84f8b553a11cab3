"""The systemd unit and the container that a cgroup path names."""

import re

_UNIT = re.compile(r"[^/]+\.(?:service|scope|socket|mount|swap)(?=/|$)")
# Docker, containerd, CRI-O and Podman name a cgroup after the container's id; LXC and nspawn
# after its name. Podman's and CRI-O's monitor, conmon, is outside the container.
_CONTAINER = re.compile(
    r"(?<!conmon)[-/:]([0-9a-f]{12})[0-9a-f]{52}(?=\.scope|/|$)"
    r"|/lxc\.payload\.([^/]+)"
    r"|/(?:machine-|systemd-nspawn@)([^/]+)\.(?:scope|service)"
)


def unit(cgroup: str) -> str:
    """The innermost unit, or an empty string."""
    units: list[str] = _UNIT.findall(cgroup)
    return units[-1] if units else ""


def container(cgroup: str) -> str:
    """The innermost container's short id or name, or an empty string."""
    found = _CONTAINER.findall(cgroup)
    return "".join(found[-1]) if found else ""
