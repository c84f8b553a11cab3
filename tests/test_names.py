"""A type's name means one thing in the whole package."""

import ast
from collections import Counter

from tools.machines.cache import PROJECT


def type_names(path):
    for node in ast.parse(path.read_text()).body:
        match node:
            case ast.ClassDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]):
                if name.lstrip("_")[:1].isupper() and not name.isupper():
                    yield name


def test_no_type_name_is_defined_twice():
    names = Counter(name for path in PROJECT.glob("phased/**/*.py") for name in type_names(path))
    assert names["Forecaster"] == 1
    assert [name for name, count in names.items() if count > 1] == []
