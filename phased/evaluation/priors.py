"""What a file's series start from: each other, earlier runs, or stored profiles."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from phased.batch import Thread
from phased.errors import PhasedError
from phased.evaluation.scoring import (
    Scoring,
    Unsuitable,
    choose_metric,
    play,
    require_samples,
    threads_of,
)
from phased.forecast.profiles import Profiles
from phased.traces.trace import Trace, named_for_itself

_ONLY = Thread(0, 0, "all", "all")  # stands for the one series of each file


@dataclass
class Priors:
    """Without `stored` profiles, no scored file learns from another."""

    earlier: Sequence[Trace] = ()
    stored: Profiles | None = None
    sharing: bool = True
    notes: list[str] = field(default_factory=list)
    _learned: dict[object, Profiles] = field(default_factory=dict)  # by how they were learned

    def prepare(self, trace: Trace, settings: Scoring) -> tuple[Profiles | None, list[Thread]]:
        """The profiles for this file, with the earlier runs learned, and whose its series are.

        Unless they are the stored ones, play on a copy of them.
        """
        traces = [*self.earlier, trace]
        by_name = bool(self.earlier) and not all(map(_names_programs, traces))
        by_name |= self.stored is not None and not trace.recorded
        alone = bool(self.earlier) and all(len(one.series) == 1 for one in traces)

        def whose(one: Trace) -> list[Thread]:
            threads = [_ONLY] if alone else threads_of(one)
            return list(map(named_for_itself, threads)) if by_name or alone else threads

        threads = whose(trace)
        if not self.sharing:
            return None, threads
        metric = choose_metric(trace, settings.metric).name
        if (how := (metric, trace.events, by_name, alone)) not in self._learned:
            profiles = self._learned[how] = self.stored or Profiles()
            learning = replace(settings, metric=metric, predictors=["blend"], ahead=0)
            for run in self.earlier:
                _learn(run, trace.events, learning, profiles, whose(run))
        known = {(one.program, one.comm) for run in self.earlier for one in whose(run)}
        if self.earlier and known.isdisjoint((one.program, one.comm) for one in threads):
            self.notes.append(
                f"no series of {trace.file} has a program or a name of the earlier runs."
            )
        return self._learned[how], threads


def _learn(
    run: Trace, events: Sequence[str], settings: Scoring, profiles: Profiles, threads: list[Thread]
) -> None:
    try:
        require_samples(run, settings.metric)
    except Unsuitable as error:  # a scored file would be left out, but this one was asked for
        raise PhasedError(error.cause, error.fix) from None
    deque(play(_with_events(run, events), settings, profiles=profiles, threads=threads), 0)


def _names_programs(trace: Trace) -> bool:
    return any(one.first and one.first.program for one in trace.series)


def _with_events(trace: Trace, events: Sequence[str]) -> Trace:
    """In that order, with gaps for those that it lacks: a profile is of one set of events."""
    counts = np.full((len(trace.counts), len(events)), np.nan)
    for column, event in enumerate(events):
        if event in trace.events:
            counts[:, column] = trace.counts[:, trace.events.index(event)]
    return replace(trace, events=tuple(events), counts=counts)
