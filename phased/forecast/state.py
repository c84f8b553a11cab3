"""A predictor's saved state: a line with the version, one of JSON, its memory, and a CRC-32."""

import json
import zlib
from typing import TYPE_CHECKING

from phased.errors import PhasedError
from phased.forecast import registry

if TYPE_CHECKING:
    from phased.forecast.predictor import Predictor

_MAGIC, _VERSION = b"phased predictor ", b"1"


def save(predictor: "Predictor") -> bytes:
    from phased.forecast.archive import Archive

    archive = Archive()
    predictor.transfer(archive)
    head = json.dumps([registry.name_of(predictor), predictor.options()]).encode()
    data = b"\n".join([_MAGIC + _VERSION, head, archive.data])
    return data + zlib.crc32(data).to_bytes(4, "little")


def restore(data: bytes) -> "Predictor":
    """A predictor that carries on as the saved one would have. A user's own is unpickled."""
    from phased.forecast.archive import Archive

    first, _, rest = bytes(data[:-4]).partition(b"\n")
    if not first.startswith(_MAGIC):
        raise PhasedError("this is not a predictor's saved state.")
    if first != _MAGIC + _VERSION:
        raise PhasedError("this predictor was saved in a later format. Upgrade phased.")
    if zlib.crc32(data[:-4]).to_bytes(4, "little") != data[-4:]:
        raise PhasedError("a predictor's saved state is damaged.")
    head, _, memory = rest.partition(b"\n")
    name, options = json.loads(head)
    predictor, archive = registry.create(name, **options), Archive(memory)
    predictor.transfer(archive)
    archive.finish()
    return predictor
