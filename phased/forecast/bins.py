"""The scale of phases: 20 equal bins from zero to a maximum, the top one open-ended."""

import cython
import numpy as np
from cython.cimports.phased.forecast import layout
from cython.cimports.phased.native import Doubles, Int32s
from numpy.typing import ArrayLike, NDArray

from phased.forecast.arrays import doubles

BINS = layout.BINS


def bin_of(value: cython.double, maximum: cython.double) -> cython.int:
    """`min(floor(value / maximum * 20), 19)`, or -1 for a gap (NaN)."""
    if value != value:
        return -1
    if value <= 0:
        return 0
    position: cython.double = value / maximum * layout.BINS
    return cython.cast(cython.int, position) if 0 <= position < layout.BINS else layout.BINS - 1


def bins_of(values: ArrayLike, maximum: cython.double) -> NDArray[np.int32]:
    """`bin_of` each element, in an array of the same shape."""
    result = np.empty(np.shape(values), np.int32)
    source: Doubles = doubles(values).reshape(-1)
    target: Int32s = result.reshape(-1)
    i: cython.Py_ssize_t
    for i in range(source.shape[0]):
        target[i] = bin_of(source[i], maximum)
    return result
