"""A user's predictor, a plain Python class, under the contract of the compiled ones."""

import inspect
import pickle
from functools import cache
from typing import Any

import cython
from cython.cimports.libc.math import INFINITY
from cython.cimports.phased.forecast.archive import Archive
from cython.cimports.phased.forecast.predictor import Predictor

from phased.errors import PhasedError


@cache
def _wanted(kind: type) -> frozenset[str]:
    return frozenset(inspect.signature(kind).parameters)


@cython.final
@cython.cclass
class Plugin(Predictor):
    """`kind` gets those of `maximum`, `horizon` and `channels` that it names, and the options."""

    name = cython.declare(str, visibility="readonly")
    model = cython.declare(object, visibility="readonly")
    _options: dict[str, Any]
    _model_bytes: cython.Py_ssize_t

    def __init__(
        self,
        name: str,
        kind: Any,
        /,
        maximum: float = 5.0,
        horizon: int = 1,
        channels: int = 0,
        *,
        ahead: int = 0,
        **options: Any,
    ) -> None:
        Predictor.__init__(self, maximum, horizon, channels, ahead=ahead)
        common = {key: v for key, v in Predictor.options(self).items() if key in _wanted(kind)}
        self.name, self._options = name, options
        try:
            self.model = kind(**common, **options)
        except Exception as error:
            raise PhasedError(f"cannot make the predictor {name}: {error!r}.") from error

    def options(self) -> dict[str, Any]:
        return Predictor.options(self) | self._options

    @cython.ccall
    @cython.exceptval(-1, check=False)
    def transfer(self, archive: Archive) -> cython.int:
        Predictor.transfer(self, archive)
        if archive.loading:
            self.model = pickle.loads(archive.rest())
        else:
            archive.data += pickle.dumps(self.model)
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_ready(self) -> cython.bint:
        return self.model is not None

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def predict(self, value: cython.double, side: cython.p_double) -> cython.double:
        forecast: cython.double
        channel: cython.int
        others = []
        for channel in range(self.channels):
            others.append(side[channel])
        try:
            forecast = self.model.predict(value, others)
            size: cython.Py_ssize_t = getattr(self.model, "nbytes", 0)
        except Exception as error:
            raise PhasedError(f"the predictor {self.name} failed: {error!r}.") from error
        if not -INFINITY < forecast < INFINITY:
            raise PhasedError(f"the predictor {self.name} gave {forecast}, not a finite number.")
        self.nbytes += size - self._model_bytes
        self._model_bytes = size
        return max(forecast, 0.0)
