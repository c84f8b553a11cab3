"""One policy in a loop with the daemon's forecaster and a simulated machine."""

import random
from dataclasses import dataclass

import cython
import numpy as np
from cython.cimports.libc.math import NAN
from cython.cimports.phased.native import DoubleRows, Doubles

from phased.batch import CPU_TIME, WALL_TIME, Batch
from phased.errors import PhasedError
from phased.evaluation.machine import SPEEDS, TOP_HZ, Machine, Work, power
from phased.evaluation.scoring import Values
from phased.evaluation.truths import Program, Truth
from phased.forecast.forecaster import Forecaster
from phased.forecast.metrics import METRICS, MISS_CYCLES
from phased.govern.clock import Clock
from phased.govern.policy import Policy, Sample, at_least

_EVENTS = (CPU_TIME, WALL_TIME, "instructions", "cycles", "cache-misses")


@dataclass(frozen=True)
class Course:
    """How some work went, with an element for each of its own."""

    took: Values  # seconds
    speed: Values  # the mean
    energy: float  # in seconds' worth at the top frequency
    changes: int


def oracle(work: Work, budget: float) -> Course:
    """Knows each sample's true stall, and keeps each within the budget, at no delay or price."""
    needed = (1 - work.stall) / (1 - work.stall + budget)
    speed = np.take(SPEEDS, np.searchsorted(SPEEDS, needed - 1e-9), mode="clip")
    took = work.seconds * ((1 - work.stall) / speed + work.stall)
    return Course(took, speed, float(took @ power(speed)), int(np.count_nonzero(np.diff(speed))))


def drive(
    program: Program, work: Work, truth: Truth, policy: Policy, predictor: str, seed: int
) -> Course:
    machine = Machine(work, truth.delay, truth.price)
    clock = Clock(SPEEDS, 0, random.Random(seed))
    batch = Batch(_EVENTS, 1)
    batch.size = 1
    daemon = Forecaster(batch, METRICS["stall"], predictors=(), headline=predictor, top_hz=[TOP_HZ])
    counts: DoubleRows = batch.counts
    value: Doubles = daemon.value
    forecast: Doubles = daemon.forecast
    has_ipc: cython.bint = program.has_ipc
    has_misses: cython.bint = program.has_misses
    top_hz: cython.double = TOP_HZ
    miss_cycles: cython.double = MISS_CYCLES
    spent: cython.double = 0
    machine.run(1)
    while not machine.finished:
        seconds: cython.double = machine.seconds
        cycles: cython.double = machine.cycles
        instructions: cython.double = machine.instructions if has_ipc else NAN
        misses: cython.double = machine.misses if has_misses else NAN
        counts[0, 0] = counts[0, 1] = 1e9 * seconds
        counts[0, 2], counts[0, 3], counts[0, 4] = instructions, cycles, misses
        daemon.update()
        sample = Sample(
            seconds,
            1.0,
            cycles / seconds / top_hz,
            instructions / cycles,
            miss_cycles * misses / instructions,
            value[0],
            forecast[0],
            SPEEDS,
            clock.spent - spent,
            clock.chance(machine.now),
        )
        spent, speed = clock.spent, policy.decide(sample)
        if not (isinstance(speed, int | float) and speed >= 0):
            raise PhasedError(
                f"{type(policy).__name__}.decide gave {speed!r}, not a speed from 0 to 1."
            )
        machine.run(clock.request(at_least(SPEEDS, speed), machine.now))
    return Course(machine.took, machine.clocked / machine.took, machine.energy, machine.changes)
