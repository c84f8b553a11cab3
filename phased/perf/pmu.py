"""This machine's PMUs as sysfs describes them, and each event's code on them."""

import difflib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from phased.errors import PhasedError
from phased.perf import abi
from phased.perf.events import ARM_MISSES, CATALOGUE, STALL_CYCLES, ZEN_MISSES, Kind, parse_event

SYSFS = Path("/sys")
_DEVICES = "bus/event_source/devices"
_INTEL, _AMD, _HYGON, _FIRST_ZEN = 0, 2, 9, 0x17  # the kernel's numbers for vendors, and a family
# Cycles stalled on a load from memory. Zen's nearest event includes cache hits, so it has none.
_ARM_STALLS = 0x4005  # STALL_BACKEND_MEM
_BIG_STALLS = 0x060006A3  # CYCLE_ACTIVITY.STALLS_L3_MISS
_GRACEMONT_STALLS = 0x0434  # MEM_BOUND_STALLS.LOAD_DRAM_HIT
_CRESTMONT_STALLS = 0x7834  # MEM_BOUND_STALLS_LOAD.LLC_MISS
_SKYLAKE_TO_TIGER_LAKE = (0x4E, 0x5E, 0x8E, 0x9E, 0xA5, 0xA6, 0x7D, 0x7E, 0xA7, 0x8C, 0x8D)
_XEONS = (0x55, 0x6A, 0x6C, 0x8F, 0xCF, 0xAD, 0xAE)  # Skylake to Granite Rapids
_ALDER_AND_RAPTOR_LAKE, _METEOR_LAKE = (0x97, 0x9A, 0xB7, 0xBA, 0xBF), (0xAA, 0xAC)
_INTEL_STALLS = {  # by model of family 6: the codes of its main kind of core, and of `cpu_atom`
    **dict.fromkeys(_SKYLAKE_TO_TIGER_LAKE + _XEONS, (_BIG_STALLS, 0)),
    **dict.fromkeys(_ALDER_AND_RAPTOR_LAKE, (_BIG_STALLS, _GRACEMONT_STALLS)),
    **dict.fromkeys(_METEOR_LAKE, (_BIG_STALLS, _CRESTMONT_STALLS)),
    0xBE: (_GRACEMONT_STALLS, 0),  # Alder Lake N
    0xAF: (_CRESTMONT_STALLS, 0),  # Sierra Forest
}
_CONFIGS = ("config", "config1", "config2")
_IGNORED_TERMS = ("name", "period", "freq", "percore")  # perf's own, which change no count
_ARM_COMMON = (range(0x40), range(0x4000, 0x4040))  # a core lists those that it implements
_HYPERVISORS = re.compile(
    "dummy-virt|KVM|QEMU|VMware|Xen|Parallels|VirtualBox|Virtual Machine|Apple Virtualization"
    "|Amazon EC2|Google Compute Engine|OpenStack|Cloud Hypervisor|Alibaba Cloud"
)


@dataclass(frozen=True)
class CoreType:
    """CPUs that share a PMU. The default stands for a machine whose cores are all alike."""

    name: str = "cpu"
    pmu: int = 0
    cpus: frozenset[int] | None = None

    def has(self, cpu: int) -> bool:
        return self.cpus is None or cpu in self.cpus


class Code(NamedTuple):
    """The fields of perf_event_attr that choose an event."""

    type: int
    config: int
    config1: int = 0
    config2: int = 0
    hardware: bool = True  # whether it takes one of the core's counters


def parse_cpus(text: str) -> frozenset[int]:
    """A kernel list such as `0-3,8`."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", text)
    return frozenset(cpu for a, b in spans for cpu in range(int(a), int(b or a) + 1))


def core_types(sysfs: Path = SYSFS) -> list[CoreType]:
    found = [
        CoreType(
            pmu.name, int(read_attribute(pmu / "type")), parse_cpus(read_attribute(pmu / "cpus"))
        )
        for pmu in _core_pmus(sysfs)
    ]
    return found if len(found) > 1 else [CoreType()]


def miss_event(sysfs: Path = SYSFS) -> str:
    """What counts requests that go to memory. `cache-misses` is L2 on AMD Zen, and L1 on Arm."""
    if pmus := list(sysfs.glob(f"{_DEVICES}/armv*/events")):
        listed = (name for name in ARM_MISSES if all((pmu / name).exists() for pmu in pmus))
        return next(listed, "LLC-load-misses")  # which the kernel then refuses
    vendor, family, _ = _x86_model(sysfs)
    return ZEN_MISSES if vendor in (_AMD, _HYGON) and family >= _FIRST_ZEN else "cache-misses"


def counts_stalls(sysfs: Path = SYSFS) -> bool:
    """Whether every kind of core has an event for the cycles that wait for memory."""
    return all(_stall_code(core, sysfs) for core in core_types(sysfs))


def _stall_code(core: CoreType, sysfs: Path) -> int:
    if (pmu := _own_pmu(core, sysfs)) and "stall_backend_mem" in _listed(pmu):
        return _ARM_STALLS
    vendor, family, model = _x86_model(sysfs)
    codes = _INTEL_STALLS.get(model, (0, 0)) if (vendor, family) == (_INTEL, 6) else (0, 0)
    return codes[core.name == "cpu_atom"]


def _x86_model(sysfs: Path) -> tuple[int, ...]:
    """Vendor, family and model, or -1."""
    modalias = read_attribute(sysfs / "devices/system/cpu/modalias")
    found = re.search(r"ven(\w{4})fam(\w{4})mod(\w{4})", modalias)
    return tuple(int(number, 16) for number in found.groups()) if found else (-1, -1, -1)


def under_hypervisor(sysfs: Path = SYSFS) -> bool:
    """x86 has a feature bit for it. On Arm, only the firmware's names tell."""
    if (features := read_attribute(sysfs / "devices/system/cpu/modalias")).startswith(
        "cpu:type:x86"
    ):
        return ",009F" in features
    tree, dmi = sysfs / "firmware/devicetree/base", sysfs / "class/dmi/id"
    if (tree / "hypervisor").exists() or read_attribute(sysfs / "hypervisor/type"):
        return True
    names = " ".join(
        map(read_attribute, [tree / "compatible", dmi / "sys_vendor", dmi / "product_name"])
    )
    return bool(_HYPERVISORS.search(names)) and ".metal" not in names


def encode(name: str, core: CoreType, sysfs: Path = SYSFS) -> Code | None:
    """The event's code on this kind of core, or None if it belongs to another kind."""
    if event := CATALOGUE.get(name):
        if event.kind == Kind.SOFTWARE:
            return Code(abi.TYPE_SOFTWARE, event.config, hardware=False)
        if event.kind in (Kind.HARDWARE, Kind.CACHE):
            kind = abi.TYPE_HARDWARE if event.kind == Kind.HARDWARE else abi.TYPE_HW_CACHE
            return Code(kind, core.pmu << 32 | event.config)
        if name == STALL_CYCLES:
            if not (config := _stall_code(core, sysfs)):
                raise PhasedError(f"cannot count {name}: this CPU has no such event.")
            return Code(core.pmu or abi.TYPE_RAW, config)
        if event.kind == Kind.VENDOR and name == miss_event(sysfs):
            return Code(core.pmu or abi.TYPE_RAW, event.config)
    if re.fullmatch(r"r[0-9a-fA-F]{1,16}", name):
        return Code(core.pmu or abi.TYPE_RAW, int(name[1:], 16))
    if parse_event(name).scope or re.fullmatch(r"[^/]+/[^/]+/.+", name):
        raise PhasedError(
            f"cannot count {name}: modifiers such as :u are not supported.", "Omit it."
        )
    if match := re.fullmatch(r"([\w-]+)/([^/]+)/", name):
        return _encode_on(match[1], match[2], core, sysfs)
    listed = {pmu.name: _listed(pmu) for pmu in _core_pmus(sysfs)}
    if owners := [pmu for pmu, names in listed.items() if name.lower() in names]:
        return _encode_on(core.name if core.name in owners else owners[0], name, core, sysfs)

    generic = [e.name for e in CATALOGUE.values() if e.kind not in (Kind.VENDOR, Kind.FOREIGN)]
    near = difflib.get_close_matches(name, set(generic).union(*listed.values()), 1)
    hint = f"Did you mean {near[0]}? Otherwise use" if near else "Use"
    raise PhasedError(
        f"unknown event {name!r}.",
        f"{hint} a generic name from `perf list`, rNNNN or PMU/TERM=VALUE/.",
    )


def unimplemented(code: Code, core: CoreType, sysfs: Path = SYSFS) -> bool:
    """Whether an Arm core says that it lacks this event, which the kernel opens all the same."""
    pmu = _own_pmu(core, sysfs)
    if not (pmu and pmu.name.startswith("armv")):
        return False
    is_raw = code.type in (abi.TYPE_RAW, int(read_attribute(pmu / "type")))
    if not (is_raw and any(code.config in span for span in _ARM_COMMON)):
        return False
    return f"event={code.config:#06x}" not in map(read_attribute, _listed(pmu).values())


def _encode_on(name: str, terms: str, core: CoreType, sysfs: Path) -> Code | None:
    """`cpu` stands for each core's own PMU, whatever that is called."""
    own = _own_pmu(core, sysfs)
    pmu = own if name == "cpu" and own else sysfs / _DEVICES / name
    if not (pmu / "type").exists():
        there = ", ".join(sorted(path.name for path in sysfs.glob(f"{_DEVICES}/*"))[:12])
        raise PhasedError(f"this machine has no PMU named {name}.", f"It has {there or 'none'}.")
    hardware = pmu in _core_pmus(sysfs)
    if not hardware and (pmu / "cpumask").exists():
        raise PhasedError(
            f"cannot count {name}/{terms}/: that PMU is shared by several cores, so its counts "
            "belong to no thread.",
            "Choose an event of the core.",
        )
    configs = dict.fromkeys(_CONFIGS, 0)
    for term, value in _expand(pmu, terms).items():
        _place(pmu, term, value, configs)
    config, config1, config2 = configs.values()
    code = Code(int(read_attribute(pmu / "type")), config, config1, config2, hardware)
    return None if hardware and pmu != own else code


def _expand(pmu: Path, terms: str) -> dict[str, str]:
    """Each term's value, with the PMU's own named events spelled out."""
    listed, given = _listed(pmu), {}
    named: dict[str, str] = {}
    for term, equals, value in (one.strip().partition("=") for one in terms.split(",")):
        if not equals and term.lower() in listed:
            parts = (one.partition("=") for one in read_attribute(listed[term.lower()]).split(","))
            named |= {key: number or "1" for key, _, number in parts}
        elif term not in _IGNORED_TERMS:
            given[term] = value if equals else "1"
    return named | given


def _place(pmu: Path, term: str, text: str, configs: dict[str, int]) -> None:
    """Spread a term's value over the bits that its format names, such as `config:0-7,32-35`."""
    layout = f"{term}:0-63" if term in _CONFIGS else read_attribute(pmu / "format" / term)
    field, _, spans = layout.partition(":")
    if field not in configs:
        formats = [path.name for path in pmu.glob("format/*") if path.name != term]
        near = difflib.get_close_matches(term, [*formats, *_listed(pmu)], 1)
        hint = f"Did you mean {near[0]}?" if near else f"It has {', '.join(sorted(formats))}."
        hint = hint if formats or near else "Give config=NUMBER."
        raise PhasedError(f"the PMU {pmu.name} has no usable term or event {term!r}.", f"{hint}")
    bits = sorted(parse_cpus(spans))
    number = re.fullmatch(r"0[xX]([0-9a-fA-F]{1,16})|([0-9]{1,20})", text.strip())
    value = -1 if not number else int(number[1], 16) if number[1] else int(number[2])
    if not 0 <= value < 1 << len(bits):
        most = (1 << len(bits)) - 1
        raise PhasedError(f"{pmu.name}'s term {term} cannot be {text!r}.", f"Give 0 to {most:#x}.")
    configs[field] |= sum((value >> index & 1) << bit for index, bit in enumerate(bits))


def _core_pmus(sysfs: Path) -> list[Path]:
    """They list their `cpus`, except x86's when it is the only one."""
    found = sorted(path.parent for path in sysfs.glob(f"{_DEVICES}/*/cpus"))
    return found or list(sysfs.glob(f"{_DEVICES}/cpu"))


def _own_pmu(core: CoreType, sysfs: Path) -> Path | None:
    return next(
        (pmu for pmu in _core_pmus(sysfs) if core.cpus is None or pmu.name == core.name), None
    )


def _listed(pmu: Path) -> dict[str, Path]:
    """The PMU's named events. A name with a dot is an event's unit or scale."""
    return {path.name.lower(): path for path in pmu.glob("events/*") if "." not in path.name}


def read_attribute(path: Path) -> str:
    """A sysfs file, or nothing if it cannot be read."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
