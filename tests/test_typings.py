"""mypy knows a .pxd file only by its stub in typings/, so each stub must say what Cython reads."""

import ast
import re
from pathlib import Path

import pytest
from Cython.Compiler import Errors, Options
from Cython.Compiler.Main import Context

ROOT = Path(__file__).parent.parent
STUBS = ROOT / "typings/cython/cimports"
HEADERS = sorted(path.relative_to(ROOT) for path in (ROOT / "phased").rglob("*.pxd"))
NUMPY_NAMES = {
    "short": "int16",
    "int": "int32",
    "long long": "int64",
    "unsigned long long": "uint64",
    "float": "float32",
    "double": "float64",
}


def declarations(root, module):
    """What the .pxd file itself declares, as Cython has analysed it."""
    Errors.init_thread()
    options = Options.CompilationOptions(Options.default_options, language_level=3)
    scope = Context([str(root)], {}, language_level=3, options=options).find_module(module)
    file = module.replace(".", "/") + ".pxd"
    return {
        name: e for name, e in scope.entries.items() if e.pos and e.pos[0].filename.endswith(file)
    }


def python_type(c_type):
    """A regular expression for the annotations that fit it."""
    if c_type.is_typedef and c_type.typedef_cname.startswith("__pyx"):
        return rf"(?:{c_type.typedef_name}|{python_type(c_type.typedef_base_type)})"
    if c_type.is_struct:
        return c_type.name
    if c_type.is_memoryviewslice:
        item = c_type.dtype
        if item.is_const:
            return r"bytes \| bytearray \| memoryview"
        dtype = NUMPY_NAMES.get(str(item), str(item).removesuffix("_t"))
        return rf"(?:NDArray\[np\.{dtype}\]|array\[{python_type(item)}\])"
    if c_type.is_array or c_type.is_ptr:
        return rf"(?:object|pointer\[{python_type(c_type.base_type)}\])"
    if c_type.is_void:
        return "None"
    return (
        "float" if c_type.is_float else "(?:int|bool)" if c_type.is_int or c_type.is_enum else ".+"
    )


def expected_form(entry):
    if entry.type.is_cfunction:
        arguments = ", ".join(f"{a.name}: {python_type(a.type)}" for a in entry.type.args)
        return rf"\({arguments}\) -> {python_type(entry.type.return_type)}"
    if entry.type.is_typedef and entry.is_type:
        return python_type(entry.type.typedef_base_type)
    if entry.type.is_struct and entry.is_type:
        fields = sorted(entry.type.scope.var_entries, key=lambda field: field.name)
        return "; ".join(f"{field.name}: {python_type(field.type)}" for field in fields)
    return python_type(entry.type)


def stub_forms(stub):
    """By name. None stands for a name that is taken from a Python module."""
    forms = {}
    for node in ast.parse(stub).body:
        match node:
            case ast.FunctionDef():
                forms[node.name] = f"({ast.unparse(node.args)}) -> {ast.unparse(node.returns)}"
            case ast.ClassDef():
                fields = sorted(node.body, key=lambda field: field.target.id)
                forms[node.name] = "; ".join(map(ast.unparse, fields))
            case ast.AnnAssign():
                forms[node.target.id] = ast.unparse(node.value or node.annotation)
            case ast.ImportFrom():
                forms |= {alias.asname: None for alias in node.names if alias.asname}
    return forms


def disagreements(entries, stub):
    """A stub may leave out a name, since mypy itself objects if one is used, but not a field."""
    return [
        f"{name} is {form}, and should be {expected_form(entries[name])}"
        if name in entries
        else f"{name} is not in the .pxd file"
        for name, form in stub_forms(stub).items()
        if name not in entries or (form and not re.fullmatch(expected_form(entries[name]), form))
    ]


def test_every_pxd_file_has_a_stub_and_no_stub_is_left_over():
    stubs = {
        s.relative_to(STUBS) for s in (STUBS / "phased").rglob("*.pyi") if s.stem != "__init__"
    }
    assert stubs == {header.with_suffix(".pyi") for header in HEADERS}


@pytest.mark.parametrize("header", HEADERS, ids=str)
def test_a_stub_agrees_with_its_pxd_file(header):
    entries = declarations(ROOT, ".".join(header.with_suffix("").parts))
    assert disagreements(entries, (STUBS / header.with_suffix(".pyi")).read_text()) == []


PXD = """
cdef enum:
    SIZE = 4
ctypedef double Row[SIZE]
cdef struct Cell:
    Row row
    int age
cdef inline double first(Cell* cell, int at) noexcept:
    return cell.row[at]
"""
STUB = """
SIZE: int
Row: TypeAlias = pointer[float]
class Cell:
    row: Row
    age: int
def first(cell: pointer[Cell], at: int) -> float: ...
"""


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("SIZE", "LENGTH"),
        ("pointer[float]", "pointer[int]"),
        ("age: int", "age: float"),
        ("    age: int\n", ""),
        (", at: int", ""),
        ("-> float", "-> int"),
    ],
)
def test_each_kind_of_drift_is_found(tmp_path, right, wrong):
    (tmp_path / "sample.pxd").write_text(PXD)
    entries = declarations(tmp_path, "sample")
    assert disagreements(entries, STUB) == []
    assert len(disagreements(entries, STUB.replace(right, wrong))) == 1
