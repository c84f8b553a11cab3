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

PerSignal: TypeAlias = pointer[float]
PerExpert: TypeAlias = pointer[float]
Votes: TypeAlias = pointer[float]
PerByte: TypeAlias = pointer[float]
Lanes: TypeAlias = pointer[int]
Keys: TypeAlias = pointer[int]
Rankings: TypeAlias = pointer[Keys]
Stretch: TypeAlias = pointer[int]
Shares: TypeAlias = pointer[int]

class Record:
    outcome: float
    errors: pointer[int]

class Neighbours:
    weight: Votes
    outcome: Votes
    before: Votes
    gap: pointer[Votes]
    errors: PerExpert
    novelty: float

PerScale: TypeAlias = pointer[Neighbours]
Slopes: TypeAlias = pointer[PerSignal]

class Bet:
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
Lags: TypeAlias = pointer[int]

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
