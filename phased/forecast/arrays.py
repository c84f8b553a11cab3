"""Callers' arrays, as the compiled loops take them."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def doubles(values: ArrayLike) -> NDArray[np.float64]:
    """Contiguous and writable, with NaN, which is a gap, for whatever is masked."""
    if type(values) is not np.ndarray and isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    return np.require(values, np.float64, ["C", "W"])
