"""The metrics that a profile uses, under each name that a version of ncu has for them, and their values."""

import math
import re
from functools import lru_cache

DURATION = "duration"
SM = "smThroughput"
MEMORY = "memoryThroughput"
WAVES = "waves"
_ELAPSED = ".avg.pct_of_peak_sustained_elapsed"
_ACTIVE = ".avg.pct_of_peak_sustained_active"
PERCENTAGES = {
    SM: ("Compute (SM) Throughput", "Compute (SM) [%]", "SM [%]", "SOL SM", f"sm__throughput{_ELAPSED}", "sm__sol_pct"),
    MEMORY: (
        "Memory Throughput",
        "Memory [%]",
        f"gpu__compute_memory_throughput{_ELAPSED}",
        "gpu__compute_memory_sol_pct",
    ),
    "dramThroughput": (
        "DRAM Throughput",
        "SOL DRAM",
        "SOL FB",
        f"gpu__dram_throughput{_ELAPSED}",
        f"dram__throughput{_ELAPSED}",
    ),
    "l2Throughput": ("L2 Cache Throughput", "SOL L2 Cache", "SOL L2", f"lts__throughput{_ELAPSED}"),
    "l1Throughput": ("L1/TEX Cache Throughput", "SOL L1/TEX Cache", "SOL TEX", f"l1tex__throughput{_ACTIVE}"),
    "achievedOccupancy": ("Achieved Occupancy", f"sm__warps_active{_ACTIVE}"),
    "theoreticalOccupancy": ("Theoretical Occupancy", "sm__maximum_warps_per_active_cycle_pct"),
}
# How many blocks fit on an SM, for each resource that can limit it.
LIMITS = {
    "registers": ("Block Limit Registers", "launch__occupancy_limit_registers"),
    "shared memory": ("Block Limit Shared Mem", "launch__occupancy_limit_shared_mem"),
    "blocks per SM": ("Block Limit SM", "launch__occupancy_limit_blocks"),
    "barriers": ("Block Limit Barriers", "launch__occupancy_limit_barriers"),
    "block size": ("Block Limit Warps", "launch__occupancy_limit_warps"),
}
DEVICE = "device"
_KEYS = {
    name.lower(): key
    for key, names in (
        PERCENTAGES
        | LIMITS
        | {
            DURATION: ("Duration", "gpu__time_duration.sum", "gpu__time_duration.avg", "gpu__time_duration"),
            WAVES: ("Waves Per SM", "launch__waves_per_multiprocessor"),
            DEVICE: ("device__attribute_display_name",),
        }
    ).items()
    for name in names
}
_MICROSECONDS = {
    prefix + unit: scale
    for prefix, scale in {"n": 1e-3, "u": 1, "µ": 1, "m": 1e3, "": 1e6}.items()
    for unit in ("s", "second")
}
_GROUPING = re.compile(r"[\s'’]")


@lru_cache(8192)
def key_of(name: str, unit: str) -> str | None:
    name = name.strip().lower()
    unit = unit.strip().lower()
    key = _KEYS.get(name) or _KEYS.get(name.rpartition(" (")[2].removesuffix(")"))
    if key in PERCENTAGES and unit != "%":  # "Memory Throughput" is also the name of a rate in bytes
        return None
    if key == DURATION and unit not in _MICROSECONDS:
        return None
    return key


def decimal_mark(text: str) -> str | None:
    """None if the text does not tell: 1,234 could be either."""
    marks = re.findall(r"[.,]", text)
    if len(set(marks)) == 2:
        return str(marks[-1])
    if len(marks) > 1:  # a repeated mark separates thousands
        return "." if marks[0] == "," else ","
    if marks and not re.fullmatch(r"\s*[1-9]\d{0,2}[.,]\d{3}\s*", text):
        return str(marks[0])
    return None


def value_of(text: str, unit: str, mark: str) -> float | None:
    """A duration is given in µs. None for nan, n/a and the like."""
    plain = _GROUPING.sub("", text).replace("." if mark == "," else ",", "").replace(",", ".")
    try:
        value = float(plain) * _MICROSECONDS.get(unit.strip().lower(), 1)
    except ValueError:
        return None
    return value if math.isfinite(value) and 0 <= value < 1e15 else None
