"""A kernel profile, or a comparison of two, in a terminal."""

from prony._output import kernels, terminal
from prony_analysis.targets import number
from prony_analysis.words import Facts
from prony_analysis.words.kernels import about_profile, answer_of, profile_facts
from prony_common.kernel_traces import CLASS_TITLES
from prony_common.profiles import HEADINGS, Kernel, Profile
from prony_profiler.compare import KernelChange, ProfileComparison, us_per_launch


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"


def _time(microseconds: float | None) -> str:
    return "-" if microseconds is None else number(microseconds)


def kernel_rows(profile: Profile, limit: int, name_width: int = 52) -> list[list[str]]:
    if profile.trace:
        return kernels.kernel_rows(profile.trace, limit, name_width)

    def row(rank: int, kernel: Kernel) -> list[str]:
        name = kernel.label
        timing = [f"{kernel.launches:,}", _time(kernel.duration_us), f"{kernel.time_share:.1%}"]
        figures = [_percent(kernel.metrics.get(key)) for key in HEADINGS]
        if len(name) > name_width:
            name = f"{name[: name_width - 1]}…"
        return [f"{rank:>2} {name}", *timing, *figures, kernel.occupancy_limiter, kernel.bound_type]

    head = ["kernel", "launches", "µs", "time", *HEADINGS.values(), "limited by", "class"]
    return [head, *(row(rank, kernel) for rank, kernel in enumerate(profile.kernels[:limit], 1))]


def print_profile(name: str, profile: Profile, limit: int) -> None:
    if profile.trace:
        kernels.print_trace(name, profile.trace, limit)
        return
    terminal.print_heading(f"{name} · {about_profile(profile)}")
    name_width = max(20, min(64, terminal.screen_width() - 108))
    terminal.print_table(kernel_rows(profile, limit, name_width), text_columns=(0, -2, -1))
    terminal.print_facts(profile_facts(profile, limit))
    terminal.print_answer(answer_of(profile))


def _compared_cells(kernel: Kernel) -> list[str]:
    throughputs = (_percent(kernel.metrics.get(key)) for key in ("smThroughput", "memoryThroughput"))
    return [kernel.label[:60], f"{kernel.launches:,}", _time(us_per_launch(kernel)), *throughputs, kernel.bound_type]


def _change_cell(change: KernelChange) -> str:
    if not change.base:
        return "new"
    if not change.new:
        return "gone"
    return "-" if change.change is None else f"{change.change:+z.1%}"


def comparison_rows(comparison: ProfileComparison, limit: int) -> list[list[str]]:
    rows = [["kernel", "launches", "µs per launch", "change", "compute", "memory", "class"]]
    for change in comparison.kernels[:limit]:
        sides = [_compared_cells(kernel) for kernel in (change.base, change.new) if kernel]
        cells = [base if base == new else f"{base} → {new}" for base, new in zip(sides[0], sides[-1], strict=True)]
        rows.append([*cells[:3], _change_cell(change), *cells[3:]])
    return [row[:4] for row in rows] if comparison.classes else rows  # a trace has no counters


def class_change_rows(comparison: ProfileComparison) -> list[list[str]]:
    rows = [["class", "µs before", "µs after", "change"]]
    for name, (base, new) in comparison.classes.items():
        rows.append([CLASS_TITLES[name], _time(base), _time(new), f"{new / base - 1:+z.1%}" if base else "new"])
    return rows


def kernels_not_shown(comparison: ProfileComparison, limit: int) -> Facts:
    hidden = len(comparison.kernels) - limit
    return [("Not shown", f"{hidden:,} more kernel(s); see prony ncu compare --top, or -o json")] if hidden > 0 else []


def print_comparison(title: str, comparison: ProfileComparison, limit: int) -> None:
    terminal.print_heading(title)
    if comparison.classes:
        terminal.print_table(class_change_rows(comparison))
    terminal.print_table(comparison_rows(comparison, limit), text_columns=(0, 6))
    terminal.print_facts(kernels_not_shown(comparison, limit))
    terminal.print_facts(("Warning", text) for text in comparison.warnings)
    terminal.print_answer(comparison.answer)
