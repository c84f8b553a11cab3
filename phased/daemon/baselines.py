"""The file in which services' usual behaviour outlasts the daemon, version 1."""

import asyncio
import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from phased.publish.baseline import Baseline
from phased.publish.drift import Behaviour, ServiceKey
from phased.publish.pacing import paced

log = logging.getLogger(__name__)

NAME = "baselines.json"  # in the folder of profiles
_VERSION = 1
_LARGEST = 32 << 20  # bytes
_SAVE_SECONDS = 600

_Level = Annotated[int, msgspec.Meta(ge=-70_000, le=70_000)]  # whose value a double can hold
_Windows = Annotated[int, msgspec.Meta(gt=0, lt=1 << 31)]


class _StoredBaseline(msgspec.Struct):
    floor: Annotated[float, msgspec.Meta(gt=0)]
    levels: dict[_Level, _Windows]


class _StoredService(msgspec.Struct):
    labels: dict[str, str]
    baselines: dict[str, _StoredBaseline]


class _Versioned(msgspec.Struct):
    version: int


class _Contents(_Versioned):
    exclude: list[str]
    services: list[_StoredService]


class BaselineFile:
    """Loads `services` at once. Nothing is kept from a run that lacked a pattern of `exclude`."""

    def __init__(
        self, folder: Path, services: dict[ServiceKey, Behaviour], exclude: Sequence[str]
    ) -> None:
        self._path, self._services, self._exclude = folder / NAME, services, list(exclude)
        self._writable = True
        self._exists = False  # as far as this daemon knows
        try:
            self._load()
        except FileNotFoundError:
            pass
        except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            log.warning("cannot use %s, so what is usual is learned afresh: %s", self._path, error)

    async def keep(self) -> None:
        """Until cancelled."""
        while True:
            await asyncio.sleep(_SAVE_SECONDS)
            stored: list[_StoredService] = []
            await paced(map(stored.append, self._copies()))
            await asyncio.to_thread(self._write, stored)

    def close(self) -> None:
        self._write(list(self._copies()))

    def _load(self) -> None:
        fd = os.open(self._path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        with os.fdopen(fd, "rb") as stream:
            data = stream.read(_LARGEST) or b""
        if msgspec.json.decode(data, type=_Versioned).version > _VERSION:
            self._writable = False
            raise ValueError("it is in a later format, and is left alone")
        contents = msgspec.json.decode(data, type=_Contents)
        if not set(self._exclude) <= set(contents.exclude):
            self._path.unlink()
            return
        self._exists = True
        for one in contents.services:
            baselines = {name: Baseline(b.floor, b.levels) for name, b in one.baselines.items()}
            self._services[tuple(one.labels.items())] = Behaviour(baselines)

    def _copies(self) -> Iterator[_StoredService]:
        if self._exists and not os.path.lexists(self._path):  # as after `phased profiles forget`
            self._services.clear()
            self._exists = False
        for key, behaviour in list(self._services.items()):
            baselines = {
                name: _StoredBaseline(baseline.floor, levels)
                for name, baseline in behaviour.baselines.items()
                if (levels := baseline.levels())
            }
            if baselines:
                yield _StoredService(dict(key), baselines)

    def _write(self, services: list[_StoredService]) -> None:
        if not (services and self._writable):
            return
        try:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._path.parent) as folder:
                (partial := Path(folder, NAME)).touch(0o600)
                partial.write_bytes(
                    msgspec.json.encode(_Contents(_VERSION, self._exclude, services))
                )
                partial.replace(self._path)
            self._exists = True
        except OSError as error:
            log.warning("cannot save %s: %s", self._path, error.strerror)
