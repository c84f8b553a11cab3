"""A profile's file, version 1: a line with the version, one of JSON, its memory, and a CRC-32."""

from typing import Annotated

import msgspec

from phased.errors import PhasedError
from phased.forecast.profiles import Key, Profile
from phased.profiles import folder

SUFFIX = ".profile"
_MAGIC, _VERSION = b"phased profile ", 1


class _Header(msgspec.Struct):
    program: str
    thread: str
    series: str
    horizon: folder.Count
    channels: folder.Count
    process: str
    cgroup: str
    uses: folder.Count
    used: Annotated[float, msgspec.Meta(ge=0, lt=1e11)]
    samples: folder.Count


def name_of(key: Key) -> str:
    return folder.stem(key) + SUFFIX


def encode(profile: Profile) -> bytes:
    p = profile
    header = _Header(*p.key, p.process, p.cgroup, p.uses, p.used, p.samples)  # type: ignore[call-arg]
    return b"%s%d\n%s\n%s" % (_MAGIC, _VERSION, msgspec.json.encode(header), p.save())


def decode(data: bytes) -> Profile:
    head, _, memory = folder.unseal(data, _MAGIC, _VERSION).partition(b"\n")
    try:
        h = msgspec.json.decode(head, type=_Header)
        key = Key(h.program, h.thread, h.series, h.horizon, h.channels)
        profile = Profile(key, h.uses, h.used, h.samples)
        profile.process, profile.cgroup = h.process, h.cgroup
        profile.load(memory)
    except (ValueError, RecursionError, msgspec.DecodeError, PhasedError):
        raise PhasedError("it is damaged") from None
    return profile
