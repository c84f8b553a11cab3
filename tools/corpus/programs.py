"""The command line of each program on each input. Every run is busy for several seconds or more."""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.corpus import inputs
from tools.machines import program

MAIN = {
    "bzip2": ["text", "binary", "audio"],
    "cc1": list(inputs.SOURCES),
    "gnuchess": list(inputs.POSITIONS),
    "gzip": ["text", "binary", "audio"],
    "perl": list(inputs.PERL),
    "python3": list(inputs.PYTHON),
    "sqlite3": list(inputs.SQL),
    "xz": ["text", "binary", "audio"],
}
# The constants for traces were chosen on these too, and those for live samples on the first ten.
OTHERS = {
    "awk": list(inputs.AWK),
    "bash": list(inputs.BASH),
    "bc": list(inputs.BC),
    "grep": list(inputs.GREP),
    "lua": list(inputs.LUA),
    "lz4": ["text", "binary", "audio"],
    "m4": list(inputs.M4),
    "sed": list(inputs.SED),
    "tcl": list(inputs.TCL),
    "zstd": ["text", "binary", "audio"],
    "as": list(inputs.SOURCES),
    "brotli": ["text", "binary", "audio"],
    "dash": list(inputs.DASH),
    "diff": list(inputs.DIFF),
    "gawk": list(inputs.AWK),
    "jq": list(inputs.JQ),
    "lzip": ["text", "binary", "audio"],
    "php": list(inputs.PHP),
    "ruby": list(inputs.RUBY),
    "sort": list(inputs.SORT),
}
# Nothing was chosen on these, so they show how far the figures carry over.
FRESH = {
    "bzip3": ["text", "binary", "audio"],
    "dc": list(inputs.DC),
    "jimsh": list(inputs.TCL),
    "lzop": ["text", "binary", "audio"],
    "mujs": list(inputs.JAVASCRIPT),
    "nawk": list(inputs.AWK),
    "ripgrep": list(inputs.RIPGREP),
    "tcc": list(inputs.SOURCES),
    "xmllint": list(inputs.XML),
    "zsh": list(inputs.BASH),
}
ALL = MAIN | OTHERS | FRESH
# Millions of references.
_START_UP = {"cc1": 24, "gnuchess": 56, "python3": 34, "sqlite3": 8, "tcl": 12, "zstd": 12}
_START_UP |= {"as": 12, "brotli": 12, "jq": 200, "php": 60, "ruby": 100, "ripgrep": 30}
_OPTIONS = {"brotli": ["-9"], "lz4": ["-9", "-m"], "xz": ["-T1"], "zstd": ["--single-thread"]}
_REPEATS = 2000  # of a data file


@dataclass(frozen=True)
class Run:
    label: str
    input: str

    @property
    def start_up(self) -> int:
        """References to skip before the real work begins."""
        return _START_UP.get(self.label, 4) * 1_000_000

    def command(self, scratch: Path) -> list[str]:
        """Input files are written to `scratch`, once."""

        def file(content: Callable[[], bytes], name: str = self.input) -> str:
            if not (path := scratch / name).exists():
                path.write_bytes(content())
            return str(path)

        match self.label:
            case "brotli" | "bzip2" | "bzip3" | "lzop" | "gzip" | "lz4" | "lzip" | "xz" | "zstd":
                data = {"text": inputs.text, "audio": inputs.audio, "binary": _binary}[self.input]
                options = _OPTIONS.get(self.label, [])
                repeats = (
                    1 if self.label in ("brotli", "bzip3") else _REPEATS
                )  # their -c takes one file
                name = "lzip.lzip" if self.label == "lzip" else self.label  # as Debian has it
                return [program(name, self.label), *options, "-c", *[file(data)] * repeats]
            case "as":
                assembly = file(lambda: _assembly(self.input), f"{self.input}.s")
                return [program("as", "binutils"), assembly, "-o", "/dev/zero"]
            case "dc":
                return [program("dc"), "-e", inputs.DC[self.input]]
            case "mujs":
                return [
                    program("mujs"),
                    file(inputs.JAVASCRIPT[self.input].encode, f"{self.input}.js"),
                ]
            case "ripgrep":
                texts = [file(inputs.text, "text")] * _REPEATS
                return [program("rg", "ripgrep"), "-j1", inputs.RIPGREP[self.input], *texts]
            case "tcc":
                source = file(lambda: inputs.source(inputs.SOURCES[self.input]), f"{self.input}.c")
                return [program("tcc"), "-c", *[source] * _REPEATS]
            case "xmllint":
                documents = [file(inputs.xml, "xml")] * _REPEATS
                return [program("xmllint", "libxml2-utils"), *inputs.XML[self.input], *documents]
            case "zsh":  # which spells one change of case differently
                return [program("zsh"), "-fc", inputs.BASH[self.input].replace("^^", ":u")]
            case "dash":
                return [program("dash"), "-c", inputs.DASH[self.input]]
            case "diff":
                texts = [file(inputs.text, "text"), file(inputs.edited_text, "edited")]
                return [program("diff", "diffutils"), *inputs.DIFF[self.input], *texts]
            case "jq":
                return [program("jq"), "-n", inputs.JQ[self.input]]
            case "php":
                return [program("php8.2", "php8.2-cli"), "-n", "-r", inputs.PHP[self.input]]
            case "ruby":
                return [program("ruby3.1"), "--disable-gems", "-e", inputs.RUBY[self.input]]
            case "sort":
                texts = [file(inputs.text, "text")] * 8
                return [program("sort"), "--parallel=1", *inputs.SORT[self.input], *texts]
            case "awk" | "gawk" | "nawk":
                texts = [file(inputs.text, "text")] * _REPEATS
                return [
                    program({"awk": "mawk", "gawk": "gawk", "nawk": "original-awk"}[self.label]),
                    inputs.AWK[self.input],
                    *texts,
                ]
            case "bash":
                return [program("bash"), "-c", inputs.BASH[self.input]]
            case "bc":
                script = file(f"{inputs.BC[self.input]}\n".encode, f"{self.input}.bc")
                return [program("bc"), "-q", script]
            case "m4":
                return [program("m4"), file(inputs.M4[self.input].encode, f"{self.input}.m4")]
            case "lua":
                return [program("lua5.4"), "-e", inputs.LUA[self.input]]
            case "tcl" | "jimsh":
                script = file(inputs.TCL[self.input].encode, f"{self.input}.tcl")
                return [
                    program("tclsh8.6", "tcl8.6") if self.label == "tcl" else program("jimsh"),
                    script,
                ]
            case "grep" | "sed":
                script = (inputs.GREP if self.label == "grep" else inputs.SED)[self.input]
                return [program(self.label), "-E", script, *[file(inputs.text, "text")] * _REPEATS]
            case "cc1":
                source = file(lambda: inputs.source(inputs.SOURCES[self.input]))
                return [_cc1(), "-quiet", "-O2", "-fpreprocessed", source, "-o", os.devnull]
            case "gnuchess":
                return [program("gnuchess"), "--uci"]
            case "perl":
                return [program("perl"), "-e", inputs.PERL[self.input]]
            case "python3":  # the system's, as a version manager's may be a shell script
                python = shutil.which("python3", path=os.defpath) or sys.executable
                return [
                    python,
                    "-Ic",
                    (inputs.PYTHON_KINDS | inputs.FRESH_PYTHON_KINDS)[self.input],
                ]
            case _:
                return [program("sqlite3"), ":memory:", inputs.SQL[self.input]]

    @contextlib.contextmanager
    def started(
        self, scratch: Path, under: Sequence[str] = (), keep: Sequence[int] = ()
    ) -> Iterator["subprocess.Popen[bytes]"]:
        """The running program, as an argument of `under`, with the descriptors in `keep` open."""
        # Not /dev/null, at which grep stops after one match.
        with (
            Path("/dev/zero").open("wb") as sink,
            subprocess.Popen(
                [*under, *self.command(scratch)],
                stdin=subprocess.PIPE,
                stdout=sink,
                cwd=scratch,
                pass_fds=keep,
                bufsize=0,
            ) as process,
        ):
            try:
                if self.label == "gnuchess":
                    position = inputs.POSITIONS[self.input]
                    process.stdin.write(f"uci\nposition fen {position}\ngo infinite\n".encode())
                yield process
            finally:
                process.kill()


def runs(labels: Iterable[str]) -> list[Run]:
    return [Run(label, name) for label in labels for name in ALL[label]]


# Kinds of work in one interpreter. Nothing was chosen on the fresh ones.
KINDS = {
    "python3": [Run("python3", kind) for kind in inputs.PYTHON_KINDS],
    **{label: runs([label]) for label in ("lua", "perl", "sqlite3")},
    "python3, fresh": [Run("python3", kind) for kind in inputs.FRESH_PYTHON_KINDS],
    **{f"{label}, fresh": runs([label]) for label in ("jq", "php", "ruby")},
}


def _cc1() -> str:
    return subprocess.check_output([program("gcc"), "-print-prog-name=cc1"], text=True).strip()


def _binary() -> bytes:
    return Path(_cc1()).read_bytes()[inputs.SIZE : 2 * inputs.SIZE]


def _assembly(kind: str) -> bytes:
    command = [_cc1(), "-quiet", "-fpreprocessed", "-o", "-"]
    return subprocess.check_output(command, input=inputs.source(inputs.SOURCES[kind]))
