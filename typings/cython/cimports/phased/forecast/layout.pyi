from typing import TypeAlias

from cython import pointer

PerBin: TypeAlias = pointer[float]
PerOrder: TypeAlias = pointer[float]
PerChannel: TypeAlias = pointer[float]
Histogram: TypeAlias = pointer[int]

class Pending:
    value: float
    forecast: float
    low: float
    high: float

class Entry:
    key: int
    chain: int
    newer: int
    older: int
    follower: int

class Pattern:
    count: int
    child: int
    sibling: int
    bin: int
    length: int
