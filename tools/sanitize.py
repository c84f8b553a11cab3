"""The compiled modules' tests under AddressSanitizer and UndefinedBehaviorSanitizer.

`python -m tools.sanitize [PYTEST ARGUMENTS | --build-only]`. It builds in a copy of the project,
under build/, so that the ordinary build stays as it is.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tools.machines.cache import CACHE, PROJECT

COPY = PROJECT / "build/sanitized"
SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow"
TESTS = [
    *(f"tests/{name}" for name in ("daemon", "profiles")),
    *(
        f"tests/forecast/test_{name}.py"
        for name in ("contract", "forecaster", "profiles", "path", "smm", "table")
    ),
    *(f"tests/traces/test_{name}.py" for name in ("addresses", "fuzz")),
    "tests/perf/test_probe.py",
    "tests/publish/test_compose.py",
    "tests/sources/test_cpu_decoder.py",
    *(f"tests/workload/test_{name}.py" for name in ("features", "hmm", "burst", "motifs")),
    "tests/e2e/test_sampling.py::test_children_are_followed_through_exec_and_strangers_are_not",
    "tests/e2e/test_faults.py::test_names_stay_text",
    "tests/phases/test_library.py",
    "tests/govern/test_governor.py",
    "tests/govern/test_simulate.py::test_each_cpu_of_a_file_has_a_policy_of_its_own",
]
# A run in which this goes unnoticed proves nothing.
CANARY = "import ctypes; ctypes.memset(ctypes.create_string_buffer(999), 0, 1000)"


def build() -> None:
    for name in ("phased", "tests", "tools"):
        for stale in (COPY / name).rglob("*.py"):
            stale.unlink()
        ignore = shutil.ignore_patterns("*.so", "__pycache__")
        shutil.copytree(PROJECT / name, COPY / name, ignore=ignore, dirs_exist_ok=True)
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy2(PROJECT / name, COPY)
    if (translated := PROJECT / "build/cython").exists():  # the same C, and half of a build's time
        shutil.copytree(translated, COPY / "build/cython", dirs_exist_ok=True)
    flags = {"CFLAGS": f"-O1 {SANITIZERS} -fno-sanitize-recover=all", "LDFLAGS": SANITIZERS}
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    subprocess.run(command, cwd=COPY, env=os.environ | flags, check=True)


def environment(reports: Path) -> dict[str, str]:
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    return os.environ | {
        "LD_PRELOAD": runtime,
        "PYTHONMALLOC": "malloc",  # or objects and their arrays would lie in Python's own arenas
        "PYTHONPATH": str(COPY),
        "PHASED_TEST_CACHE": str(CACHE),
        # Python does not free everything at exit. A daemon's reports must be seen too.
        "ASAN_OPTIONS": f"detect_leaks=0:allocator_may_return_null=1:log_path='{reports}/asan'",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }


def main() -> int:
    build()
    if sys.argv[1:] == ["--build-only"]:
        return 0
    reports = COPY / "reports"
    shutil.rmtree(reports, ignore_errors=True)
    reports.mkdir()
    variables = environment(reports)
    subprocess.run([sys.executable, "-c", CANARY], env=variables)
    if not (expected := list(reports.iterdir())):
        sys.exit("AddressSanitizer missed an overflow that was made on purpose")
    expected[0].unlink()

    pytest = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--durations=5",
        "-n",
        "auto",
        "-m",
        "not alone",
    ]
    pytest.append("--capture=sys")  # UBSan writes to the descriptor, and then ends the process
    status = subprocess.run([*pytest, *(sys.argv[1:] or TESTS)], cwd=COPY, env=variables).returncode
    for report in (found := list(reports.iterdir())):
        print(report.read_text())
    return status or len(found)


if __name__ == "__main__":
    sys.exit(main())
