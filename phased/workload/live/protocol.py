"""What the daemon and its worker tell each other, as one JSON value a line.

The daemon sends the busiest pids whenever they change, and the worker sends verdicts. A verdict
has no field that could hold an address.
"""

from msgspec import Struct

MAX_BUSIEST = 32  # pids in a line from the daemon


class Verdict(Struct, frozen=True):
    pid: int
    comm: str
    label: str | None
    confidence: float
