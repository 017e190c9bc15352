"""Why a comparison may mislead: unlike workloads, and thin or doubtful runs."""

from collections.abc import Iterator

from prony_analysis.runs import Run
from prony_analysis.targets import ERRORS, Metric, number
from prony_analysis.workloads import known_differences, other_differences, workload_of

FEWEST_BEYOND = 5
LENGTH_TOLERANCE = 0.1


def is_incomplete(run: Run) -> bool:
    cut_short = run.summary.get("was_cancelled") or run.summary.get("is_complete") is False
    return bool(cut_short) or run.summary.get("verdict") == "incomplete"


def _is_same(one: Run, other: Run) -> bool:
    if one.source and other.source:  # a file may have been imported from two places
        return one.summary.get("benchmark_id") == other.summary.get("benchmark_id")
    return one.summary == other.summary


def same_runs(base: list[Run], new: list[Run]) -> Iterator[str]:
    """A copy of a run is the same run."""
    shared = sum(_is_same(run, other) for run in base for other in new)
    if shared == len(base) == len(new):
        yield "A run is compared with itself, which shows nothing. Check the two paths."
    elif shared:
        yield "The same run is on both sides, which hides a change. Check the two paths."


def _tool(run: Run) -> str:
    return run.source.tool if run.source else "Prony" if "prony_version" in run.summary else "AIPerf"


def _unknowns(run: Run) -> list[str]:
    known = {"model": run.models, "load": run.phases, "data set": run.config.get("datasets")}
    return [name for name, value in known.items() if run.source and not value]


def imported_caution(base: Run, new: Run) -> str:
    """What an answer must add where a run is imported."""
    if not base.source and not new.source:
        return ""
    if _tool(base) != _tool(new):
        return (
            f"They were measured by different tools, {_tool(base)} and {_tool(new)}, which may itself move the figures."
        )
    if unknown := list(dict.fromkeys([*_unknowns(base), *_unknowns(new)])):
        return f"The files do not name the {' or the '.join(unknown)}, so the workloads may differ."
    return ""


def unlike(base: Run, new: Run) -> Iterator[str]:
    if is_imported := base.source or new.source:
        differences = known_differences(base, new)
    else:
        differences = workload_of(base).differences(workload_of(new))
    for tag, name in (("input_sequence_length", "input"), ("output_sequence_length", "output")):
        before = base.figure(tag)
        after = new.figure(tag)
        if abs(before - after) > LENGTH_TOLERANCE * min(before, after) > 0:
            differences.append(f"mean {name} tokens {number(before)} against {number(after)}")
    if differences:
        yield f"The workloads differ: {'; '.join(differences)}."
    if not is_imported and (others := other_differences(base, new)):
        yield f"Settings beside the workload differ: {'; '.join(others)}."
    if is_imported:
        if _tool(base) != _tool(new):
            yield (
                f"The tools differ: {_tool(base)} against {_tool(new)}. Each makes its own prompts and has its own "
                "errors, so a change need not be the server's."
            )
    elif _tool(base) != _tool(new):
        yield "One run is AIPerf's and one is Prony's, so a change includes the difference between their own errors."


def doubts(label: str, runs: list[Run], metrics: list[Metric], has_records: bool) -> Iterator[str]:
    for run in runs:
        if run.source:
            lacking = f" The file does not name the {' or the '.join(_unknowns(run))}." if _unknowns(run) else ""
            yield f"{label} was imported from {run.source}, and has no verdict.{lacking}"
            yield from (f"In {label}: {text}" for text in run.summary.get("warnings", []))
            if ERRORS.of(run.summary) is None:
                yield f"{label} does not say how many requests failed, so a rise in errors would not be seen."
        verdict = "incomplete" if is_incomplete(run) else run.summary.get("verdict", "valid")
        if verdict != "valid":
            yield f"{label} is {verdict}. {' '.join(run.summary.get('verdict_reasons', [])[:1])}".strip()
    counts = [count for run in runs if (count := run.figure("request_count"))]
    count = min(counts, default=0)
    if not counts:
        yield f"No request succeeded in {label}."
    elif empty := len(runs) - len(counts):
        yield f"No request succeeded in {empty} of the {len(runs)} repeats of {label}."
    tails = {f.statistic: min(f.share_above, 1 - f.share_above) for f in metrics if f.share_above and f.share_above < 1}
    for statistic, tail in tails.items():
        if count * tail < FEWEST_BEYOND:
            needed = f"it has {count:,.0f}, and needs {FEWEST_BEYOND / tail:,.0f}"
            yield f"{label} has too few requests for a {statistic}: {needed}."
    if len(runs) == 2:
        yield f"{label} has only 2 repeats, which makes the intervals very wide; take 5."
    if len(runs) == 1 and not has_records:
        yield f"{label} has no records, so noise cannot be told from a change."
