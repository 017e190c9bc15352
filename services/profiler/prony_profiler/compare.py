"""Two profiles side by side. A launch is measured once, so there are no intervals."""

from msgspec import Struct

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
    return warnings


def compare_profiles(base: Profile, new: Profile) -> ProfileComparison:
    pairs = sorted(_pairs(base, new), key=lambda pair: abs(_total_us(pair[1]) - _total_us(pair[0])), reverse=True)
    kernels = []
    for before, after in pairs:
        kernel = after or before
        assert kernel
        kernels.append(KernelChange(kernel.name, before, after, _change(us_per_launch(before), us_per_launch(after))))
    change = _change(base.duration_us, new.duration_us)
    time = "A profile has no durations" if change is None else f"The kernels' time changed by {change:+.1%}"
    if base.bound_type == new.bound_type:
        classes = f"is still {new.bound_type}"
    else:
        classes = f"went from {base.bound_type} to {new.bound_type}"
    return ProfileComparison(f"{time}, and the workload {classes}.", change, _warnings(base, new), kernels)
