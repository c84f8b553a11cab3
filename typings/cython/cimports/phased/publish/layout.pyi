from typing import TypeAlias

from cython import pointer

Wide: TypeAlias = int

MOST_DECIMALS: int
LONGEST: int

Tens: TypeAlias = pointer[float]
Fives: TypeAlias = pointer[int]
Digits: TypeAlias = pointer[int]
