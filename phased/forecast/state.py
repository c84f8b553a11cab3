"""From a saved state back to a predictor."""

from typing import TYPE_CHECKING

from phased.forecast import framing, registry

if TYPE_CHECKING:
    from phased.forecast.predictor import Predictor


def restore(data: bytes) -> "Predictor":
    """A predictor that carries on as the saved one would have. A user's own is unpickled."""
    from phased.forecast.archive import Archive

    version, name, options, memory = framing.unframe(data)
    predictor, archive = registry.create(name, **options), Archive(memory, version)
    predictor.transfer(archive)
    archive.finish()
    return predictor
