"""Compiles every module that imports `cython`; all other metadata is in pyproject.toml."""

import os
import re
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

# No fused multiply-add: forecasts are the same on x86-64 and arm64.
# Integers wrap, as Python's own flags ask unless CFLAGS replaces them: a ring may hold any number.
FLAGS = ["-g0", "-fwrapv", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"]
if "-O" not in os.environ.get("CFLAGS", ""):
    FLAGS.append("-O3")
# Cython's own support code, compiled and loaded once rather than inside every module.
RUNTIME = "phased._cython"
JOBS = len(os.sched_getaffinity(0))


def extensions() -> list[Extension]:
    if os.environ.get("PHASED_COMPILE") == "no":  # the Makefile compiles in a step of its own
        return []
    modules = [
        Extension(".".join(path.with_suffix("").parts), [str(path)], extra_compile_args=FLAGS)
        for path in sorted(Path("phased").rglob("*.py"))
        if re.search(r"^import cython$", path.read_text("utf-8"), re.MULTILINE)
    ]
    return cythonize(
        [Extension(RUNTIME, ["phased/_cython.c"], extra_compile_args=FLAGS), *modules],
        build_dir="build/cython",
        nthreads=JOBS,
        shared_utility_qualified_name=RUNTIME,
        # Bounds checks stay on, except in the numeric loops that opt out.
        compiler_directives={
            "language_level": 3,
            "cdivision": True,
            "wraparound": False,
            "auto_pickle": False,
        },
    )


if __name__ == "__main__":  # Cython's worker processes may import this file
    setup(ext_modules=extensions(), options={"build_ext": {"parallel": JOBS}})
