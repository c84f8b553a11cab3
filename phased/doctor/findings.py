"""What a check says, and where it looks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from phased.errors import PhasedError
from phased.govern import RUN_DIR

# A failure stops phased from doing what its settings ask. With a warning, it runs but does less.
Severity = Literal["ok", "skipped", "warning", "failure"]


@dataclass(frozen=True)
class Finding:
    verdict: Severity
    summary: str
    fix: str | None = None

    @classmethod
    def of(cls, error: PhasedError, verdict: Severity = "failure", fix: str = "") -> Self:
        """`fix` stands in if the error has none."""
        return cls(verdict, error.cause.removesuffix("."), error.fix or fix or None)


@dataclass(frozen=True)
class Roots:
    proc: Path = Path("/proc")
    sys: Path = Path("/sys")
    govern: Path = RUN_DIR

    def read(self, name: str) -> str:
        """A file under /proc, or nothing if this kernel lacks or hides it."""
        try:
            return (self.proc / name).read_text(errors="replace").strip()
        except OSError:
            return ""
