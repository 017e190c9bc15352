"""Why a comparison may mislead: unlike workloads, and thin or doubtful runs."""

from collections.abc import Iterator
from typing import Any

from prony_analysis.runs import Run
from prony_analysis.settings import LOADS
from prony_analysis.targets import Metric, number

FEWEST_BEYOND = 5
LENGTH_TOLERANCE = 0.1
LOAD_KEYS = ("type", *LOADS, "smoothness")


def _workload(run: Run) -> dict[str, object]:
    endpoint = run.config.get("endpoint", {})
    load = {key.replace("type", "load"): [phase.get(key) for phase in run.phases] for key in LOAD_KEYS}
    shown: dict[str, list[Any]] = {
        "model": run.models,
        **load,
        "input file": [dataset.get("path") for dataset in run.config.get("datasets", [])],
    }
    described = {
        key: ", ".join(f"{v:g}" if isinstance(v, float) else str(v) for v in values if v is not None)
        for key, values in shown.items()
    }
    return described | {"endpoint type": endpoint.get("type"), "streaming": bool(endpoint.get("streaming"))}


def unlike(base: Run, new: Run) -> Iterator[str]:
    one = _workload(base)
    other = _workload(new)
    differences = [
        f"{key} {one[key] or 'none'} against {other[key] or 'none'}" for key in one if one[key] != other[key]
    ]
    for tag, name in (("input_sequence_length", "input"), ("output_sequence_length", "output")):
        if abs((before := base.figure(tag)) - (after := new.figure(tag))) > LENGTH_TOLERANCE * min(before, after) > 0:
            differences.append(f"mean {name} tokens {number(before)} against {number(after)}")
    if differences:
        yield f"The workloads differ: {'; '.join(differences)}."
    if ("prony_version" in base.summary) != ("prony_version" in new.summary):
        yield "One run is AIPerf's and one is Prony's, so a change includes the difference between their own errors."


def doubts(label: str, runs: list[Run], metrics: list[Metric], has_records: bool) -> Iterator[str]:
    for run in runs:
        cut_short = run.summary.get("was_cancelled") or run.summary.get("is_complete") is False
        if (verdict := run.summary.get("verdict", "incomplete" if cut_short else "valid")) != "valid":
            yield f"{label} is {verdict}. {' '.join(run.summary.get('verdict_reasons', [])[:1])}".strip()
    count = min(run.figure("request_count") for run in runs)
    if not count:
        yield f"No request succeeded in {label}."
    tails = {f.statistic: min(f.share_above, 1 - f.share_above) for f in metrics if f.share_above and f.share_above < 1}
    for statistic, tail in tails.items():
        if count * tail < FEWEST_BEYOND:
            needed = f"{count:,.0f}, where it takes {FEWEST_BEYOND / tail:,.0f}"
            yield f"{label} has too few requests for a {statistic}: {needed}."
    if len(runs) == 2:
        yield f"{label} has only 2 repeats, which makes the intervals very wide; take 5."
    if len(runs) == 1 and not has_records:
        yield f"{label} has no records, so noise cannot be told from a change."
