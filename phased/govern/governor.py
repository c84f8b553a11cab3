"""From the threads' forecasts to a cap for each clock. No I/O."""

import math
import random
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from phased.batch import PERIOD_NS
from phased.client import Forecasts, ThreadForecast
from phased.client.table import pace_ns
from phased.forecast.metrics import MISS_CYCLES
from phased.govern.clock import Clock
from phased.govern.measuring import Measuring
from phased.govern.policy import Policy, Sample

MAX_POLICIES = 1024  # at about 70 KiB each; the one that has waited longest for a sample goes
# Shares of a CPU.
_NEGLIGIBLE = 0.01  # a thread that runs less has no say
_BUSY = 0.5  # a clock is capped only while one of its CPUs is this busy
_LEAST_RATE, _MOST_RATE = 1e-4, 1e4  # beyond these, a ratio of counts is nonsense
# Seconds.
_LATE = 0.03  # a thread whose sample is this overdue has gone to sleep
_EXPECTED = 0.2  # but it may be back for this long, and holds the cap up


class Domain(NamedTuple):
    """CPUs that run at one frequency, as `Limits` describes them."""

    cpus: frozenset[int]
    khz: int  # the limit without us
    steps: tuple[int, ...]  # ascending, to `khz`
    latency: float  # of a change, in seconds


class Cap(NamedTuple):
    khz: int
    stall: float  # the forecast of the thread that set it, or NaN


@dataclass(slots=True)
class _Request:
    cpu: int
    speed: float
    stall: float
    load: float
    awake_until: float
    expected_until: float
    clock: Clock | None
    spent: float  # by that clock, so far


@dataclass
class Slowdown:
    """Seconds of the governed threads' CPU time: in all, and lost to caps, with a range."""

    seconds: float = 0
    lost: float = 0
    least_lost: float = 0
    most_lost: float = 0

    def add(self, more: "Slowdown | Measuring") -> None:
        self.seconds += more.seconds
        self.lost += more.lost
        self.least_lost += more.least_lost
        self.most_lost += more.most_lost

    def of(self, lost: float) -> float:
        """As a share of the time that the same work would have taken without caps."""
        return lost / (self.seconds - lost) if self.seconds > lost else 0


class Governor:
    """`domains` is by CPU, and may change. `now` is monotonic, in seconds."""

    def __init__(
        self,
        domains: Mapping[int, Domain],
        make_policy: Callable[[], Policy],
        rng: random.Random | None = None,
    ) -> None:
        self._domains, self._make_policy, self._rng = domains, make_policy, rng or random.Random()
        self._clocks: dict[Domain, Clock] = {}
        # By tid and limit: a thread is another on another kind of core.
        self._policies: OrderedDict[tuple[int, int], Policy] = OrderedDict()
        self._requests: dict[int, _Request] = {}  # by tid
        self._sampled: set[Clock] = set()  # since the caps were last chosen
        self._past = Slowdown()  # of the policies that are gone

    def take(self, message: Forecasts, now: float) -> None:
        has_stall = message.metric == "stall"
        for row in message.threads:
            pace = pace_ns(row) / 1e9
            load = min(row.cpu_ns / 1e9 / pace, 1) if row.cpu_ns else 1
            if load < _NEGLIGIBLE:
                continue
            stall = row.forecast if has_stall else math.nan
            due = now + pace
            request = _Request(
                row.cpu, 1, stall, load, due + _LATE, max(due + _LATE, now + _EXPECTED), None, 0
            )
            if domain := self._domains.get(row.cpu):
                self._decide(row, request, domain, now)
            self._requests[row.tid] = request

    def end(self, tids: Collection[int]) -> None:
        limits = {domain.khz for domain in self._clocks}
        for tid in tids:
            self._requests.pop(tid, None)
            for khz in limits:
                self._retire((tid, khz))

    def pause(self) -> None:
        """The forecasts so far no longer hold. What was learned stays."""
        self._requests.clear()

    def caps(self, now: float, spared: Collection[int] = ()) -> dict[Domain, Cap]:
        """The fastest request decides. A domain with one of the `spared` CPUs gets no cap."""
        fastest: dict[Domain | None, _Request] = {}
        loads: defaultdict[int, float] = defaultdict(float)
        for tid, request in list(self._requests.items()):
            if request.expected_until <= now:
                del self._requests[tid]
                continue
            if request.cpu < 0:  # it may be anywhere
                fastest, loads = {}, defaultdict(float)
                break
            loads[request.cpu] += request.load if request.awake_until > now else 0
            domain = self._domains.get(request.cpu)
            if request.speed > fastest.setdefault(domain, request).speed:
                fastest[domain] = request
        busy = {self._domains.get(cpu) for cpu, load in loads.items() if load >= _BUSY}
        busy.difference_update(map(self._domains.get, spared))
        caps = {}
        for domain, clock in self._clocks.items():
            speed = fastest[domain].speed if domain in busy else 1
            if speed == 1 or clock in self._sampled:  # any other change would split a sample
                clock.request(speed, now)
            if clock.cap < 1:
                caps[domain] = Cap(round(clock.cap * domain.khz), fastest[domain].stall)
        self._sampled.clear()
        return caps

    def slowdown(self) -> Slowdown:
        total = Slowdown()
        total.add(self._past)
        for policy in self._policies.values():
            if isinstance(policy, Measuring):
                total.add(policy)
        return total

    def _decide(self, row: ThreadForecast, request: _Request, domain: Domain, now: float) -> None:
        request.clock = clock = self._clocks.get(domain) or self._make_clock(domain)
        self._sampled.add(clock)
        request.spent, before = clock.spent, self._requests.get(row.tid)
        overhead = clock.spent - before.spent if before and before.clock is clock else 0
        speed, ipc, waiting = _rates(row, domain.khz)
        sample = Sample(
            (row.cpu_ns or PERIOD_NS) / 1e9,
            request.load,
            speed,
            ipc,
            waiting,
            row.value if request.stall >= 0 else math.nan,
            request.stall,
            clock.steps,
            overhead * request.load,
            clock.chance(now),
            row.counts is not None and row.counts.stall_cycles is not None,
        )
        request.speed = self._policy((row.tid, domain.khz)).decide(sample)

    def _make_clock(self, domain: Domain) -> Clock:
        present = set(self._domains.values())
        self._clocks = {one: clock for one, clock in self._clocks.items() if one in present}
        steps = [khz / domain.khz for khz in domain.steps]
        self._clocks[domain] = Clock(steps, domain.latency, self._rng)
        return self._clocks[domain]

    def _policy(self, key: tuple[int, int]) -> Policy:
        if key not in self._policies:
            if len(self._policies) >= MAX_POLICIES:
                self._retire(next(iter(self._policies)))
            self._policies[key] = self._make_policy()
        self._policies.move_to_end(key)
        return self._policies[key]

    def _retire(self, key: tuple[int, int]) -> None:
        if isinstance(policy := self._policies.pop(key, None), Measuring):
            self._past.add(policy)


def _rates(row: ThreadForecast, khz: int) -> tuple[float, float, float]:
    """A `Sample`'s speed, IPC and waiting."""
    if not (counts := row.counts):
        return math.nan, math.nan, math.nan
    speed = _ratio(1e6 * counts.cycles, row.cpu_ns * khz)
    if counts.stall_cycles is not None:
        memory_cycles = counts.stall_cycles / speed
    else:
        memory_cycles = math.nan if counts.misses is None else MISS_CYCLES * counts.misses
    instructions = counts.instructions or 0
    return speed, _ratio(instructions, counts.cycles), _ratio(memory_cycles, instructions, least=0)


def _ratio(above: float, below: float, least: float = _LEAST_RATE) -> float:
    return above / below if below > 0 and least <= above / below <= _MOST_RATE else math.nan
