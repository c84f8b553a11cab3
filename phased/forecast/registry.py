"""Every predictor by name. A class is imported when it is first asked for."""

import functools
import pkgutil
from typing import TYPE_CHECKING, Any

from phased.errors import PhasedError, printable

if TYPE_CHECKING:
    from phased.forecast.predictor import Predictor

_CLASSES = {
    "last": "phased.forecast.last:LastValue",
    "table": "phased.forecast.table:Table",
    "smm": "phased.forecast.smm:SMM",
    "blend": "phased.forecast.blend:Blend",
}

PREDICTORS = tuple(_CLASSES)
DEFAULT_PREDICTOR = "blend"
MAX_HORIZON = 200  # samples: two seconds of a busy thread


@functools.cache
def lookup(name: str) -> "type[Predictor]":
    if name not in _CLASSES:
        raise PhasedError(
            f"there is no predictor named '{printable(name)}'. Choose from {', '.join(PREDICTORS)}."
        )
    found: type[Predictor] = pkgutil.resolve_name(_CLASSES[name])
    return found


def create(name: str = DEFAULT_PREDICTOR, **options: Any) -> "Predictor":
    """A new predictor for one series. `options` are those of its class."""
    return lookup(name)(**options)
