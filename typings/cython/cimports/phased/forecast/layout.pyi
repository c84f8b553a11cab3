from typing import TypeAlias

from cython import pointer

def prefetch_all(start: object, size: int) -> None: ...
def prefetch(address: object) -> None: ...

Vectorised: TypeAlias = None

BINS: int
MAX_CHANNELS: int
MAX_ORDER: int
STRONGEST: int

PerBin: TypeAlias = pointer[float]
PerOrder: TypeAlias = pointer[float]
Contexts: TypeAlias = pointer[int]
PerChannel: TypeAlias = pointer[float]
Histogram: TypeAlias = pointer[int]

class Pending:
    value: float
    forecast: float
    low: float
    high: float

class Entry:
    key: int
    chain: int
    newer: int
    older: int
    follower: int

class Pattern:
    count: int
    child: int
    sibling: int
    bin: int
    length: int

SIGNALS: int
SCALES: int
VOTES: int
EXPERTS: int
LANES: int
LENGTH: int
STRETCH: int
WEIGHING_SCALES: int
CODES_PER_OCTAVE: int
UNIT: int
FAR: int
LEAST_ERROR_OCTAVE: int
DROP_BITS: int
MOST_DROP: int
TOP_SHIFT: int

PerSignal: TypeAlias = pointer[float]
PerExpert: TypeAlias = pointer[float]
Votes: TypeAlias = pointer[float]
ErrorVotes: TypeAlias = pointer[Votes]
PerByte: TypeAlias = pointer[float]
Lanes: TypeAlias = pointer[int]
Keys: TypeAlias = pointer[int]
Rankings: TypeAlias = pointer[Keys]
Stretch: TypeAlias = pointer[int]
Distances: TypeAlias = pointer[int]
Rows: TypeAlias = pointer[pointer[int]]
Slopes: TypeAlias = pointer[PerSignal]

def total(votes: pointer[float]) -> float: ...

class PastSample:
    outcome: float
    errors: int

class StoredRecord:
    outcome: float
    errors: pointer[int]

StoredRecords: TypeAlias = pointer[StoredRecord]

class Past:
    size: int
    signals: int
    horizon: int
    records: pointer[PastSample]
    codes: pointer[pointer[int]]
    quick: pointer[int]
    slow: pointer[int]
    per_deviation: pointer[float]

class Neighbours:
    weight: Votes
    outcome: Votes
    before: Votes
    gap: pointer[Votes]

WeighingScales: TypeAlias = pointer[Neighbours]

class Findings:
    count: int
    scales: pointer[Neighbours]
    errors: PerExpert
    novelty: float
    wants_candidates: bool
    candidates: int
    lags: pointer[int]
    distances: pointer[PerNeighbour]

class Stages:
    experts: PerExpert
    last: float
    consensus: float
    corrected: float

class Learned:
    samples: int
    scored: int
    log_level: float
    peak: float
    smooth: float
    error: float
    gain: float
    gain_squared: float
    losses: PerExpert
    tilt: PerExpert
    slopes: Slopes
    log_weights: PerSignal
    weights: PerSignal

WIDTH: int
STEPS: int
KNOTS: int
NEIGHBOURS: int
PATH_EXPERTS: int

PerStep: TypeAlias = pointer[float]
StepBins: TypeAlias = pointer[int]
Future: TypeAlias = pointer[float]
Futures: TypeAlias = pointer[Future]
PerNeighbour: TypeAlias = pointer[float]

class PendingMove:
    origin: float
    share: float
    moved: bool

class MoveVotes:
    weight: pointer[Future]
    moment: pointer[Future]

class Calibration:
    outcomes: pointer[float]
    frequency: pointer[float]

class Hints:
    forecast: float
    peak: float
    handicap: float
    run_trust: float

class PathScores:
    samples: int
    scored: float
    level: float
    losses: pointer[Future]
    gain: Future
    squares: Future

LONGEST_TRACK: int
PARTICLES: int
RECENT: int
SEARCHED: int
GUIDES: int

PerParticle: TypeAlias = pointer[float]
Tickets: TypeAlias = pointer[int]
PerSearched: TypeAlias = pointer[float]
PerGuide: TypeAlias = pointer[float]

class Alignment:
    position: PerParticle
    speed: PerParticle
    level: PerParticle
    weight: PerParticle
    recent: pointer[float]
    noise: float
    mismatch: float
    seen: int
    sweep: int
    random: int

class Advice:
    own: float
    alternative: float
    guides: PerGuide
    is_move: int

class Standing:
    samples: int
    error: float
    losses: pointer[float]
    gains: pointer[float]
    squares: pointer[float]
