"""Two profiles side by side. A launch is measured once, so there are no intervals."""

from msgspec import Struct

from prony_common.kernel_traces import CLASS_TITLES, KernelClass, Trace
from prony_common.profiles import Kernel, Profile

KernelPair = tuple[Kernel | None, Kernel | None]


class KernelChange(Struct, rename="camel"):
    """`change` is in the time per launch, so that a different --launch-count does not look like a change."""

    name: str
    base: Kernel | None
    new: Kernel | None
    change: float | None


class ProfileComparison(Struct, rename="camel"):
    answer: str
    change: float | None
    warnings: list[str]
    kernels: list[KernelChange]
    classes: dict[KernelClass, tuple[float, float]] = {}
    """For two traces: the microseconds before and after."""


def us_per_launch(kernel: Kernel | None) -> float | None:
    return kernel.duration_us / kernel.launches if kernel and kernel.duration_us and kernel.launches else None


def _change(base: float | None, new: float | None) -> float | None:
    return round(new / base - 1, 4) if base and new else None


def _pairs(base: Profile, new: Profile) -> list[KernelPair]:
    """Pairs kernels by name, and then by the name without template arguments. Two lone kernels always pair."""
    if len(base.kernels) == len(new.kernels) == 1:
        return [(base.kernels[0], new.kernels[0])]
    unpaired = {kernel.name: kernel for kernel in new.kernels}
    exact = [(kernel, unpaired.pop(kernel.name, None)) for kernel in base.kernels]
    by_short_name = {kernel.short_name: kernel.name for kernel in reversed(unpaired.values())}
    pairs = list[KernelPair]()
    for kernel, match in exact:
        pairs.append((kernel, match or unpaired.pop(by_short_name.pop(kernel.short_name, ""), None)))
    return pairs + [(None, kernel) for kernel in unpaired.values()]


def _total_us(kernel: Kernel | None) -> float:
    return kernel.duration_us if kernel and kernel.duration_us else 0


def _warnings(base: Profile, new: Profile) -> list[str]:
    warnings = []
    if base.launches != new.launches:
        warnings.append(f"They have {base.launches:,} and {new.launches:,} launches.")
    if base.device and new.device and base.device != new.device:
        warnings.append(f"They are from different GPUs: {base.device} and {new.device}.")
    if not (base.complete and new.complete):
        warnings.append("A profile is incomplete.")
    if bool(base.trace) != bool(new.trace):
        warnings.append("One is a trace and one is from ncu, which runs each kernel alone, with cold caches.")
    if base.trace and new.trace and _steps(base.trace) != _steps(new.trace):
        warnings.append(f"They cover different work: {_steps(base.trace)}, against {_steps(new.trace)}.")
    return warnings


def _steps(trace: Trace) -> str:
    counts = " and ".join(f"{each.steps:,} {name}" for name, each in trace.phases.items() if each.steps)
    return f"{counts or 'unmarked'} step(s) on {len(trace.ranks)} GPU(s)"


def _compare_traces(base: Trace, new: Trace, time: str) -> tuple[str, dict[KernelClass, tuple[float, float]]]:
    classes = {name: (base.classes.get(name, 0), new.classes.get(name, 0)) for name in CLASS_TITLES}
    moved = max(classes, key=lambda name: abs(classes[name][1] - classes[name][0]))
    most = f", most of all in {CLASS_TITLES[moved]}" if classes[moved][0] != classes[moved][1] else ""
    idle = f"The GPU's idle time went from {base.share(base.idle_us):.0%} to {new.share(new.idle_us):.0%}."
    return f"{time}{most}. {idle}", {name: times for name, times in classes.items() if any(times)}


def compare_profiles(base: Profile, new: Profile) -> ProfileComparison:
    pairs = sorted(_pairs(base, new), key=lambda pair: abs(_total_us(pair[1]) - _total_us(pair[0])), reverse=True)
    kernels = []
    for before, after in pairs:
        kernel = after or before
        assert kernel
        kernels.append(KernelChange(kernel.name, before, after, _change(us_per_launch(before), us_per_launch(after))))
    change = _change(base.duration_us, new.duration_us)
    time = "A profile has no durations" if change is None else f"The kernels' time changed by {change:+z.1%}"
    if base.trace and new.trace:
        answer, by_class = _compare_traces(base.trace, new.trace, time)
        return ProfileComparison(answer, change, _warnings(base, new), kernels, by_class)
    if base.bound_type == new.bound_type:
        classes = f"is still {new.bound_type}"
    else:
        classes = f"went from {base.bound_type} to {new.bound_type}"
    return ProfileComparison(f"{time}, and the workload {classes}.", change, _warnings(base, new), kernels)
