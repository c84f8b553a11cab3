"""What the daemon and its worker tell each other, as one JSON value a line.

The daemon sends the busiest pids, and the threads whose code phases it wants, whenever they change.
The worker sends verdicts and changes of phase. Neither has a field for an address or a symbol.
"""

from typing import Literal

from msgspec import Struct

MAX_BUSIEST = 32  # pids in a line from the daemon

Reason = Literal["denied", "kernel", "queued", "sampling"]  # why a busy process has no class yet


class Verdict(Struct, frozen=True, tag=True):
    pid: int
    comm: str
    label: str | None
    confidence: float
    reason: Reason | None = None  # if given, there is no class, and `label` means nothing


class Target(Struct, frozen=True):
    pid: int
    tid: int
    comm: str
    process: str
    cgroup: str


class Follow(Struct):
    threads: list[Target]
    profiles: bytes | None  # their directory
    profile_limit: int


class PhaseChange(Struct, frozen=True, tag=True):
    thread: Target
    program: str
    phase: int | None  # None once the thread is no longer followed
    start_ns: int  # Unix time
    forecast: tuple[int, float, int] | None = None  # the next phase, its probability, its start
