"""The Kubernetes names of containers, from the names of the kubelet's links to their logs.

That needs no token for the API server and no socket of the container runtime. No log is opened.
"""

import logging
import os
import re
from pathlib import Path
from typing import NamedTuple

log = logging.getLogger(__name__)

_LINK = re.compile(r"([^_]+)_([^_]+)_([^_]+)-([0-9a-f]{12})[0-9a-f]*\.log")


class ContainerName(NamedTuple):
    namespace: str = ""
    pod: str = ""
    container: str = ""


class Pods:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names: dict[str, ContainerName] = {}  # by short id
        self._missed = False  # whether a container was asked for that had no link
        self._failing = False

    def find(self, container: str) -> ContainerName:
        """By its short id. What the kubelet does not list, such as a pod's sandbox, has no name."""
        self._missed |= bool(container) and container not in self._names
        return self._names.get(container, ContainerName())

    def review(self) -> bool:
        """Read again if a name was missing, since a link comes only after its container's start."""
        return self._missed and self.read()

    def read(self) -> bool:
        """Returns whether there are new names."""
        try:
            links = filter(None, map(_LINK.fullmatch, os.listdir(self._folder)))  # noqa: PTH208
        except OSError as error:
            if not self._failing:
                log.warning(
                    "pods have no names: cannot list %s: %s. Mount the node's folder there, or "
                    "set container_logs",
                    self._folder,
                    error.strerror,
                )
            self._failing = True
            return False
        before, self._failing = self._names, False
        self._names = {link[4]: ContainerName(link[2], link[1], link[3]) for link in links}
        if news := not self._names.keys() <= before.keys():
            self._missed = False
        return news
