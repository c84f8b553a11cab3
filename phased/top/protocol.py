"""What the view asks the collector, and what it gets back."""

import asyncio
import socket
from typing import Literal, Self, TypeVar

from msgspec import Struct, msgpack

from phased.publish.messages import CodePhase, Scale, Status, ThreadForecast, Workload

ThreadKey = tuple[
    int, int, str
]  # pid, tid and name: a message does not tell an exec from a renaming
SORTS = ("busy", "observed", "forecast", "error", "name", "class", "tid")


class Query(Struct):
    first: int = 0
    count: int = 0  # threads wanted, or hosts if `choosing`
    samples: int = 0  # of each one's history
    sort: str = SORTS[0]
    reverse: bool = False
    filter: str = ""
    thread: ThreadKey | None = None  # this one alone
    metric: str | None = None
    host: str | None = None
    choosing: bool = False
    paused: bool = False


class Row(Struct):
    key: ThreadKey
    newest: ThreadForecast
    workload: Workload | None
    rate: float  # samples a second
    load: float  # the share of a CPU
    observed: list[float]  # oldest first; at a horizon of K, means of K samples
    forecast: list[float]  # what had been forecast for each; NaN if that is not known
    scored: int  # forecasts behind the next two
    errors: dict[str, float]  # mean absolute, by predictor
    coverage: float  # the share of outcomes that fell in their interval
    code_phase: CodePhase | None = None
    reason: str = ""  # why it has no class


class State(Struct):
    word: str
    level: Literal["good", "doubtful", "bad"] = "good"
    detail: str = ""
    over: bool = False  # no more samples will come
    status: int = 0  # for top to exit with


class Frame(Struct):
    watching: str
    state: State
    remote: bool
    daemon: Status | None = None
    metric: str = ""
    scale: Scale | None = None
    threads: int = 0
    rate: float = 0
    matches: int = 0  # threads, or hosts, that pass the filter
    rows: list[Row] = []
    hosts: list[Status] = []
    undecided: bool = False  # there are several hosts, and none is chosen
    now_ns: int = 0  # by the daemon's clock


class Failure(Struct):
    """The collector's first message: why it could not start, or None."""

    message: str | None


T = TypeVar("T")


class Channel:
    """Messages over a socket. `receive` raises EOFError once the other side has gone."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def open(cls, end: socket.socket) -> Self:
        return cls(*await asyncio.open_connection(sock=end))

    def send(self, message: Struct) -> None:
        """Never waits. Each side waits for an answer before it sends more."""
        packed = msgpack.encode(message)
        self._writer.write(len(packed).to_bytes(4) + packed)

    async def receive(self, kind: type[T]) -> T:
        try:
            size = int.from_bytes(await self._reader.readexactly(4))
            return msgpack.decode(await self._reader.readexactly(size), type=kind)
        except ConnectionError:
            raise EOFError from None

    def close(self) -> None:
        self._writer.close()
