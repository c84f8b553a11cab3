"""Fitting messages into packets of a limited size."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from phased.publish.messages import Classes, CodePhase, CpuForecasts, Forecasts, Workload

Item = TypeVar("Item")
encode = msgspec.json.Encoder().encode
_rows = msgspec.json.Decoder(list[msgspec.Raw]).decode  # a composer encodes them as one
_LONGEST_SEQ = 1 << 63


def split(message: Forecasts | CpuForecasts, room: int) -> list[bytes]:
    """As few messages of at most `room` bytes as will do, numbered on from its `seq`.

    The ended tids come before any thread. A row that is too long by itself gets a longer message.
    """
    if len(whole := encode(message)) <= room:
        return [whole]
    if isinstance(message, Forecasts):
        items = [*message.ended, *_rows(encode(message.threads))]
    else:
        items = [*_rows(encode(message.cpus))]

    def part(seq: int, run: list[Any]) -> bytes:
        if isinstance(message, CpuForecasts):
            return encode(replace(message, seq=seq, cpus=run))
        ended = [item for item in run if isinstance(item, int)]
        return encode(replace(message, seq=seq, ended=ended, threads=run[len(ended) :]))

    runs = _runs(items, room - len(part(_LONGEST_SEQ, [])))
    return [part(seq, run) for seq, run in enumerate(runs, message.seq)]


def trim(message: Classes, room: int) -> tuple[bytes, list[Workload | CodePhase]]:
    """With as many classes as fit in `room` bytes. Also returns the changes that are left out."""
    if len(whole := encode(message)) <= room:
        return whole, []
    fitting = next(_runs(message.processes, room - len(encode(Classes(message.v, [])))), [])
    rest: list[Workload | CodePhase] = [*message.processes[len(fitting) :], *message.code_phases]
    return encode(Classes(message.v, fitting)), rest


def _runs(items: Iterable[Item], room: int) -> Iterator[list[Item]]:
    run: list[Item] = []
    used = 0
    for item in items:
        size = len(encode(item)) + len(",")
        if run and used + size > room:
            yield run
            run, used = [], 0
        run.append(item)
        used += size
    if run:
        yield run
