"""What is said of a kernel profile."""

from collections.abc import Iterator

from prony_analysis.targets import number
from prony_analysis.words import Fact
from prony_common.kernel_names import label
from prony_common.kernel_traces import SLOWS_THE_SERVER, Trace
from prony_common.profiles import HEADINGS, Profile

MOST_RANKS = 16
SHARED_TIMES = ("busy_us", "idle_us", "cpu_wait_us", "communication_wait_us")


def in_ms(microseconds: float) -> str:
    return number(microseconds / 1000)


def cut_label(name: str, width: int) -> str:
    text = label(name)
    return text if len(text) <= width else f"{text[: width - 1]}…"


def about_profile(profile: Profile) -> str:
    counts = f"{profile.launches:,} launch(es) of {profile.kernel_count:,} kernel(s)"
    duration = f"{number(profile.duration_us)} µs" if profile.duration_us else ""
    return " · ".join(filter(None, [profile.device, counts, duration]))


def answer_of(profile: Profile) -> str:
    if profile.trace:
        return profile.trace.answer
    subject = "The workload" if profile.complete else "The profile is incomplete. The profiled part"
    verdict = "has an unknown class" if profile.bound_type == "unknown" else f"is {profile.bound_type}"
    return f"{subject} {verdict}. {profile.reason}"


def profile_facts(profile: Profile, limit: int) -> Iterator[Fact]:
    """Of a profile by ncu, whose first `limit` kernels are shown."""
    ranks_by_step: dict[str, list[str]] = {}
    for rank, kernel in enumerate(profile.kernels[:limit], 1):
        ranks_by_step.setdefault(kernel.next_step, []).append(str(rank))
    for place, (step, ranks) in enumerate(ranks_by_step.items()):
        yield "" if place else "Next step", f"{', '.join(ranks)}: {step}"
    means = [f"{title} {profile.metrics[key]:.1f}%" for key, title in HEADINGS.items() if key in profile.metrics]
    if means:
        yield "Workload", f"{', '.join(means)}; of the peak, weighted by time"
    yield from profile_notes(profile)
    if hidden := profile.kernel_count - min(limit, len(profile.kernels)):
        yield "Not shown", f"{hidden:,} shorter kernel(s); see prony ncu's --top, or -o json"


def profile_notes(profile: Profile) -> Iterator[Fact]:
    """What its main figures and its table of kernels do not show."""
    if profile.trace:
        yield from _trace_notes(profile.trace)
    elif len(profile.shares) > 1:
        yield "Classes", ", ".join(f"{bound} {share:.0%}" for bound, share in profile.shares.items())


def time_shares(trace: Trace) -> dict[str, float]:
    """By the name of each time that is known."""
    times = {name: getattr(trace, name) for name in SHARED_TIMES}
    return {name: trace.share(time) for name, time in times.items() if time is not None}


def _part(trace: Trace, microseconds: float) -> str:
    return f"{in_ms(microseconds)} ms ({trace.share(microseconds):.1%})"


def _trace_notes(trace: Trace) -> Iterator[Fact]:
    if trace.gaps:
        gap = trace.gaps[0]
        yield "Longest gap", f"{in_ms(gap.idle_us)} ms, before {cut_label(gap.before, 60)}"
    if trace.share(trace.copy_us) >= 0.001:
        yield "Copying", _part(trace, trace.copy_us)
    if trace.stray_us:
        yield "Not counted", f"{in_ms(trace.stray_us)} ms between a stray kernel and the rest"
    if trace.no_requests_us:
        yield "Not counted", f"{in_ms(trace.no_requests_us)} ms between steps, taken as waiting for requests"
    for name, each in trace.phases.items():
        if count := each.steps * len(trace.ranks):
            step = f"{in_ms(each.kernel_us / count)} ms of kernels and {in_ms(each.idle_us / count)} ms idle"
            yield name.capitalize(), f"{each.steps:,} step(s), with a mean of {step}"
    if trace.skew:
        yield "Skew", f"{trace.skew.slowest} computes {trace.skew.excess:.1%} longer than the others' median"
    yield from (("Warning", text) for text in trace.warnings)
    if trace.waits_for_cpu:
        yield "Warning", SLOWS_THE_SERVER


def trace_facts(trace: Trace, limit: int) -> Iterator[Fact]:
    """Of a trace whose first `limit` kernels are shown."""
    busy = _part(trace, trace.busy_us)
    if trace.communication_wait_us:
        busy += f", of which {_part(trace, trace.communication_wait_us)} only communicating"
    yield "Busy", busy
    idle = _part(trace, trace.idle_us)
    if trace.cpu_wait_us is not None:
        idle += f", of which {_part(trace, trace.cpu_wait_us)} waiting for the CPU"
    yield "Idle", idle
    yield from _trace_notes(trace)
    if (hidden := len(trace.kernels) - limit) > 0:
        yield "Not shown", f"{hidden:,} shorter kernel(s); see prony kernels --top, or -o json"
    if (hidden := len(trace.ranks) - MOST_RANKS) > 0:
        yield "Not shown", f"{hidden:,} GPU(s) that compute less; see prony kernels -o json"
    if command := trace.ncu_command():
        yield "Command", command
