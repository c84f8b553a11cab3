from typing import TypeAlias

from cython import pointer

MEMBERS: int
ENABLED: int
RUNNING: int
COUNTS: int
MAX_EVENTS: int

Reading: TypeAlias = pointer[int]
PerEvent: TypeAlias = pointer[float]
