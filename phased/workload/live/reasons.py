"""Says why a busy process has no class, once that has lasted."""

from phased.perf.procfs import Proc
from phased.workload.live.protocol import Reason, Verdict

_PATIENCE = 2.0  # seconds; most processes have a class sooner
_PROCESSES = 256  # remembered


class Reasons:
    def __init__(self, proc: Proc | None = None) -> None:
        self._proc = proc or Proc()
        # By pid, least recently noted first: since when it has had no class, and what was said.
        self._waiting: dict[int, tuple[float, Reason | None]] = {}

    def note(self, pid: int, reason: Reason, now: float) -> list[Verdict]:
        """What the daemon should be told, if anything. `now` is monotonic, in seconds."""
        since, said = self._waiting.pop(pid, (now, None))
        due = reason != said and now - since >= _PATIENCE
        self._waiting[pid] = since, reason if due else said
        if len(self._waiting) > _PROCESSES:
            self.forget(next(iter(self._waiting)))
        stat = self._proc.stat(pid, pid) if due else None
        return [Verdict(pid, stat.name, None, 0.0, reason)] if stat else []

    def forget(self, pid: int) -> None:
        self._waiting.pop(pid, None)
