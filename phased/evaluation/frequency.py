"""Frequency policies side by side, on each trace under each truth."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, astuple, dataclass, field
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from phased.errors import PhasedError, printable
from phased.evaluation.closed_loop import Course, drive, oracle
from phased.evaluation.machine import SPEEDS, Work
from phased.evaluation.parallel import Advance, Job, run_jobs
from phased.evaluation.scoring import Values
from phased.evaluation.truths import TRUTHS, Program, Truth, programs
from phased.forecast.loading import load_class
from phased.forecast.metrics import MISS_CYCLES, STALL_CEILING
from phased.forecast.registry import DEFAULT_PREDICTOR, PREDICTORS, lookup
from phased.govern.measuring import Measuring
from phased.govern.policy import FixedCost, Policy
from phased.traces.counters import read_each
from phased.traces.files import display_name

FIXED, REACTIVE, ORACLE = "fixed", "reactive", "oracle"
CAVEAT = "These figures come from a model of time and power. Nothing was measured."
WINDOW_SECONDS = 10
_HALF_STEP = (SPEEDS[1] - SPEEDS[0]) / 2
_ROUNDING = 1e-9  # seconds, within which a sample has kept its budget


class Contender(NamedTuple):
    make: Callable[[float], Policy]  # from the budget
    predictor: str  # the daemon's


@dataclass(frozen=True)
class Outcome:
    """In percent, against the top frequency throughout."""

    energy_saved: float
    slowdown: float
    overrun: float  # the mean time by which single samples went beyond the budget
    wrong_frequency: float  # of the samples, at another speed than the oracle's
    worst_slowdown: float  # of any one run
    worst_window: float  # the slowdown in any 10 s of one
    changes: float  # a second, and not in percent

    @classmethod
    def mean(
        cls, outcomes: Iterable["Outcome"], weights: Sequence[float] | None = None
    ) -> "Outcome":
        table = np.array([astuple(outcome) for outcome in outcomes])
        figures = np.average(table, 0, weights)
        figures[4:6] = table[:, 4:6].max(0)
        return cls(*figures.tolist())


Outcomes = dict[str, Outcome]  # by policy


def mean_of(cases: Sequence[Outcomes], weights: Sequence[float] | None = None) -> Outcomes:
    return {name: Outcome.mean((case[name] for case in cases), weights) for name in cases[0]}


@dataclass(frozen=True)
class Result:
    file: str
    samples: int
    stall: float  # the mean in percent, if a miss costs what the daemon assumes
    outcomes: Outcomes  # over all truths
    truths: dict[str, Outcomes]


@dataclass(frozen=True)
class Example:
    """One run, to be drawn."""

    file: str
    truth: Truth
    work: Work
    courses: dict[str, Course]


@dataclass
class Simulation:
    budget: float
    results: list[Result] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    example: Example | None = None  # the run in which the oracle changes speed most often

    def mean(self) -> Outcomes:
        """Every file counts the same, whatever its length."""
        return mean_of([result.outcomes for result in self.results])

    def by_truth(self) -> dict[str, Outcomes]:
        return {t: mean_of([r.truths[t] for r in self.results]) for t in self.results[0].truths}

    def json(self) -> str:
        return json.dumps(
            {
                "traces": self.results,
                "truths": self.by_truth(),
                "mean": self.mean(),
                "budget": round(100 * self.budget, 9),
                "notes": [CAVEAT, *self.notes],
            },
            default=asdict,
        )


def contenders(predictors: Sequence[str] = (), own: Sequence[str] = ()) -> dict[str, Contender]:
    """Ours goes by the name of its predictor. `own` are `module:Class` or `file.py:Class`."""
    names = predictors or PREDICTORS
    for name in names:
        lookup(name)
    headline = DEFAULT_PREDICTOR if DEFAULT_PREDICTOR in names else names[0]
    return {
        **{name: Contender(partial(Measuring, predictor=name), name) for name in names},
        **{name: Contender(load_class(name, "policy", "decide"), headline) for name in own},
        FIXED: Contender(FixedCost, headline),
        REACTIVE: Contender(FixedCost, "last"),
    }


def simulate(
    files: Sequence[str],
    policies: dict[str, Contender],
    budget: float,
    truths: Sequence[Truth] = TRUTHS,
    seconds: float | None = None,
    seed: int = 0,
) -> Simulation:
    """`seconds` cuts or repeats each series to that much work."""
    simulation = Simulation(budget)
    for file, trace in read_each(files):
        simulation.notes += trace.notes
        if not (found := [one.lasting(seconds) if seconds else one for one in programs(trace)]):
            simulation.notes.append(
                f"{trace.file} is left out: it has no two samples of cycles with instructions "
                "or cache misses."
            )
            continue
        if not found[0].has_ipc:
            simulation.notes.append(f"{trace.file} has no instructions, so no speed is measured.")
        simulation.results.append(_simulate(simulation, file, found, policies, truths, seed))
    if not simulation.results:
        cure = (
            "On a machine with hardware counters, record with `phased run --metric stall "
            "--record FILE` or `perf stat -I 10 -e instructions,cycles,cache-misses`."
        )
        raise PhasedError("\n".join(map(printable, simulation.notes)), cure)
    return simulation


def _simulate(
    simulation: Simulation,
    file: str,
    found: list[Program],
    policies: dict[str, Contender],
    truths: Sequence[Truth],
    seed: int,
) -> Result:
    budget, samples = simulation.budget, sum(len(one.seconds) for one in found)
    lengths = [float(one.seconds.sum()) for one in found]
    cases = list(product(truths, found))
    changes = [oracle(program.under(truth), budget).changes for truth, program in cases]
    drawn = int(np.argmax(changes))
    if simulation.example and changes[drawn] <= simulation.example.courses[ORACLE].changes:
        drawn = -1

    def run(index: int, advance: Advance) -> tuple[Outcomes, Example | None]:
        truth, program = cases[index]
        work, courses = program.under(truth), {}
        for name, (make, predictor) in policies.items():
            courses[name] = drive(program, work, truth, make(budget), predictor, seed)
            advance(len(work.seconds))
        courses[ORACLE] = best = oracle(work, budget)
        outcomes = {name: _judge(work, one, best, budget) for name, one in courses.items()}
        return outcomes, Example(file, truth, work, courses) if index == drawn else None

    jobs = [
        Job(len(one.seconds) * len(policies), partial(run, i)) for i, (_, one) in enumerate(cases)
    ]
    results = run_jobs(jobs, f"Simulating {Path(display_name(file)).name}")
    simulation.example = results[drawn][1] or simulation.example
    outcomes = (outcomes for outcomes, _ in results)
    by_truth = {one.name: mean_of(list(islice(outcomes, len(found))), lengths) for one in truths}
    stalled = sum(np.minimum(MISS_CYCLES * p.misses, STALL_CEILING) @ p.seconds for p in found)
    stall = 100 * float(stalled) / sum(lengths)
    return Result(file, samples, stall, mean_of(list(by_truth.values())), by_truth)


def window_slowdowns(work: Work, course: Course, seconds: float) -> tuple[Values, Values]:
    """The times at which windows of that length end, and their slowdowns. A short run is one."""
    time, done = (np.append(0, np.cumsum(column)) for column in (course.took, work.seconds))
    seconds = min(seconds, time[-1])
    ends = time >= seconds
    return time[ends], seconds / (done[ends] - np.interp(time[ends] - seconds, time, done)) - 1


def _judge(work: Work, course: Course, best: Course, budget: float) -> Outcome:
    seconds, took = work.seconds.sum(), course.took.sum()
    over = course.took - (1 + budget) * work.seconds
    shares = (
        1 - course.energy / seconds,
        took / seconds - 1,
        over[over > _ROUNDING].sum() / seconds,
        np.mean(abs(course.speed - best.speed) > _HALF_STEP),
        took / seconds - 1,
        window_slowdowns(work, course, WINDOW_SECONDS)[1].max(),
    )
    return Outcome(*(100 * float(share) for share in shares), float(course.changes / took))  # type: ignore[call-arg]
