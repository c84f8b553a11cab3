"""Every predictor by name. A class is imported when it is first asked for."""

import functools
import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from phased.errors import PhasedError, printable
from phased.forecast.loading import load_class

if TYPE_CHECKING:
    from phased.forecast.predictor import Predictor

_CLASSES = {
    "last": "phased.forecast.last:LastValue",
    "table": "phased.forecast.table:Table",
    "smm": "phased.forecast.smm:SMM",
    "blend": "phased.forecast.blend:Blend",
}
_ENTRY_POINTS = "phased.predictors"

PREDICTORS = tuple(_CLASSES)
DEFAULT_PREDICTOR = "blend"


def installed() -> dict[str, str]:
    """The predictors that other packages offer, as `module:Class` by name."""
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group=_ENTRY_POINTS)}


@functools.cache
def lookup(name: str) -> "Callable[..., Predictor]":
    if name in _CLASSES:
        found: type[Predictor] = pkgutil.resolve_name(_CLASSES[name])
        return found
    if not (target := name if ":" in name else installed().get(name)):
        raise PhasedError(
            f"there is no predictor named '{printable(name)}'.",
            f"Choose from {', '.join([*PREDICTORS, *installed()])}, or give module:Class.",
        )
    plugin = pkgutil.resolve_name("phased.forecast.plugin:Plugin")
    return functools.partial(plugin, name, load_class(target, "predictor", "predict"))


def create(name: str = DEFAULT_PREDICTOR, **options: Any) -> "Predictor":
    """A new predictor for one series. `options` are those of its class."""
    return lookup(name)(**options)
