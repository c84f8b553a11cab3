"""Compiles every module that imports `cython`; all other metadata is in pyproject.toml."""

import os
import re
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

# No fused multiply-add: forecasts are the same on x86-64 and arm64.
FLAGS = ["-g0", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"]
if "-O" not in os.environ.get("CFLAGS", ""):
    FLAGS.append("-O3")

extensions = [
    Extension(".".join(path.with_suffix("").parts), [str(path)], extra_compile_args=FLAGS)
    for path in sorted(Path("phased").rglob("*.py"))
    if re.search(r"^import cython$", path.read_text("utf-8"), re.MULTILINE)
]
if os.environ.get("PHASED_COMPILE") == "no":  # the Makefile compiles in a step of its own
    extensions = []

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build/cython",
        # Bounds checks stay on, except in the numeric loops that opt out.
        compiler_directives={
            "language_level": 3,
            "cdivision": True,
            "wraparound": False,
            "auto_pickle": False,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
