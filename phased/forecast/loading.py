"""Loading a user's class, named as `module:Class` or `file.py:Class`."""

import importlib
import importlib.util
import sys
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any

from phased.errors import PhasedError, printable


def load_class(name: str, what: str, method: str) -> Any:
    module, _, attribute = name.rpartition(":")
    try:
        found = getattr(_import(module), attribute)
    except Exception as error:  # the module's own code may raise anything
        raise PhasedError(
            f"cannot load the {what} {printable(name)}: {error!r}.\n"
            "Give FILE.py:Class, or module:Class of a module that Python can import."
        ) from None
    if not callable(getattr(found, method, None)):
        raise PhasedError(f"the {what} {printable(name)} needs a method `{method}`.")
    return found


def _import(name: str) -> ModuleType:
    if not name.endswith(".py"):
        return importlib.import_module(name)
    alias = (
        f"phased_plugin_{zlib.crc32(bytes(Path(name).resolve())):08x}"  # by which pickle finds it
    )
    if alias not in sys.modules:
        spec = importlib.util.spec_from_file_location(alias, name)
        assert spec
        assert spec.loader
        sys.modules[alias] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return sys.modules[alias]
