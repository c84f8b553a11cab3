"""The catalogue of events: one name for each, however a command line or a file spells it."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from phased.batch import CPU_TIME, WALL_TIME


class Kind(Enum):
    CLOCK = auto()  # the samplers measure it themselves
    SOFTWARE = auto()
    HARDWARE = auto()  # generic: the kernel knows each CPU's code for it
    CACHE = auto()  # the same
    VENDOR = auto()  # a raw code, which means something else on other CPUs
    FOREIGN = auto()  # known only from files


class Rate(NamedTuple):
    """Rough counts per nanosecond of CPU time, from which a ratio gets its scale."""

    usual: float
    high: float


class Event(NamedTuple):
    name: str
    kind: Kind
    config: int = 0  # of perf_event_attr
    rate: Rate | None = None
    aliases: str = ""
    provoked: bool = False  # the probe's loop is sure to cause it, so a count of 0 is a fault
    kernel_only: bool = False  # a count in user mode is always 0


IPC_EVENTS = ("instructions", "cycles")
STALL_CYCLES = "memory-stall-cycles"  # each kind of core has its own code, or none
ZEN_MISSES = "ls_dmnd_fills_from_sys.dram_io_all"  # demand fills from DRAM
ARM_MISSES = ("ll_cache_miss_rd", "l3d_cache_refill", "l2d_cache_refill")  # outermost first
# Counts of requests that went to memory, best first.
MISS_EVENTS = (
    ZEN_MISSES,
    *ARM_MISSES[:2],
    "cache-misses",
    "LLC-load-misses",
    "offcore-demand-data-reads",
    "longest_lat_cache.miss",
    "mem_load_retired.l3_miss",
    ARM_MISSES[2],
)

_ARM_MISS_CODES = dict(zip(ARM_MISSES, (0x37, 0x2A, 0x17), strict=True))
# Raw codes that mean the same on every CPU of Arm's architecture, of Intel's and of AMD's.
_ARCHITECTURAL_CODES = (
    {"instructions": 0x08, "cycles": 0x11, **_ARM_MISS_CODES},
    {"instructions": 0xC0, "cycles": 0x3C, "cache-misses": 0x412E},
    {"instructions": 0xC0, "cycles": 0x76},
)
_RAW_CODE = re.compile(
    r"(?i)(?<![^/])(?:r|(?:r|event=|config=)?0x)([0-9a-f]+)(?:,umask=(?:0x)?0+)?(?![^:/])"
)

_TIME, _CYCLES = Rate(1, 1), Rate(2, 6)
_MISSES, _FAULTS, _SWITCHES = Rate(0.005, 0.1), Rate(2e-5, 5e-4), Rate(2e-6, 1e-4)
_INSTRUCTION_NAMES = (
    "inst_retired inst_retired.any inst_retired.any_p ex_ret_instr instructions_retired "
    "retired_instructions instr_retired_any instr_retired_any_p instruction_retired "
    "PAPI_TOT_INS PERF_COUNT_HW_INSTRUCTIONS"
)
_CYCLE_NAMES = (
    "cpu-cycles cpu_clk_unhalted.thread cpu_clk_unhalted.thread_p cpu_clk_unhalted.core "
    "cpu_clk_unhalted.core_p ls_not_halted_cyc cpu_clocks_unhalted cycles_not_in_halt "
    "unhalted_core_cycles PAPI_TOT_CYC PERF_COUNT_HW_CPU_CYCLES"
)
_STALL_NAMES = "cycle_activity.stalls_l3_miss stall_backend_mem"
# In the kernel's order, with the rates of accesses and of misses.
_CACHES = {
    "L1-dcache": (Rate(0.6, 4), Rate(0.03, 0.4)),
    "L1-icache": (Rate(0.5, 2), Rate(0.01, 0.2)),
    "LLC": (Rate(0.01, 0.2), _MISSES),
    "dTLB": (Rate(0.6, 4), Rate(0.001, 0.04)),
    "iTLB": (Rate(0.002, 0.04), Rate(0.0002, 0.004)),
    "branch": (Rate(0.4, 3), Rate(0.005, 0.04)),
    "node": (_MISSES, _MISSES),
}
_OPERATIONS = {"load": "loads", "store": "stores", "prefetch": "prefetches"}


def _cache_event(level: int, operation: int, missed: int) -> Event:
    cache, (one, many) = list(_CACHES)[level], list(_OPERATIONS.items())[operation]
    return Event(
        f"{cache}-{one}-misses" if missed else f"{cache}-{many}",
        Kind.CACHE,
        level | operation << 8 | missed << 16,
        _CACHES[cache][missed],
        aliases="LLC-misses" if (cache, one, missed) == ("LLC", "load", 1) else "",
        provoked=one != "prefetch" and cache not in ("iTLB", "node"),
    )


def _hardware(name: str, config: int, rate: Rate, aliases: str = "") -> Event:
    return Event(name, Kind.HARDWARE, config, rate, aliases, provoked=True)


_EVENTS = [
    Event(CPU_TIME, Kind.CLOCK, rate=_TIME),
    Event(WALL_TIME, Kind.CLOCK, rate=Rate(1, 20)),
    Event("ready-clock", Kind.CLOCK, rate=_TIME),
    Event("cpu-clock", Kind.SOFTWARE, 0, _TIME),
    Event("page-faults", Kind.SOFTWARE, 2, _FAULTS, "faults"),
    Event("context-switches", Kind.SOFTWARE, 3, _SWITCHES, "cs", kernel_only=True),
    Event("cpu-migrations", Kind.SOFTWARE, 4, Rate(2e-7, 5e-6), "migrations", kernel_only=True),
    Event("minor-faults", Kind.SOFTWARE, 5, _FAULTS),
    Event("major-faults", Kind.SOFTWARE, 6, Rate(2e-7, 2e-5)),
    _hardware("cycles", 0, _CYCLES, _CYCLE_NAMES),
    _hardware("instructions", 1, Rate(2, 20), _INSTRUCTION_NAMES),
    _hardware("cache-references", 2, Rate(0.02, 0.4), "PAPI_L3_TCA"),
    _hardware("cache-misses", 3, _MISSES, "PAPI_L3_TCM"),
    _hardware("branches", 4, _CACHES["branch"][0], "branch-instructions PAPI_BR_INS"),
    _hardware("branch-misses", 5, _CACHES["branch"][1], "PAPI_BR_MSP"),
    _hardware("bus-cycles", 6, Rate(0.03, 0.1)),
    _hardware("stalled-cycles-frontend", 7, Rate(0.3, 2), "idle-cycles-frontend stall_frontend"),
    _hardware("stalled-cycles-backend", 8, Rate(0.6, 2), "idle-cycles-backend stall_backend"),
    _hardware("ref-cycles", 9, Rate(2, 4), "cpu_clk_unhalted_ref PAPI_REF_CYC"),
    *(
        _cache_event(level, operation, missed)
        for level in range(len(_CACHES))
        for operation in range(len(_OPERATIONS))
        for missed in (0, 1)
    ),
    *(
        Event(name, Kind.VENDOR, code, _MISSES, provoked=True)
        for name, code in {ZEN_MISSES: 0x4843, **_ARM_MISS_CODES}.items()
    ),
    Event(STALL_CYCLES, Kind.VENDOR, rate=Rate(0.4, 2), aliases=_STALL_NAMES, provoked=True),
    Event("offcore-demand-data-reads", Kind.FOREIGN, rate=_MISSES),
    Event("longest_lat_cache.miss", Kind.FOREIGN, rate=_MISSES),
    Event("mem_load_retired.l3_miss", Kind.FOREIGN, rate=_MISSES),
]
CATALOGUE = {event.name: event for event in _EVENTS}


def _key(name: str) -> str:
    """Without libpfm's `perf::`, a spreadsheet's `(count)` and LIKWID's `:FIXC0`."""
    bare = re.sub(r"^\w+::| ?[(\[](counts?|#)[)\]]$|:(fixc|pmc)\d+$", "", name.lower())
    return re.sub("[ _.:]", "-", bare)


_NAMES = {
    _key(one): event.name for event in _EVENTS for one in (event.name, *event.aliases.split())
}

MODIFIERS = "(?i:[ukhpgsdiwebrx]*)"  # a CSV header may be in any case
_CORE_PMU = r"cpu|cpu_[a-z]+|armv\d\w*|apple_\w+"
_TERMS = "(?:,(?:period|freq|percore)(?:=[0-9]+)?)*"  # those that leave the count as it is
_ON_CORE = re.compile(rf"({_CORE_PMU})/([^/=,:]+){_TERMS}(?::({MODIFIERS}))?/:?({MODIFIERS})")
_PLAIN = re.compile(rf"(.*?)(?::({MODIFIERS}))?(?: \[({_CORE_PMU})\])?", re.DOTALL)


class Spelling(NamedTuple):
    """What a spelling says."""

    name: str  # the catalogue's, if the event is in it
    pmu: str  # the kind of core, on a hybrid CPU
    scope: str  # the privilege levels counted, of "hku"; empty for all


def parse_event(text: str) -> Spelling:
    if match := _ON_CORE.fullmatch(text):
        pmu, name, modifiers = match[1], match[2], (match[3] or "") + match[4]
    else:
        match = _PLAIN.fullmatch(text)
        assert match
        name, modifiers, pmu = match.groups("")
    scope = "".join(level for level in "hku" if level in modifiers)
    name = _NAMES.get(_key(name), name)
    return Spelling(name, "" if pmu == "cpu" else pmu, "" if {"k", "u"} <= set(scope) else scope)


def parse_events(texts: Sequence[str]) -> list[Spelling]:
    """A file's events. Raw codes get an architecture's names if that supplies what IPC lacks."""
    events = [parse_event(text) for text in texts]
    named = {event.name for event in events}
    for codes in () if named.issuperset(IPC_EVENTS) else _ARCHITECTURAL_CODES:
        names = {code: name for name, code in codes.items() if name not in named}
        decoded = [parse_event(_name_code(text, names)) for text in texts]
        if {event.name for event in decoded}.issuperset(IPC_EVENTS):
            return decoded
    return events


def _name_code(text: str, names: dict[int, str]) -> str:
    return _RAW_CODE.sub(lambda code: names.get(int(code[1], 16), code[0]), text)


def canonical(text: str) -> str:
    """The catalogue's name for the very same count, or else `text`."""
    name, pmu, scope = parse_event(text)
    return name if name in CATALOGUE and not (pmu or scope) else text


def is_part(part: str, whole: str) -> bool:
    """Whether each of the one event is also one of the other, as a miss is an access."""
    parts = {
        "cache-references": ("cache-misses",),
        "instructions": ("branches", "L1-dcache-loads", "L1-dcache-stores"),
        "cycles": ("stalled-cycles-frontend", "stalled-cycles-backend", STALL_CYCLES),
        "page-faults": ("minor-faults", "major-faults"),
        "context-switches": ("cpu-migrations",),
    }
    return part in parts.get(whole, ()) or part == f"{whole.removesuffix('s')}-misses"
