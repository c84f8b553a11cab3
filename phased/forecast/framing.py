"""A predictor's saved state: a line with the version, one of JSON, its memory, and a CRC-32."""

import json
import zlib
from typing import Any

from phased.errors import PhasedError

VERSION = 2
_MAGIC = b"phased predictor "
_VERSIONS = {b"%s%d" % (_MAGIC, version): version for version in range(1, VERSION + 1)}


def frame(name: str, options: dict[str, Any], memory: bytes | bytearray) -> bytes:
    data = b"%s%d\n%s\n%s" % (_MAGIC, VERSION, json.dumps([name, options]).encode(), memory)
    return data + _checksum(data)


def unframe(data: bytes) -> tuple[int, str, dict[str, Any], bytes]:
    """The version, and what `frame` was given."""
    first, _, rest = bytes(data[:-4]).partition(b"\n")
    if not first.startswith(_MAGIC):
        raise PhasedError("this is not a predictor's saved state.")
    if first not in _VERSIONS:
        raise PhasedError("this predictor was saved in a later format.", "Upgrade phased.")
    if _checksum(data[:-4]) != data[-4:]:
        raise PhasedError("a predictor's saved state is damaged.")
    head, _, memory = rest.partition(b"\n")
    name, options = json.loads(head)
    return _VERSIONS[first], name, options, memory


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")
