"""The JSON messages that go over MQTT. Times are Unix nanoseconds."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

VERSION = 1
MAX_METRICS = 8
MAX_ENDED = 4096  # tids in a message; the newest are kept


class Scale(Struct):
    """How a metric's values map to phases: `bins` equal steps from 0 to `max`."""

    bins: int
    max: float


class Status(Struct):
    v: int
    state: Literal["online", "offline"]
    host: str
    version: str
    source: str  # "per-cpu", "per-thread" or "replay"
    period_ns: int
    horizon: int
    predictor: str
    metrics: dict[str, Scale]  # of the threads
    cpu_metrics: dict[str, Scale] = {}
    cpu_horizon: int = 0  # 0 without `cpu_metrics`
    ahead: int = 0  # samples in a `path`; 0 without one


class Counts(Struct, gc=False, omit_defaults=True):
    """What a sample of `ipc` or `stall` was made of."""

    cycles: float
    instructions: float | None = None
    misses: float | None = None
    stall_cycles: float | None = None


class NextMove(Struct, gc=False):
    """The next large move: the first sample a tenth of the scale or more from `value`."""

    probability: float  # that one comes within the path
    samples: int  # how far ahead it is, if it comes: 1 is the next sample
    end_ns: int  # when that sample ends, at the present pace
    level: float  # the metric's value then


class ThreadForecast(Struct, gc=False):
    pid: int
    tid: int
    comm: str
    cpu: int  # -1 if unknown
    end_ns: int
    value: float
    forecast: float
    low: float
    high: float
    phase: int
    predictors: dict[str, float]
    cpu_ns: int = 0  # CPU time in the sample; 0 if a replayed file does not say
    due_ns: int = 0  # when its next sample ends, if it goes on at this pace
    process: str = ""  # its process's name
    counts: Counts | None = None
    path: list[float] | UnsetType = UNSET  # with `--ahead`: each of the next samples
    change: NextMove | UnsetType | None = UNSET  # with `--ahead`; None if no move is in sight


class Forecasts(Struct, gc=False):
    v: int
    seq: int  # counts this metric's messages, sent or dropped
    time_ns: int
    host: str
    metric: str
    predictor: str
    threads: list[ThreadForecast]
    ended: list[int] = []  # tids whose series ended before these samples


class CpuForecast(Struct, gc=False):
    cpu: int
    end_ns: int
    value: float
    forecast: float
    low: float
    high: float
    phase: int
    predictors: dict[str, float]
    path: list[float] | UnsetType = UNSET
    change: NextMove | UnsetType | None = UNSET


class CpuForecasts(Struct, gc=False):
    v: int
    seq: int
    time_ns: int
    host: str
    metric: str
    predictor: str
    cpus: list[CpuForecast]


class Workload(Struct, rename={"label": "class"}):
    v: int
    time_ns: int
    pid: int
    comm: str
    label: str | None  # None for a program unlike any model
    confidence: float  # 0 to 1


class Unclassified(Struct):
    """A busy process that has no class yet."""

    pid: int
    comm: str
    reason: str  # docs/workloads.md lists them


class CodePhaseForecast(Struct):
    next: int  # the code phase that should follow
    probability: float
    end_ns: int  # when the present one should end


class CodePhase(Struct):
    """A thread has entered a code phase. Numbers are its program's, from 1."""

    v: int
    time_ns: int
    pid: int
    tid: int
    comm: str
    code_phase: int | None  # None once the thread is no longer followed
    start_ns: int
    forecast: CodePhaseForecast | None


class Classes(Struct, omit_defaults=True):
    """Every present class, retained, for subscribers that missed the changes."""

    v: int
    processes: list[Workload]
    unclassified: list[Unclassified] = []
    code_phases: list[CodePhase] = []  # of the threads that are followed
