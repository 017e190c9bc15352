"""A launch's class, and the sums from which a kernel's and the workload's follow."""

from collections import Counter, defaultdict
from hashlib import sha256
from typing import NamedTuple

from prony_common.profiles import Bound, Kernel, Problem, Profile
from prony_profiler.metrics import DURATION, LIMITS, MEMORY, PERCENTAGES, SM, WAVES

LOW = 60
GAP = 10
SATURATED = 80
MAX_KERNELS = 20_000
MAX_NAME = 1000
OTHERS = "(further kernels)"
UNTIMED = 1e-9  # the weight of a launch with no duration: it counts only where none has one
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
    times: int = 1
    """More in a page that ncu has already averaged."""


def class_of(values: dict[str, float]) -> Bound:
    if SM not in values or MEMORY not in values:
        return "unknown"
    gap = round(values[SM] - values[MEMORY], 6)
    if values[SM] < LOW and values[MEMORY] < LOW:
        return "latency-bound"
    return "balanced" if abs(gap) < GAP else "compute-bound" if gap > 0 else "memory-bound"


def limiter_of(values: dict[str, float]) -> str:
    if not (limits := {name: values[name] for name in LIMITS if name in values}):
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
        return f"Compute and {level or 'memory'} are about as busy: it gets faster only with less of both."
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
        weight = (values.get(DURATION) or UNTIMED) * launch.times
        self.launches += launch.times
        self.unclassified += launch.times * (not known)
        self.timed_us += values.get(DURATION, 0) * launch.times
        self.weight += weight
        if known:
            self.classes[bound] += weight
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
        keys = [(bool(self.classes), key) for key in PERCENTAGES]
        return {key[1]: round(self._totals[key] / self._weights[key], 2) for key in keys if key in self._weights}


class Tally:
    def __init__(self) -> None:
        self.whole = _Sums()
        self._kernels = dict[str, _Sums]()
        self._lacking = Counter[str]()

    def add(self, launch: Launch) -> None:
        name = launch.kernel
        bound = class_of(launch.values)
        if len(name) > MAX_NAME:
            name = f"{name[:MAX_NAME]}… #{sha256(name.encode()).hexdigest()[:8]}"
        name = name if name in self._kernels or len(self._kernels) < MAX_KERNELS else OTHERS
        self._lacking.update(key for key in (SM, MEMORY) if key not in launch.values)
        if name not in self._kernels:
            self._kernels[name] = _Sums()
        self._kernels[name].add(launch, bound)
        self.whole.add(launch, bound)

    def _reason(self, shares: dict[str, float]) -> str:
        whole = self.whole
        if not whole.launches:
            return "No launch was profiled."
        if not shares:
            lacking = " or ".join({SM: "compute", MEMORY: "memory"}[key] for key in self._lacking)
            return f"The launches have no figure for {lacking} throughput; profile with the section SpeedOfLight."
        left_out = f" {whole.unclassified} launch(es) lack the metrics, and are left out." * bool(whole.unclassified)
        measure = "the time" if whole.timed_us else "the launches, which have no durations,"
        return f"{shares[whole.bound]:.0%} of {measure} is in {whole.bound} launches.{left_out}"

    def profile(self, device: str, problems: list[Problem]) -> Profile:
        whole = self.whole
        ranked = sorted(self._kernels.items(), key=lambda each: -each[1].weight)
        classes = sorted(whole.classes.items(), key=lambda each: -each[1])
        shares: dict[str, float] = {name: round(weight / sum(whole.classes.values()), 4) for name, weight in classes}
        kernels = [
            Kernel(
                name=name,
                launches=sums.launches,
                duration_us=round(sums.timed_us, 3) or None,
                time_share=round(sums.weight / whole.weight, 4),
                bound_type=sums.bound,
                metrics=sums.means,
                occupancy_limiter=limiter_of(sums.longest),
                next_step=next_step(sums.bound, sums.means, sums.longest),
            )
            for name, sums in ranked
        ]
        return Profile(
            bound_type=whole.bound,
            reason=self._reason(shares),
            complete=not problems,
            launches=whole.launches,
            unclassified_launches=whole.unclassified,
            duration_us=round(whole.timed_us, 3) or None,
            device=device,
            shares=shares,
            metrics=whole.means,
            problems=problems,
            kernel_count=len(kernels),
            kernels=kernels,
        )
