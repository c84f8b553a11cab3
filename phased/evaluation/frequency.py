"""The frequency controller's policy on traces, with each predictor and an oracle."""

import json
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, field
from pathlib import Path

import numpy as np

from phased.errors import PhasedError, printable
from phased.evaluation.scoring import Settings, Values, choose_metric, play, values_of
from phased.forecast.metrics import METRICS
from phased.forecast.registry import PREDICTORS
from phased.govern import model
from phased.govern.model import Outcome
from phased.traces.counters import read_each
from phased.traces.files import display_name
from phased.traces.progress import progress_bar
from phased.traces.trace import Trace

ORACLE = "oracle"
CAVEAT = "These figures come from a model of time and power. Nothing was measured."
_STALL = METRICS["stall"]


@dataclass(frozen=True)
class Decisions:
    """A file's samples but each series' first, one series after another."""

    file: str
    stall: Values
    cycles: Values
    speeds: dict[str, Values]  # by predictor


@dataclass(frozen=True)
class Result:
    file: str
    samples: int
    stall: float  # the mean, in percent
    outcomes: dict[str, Outcome]  # by predictor


@dataclass
class Simulation:
    budget: float
    results: list[Result] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    liveliest: Decisions | None = None  # the file in which the oracle changes speed most often

    def mean(self) -> dict[str, Outcome]:
        """Every file counts the same, whatever its length."""
        return {
            name: Outcome(*np.mean([astuple(r.outcomes[name]) for r in self.results], 0).tolist())
            for name in self.results[0].outcomes
        }

    def json(self) -> str:
        return json.dumps(
            {
                "traces": [asdict(result) for result in self.results],
                "mean": {name: asdict(outcome) for name, outcome in self.mean().items()},
                "budget": round(100 * self.budget, 9),
                "notes": [CAVEAT, *self.notes],
            }
        )


def simulate(files: Sequence[str], predictors: Sequence[str], budget: float) -> Simulation:
    settings = Settings(_STALL.name, predictors or PREDICTORS, _STALL.maximum)  # as in the daemon
    settings.check()
    simulation, most_changes = Simulation(budget), -1
    for file, trace in read_each(files):
        simulation.notes += trace.notes
        if not (decisions := _decide(file, trace, settings, budget)):
            simulation.notes.append(
                f"{trace.file} is left out: it has no two samples of both cache misses and cycles."
            )
            continue
        simulation.results.append(_judge(decisions, budget))
        if (changes := int(np.count_nonzero(np.diff(decisions.speeds[ORACLE])))) > most_changes:
            simulation.liveliest, most_changes = decisions, changes
    if not simulation.results:
        cure = (
            "On a machine with hardware counters, record with "
            "`phased run --metric stall --record FILE` or `perf stat -I 10 -e cycles,cache-misses`."
        )
        raise PhasedError("\n".join([*map(printable, simulation.notes), cure]))
    return simulation


def _decide(file: str, trace: Trace, settings: Settings, budget: float) -> Decisions | None:
    try:
        metric = choose_metric(trace, _STALL.name)
    except PhasedError:
        return None
    stall = values_of(metric, trace)
    scored = [rows[~np.isnan(stall[rows])][1:] for rows in trace.rows_by_series()]
    if not any(map(len, scored)):
        return None
    rows = np.concatenate(scored)
    with progress_bar(f"Simulating {Path(display_name(file)).name}", len(stall)) as advance:
        runs = [run.forecasts for run in play(trace, settings, advance)]
    forecasts = {name: np.concatenate([run[name][1:] for run in runs]) for name in runs[0]}
    forecasts[ORACLE] = stall[rows]
    speeds = {name: model.speeds(values, budget) for name, values in forecasts.items()}
    cycles = trace.counts[rows, trace.events.index(metric.denominator)]
    return Decisions(file, stall[rows], cycles, speeds)


def _judge(decisions: Decisions, budget: float) -> Result:
    stall, cycles, speeds = decisions.stall, decisions.cycles, decisions.speeds
    outcomes = {
        name: model.outcome(stall, cycles, speed, speeds[ORACLE], budget)
        for name, speed in speeds.items()
    }
    mean = 100 * float(np.average(stall, weights=cycles))
    return Result(decisions.file, len(stall), mean, outcomes)
