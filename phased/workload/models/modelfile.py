"""The bytes of a model file: a line with the format's version and a checksum, then MessagePack.

Every later release must go on reading version 1; tests/workload/models holds samples. A field that
was added since is optional, and earlier releases pass over it.
"""

import re
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import msgspec
import numpy as np

from phased.workload.models.features import FRAME, FeatureWindows, Recipe
from phased.workload.models.footprint import Footprint
from phased.workload.models.hmm import Gaussians, Hmm
from phased.workload.models.model import MAX_INPUTS, MAX_WINDOWS, Excerpt, Model

VERSION = 1
MAX_SIZE = 32 << 20  # bytes, about twice the largest possible model

_HEADER = re.compile(rb"phased-workload-model (\d{1,9}) (\w+)\n")
_MAX_STATES = 64
_Block = Annotated[int, msgspec.Meta(ge=0, lt=1 << 54)]
_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]


class UnreadableError(ValueError):
    """The message completes "the file ..."."""


class _StoredExcerpt(msgspec.Struct):
    references: int
    windows: int
    frames: bytes  # little-endian float32
    addresses: bytes  # little-endian uint64, deflated


class _StoredFootprint(msgspec.Struct):
    ceilings: dict[_Block, _Share]
    threshold: _Share


class _Body(msgspec.Struct):
    recipe: Recipe
    start: list[float]
    transitions: list[list[float]]
    means: list[list[float]]
    variances: list[list[float]]
    freedom: float | None
    familiar: float
    held_out: float | None
    excerpts: list[_StoredExcerpt] = msgspec.field(name="lessons")
    footprint: _StoredFootprint | None = None
    vocabulary: bytes | None = None  # little-endian int32


def encode(model: Model, excerpts: Sequence[Excerpt]) -> bytes:
    hmm = model.hmm
    stored = [
        _StoredExcerpt(
            excerpt.references,
            len(excerpt.windows.frames),
            excerpt.windows.frames.astype("<f4").tobytes(),
            zlib.compress(excerpt.windows.addresses.astype("<u8").tobytes(), 1),
        )
        for excerpt in excerpts
    ]
    arrays = hmm.start, hmm.transitions, hmm.emission.means, hmm.emission.variances
    start, transitions, means, variances = (array.tolist() for array in arrays)
    scoring = hmm.emission.freedom, model.familiar, model.held_out
    fields = _Body(model.recipe, start, transitions, means, variances, *scoring, stored)
    if footprint := model.footprint:
        ceilings = dict(zip(footprint.blocks.tolist(), footprint.ceilings.tolist(), strict=True))
        fields.footprint = _StoredFootprint(ceilings, footprint.threshold)
    if model.vocabulary is not None:
        fields.vocabulary = model.vocabulary.astype("<i4").tobytes()
    body = msgspec.msgpack.encode(fields)
    return b"phased-workload-model %d %08x\n" % (VERSION, zlib.crc32(body)) + body


def decode_model(data: bytes) -> Model:
    body = _body(data)
    try:
        start, transitions, means, variances = map(
            np.array, (body.start, body.transitions, body.means, body.variances)
        )
    except ValueError:
        raise UnreadableError("has ragged parameters") from None
    chain = np.vstack([start, transitions]) if transitions.shape == start.shape * 2 else None
    if not (
        0 < len(start) <= _MAX_STATES
        and chain is not None
        and means.shape == variances.shape == (len(start), body.recipe.width)
        and ((chain >= 0) & (chain <= 1)).all()
        and np.allclose(chain.sum(1), 1)
        and ((np.abs(means) < 1e6) & (variances > 1e-6) & (variances < 1e12)).all()
        and (body.freedom is None or 1 <= body.freedom < 1e6)
        and abs(body.familiar) + abs(body.held_out or 0) < 1e12
        and (not body.footprint or (body.footprint.ceilings and body.recipe.source == "live"))
        and (body.vocabulary is None or (body.recipe.has_motifs and not len(body.vocabulary) % 4))
    ):
        raise UnreadableError("has impossible parameters")
    emission = Gaussians(means, variances, freedom=body.freedom)
    model = Model(body.recipe, Hmm(start, transitions, emission), body.familiar, body.held_out)
    if footprint := body.footprint:
        blocks, ceilings = zip(*sorted(footprint.ceilings.items()), strict=True)
        arrays = np.array(blocks, np.uint64), np.array(ceilings)
        return replace(model, footprint=Footprint(*arrays, footprint.threshold))
    if body.vocabulary is not None:
        return replace(model, vocabulary=np.frombuffer(body.vocabulary, "<i4"))
    return model


def decode_excerpts(data: bytes) -> list[Excerpt]:
    body = _body(data)
    counts = [excerpt.windows for excerpt in body.excerpts]
    if not (0 < len(counts) <= MAX_INPUTS and min(counts) > 0 and sum(counts) <= MAX_WINDOWS):
        raise UnreadableError("has an impossible number of windows")
    try:
        return [_excerpt(excerpt, body.recipe) for excerpt in body.excerpts]
    except (ValueError, zlib.error):
        raise UnreadableError("has damaged windows") from None


def _excerpt(stored: _StoredExcerpt, recipe: Recipe) -> Excerpt:
    shape = stored.windows, recipe.frames
    frames = np.frombuffer(stored.frames, "<f4").reshape(*shape, recipe.width)
    if not (np.abs(frames) < 1e6).all():
        raise ValueError
    size = 8 * stored.windows * recipe.references
    inflated = zlib.decompressobj().decompress(stored.addresses, size)
    addresses = np.frombuffer(inflated, "<u8").reshape(*shape, FRAME)
    return Excerpt(FeatureWindows(frames.astype(np.float64), addresses), stored.references)


def _body(data: bytes) -> _Body:
    if not (header := _HEADER.match(data)):
        raise UnreadableError("is not a workload model")
    if int(header[1]) != VERSION:
        raise UnreadableError(f"is in format {int(header[1])}, which needs a newer phased")
    body = memoryview(data)[header.end() :]
    if header[2] != b"%08x" % zlib.crc32(body):
        raise UnreadableError("is damaged or cut short")
    try:
        return msgspec.msgpack.decode(body, type=_Body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UnreadableError(f"is damaged ({error})") from None
