"""Last-value prediction: the baseline that every other predictor must beat."""

import cython
from cython.cimports.phased.forecast.predictor import Predictor


@cython.final
@cython.cclass
class LastValue(Predictor):
    """The forecast is the newest sample."""

    name = "last"

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def predict(self, value: cython.double, side: cython.p_double) -> cython.double:
        return value
