"""Explains a sweep or a search by the runs on both sides of its knee."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from prony_analysis import sweeps
from prony_analysis.explanation import ExplainedPoint, Explanation
from prony_analysis.outcomes import outcome_of, trial_label
from prony_analysis.pairing import lost_folders, read_state, some_of
from prony_analysis.runs import Points, Run, find_runs
from prony_analysis.search import Trial, stopped_early
from prony_analysis.stored_sweeps import StoredSeries, by_point, is_series_folder, read_series
from prony_analysis.targets import number
from prony_analysis.tuning import Tuning, best_of, read_tuning
from prony_common.errors import PronyError
from prony_common.outcomes import has_too_many_errors
from prony_common.stages import PART_TITLES
from prony_diagnosis.breakdown import times_in
from prony_diagnosis.evidence import LATENCY
from prony_diagnosis.explain import NO_CAUSE, NOTHING, explain

MOST_CURVES = 4
GROWING_PARTS = {str(name): title for name, title in PART_TITLES.items()} | {
    "steady": "steady decoding",
    "queue": "the queue",
    "stalled_by_prefill": "decoding that prefills stall",
    "preempted": "the time spent preempted",
}


class Choice(NamedTuple):
    place: str
    label: str
    runs: list[Run]
    """Empty if they are missing, or cannot be read."""
    failure: str = ""
    """Why a search's trial did not pass."""


def _of_search(stored: StoredSeries, found: Points) -> Iterator[list[Choice]]:
    assert stored.search
    search = stored.search
    runs = {own[0].folder.name: own for own in found.values()}

    def choice(place: str, trial: Trial) -> Choice:
        label = f"{search.over} {number(trial.load)}" if trial.load else trial_label(trial, search.over)
        return Choice(place, label, runs.get(trial.id, []), "" if trial.outcome == "passed" else trial.reason)

    passed = [trial for trial in search.trials if trial.load and trial.outcome == "passed"]
    best = search.answer or max((trial.load for trial in passed), default=0)
    below = next((trial for trial in reversed(passed) if trial.load == best), None)
    beyond = [trial for trial in search.trials if trial.outcome != "passed" and (trial.load > best or not below)]
    chosen = {
        "At the highest load that passed" if search.limit == "stopped" else "At the answer": below,
        "Past it" if below else "At the lowest load": min(beyond, key=lambda trial: trial.load, default=None),
    }
    yield [choice(place, each) for place, each in chosen.items() if each]


def _points_to_explain(stored: StoredSeries, is_imported: bool) -> Iterator[dict[str, sweeps.Point]]:
    """Each group is set side by side. A point is named by its place."""
    points = stored.sweep.points
    load = next((axis.name for axis in stored.outcome.answer.axes if axis.is_load), None)
    curves = sweeps.curves_of(points, load)
    for curve in curves[:MOST_CURVES]:
        knee = next((place for place, point in enumerate(curve[:-1]) if point.label in stored.sweep.knees), None)
        if knee is None:
            yield {"Below the highest load": curve[-2], "At the highest load": curve[-1]}
        else:
            yield {"At the knee": curve[knee], "Past it": curve[knee + 1]}
    if curves or not points:
        return
    if len(points) == 1:
        yield {"At its only point": points[0]} if points[0].parameters else {}
    elif is_imported:  # they may have nothing in common, so none is set against another
        yield from ({"In the run": point} for point in points[: 2 * MOST_CURVES])
    else:
        quickest, *_, slowest = sorted(points, key=lambda point: sweeps.latency_of(point) or float("inf"))
        yield {"At the quickest point": quickest, "At the slowest": slowest}


def _of_sweep(stored: StoredSeries, found: Points) -> Iterator[list[Choice]]:
    points = stored.sweep.points
    groups = list(_points_to_explain(stored, any(run.source for runs in found.values() for run in runs)))
    failing = [point for point in points if point.parameters and has_too_many_errors(point.outcome)]
    if failing and not any(point in failing for group in groups for point in group.values()):
        groups.append({"Where requests fail": failing[0]})
    of_a_lone_point = found.get("", []) if len(points) == 1 else []  # it has no label
    for group in groups:
        yield [
            Choice(place, sweeps.describe(point), found.get(point.label, of_a_lone_point))
            for place, point in group.items()
        ]


def _of_runs(found: Points) -> Iterator[list[Choice]]:
    """Of repeats, and of a series that has no point to show."""
    for label, runs in list(found.items())[: 2 * MOST_CURVES]:
        which = "worst" if _failed_repeat(runs) else "middle one"
        yield [Choice(f"In the {which} of {len(runs)} runs" if runs[1:] else "In the run", label, runs)]


def middle_run(runs: list[Run]) -> Run:
    return sorted(runs, key=lambda run: run.figure(LATENCY))[len(runs) // 2]


def _failed_repeat(runs: list[Run]) -> Run | None:
    outcomes = [(outcome_of(run.summary), run) for run in runs]
    failed = [(each.failed_share or 0, run) for each, run in outcomes if has_too_many_errors(each)]
    return max(failed, key=lambda each: each[0])[1] if failed else None


def _run_to_explain(repeats: list[Run]) -> Run:
    """One repeat with too many errors fails them all, so it comes before the usual one."""
    return _failed_repeat(repeats) or middle_run(repeats)


def _explained(choice: Choice, run: Run) -> Explanation:
    failed = bool(choice.failure)
    return explain(run, stopped_on_purpose=failed and stopped_early(run.summary), failure_is_said=failed)


def _where(choice: Choice) -> str:
    return f"{choice.place} ({choice.label})" if choice.label else choice.place


def _sentence(choice: Choice, found: Explanation, alone: bool) -> str:
    if choice.failure:
        return f"{_where(choice)}, {choice.failure}. {found.answer}"
    nothing = "The file shows no cause." if found.source else "Nothing stands out."
    is_plain = found.answer.startswith((NOTHING, NO_CAUSE))
    if is_plain and not alone:
        return f"{_where(choice)}: {nothing}"
    is_of_one = choice.runs[1:] and not choice.place.endswith(" runs")
    return f"{_where(choice)}{f', going by one of {len(choice.runs)} repeats' if is_of_one else ''}: {found.answer}"


def _growth(lower: Explanation, higher: Explanation) -> str:
    """Which part of the latency grew most. If the parts do not account for the growth, their stage is named."""
    before, after = times_in(lower.breakdown), times_in(higher.breakdown)
    growth = {name: after[name] - before[name] for name in after if name in before}
    stages = {"first_token": "the time to the first token", "decode": "decoding", "request": "the latency"}
    total = sum(growth.get(name, 0) for name in stages)
    if (lower.source or higher.source) and not any(name in growth for name in stages):
        return ""  # the files have no part of the latency in common
    if total <= 0.05 * sum(stage.ms for stage in lower.breakdown):
        return "" if higher.findings else "The latency hardly grows."
    for titles in (GROWING_PARTS, stages):
        name = max((name for name in titles if name in growth), key=lambda name: growth[name], default=None)
        if name and (growth[name] >= 0.5 * total or titles is stages):
            return f"What grows most is {titles[name]}, from {number(before[name])} to {number(after[name])} ms."
    return ""


def _of_tuning(path: Path, tuning: Tuning, found: Points) -> Explanation:
    """By the search of its best setting, because the runs of different servers are on no one curve."""
    searched = {run.folder.parent for runs in found.values() for run in runs} - {path}
    tried = [each for each in tuning.settings if path / each.folder in searched]
    if not tried:
        raise PronyError(f"{path} holds no search of its tuning.", "Give the folder of one run.")
    setting = best_of(tried) or tried[0]
    explained = explain_series(path / setting.folder, find_runs(path / setting.folder))
    explained.answer = f"{tuning.sentence} With {setting.label}: {explained.answer}"
    return explained


def _caveats(explained: dict[str, Explanation]) -> list[str]:
    """One that holds at only some of the points names them."""
    labels: dict[str, list[str]] = {}
    for label, each in explained.items():
        for text in each.caveats:
            labels.setdefault(text.replace("so another cause", "so a cause"), []).append(label)
    return [text if len(own) == len(explained) else f"At {' and '.join(own)}: {text}" for text, own in labels.items()]


def _what_is_lacking(path: Path, found: Points, stored: StoredSeries) -> Iterator[str]:
    if stored.outcome.status == "interrupted":
        yield f"The {'search' if stored.search else 'sweep'} did not finish."
    with suppress(PronyError):  # the state is not needed to explain the runs that are there
        if (state := read_state(path)) and (lost := lost_folders(path, state, found)):
            yield f"Runs are missing or damaged, so a cause may be missed: {some_of(lost)}."


def explain_series(path: Path, found: Points) -> Explanation:
    if tuning := read_tuning(path):
        return _of_tuning(path, tuning, found)
    if list(found) == [""] and is_series_folder(path):  # if one point is left, its folder still names it
        found = by_point(path, found[""])
    stored = read_series(path, found)
    groups = list((_of_search if stored.search else _of_sweep)(stored, found))
    if not any(choice.runs for group in groups for choice in group):
        groups = list(_of_runs(found))
    points = []
    sentences = list(_what_is_lacking(path, found, stored))
    by_label = {}
    limits = []
    for group in groups:
        explained = []
        for choice in group:
            if not choice.runs:
                sentences.append(f"{_where(choice)}: The run cannot be read.")
                continue
            run = _run_to_explain(choice.runs)
            each = by_label[choice.label] = _explained(choice, run)
            folder = str(run.folder)
            points.append(
                ExplainedPoint(choice.place, choice.label, folder, each.findings, each.breakdown, each.answer)
            )
            sentences.append(_sentence(choice, each, alone=len(group) == 1))
            explained.append(each)
        # A trial that was stopped has only its quickest requests.
        if len(explained) > 1 and not stopped_early(run.summary):
            sentences.append(_growth(*explained))
        limits += explained[-1:]
    limit = next((each for each in limits if each.findings), limits[0])
    answer = " ".join(filter(None, sentences))
    tools = dict.fromkeys(run.source.title for own in found.values() for run in own if run.source)
    return Explanation(
        limit.findings, _caveats(by_label), answer, limit.breakdown, limit.server, points, " and ".join(tools)
    )
