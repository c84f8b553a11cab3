from array import array
from typing import TypeAlias

IntArray: TypeAlias = array[int]
LongArray: TypeAlias = array[int]
DoubleArray: TypeAlias = array[float]
