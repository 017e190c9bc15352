"""Why a comparison may mislead: unlike workloads, and thin or doubtful runs."""

from collections.abc import Iterator

from prony_analysis.runs import Run
from prony_analysis.targets import Metric, number
from prony_analysis.workloads import other_differences, workload_of

FEWEST_BEYOND = 5
LENGTH_TOLERANCE = 0.1


def is_incomplete(run: Run) -> bool:
    cut_short = run.summary.get("was_cancelled") or run.summary.get("is_complete") is False
    return bool(cut_short) or run.summary.get("verdict") == "incomplete"


def same_runs(base: list[Run], new: list[Run]) -> Iterator[str]:
    """A copy of a run is the same run."""
    shared = sum(run.summary == other.summary for run in base for other in new)
    if shared == len(base) == len(new):
        yield "A run is compared with itself, which shows nothing. Check the two paths."
    elif shared:
        yield "The same run is on both sides, which hides a change. Check the two paths."


def unlike(base: Run, new: Run) -> Iterator[str]:
    differences = workload_of(base).differences(workload_of(new)) + other_differences(base, new)
    for tag, name in (("input_sequence_length", "input"), ("output_sequence_length", "output")):
        before = base.figure(tag)
        after = new.figure(tag)
        if abs(before - after) > LENGTH_TOLERANCE * min(before, after) > 0:
            differences.append(f"mean {name} tokens {number(before)} against {number(after)}")
    if differences:
        yield f"The workloads differ: {'; '.join(differences)}."
    if ("prony_version" in base.summary) != ("prony_version" in new.summary):
        yield "One run is AIPerf's and one is Prony's, so a change includes the difference between their own errors."


def doubts(label: str, runs: list[Run], metrics: list[Metric], has_records: bool) -> Iterator[str]:
    for run in runs:
        verdict = "incomplete" if is_incomplete(run) else run.summary.get("verdict", "valid")
        if verdict != "valid":
            yield f"{label} is {verdict}. {' '.join(run.summary.get('verdict_reasons', [])[:1])}".strip()
    count = min(run.figure("request_count") for run in runs)
    if not count:
        yield f"No request succeeded in {label}."
    tails = {f.statistic: min(f.share_above, 1 - f.share_above) for f in metrics if f.share_above and f.share_above < 1}
    for statistic, tail in tails.items():
        if count * tail < FEWEST_BEYOND:
            needed = f"it has {count:,.0f}, and needs {FEWEST_BEYOND / tail:,.0f}"
            yield f"{label} has too few requests for a {statistic}: {needed}."
    if len(runs) == 2:
        yield f"{label} has only 2 repeats, which makes the intervals very wide; take 5."
    if len(runs) == 1 and not has_records:
        yield f"{label} has no records, so noise cannot be told from a change."
