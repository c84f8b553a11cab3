# The records and fixed arrays that hold a predictor's state. typings/ describes them to mypy.

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t

cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
    #define PHASED_VECTORISED __attribute__((target_clones("avx2", "default"), flatten)) void
    #else
    #define PHASED_VECTORISED void
    #endif
    """
    # The return type of a function that is compiled twice, with all that it calls: for any x86-64
    # and for AVX2. The loader picks one, and both give the same results. AVX-512 is left alone,
    # since on some CPUs it lowers the clock for the very programs that are being watched.
    ctypedef void Vectorised "PHASED_VECTORISED"

    void prefetch "__builtin_prefetch" (const void* address)


cdef inline void prefetch_all(const void* start, Py_ssize_t size) noexcept:
    cdef Py_ssize_t line
    for line in range(size // 64 + 1):
        prefetch(<const char*>start + 64 * line)


cdef enum:
    BINS = 20
    MAX_CHANNELS = 4  # side values with each sample
    MAX_ORDER = 12  # of the table and the SMM; a table's key holds no more bins
    STRONGEST = 1023  # the SMM's pruning tells counts apart up to this

ctypedef double PerBin[BINS]
ctypedef double PerOrder[MAX_ORDER]
ctypedef uint32_t Contexts[MAX_ORDER]
ctypedef double PerChannel[MAX_CHANNELS]
ctypedef uint32_t Histogram[STRONGEST + 1]

# A sample, and the forecast that was made on seeing it.
cdef struct Pending:
    double value, forecast, low, high

# The table's entry. Links are indices; entry 0 is both "none" and the head of the recency list.
cdef struct Entry:
    uint64_t key
    uint16_t chain, newer, older
    uint8_t follower

# A run of bins in the SMM's trie. Links are indices; node 0 is both "none" and the empty run.
cdef packed struct Pattern:
    uint32_t count, child, sibling
    uint8_t bin, length

# blend's sizes are constants of the C compiler, which unrolls and vectorises the loops over them.
cdef enum:
    SIGNALS = MAX_CHANNELS + 1  # the metric and its side channels, at most
    SCALES = 4  # time scales at which moments are compared
    VOTES = 8  # neighbours per time scale: one vector of floats
    NEIGHBOURS = SCALES * VOTES
    EXPERTS = 8
    LANES = 32
    LENGTH = 2560  # samples of history
    STRETCH = 64  # lags that are compared at a time
    WEIGHING_SCALES = 2  # the shortest ones, whose neighbours teach the signals' weights
    CODES_PER_OCTAVE = 512  # of a signal
    UNIT = 4096  # the distance of one mean deviation in every signal
    FAR = 0x7F7F  # the distance to a lag that is not there yet
    # A record's errors: see records.py.
    LEAST_ERROR_OCTAVE = -40
    DROP_BITS = 3
    MOST_DROP = 7
    TOP_SHIFT = EXPERTS * DROP_BITS

ctypedef float PerSignal[SIGNALS]
ctypedef float PerExpert[EXPERTS]
ctypedef float Votes[VOTES]
ctypedef Votes ErrorVotes[EXPERTS]
ctypedef float PerNeighbour[NEIGHBOURS]
ctypedef float PerByte[256]
ctypedef short Lanes[LANES]
ctypedef int Keys[LANES]
ctypedef Keys Rankings[SCALES]
ctypedef unsigned short Stretch[STRETCH]
ctypedef short Distances[LENGTH + LANES]
ctypedef short* Rows[SCALES]
ctypedef PerSignal Slopes[SCALES]


cdef inline float total(const float* votes) noexcept:
    """In pairs, which do not wait for each other."""
    return (((votes[0] + votes[4]) + (votes[2] + votes[6]))
            + ((votes[1] + votes[5]) + (votes[3] + votes[7])))


# What a past sample turned out to be, and each expert's error on it.
cdef struct PastSample:
    float outcome
    uint32_t errors

cdef struct StoredRecord:
    float outcome
    uint8_t errors[EXPERTS]

ctypedef StoredRecord StoredRecords[LENGTH]

# A history as the search sees it. Every array is by lag.
cdef struct Past:
    int size, signals, horizon
    PastSample* records
    short* codes[SIGNALS]
    short* quick
    short* slow
    float* per_deviation  # by signal

# The past moments most like the present at one time scale, nearest first.
cdef struct Neighbours:
    Votes weight  # these sum to 1; while history is short, some are 0
    Votes outcome  # what followed
    Votes before  # the outcome that was known then
    Votes gap[SIGNALS]  # now minus then, in mean deviations

ctypedef Neighbours WeighingScales[WEIGHING_SCALES]

cdef struct Findings:
    int count  # of neighbours at each time scale. Without any, nothing else is set
    Neighbours scales[SCALES]
    PerExpert errors  # each expert's mean error on what followed them
    float novelty  # how far, as a share, the metric is from that of the nearest few
    bint wants_candidates  # the caller asks for the rest: all of them in one list
    int candidates
    int lags[NEIGHBOURS]
    PerNeighbour distances[SCALES]

# blend's forecast at each of its stages, kept until the outcome is known.
cdef struct Stages:
    PerExpert experts
    double last, consensus, corrected

# What blend has learned, besides its history.
cdef struct Learned:
    long long samples  # also those of the threads that it has inherited from
    long long scored
    double log_level, peak, smooth
    double error  # the consensus's mean error: the unit of all that is learned
    double gain, gain_squared  # over the last value: a fading sum, and that of its squares
    PerExpert losses, tilt
    Slopes slopes
    PerSignal log_weights, weights

# The path ahead.
cdef enum:
    WIDTH = 8  # floats in a vector
    STEPS = 56  # more than MAX_AHEAD, in whole vectors
    KNOTS = 9  # shares of the votes, from none to all, at which probabilities are learned
    PATH_EXPERTS = 4

ctypedef double PerStep[STEPS]
ctypedef int StepBins[STEPS]
ctypedef float Future[STEPS]
ctypedef Future Futures[NEIGHBOURS]

# A forecast of the next move, kept until its last sample has come.
cdef struct PendingMove:
    double origin
    float share
    bint moved

# By the sample at which a future first moves: those that fall, then those that rise.
cdef struct MoveVotes:
    Future weight[2]
    Future moment[2]  # weight times level

cdef struct Calibration:
    float outcomes[KNOTS]
    float frequency[KNOTS]

# What blend's forecast of the next sample has to tell its path.
cdef struct Hints:
    float forecast
    float peak  # no future goes above it
    float handicap  # added to every loss but the last value's, at a level that is new
    float run_trust  # in an earlier run

cdef struct PathScores:
    long long samples
    float scored, level
    Future losses[PATH_EXPERTS]
    Future gain, squares  # of the consensus over the last value: fading sums

# Following an earlier run.
cdef enum:
    LONGEST_TRACK = 65536  # samples: 11 minutes of CPU time
    PARTICLES = 64
    RECENT = 12  # samples that a search compares
    SEARCHED = 128  # places that it tries at a time
    GUIDES = 3

ctypedef float PerParticle[PARTICLES]
ctypedef int Tickets[PARTICLES]
ctypedef float PerSearched[SEARCHED]
ctypedef float PerGuide[GUIDES]

cdef struct Alignment:
    PerParticle position, speed, level, weight
    float recent[RECENT]  # the newest first
    float noise  # the mean difference from the earlier run, at the particles' levels
    float mismatch  # and as it is
    int seen, sweep
    uint64_t random

# An earlier run's forecast and blend's own, kept until the outcome is known.
cdef struct Advice:
    double own, alternative
    PerGuide guides
    int is_move

cdef struct Standing:
    long long samples
    double error  # of blend's own forecast, outliers apart
    double losses[GUIDES]
    double gains[2]  # over that forecast, when calm and at moves: fading sums, and their squares
    double squares[2]
