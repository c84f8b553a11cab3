"""What the daemon and its worker tell each other, as one JSON value a line.

The daemon sends the busiest pids whenever they change, and the worker sends verdicts. A verdict
has no field that could hold an address.
"""

from typing import Literal

from msgspec import Struct

MAX_BUSIEST = 32  # pids in a line from the daemon

Reason = Literal["denied", "kernel", "queued", "sampling"]  # why a busy process has no class yet


class Verdict(Struct, frozen=True):
    pid: int
    comm: str
    label: str | None
    confidence: float
    reason: Reason | None = None  # if given, there is no class, and `label` means nothing
