"""A profile of a program's CUDA kernels, as profile.json and `-o json` have it. Public: fields are only added."""

from typing import Literal

from msgspec import Struct

from prony_common import kernel_names
from prony_common.kernel_traces import Trace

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
        return kernel_names.short_name(self.name)

    @property
    def label(self) -> str:
        return kernel_names.label(self.name)


class Profile(Struct, rename="camel", kw_only=True):
    """`shares` splits the classified launches' time by class. `kernels` may list only the longest of `kernelCount`.

    `trace` is there if it was made from a PyTorch trace, and not by ncu.
    """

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
    trace: Trace | None = None


def unreadable_profile(problem: Problem) -> Profile:
    return Profile(
        bound_type="unknown",
        reason="",
        complete=False,
        launches=0,
        unclassified_launches=0,
        duration_us=None,
        device="",
        shares={},
        metrics={},
        problems=[problem],
        kernel_count=0,
        kernels=[],
    )
