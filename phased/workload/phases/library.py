"""The programs whose phases are known: the latest in memory, and all in the folder of profiles."""

import contextlib
import logging
import time
from array import array
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from phased.errors import PhasedError
from phased.profiles import folder, phases
from phased.profiles.phases import PhaseProfile, StoredState
from phased.workload.live.protocol import Target
from phased.workload.phases.emission import CodeHistogram
from phased.workload.phases.program import ProgramPhases
from phased.workload.phases.sequence import PhaseRun

log = logging.getLogger(__name__)

_UNUSED = 8  # programs that stay in memory with no thread followed


@dataclass
class _Entry:
    model: ProgramPhases
    thread: Target  # the newest
    path: Path | None  # None if it is not to be saved
    uses: int = 0
    on_disk: bool = False
    saved_entries: int = 0
    due: float = 0
    wait: float = folder.FIRST_WAIT


class Library:
    def __init__(self, directory: Path | None = None, limit: int = 0) -> None:
        """`limit` is in bytes, for the whole directory."""
        self._directory, self._limit = directory, limit
        self._entries: dict[str, _Entry] = {}  # least recently used first
        self._failing = False

    def open(self, program: str, thread: Target) -> ProgramPhases:
        if not program:
            return ProgramPhases()
        entry = self._entries.pop(program, None) or self._load(program, thread)
        self._entries[program] = entry
        entry.thread = thread
        entry.uses += 1
        return entry.model

    def review(self, in_use: Container[ProgramPhases]) -> list[ProgramPhases]:
        """Save what is due, and let go of the unused. Returns those whose files were deleted."""
        forgotten = self._drop_forgotten()
        unused = [program for program, one in self._entries.items() if one.model not in in_use]
        for program, entry in list(self._entries.items()):
            leaving = program in unused[:-_UNUSED]
            if leaving or entry.due <= time.monotonic():
                self._save(program, entry)
            if leaving:
                del self._entries[program]
        return forgotten

    def close(self) -> None:
        self._drop_forgotten()
        for program, entry in self._entries.items():
            self._save(program, entry)

    def _drop_forgotten(self) -> list[ProgramPhases]:
        """As by `phased profiles forget`."""
        gone = [
            k
            for k, one in self._entries.items()
            if one.on_disk and one.path and not one.path.exists()
        ]
        return [self._entries.pop(program).model for program in gone]

    def _load(self, program: str, thread: Target) -> _Entry:
        path = self._directory and self._directory / phases.name_of(program)
        entry = _Entry(ProgramPhases(), thread, path)
        stored = folder.load(path, phases.decode) if path else None
        if isinstance(stored, folder.LaterFormat):
            log.warning("leaving the profile %s alone: %s", path, stored)
            entry.path = None
        elif isinstance(stored, PhasedError) and path:
            log.warning("setting the profile %s aside: %s", path, stored)
            with contextlib.suppress(OSError):
                path.replace(path.with_suffix(folder.DAMAGED))
        elif isinstance(stored, PhaseProfile):
            model = entry.model
            for one in stored.states:
                state = model.found(CodeHistogram(array("i", one.symbols)), one.phase)
                state.spread = one.spread
                model.enter(state)
            model.histories = [[PhaseRun(*run) for run in history] for history in stored.histories]
            entry.uses, entry.on_disk, entry.saved_entries = stored.uses, True, model.entries
        return entry

    def _save(self, program: str, entry: _Entry) -> None:
        model, thread = entry.model, entry.thread
        if not entry.path or model.entries == entry.saved_entries:
            return
        states = sorted(model.states, key=lambda state: state.entered)
        profile = PhaseProfile(
            program,
            thread.comm,
            thread.process,
            thread.cgroup,
            entry.uses,
            time.time(),
            [StoredState(state.phase, state.spread, state.histogram.symbols) for state in states],
            [list(map(tuple, history)) for history in model.histories],  # type: ignore[arg-type]
        )
        entry.due = time.monotonic() + entry.wait
        entry.wait = min(2 * entry.wait, folder.LONGEST_WAIT)
        try:
            folder.write(entry.path, phases.encode(profile))
        except OSError as error:
            if not self._failing:
                log.warning("cannot save code phases in %s: %s", self._directory, error.strerror)
            self._failing = True
            return
        folder.prune(entry.path.parent, self._limit)
        entry.on_disk, entry.saved_entries, self._failing = (
            entry.path.exists(),
            model.entries,
            False,
        )
