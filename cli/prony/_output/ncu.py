"""A kernel profile, or a comparison of two, in a terminal."""

from prony._output import kernels, terminal
from prony_analysis.targets import number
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


def answer_of(profile: Profile) -> str:
    if profile.trace:
        return profile.trace.answer
    subject = "The workload" if profile.complete else "The profile is incomplete. The profiled part"
    verdict = "has an unknown class" if profile.bound_type == "unknown" else f"is {profile.bound_type}"
    return f"{subject} {verdict}. {profile.reason}"


def _facts(profile: Profile, limit: int) -> list[tuple[str, str]]:
    ranks_by_step: dict[str, list[str]] = {}
    for rank, kernel in enumerate(profile.kernels[:limit], 1):
        ranks_by_step.setdefault(kernel.next_step, []).append(str(rank))
    facts = list[tuple[str, str]]()
    for step, ranks in ranks_by_step.items():
        facts.append(("" if facts else "Next step", f"{', '.join(ranks)}: {step}"))
    means = [f"{title} {profile.metrics[key]:.1f}%" for key, title in HEADINGS.items() if key in profile.metrics]
    if means:
        facts.append(("Workload", f"{', '.join(means)}; of the peak, weighted by time"))
    if len(profile.shares) > 1:
        facts.append(("Classes", ", ".join(f"{bound} {share:.0%}" for bound, share in profile.shares.items())))
    if hidden := profile.kernel_count - min(limit, len(profile.kernels)):
        facts.append(("Not shown", f"{hidden:,} shorter kernel(s); see --top and -o json"))
    return facts


def print_profile(name: str, profile: Profile, limit: int) -> None:
    if profile.trace:
        kernels.print_trace(name, profile.trace, limit)
        return
    counts = f"{profile.launches:,} launch(es) of {profile.kernel_count:,} kernel(s)"
    duration = f"{_time(profile.duration_us)} µs" if profile.duration_us else ""
    terminal.print_heading(" · ".join(filter(None, [name, profile.device, counts, duration])))
    name_width = max(20, min(64, terminal.screen_width() - 108))
    terminal.print_table(kernel_rows(profile, limit, name_width), text_columns=(0, -2, -1))
    terminal.print_facts(_facts(profile, limit))
    terminal.print_answer(answer_of(profile))


def _compared_cells(kernel: Kernel) -> list[str]:
    throughputs = (_percent(kernel.metrics.get(key)) for key in ("smThroughput", "memoryThroughput"))
    return [kernel.label[:60], f"{kernel.launches:,}", _time(us_per_launch(kernel)), *throughputs, kernel.bound_type]


def _change_cell(change: KernelChange) -> str:
    if not change.base:
        return "new"
    if not change.new:
        return "gone"
    return "-" if change.change is None else f"{change.change:+.1%}"


def comparison_rows(comparison: ProfileComparison, limit: int) -> list[list[str]]:
    rows = [["kernel", "launches", "µs per launch", "change", "compute", "memory", "class"]]
    for change in comparison.kernels[:limit]:
        sides = [_compared_cells(kernel) for kernel in (change.base, change.new) if kernel]
        cells = [base if base == new else f"{base} → {new}" for base, new in zip(sides[0], sides[-1], strict=True)]
        rows.append([*cells[:3], _change_cell(change), *cells[3:]])
    return [row[:4] for row in rows] if comparison.classes else rows  # a trace has no counters


def _class_rows(comparison: ProfileComparison) -> list[list[str]]:
    rows = [["class", "µs before", "µs after", "change"]]
    for name, (base, new) in comparison.classes.items():
        rows.append([CLASS_TITLES[name], _time(base), _time(new), f"{new / base - 1:+.1%}" if base else "new"])
    return rows


def print_comparison(title: str, comparison: ProfileComparison, limit: int) -> None:
    terminal.print_heading(title)
    if comparison.classes:
        terminal.print_table(_class_rows(comparison))
    terminal.print_table(comparison_rows(comparison, limit), text_columns=(0, 6))
    terminal.print_facts(("Warning", text) for text in comparison.warnings)
    terminal.print_answer(comparison.answer)
