"""Two profiles side by side. A launch is measured once, so there are no intervals."""

from msgspec import Struct

from prony_common.profiles import Kernel, Profile


class KernelChange(Struct, rename="camel"):
    """`change` is in the time of one launch, so that other launch limits do not count as one."""

    name: str
    base: Kernel | None
    new: Kernel | None
    change: float | None


class ProfileComparison(Struct, rename="camel"):
    answer: str
    change: float | None
    warnings: list[str]
    kernels: list[KernelChange]


def each_us(kernel: Kernel | None) -> float | None:
    return kernel.duration_us / kernel.launches if kernel and kernel.duration_us and kernel.launches else None


def _change(base: float | None, new: float | None) -> float | None:
    return round(new / base - 1, 4) if base and new else None


def _pairs(base: Profile, new: Profile) -> list[tuple[Kernel | None, Kernel | None]]:
    """By name; then by the name without its template's arguments; and if each has one kernel, those."""
    if len(base.kernels) == len(new.kernels) == 1:
        return [(base.kernels[0], new.kernels[0])]
    left = {kernel.name: kernel for kernel in new.kernels}
    pairs = [(kernel, left.pop(kernel.name, None)) for kernel in base.kernels]
    akin = {kernel.short_name: kernel.name for kernel in reversed(left.values())}
    pairs = [(ours, theirs or left.pop(akin.pop(ours.short_name, ""), None)) for ours, theirs in pairs]
    return [*pairs, *((None, kernel) for kernel in left.values())]


def compare_profiles(base: Profile, new: Profile) -> ProfileComparison:
    def moved_us(pair: tuple[Kernel | None, Kernel | None]) -> float:
        ours, theirs = (each.duration_us or 0 if each else 0 for each in pair)
        return abs(theirs - ours)

    kernels = [
        KernelChange(named.name, ours, theirs, _change(each_us(ours), each_us(theirs)))
        for ours, theirs in sorted(_pairs(base, new), key=moved_us, reverse=True)
        if (named := theirs or ours)
    ]
    doubts = {
        f"They have {base.launches:,} and {new.launches:,} launches.": base.launches != new.launches,
        f"They are from different GPUs: {base.device} and {new.device}.": len({base.device, new.device} - {""}) > 1,
        "A profile is incomplete.": not (base.complete and new.complete),
    }
    change = _change(base.duration_us, new.duration_us)
    time = "A profile has no durations" if change is None else f"The kernels' time changed by {change:+.1%}"
    classes = (
        f"is still {new.bound_type}"
        if base.bound_type == new.bound_type
        else f"went from {base.bound_type} to {new.bound_type}"
    )
    return ProfileComparison(
        f"{time}, and the workload {classes}.", change, [k for k, v in doubts.items() if v], kernels
    )
