"""Classifies each launch, and sums the launches into a class for each kernel and for the workload."""

from collections import Counter, defaultdict
from hashlib import sha256
from typing import NamedTuple

from prony_common.profiles import Bound, Kernel, Problem, Profile
from prony_profiler.metrics import DURATION, LIMITS, MEMORY, PERCENTAGES, SM, WAVES

LATENCY_BOUND_BELOW = 60
BALANCED_WITHIN = 10
SATURATED = 80
MAX_KERNELS = 20_000
MAX_NAME = 1000
OTHER_KERNELS = "(further kernels)"
UNTIMED_WEIGHT = 1e-9  # so that a launch with no duration matters only if no launch has one
LEVELS = {"dramThroughput": "DRAM", "l2Throughput": "L2", "l1Throughput": "L1"}
LEVEL_STEPS = {
    "DRAM": "move fewer bytes: fuse kernels, use a smaller type, and coalesce accesses",
    "L2": "reuse data in shared memory or registers, and coalesce accesses",
    "L1": "make fewer and wider loads, keep values in registers, and look for shared-memory bank conflicts",
}
LIMITER_STEPS = {
    "registers": "use fewer registers (__launch_bounds__)",
    "shared memory": "use less shared memory in each block",
    "blocks per SM": "use larger blocks",
    "barriers": "use fewer barriers",
    "block size": "choose a block size that divides the SM's warps",
}


class Launch(NamedTuple):
    kernel: str
    values: dict[str, float]
    invocations: int = 1
    """Over 1 on a page where ncu has averaged several launches."""


def bounded_name(name: str, limit: int = MAX_NAME) -> str:
    return name if len(name) <= limit else f"{name[:limit]}… #{sha256(name.encode()).hexdigest()[:8]}"


def class_of(values: dict[str, float]) -> Bound:
    if SM not in values or MEMORY not in values:
        return "unknown"
    gap = round(values[SM] - values[MEMORY], 6)
    if max(values[SM], values[MEMORY]) < LATENCY_BOUND_BELOW:
        return "latency-bound"
    if abs(gap) < BALANCED_WITHIN:
        return "balanced"
    return "compute-bound" if gap > 0 else "memory-bound"


def limiter_of(values: dict[str, float]) -> str:
    limits = {name: values[name] for name in LIMITS if name in values}
    if not limits:
        return "unknown"
    tightest = [name for name, blocks in limits.items() if blocks == min(limits.values())]
    return "none" if values.get("theoreticalOccupancy", 0) >= 100 else " and ".join(tightest[:2])


def next_step(bound: Bound, means: dict[str, float], longest: dict[str, float]) -> str:
    level = LEVELS[max(LEVELS, key=lambda key: means.get(key, -1))] if means.keys() & LEVELS else ""
    limiter = limiter_of(longest).partition(" and ")[0]
    state = "saturated" if max(means.get(SM, 0), means.get(MEMORY, 0)) >= SATURATED else "the limit"
    if bound == "unknown":
        return "Profile it with the section SpeedOfLight, as prony ncu run does."
    if bound == "compute-bound":
        return f"Compute is {state}: use tensor cores or a lower precision, or do less arithmetic."
    if bound == "memory-bound":
        return f"{level or 'Memory'} is {state}: {LEVEL_STEPS[level or 'DRAM']}."
    if bound == "balanced":
        return f"Compute and {level or 'memory'} are about equally busy: to go faster, it must use less of both."
    if longest.get(WAVES, 1) < 1:
        return f"Its grid fills {longest[WAVES]:.0%} of the GPU: launch more blocks, batch, or fuse it with others."
    if longest.get("theoreticalOccupancy", 100) <= 50 and limiter in LIMITER_STEPS:
        return f"Too few warps fit an SM to hide its stalls: {LIMITER_STEPS[limiter]}."
    if longest.get(DURATION, 100) < 20:
        return "It is too short to fill the GPU: fuse it with its neighbours, or batch more work."
    return "Its warps mostly wait: see why with the section WarpStateStats, and give each thread independent loads."


class _Sums:
    def __init__(self) -> None:
        self.launches = 0
        self.unclassified = 0
        self.timed_us = 0.0
        self.weight = 0.0
        self.classes: dict[Bound, float] = defaultdict(float)
        self.longest: dict[str, float] = {}
        # By whether the launch has a class, and by metric.
        self._totals: dict[tuple[bool, str], float] = defaultdict(float)
        self._weights: dict[tuple[bool, str], float] = defaultdict(float)

    def add(self, launch: Launch, bound: Bound) -> None:
        values = launch.values
        known = bound != "unknown"
        weight = (values.get(DURATION) or UNTIMED_WEIGHT) * launch.invocations
        self.launches += launch.invocations
        self.timed_us += values.get(DURATION, 0) * launch.invocations
        self.weight += weight
        if known:
            self.classes[bound] += weight
        else:
            self.unclassified += launch.invocations
        if not self.longest or values.get(DURATION, 0) > self.longest.get(DURATION, 0):
            self.longest = values
        for key in values.keys() & PERCENTAGES:
            self._totals[known, key] += values[key] * weight
            self._weights[known, key] += weight

    @property
    def bound(self) -> Bound:
        return max(self.classes, key=self.classes.__getitem__, default="unknown")

    @property
    def means(self) -> dict[str, float]:
        """Launches with no class count only if no launch has one."""
        known = bool(self.classes)
        return {
            metric: round(self._totals[known, metric] / self._weights[known, metric], 2)
            for metric in PERCENTAGES
            if (known, metric) in self._weights
        }


class ProfileBuilder:
    def __init__(self) -> None:
        self.total = _Sums()
        self._kernels = dict[str, _Sums]()
        self._lacking = Counter[str]()

    def add(self, launch: Launch) -> None:
        name = bounded_name(launch.kernel)
        bound = class_of(launch.values)
        if name not in self._kernels and len(self._kernels) >= MAX_KERNELS:
            name = OTHER_KERNELS
        self._lacking.update(key for key in (SM, MEMORY) if key not in launch.values)
        if name not in self._kernels:
            self._kernels[name] = _Sums()
        self._kernels[name].add(launch, bound)
        self.total.add(launch, bound)

    def _reason(self, shares: dict[str, float]) -> str:
        total = self.total
        if not total.launches:
            return "No launch was profiled."
        if not shares:
            lacking = " or ".join({SM: "compute", MEMORY: "memory"}[key] for key in self._lacking)
            return f"The launches have no figure for {lacking} throughput; profile with the section SpeedOfLight."
        measure = "the time" if total.timed_us else "the launches, which have no durations,"
        reason = f"{shares[total.bound]:.0%} of {measure} is in {total.bound} launches."
        if total.unclassified:
            reason += f" {total.unclassified} launch(es) lack the metrics, and are left out."
        return reason

    def profile(self, device: str, problems: list[Problem]) -> Profile:
        total = self.total
        ranked = sorted(self._kernels.items(), key=lambda each: -each[1].weight)
        classes = sorted(total.classes.items(), key=lambda each: -each[1])
        shares: dict[str, float] = {name: round(weight / sum(total.classes.values()), 4) for name, weight in classes}
        kernels = [
            Kernel(
                name=name,
                launches=sums.launches,
                duration_us=round(sums.timed_us, 3) or None,
                time_share=round(sums.weight / total.weight, 4),
                bound_type=sums.bound,
                metrics=sums.means,
                occupancy_limiter=limiter_of(sums.longest),
                next_step=next_step(sums.bound, sums.means, sums.longest),
            )
            for name, sums in ranked
        ]
        return Profile(
            bound_type=total.bound,
            reason=self._reason(shares),
            complete=not problems,
            launches=total.launches,
            unclassified_launches=total.unclassified,
            duration_us=round(total.timed_us, 3) or None,
            device=device,
            shares=shares,
            metrics=total.means,
            problems=problems,
            kernel_count=len(kernels),
            kernels=kernels,
        )
