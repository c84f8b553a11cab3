"""The file in which services' usual behaviour outlasts the daemon.

Version 1 is a line with the version, one of JSON, and a CRC-32.
"""

import asyncio
import contextlib
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from phased.errors import PhasedError
from phased.profiles import folder
from phased.publish.drift import ServiceBaselines, ServiceKey
from phased.publish.pacing import paced
from phased.publish.usual import UsualRange

log = logging.getLogger(__name__)

NAME = "baselines"  # in the folder of profiles
_MAGIC, _VERSION = b"phased baselines ", 1
_ROOM = 900_000  # bytes for services, so that `folder.load` reads the whole file
_SAVE_SECONDS = 600

_Level = Annotated[int, msgspec.Meta(ge=-70_000, le=70_000)]  # whose value a double can hold
_Windows = Annotated[int, msgspec.Meta(gt=0, lt=1 << 31)]


class _StoredBaseline(msgspec.Struct):
    floor: Annotated[float, msgspec.Meta(gt=0)]
    levels: dict[_Level, _Windows]


class _StoredService(msgspec.Struct):
    labels: dict[str, str]
    baselines: dict[str, _StoredBaseline]


class _Contents(msgspec.Struct):
    exclude: list[str]
    services: list[_StoredService]  # most recently busy first


class BaselineFile:
    """Loads `services` at once. Nothing is kept from a run that lacked a pattern of `exclude`."""

    def __init__(
        self, directory: Path, services: dict[ServiceKey, ServiceBaselines], exclude: Sequence[str]
    ) -> None:
        self._path, self._services, self._exclude = directory / NAME, services, list(exclude)
        self._exists = False  # as far as this daemon knows
        found = folder.load(self._path, _decode)
        self._writable = not isinstance(found, folder.LaterFormat)
        if isinstance(found, PhasedError):
            log.warning("what is usual is learned afresh, without %s: %s", self._path, found)
        elif found and set(exclude) <= set(found.exclude):
            self._exists = True
            for one in reversed(found.services):
                baselines = {
                    name: UsualRange(b.floor, b.levels) for name, b in one.baselines.items()
                }
                services[tuple(one.labels.items())] = ServiceBaselines(baselines)
        elif found:
            with contextlib.suppress(OSError):
                self._path.unlink()

    async def keep(self) -> None:
        """Until cancelled."""
        while True:
            await asyncio.sleep(_SAVE_SECONDS)
            stored: list[_StoredService] = []
            await paced(map(stored.append, self._copies()))
            await asyncio.to_thread(self._write, stored)

    def close(self) -> None:
        self._write(list(self._copies()))

    def _copies(self) -> Iterator[_StoredService]:
        if self._exists and not os.path.lexists(self._path):  # as after `phased profiles forget`
            self._services.clear()
            self._exists = False
        room = _ROOM
        for key, behaviour in list(reversed(self._services.items())):
            baselines = {
                name: _StoredBaseline(baseline.floor, levels)
                for name, baseline in behaviour.baselines.items()
                if (levels := baseline.levels())
            }
            stored = _StoredService(dict(key), baselines)
            if baselines and (room := room - len(msgspec.json.encode(stored))) > 0:
                yield stored

    def _write(self, services: list[_StoredService]) -> None:
        if services and self._writable:
            contents = msgspec.json.encode(_Contents(self._exclude, services))
            try:
                folder.write(self._path, b"%s%d\n%s" % (_MAGIC, _VERSION, contents))
                self._exists = True
            except OSError as error:
                log.warning("cannot save %s: %s", self._path, error.strerror)


def _decode(data: bytes) -> _Contents:
    try:
        return msgspec.json.decode(folder.unseal(data, _MAGIC, _VERSION), type=_Contents)
    except (ValueError, RecursionError, msgspec.DecodeError):
        raise PhasedError("it is damaged") from None
