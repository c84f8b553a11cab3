"""A file of code phases, version 1: a line with the version, MessagePack, a CRC-32."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from phased.errors import PhasedError
from phased.profiles import folder

SUFFIX = ".phases"
_MAGIC, _VERSION = b"phased code phases ", 1
_Symbol = Annotated[int, Meta(ge=0, lt=1 << 31)]


class StoredState(Struct):
    phase: Annotated[int, Meta(ge=1, le=64)]
    spread: Annotated[float, Meta(ge=0, le=1)]
    symbols: list[_Symbol]  # hashes of places in its code, which hold no address


class PhaseProfile(Struct):
    program: str
    thread: str  # these three are of the newest thread, for `exclude`
    process: str
    cgroup: str
    uses: folder.Count
    used: Annotated[float, Meta(ge=0, lt=1e11)]
    states: Annotated[list[StoredState], Meta(max_length=32)]  # the longest unused first
    histories: list[
        list[tuple[Annotated[int, Meta(ge=-1, le=64)], folder.Count]]
    ]  # phase, length in ns


def name_of(program: str) -> str:
    return folder.stem(program) + SUFFIX


def encode(profile: PhaseProfile) -> bytes:
    return b"%s%d\n%s" % (_MAGIC, _VERSION, msgspec.msgpack.encode(profile))


def decode(data: bytes) -> PhaseProfile:
    try:
        return msgspec.msgpack.decode(folder.unseal(data, _MAGIC, _VERSION), type=PhaseProfile)
    except (ValueError, RecursionError, msgspec.DecodeError):
        raise PhasedError("it is damaged") from None
