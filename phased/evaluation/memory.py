"""What a file's series start from: each other, earlier runs, or stored profiles."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from phased.batch import Thread
from phased.errors import PhasedError
from phased.evaluation.scoring import Settings, Unsuitable, choose_metric, play
from phased.forecast.profiles import Profiles
from phased.traces.trace import Trace, named_for_itself

_ONLY = Thread(0, 0, "all", "all")  # stands for the one series of each file


@dataclass
class Memory:
    """Without `stored` profiles, no scored file learns from another."""

    earlier: Sequence[Trace] = ()
    stored: Profiles | None = None
    sharing: bool = True
    notes: list[str] = field(default_factory=list)

    def prepare(self, trace: Trace, settings: Settings) -> tuple[Profiles | None, list[Thread]]:
        """The profiles for this file, with the earlier runs learned, and whose its series are."""
        profiles = self.stored or (Profiles() if self.sharing else None)
        traces = [*self.earlier, trace]
        by_name = bool(self.earlier) and not all(map(_names_programs, traces))
        by_name |= self.stored is not None and not trace.recorded
        alone = bool(self.earlier) and all(len(one.series) == 1 for one in traces)

        def whose(one: Trace) -> list[Thread]:
            threads = [_ONLY] if alone else [each.first or each.thread for each in one.series]
            return list(map(named_for_itself, threads)) if by_name or alone else threads

        metric = choose_metric(trace, settings.metric).name
        for run in self.earlier:
            try:
                choose_metric(run, metric)
                learning = replace(settings, metric=metric, predictors=["blend"], ahead=0)
                deque(
                    play(
                        _with_events(run, trace.events),
                        learning,
                        profiles=profiles,
                        threads=whose(run),
                    ),
                    0,
                )
            except Unsuitable as error:
                raise PhasedError(str(error)) from None
        threads = whose(trace)
        known = {(one.program, one.comm) for run in self.earlier for one in whose(run)}
        if self.earlier and known.isdisjoint((one.program, one.comm) for one in threads):
            self.notes.append(
                f"no series of {trace.file} has a program or a name of the earlier runs."
            )
        return profiles, threads


def _names_programs(trace: Trace) -> bool:
    return any(one.first and one.first.program for one in trace.series)


def _with_events(trace: Trace, events: Sequence[str]) -> Trace:
    """In that order, with gaps for those that it lacks: a profile is of one set of events."""
    counts = np.full((len(trace.counts), len(events)), np.nan)
    for column, event in enumerate(events):
        if event in trace.events:
            counts[:, column] = trace.counts[:, trace.events.index(event)]
    return replace(trace, events=tuple(events), counts=counts)
