"""Restoring the limits at a fatal signal.

After a fault the interpreter may be in any state, so the handler makes one call that is safe there:
it replaces the process with a fresh interpreter. That restores the limits, and dies of the signal.
"""

import faulthandler
import os
import signal
import sys
from pathlib import Path

import cython
from cython.cimports.libc.signal import signal as set_handler
from cython.cimports.posix.unistd import _exit, execl

_HARMLESS = ("CHLD", "CONT", "URG", "WINCH", "TSTP", "TTIN", "TTOU", "KILL", "STOP")
_SCRIPT = "import sys; from phased.govern.saved import restore_and_die as r; r(*sys.argv[1:])"
_arguments: list[bytes] = []  # kept alive for the pointers below
_python = cython.declare(cython.p_char)
_script = cython.declare(cython.p_char)
_folder = cython.declare(cython.p_char)
_numbers = cython.declare(cython.p_char)  # each signal's, as text of 4 bytes


def arm(run_dir: Path) -> None:
    """For each signal that would end the process, as things stand."""
    global _python, _script, _folder, _numbers
    numbers = b"".join(b"%03d\0" % number for number in range(signal.NSIG))
    _arguments[:] = [*map(os.fsencode, (sys.executable, _SCRIPT, str(run_dir.absolute()))), numbers]
    _python, _script, _folder, _numbers = _arguments
    harmless = {signal.Signals[f"SIG{name}"] for name in _HARMLESS}
    for number in signal.valid_signals() - harmless:
        if signal.getsignal(number) == signal.SIG_DFL:
            set_handler(number, _rescue)
    faulthandler.enable()  # prints where a fault was, on a stack of its own, and then calls ours


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _rescue(number: cython.int) -> cython.void:
    execl(_python, _python, "-Pc", _script, _folder, _numbers + 4 * number, cython.NULL)
    _exit(128 + number)
