"""A kernel profile, and two of them, in a terminal."""

from prony._output import terminal
from prony_analysis.targets import number
from prony_common.profiles import HEADINGS, Kernel, Profile
from prony_profiler.compare import ProfileComparison, each_us


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"


def _time(microseconds: float | None) -> str:
    return "-" if microseconds is None else number(microseconds)


def kernel_rows(profile: Profile, most: int, name_width: int = 52) -> list[list[str]]:
    def row(rank: int, kernel: Kernel) -> list[str]:
        name = kernel.label
        timing = [f"{kernel.launches:,}", _time(kernel.duration_us), f"{kernel.time_share:.1%}"]
        figures = [_percent(kernel.metrics.get(key)) for key in HEADINGS]
        name = name if len(name) <= name_width else f"{name[: name_width - 1]}…"
        return [f"{rank:>2} {name}", *timing, *figures, kernel.occupancy_limiter, kernel.bound_type]

    head = ["kernel", "launches", "µs", "time", *HEADINGS.values(), "limited by", "class"]
    return [head, *(row(rank, kernel) for rank, kernel in enumerate(profile.kernels[:most], 1))]


def answer_of(profile: Profile) -> str:
    subject = "The workload" if profile.complete else "The profile is incomplete. What it holds"
    verdict = "has an unknown class" if profile.bound_type == "unknown" else f"is {profile.bound_type}"
    return f"{subject} {verdict}. {profile.reason}"


def print_profile(name: str, profile: Profile, most: int) -> None:
    counts = f"{profile.launches:,} launch(es) of {profile.kernel_count:,} kernel(s)"
    took = f"{_time(profile.duration_us)} µs" if profile.duration_us else ""
    terminal.print_heading(" · ".join(filter(None, [name, profile.device, counts, took])))
    terminal.print_table(
        kernel_rows(profile, most, max(20, min(64, terminal.screen_width() - 108))), text_columns=(0, -2, -1)
    )
    steps: dict[str, list[str]] = {}
    for rank, kernel in enumerate(profile.kernels[:most], 1):
        steps.setdefault(kernel.next_step, []).append(str(rank))
    means = ", ".join(
        f"{title} {profile.metrics[key]:.1f}%" for key, title in HEADINGS.items() if key in profile.metrics
    )
    facts = [
        ("" if number else "Next step", f"{', '.join(ranks)}: {step}")
        for number, (step, ranks) in enumerate(steps.items())
    ]
    facts += [("Workload", f"{means}; of the peak, weighted by time")] * bool(means)
    facts += [("Classes", ", ".join(f"{bound} {share:.0%}" for bound, share in profile.shares.items()))] * (
        len(profile.shares) > 1
    )
    hidden = profile.kernel_count - min(most, len(profile.kernels))
    terminal.print_facts(facts + [("Not shown", f"{hidden:,} shorter kernel(s); see --top and -o json")] * bool(hidden))
    terminal.print_answer(answer_of(profile))


def comparison_rows(comparison: ProfileComparison, most: int) -> list[list[str]]:
    def both(base: str, new: str) -> str:
        return base if base == new else f"{base} → {new}"

    rows = [["kernel", "launches", "µs a launch", "change", "compute", "memory", "class"]]
    for each in comparison.kernels[:most]:
        sides = [
            [
                kernel.label[:60],
                f"{kernel.launches:,}",
                _time(each_us(kernel)),
                *(_percent(kernel.metrics.get(key)) for key in ("smThroughput", "memoryThroughput")),
                kernel.bound_type,
            ]
            for kernel in (each.base, each.new)
            if kernel
        ]
        cells = [*map(both, sides[0], sides[-1])]
        change = (
            "new"
            if not each.base
            else "gone"
            if not each.new
            else "-"
            if each.change is None
            else f"{each.change:+.1%}"
        )
        rows.append([*cells[:3], change, *cells[3:]])
    return rows


def print_comparison(title: str, comparison: ProfileComparison, most: int) -> None:
    terminal.print_heading(title)
    terminal.print_table(comparison_rows(comparison, most), text_columns=(0, -1))
    terminal.print_facts(("Warning", text) for text in comparison.warnings)
    terminal.print_answer(comparison.answer)
