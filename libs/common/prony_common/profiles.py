"""A profile of a program's CUDA kernels, as profile.json and `-o json` have it. Public: fields are only added."""

import re
from typing import Literal

from msgspec import Struct

PROFILE_FORMAT = 1
PROFILE_FILE = "profile.json"
Bound = Literal["compute-bound", "memory-bound", "latency-bound", "balanced", "unknown"]
HEADINGS = {
    "smThroughput": "compute",
    "memoryThroughput": "memory",
    "dramThroughput": "DRAM",
    "l2Throughput": "L2",
    "achievedOccupancy": "occupancy",
}


class Problem(Struct, frozen=True):
    reason: str
    message: str
    fix: str


class Kernel(Struct, rename="camel", kw_only=True):
    """All the launches of one kernel. `metrics` are percentages of the peak, weighted by time."""

    name: str
    launches: int
    duration_us: float | None = None
    time_share: float
    bound_type: Bound
    metrics: dict[str, float]
    occupancy_limiter: str
    next_step: str

    @property
    def short_name(self) -> str:
        """Without its namespaces, its template's arguments and its parameters."""
        plain = self.name.removeprefix("void ").replace("<unnamed>::", "").replace("(anonymous namespace)::", "")
        for mark in "(<[":
            plain = plain.partition(mark)[0] or plain
        return plain.rpartition("::")[2][:80] or self.name[:80]

    @property
    def label(self) -> str:
        """The short name with its functor argument, since a framework's kernels share a few template names."""
        arguments = self.name[:2000].partition(self.short_name)[2]
        functor = re.search(r"<.*?(?<!\w)(?!unsigned|anonymous)([A-Za-z]\w{7,}+)(?!::)", arguments)
        if functor and f"{self.short_name}<" in self.name:
            return f"{self.short_name}<{functor[1]}>"
        return self.short_name


class Profile(Struct, rename="camel", kw_only=True):
    """`shares` splits the classified launches' time by class. `kernels` may list only the longest of `kernelCount`."""

    format_version: int = PROFILE_FORMAT
    bound_type: Bound
    reason: str
    complete: bool
    launches: int
    unclassified_launches: int
    duration_us: float | None
    device: str
    shares: dict[str, float]
    metrics: dict[str, float]
    problems: list[Problem]
    kernel_count: int
    kernels: list[Kernel]
