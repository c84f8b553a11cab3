"""Records a run's memory references as valgrind's lackey tool would, through bursts.c."""

import gzip
import random
import subprocess
import tempfile
from pathlib import Path

from tools.corpus.programs import Run
from tools.machines import program, unpack
from tools.machines.cache import cached, digest

BURSTS = 10
_SOURCE = Path(__file__).with_name("bursts.c")
_LOAD_ADDRESS = 0x58000000  # of every valgrind tool


def record(run: Run, scratch: Path, out: Path, references: int = 3_000_000) -> None:
    """Keep `references` in evenly spaced bursts, with twice as many left out in between."""
    burst = references // BURSTS
    # Valgrind randomises nothing, so the environment's size is what moves the stack between runs.
    padding = "PADDING=" + "x" * random.Random(str(run)).randrange(4096)
    with tempfile.TemporaryFile() as log:
        options = {"skip": run.start_up, "burst": burst, "gap": 2 * burst, "bursts": BURSTS}
        under = ["env", padding, *valgrind("bursts"), f"--out-fd={log.fileno()}"]
        under += [f"--{name}={value}" for name, value in options.items()]
        with run.started(scratch, under, [log.fileno()]) as process:
            process.wait()
        log.seek(0)
        text = log.read()
    if text.count(b"\n") < burst * BURSTS:
        raise RuntimeError(f"{run.label} ended too early on {run.input}")
    partial = out.with_name(f".{out.name}")
    partial.write_bytes(gzip.compress(text, 1))
    partial.rename(out)


def valgrind(tool: str) -> list[str]:
    """The start of a command line for `env`. `tool` is `bursts`, or one of valgrind's own."""
    usr = unpack("valgrind", depends=False) / "usr"

    def build(folder: Path) -> None:
        for part in (usr / "libexec/valgrind").iterdir():
            (folder / part.name).symlink_to(part)
        [core] = usr.glob("lib/*/valgrind/libcoregrind-a??64-linux.a")
        cpu = core.name.split("-")[1]
        libraries = [
            core.with_name(f"lib{n}-{cpu}-linux.a") for n in ("coregrind", "vex", "gcc-sup")
        ]
        compiling = (
            f"-O2 -fno-stack-protector -fno-builtin -DVGO_linux -DVGA_{cpu} -DVGP_{cpu}_linux"
        )
        linking = f"-static -nostdlib -u _start -Wl,-Ttext-segment={_LOAD_ADDRESS:#x} -lgcc"
        command = [program("gcc"), *compiling.split(), f"-I{usr}/include/valgrind", _SOURCE]
        command += [*libraries, *linking.split(), "-o", folder / f"bursts-{cpu}-linux"]
        subprocess.run(command, check=True)

    tools = cached(f"valgrind-tools-{digest(_SOURCE.read_text(), str(usr))}", build)
    launcher = str(usr / "bin/valgrind.bin")
    # An unpacked program comes behind a script, whose child it is.
    return [f"VALGRIND_LIB={tools}", launcher, "-q", f"--tool={tool}", "--trace-children=yes"]
