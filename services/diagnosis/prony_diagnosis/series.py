"""Explains a sweep or a search by the runs on both sides of its knee."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from prony_analysis import sweeps
from prony_analysis.explanation import ExplainedPoint, Explanation
from prony_analysis.runs import Points, Run, find_runs
from prony_analysis.search import stopped_early
from prony_analysis.stored_sweeps import StoredSeries, read_series
from prony_analysis.targets import number
from prony_analysis.tuning import Tuning, best_of, read_tuning
from prony_common.errors import PronyError
from prony_common.stages import PART_TITLES
from prony_diagnosis.breakdown import times_in
from prony_diagnosis.evidence import LATENCY
from prony_diagnosis.explain import NO_CAUSE, NOTHING, explain

MOST_CURVES = 4
GROWING_PARTS = {str(name): title for name, title in PART_TITLES.items()} | {
    "steady": "steady decoding",
    "queue": "the queue",
}


class Choice(NamedTuple):
    place: str
    label: str
    runs: list[Run]
    failure: str = ""
    """Why a search's trial did not pass."""


def _of_search(stored: StoredSeries, found: Points) -> Iterator[list[Choice]]:
    assert stored.search
    search = stored.search
    runs = {own[0].folder.name: own for own in found.values()}
    trials = [trial for trial in search.trials if trial.load and trial.id in runs]
    passed = [trial for trial in trials if trial.outcome == "passed"]
    best = search.answer or max((trial.load for trial in passed), default=0)
    below = next((trial for trial in reversed(passed) if trial.load == best), None)
    beyond = [trial for trial in trials if trial.outcome != "passed" and trial.load > best]
    chosen = {
        "At the highest load that passed" if search.limit == "stopped" else "At the answer": below,
        "Past it" if below else "At the lowest load": min(beyond, key=lambda trial: trial.load, default=None),
    }
    yield [
        Choice(place, f"{search.over} {number(each.load)}", runs[each.id], "" if each is below else each.reason)
        for place, each in chosen.items()
        if each
    ]


def _of_sweep(stored: StoredSeries, found: Points) -> Iterator[list[Choice]]:
    def runs_of(point: sweeps.Point) -> list[Run]:
        """The folder may have been moved, and a lone point has no label."""
        return found.get(point.label) or found.get("", [])

    def choice(place: str, point: sweeps.Point) -> Choice:
        return Choice(place, sweeps.describe(point), runs_of(point))

    points = [point for point in stored.sweep.points if runs_of(point)]
    load = next((axis.name for axis in stored.outcome.answer.axes if axis.is_load), None)
    curves = sweeps.curves_of(points, load)
    for curve in curves[:MOST_CURVES]:
        knee = next((place for place, point in enumerate(curve[:-1]) if point.label in stored.sweep.knees), None)
        if knee is None:
            yield [choice("Below the highest load", curve[-2]), choice("At the highest load", curve[-1])]
        else:
            yield [choice("At the knee", curve[knee]), choice("Past it", curve[knee + 1])]
    if not curves and len(points) > 1 and any(run.source for point in points for run in runs_of(point)):
        # Imported runs that are on no curve may have nothing in common, so none is set against another.
        yield from ([choice("In the run", point)] for point in points[: 2 * MOST_CURVES])
    elif not curves and len(points) > 1:
        quickest, *_, slowest = sorted(points, key=lambda point: sweeps.latency_of(point) or float("inf"))
        yield [choice("At the quickest point", quickest), choice("At the slowest", slowest)]


def middle_run(runs: list[Run]) -> Run:
    return sorted(runs, key=lambda run: run.figure(LATENCY))[len(runs) // 2]


def _explained(choice: Choice) -> Explanation:
    run = middle_run(choice.runs)
    failed = bool(choice.failure)
    return explain(run, stopped_on_purpose=failed and stopped_early(run.summary), failure_is_said=failed)


def _sentence(choice: Choice, found: Explanation, alone: bool) -> str:
    where = f"{choice.place} ({choice.label})" if choice.label else choice.place
    if choice.failure:
        return f"{where}, {choice.failure}. {found.answer}"
    nothing = "The file shows no cause." if found.source else "Nothing stands out."
    is_plain = found.answer.startswith((NOTHING, NO_CAUSE))
    return f"{where}: {nothing if is_plain and not alone else found.answer}"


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


def explain_series(path: Path, found: Points) -> Explanation:
    if tuning := read_tuning(path):
        return _of_tuning(path, tuning, found)
    stored = read_series(path, found)
    groups = [group for group in (_of_search if stored.search else _of_sweep)(stored, found) if group]
    if not groups:
        runs = [run for own in found.values() for run in own]
        groups = [[Choice(f"In the middle one of {len(runs)} runs", "", runs)]]
    points = []
    sentences = []
    caveats: dict[str, None] = {}
    limits = []
    for group in groups:
        explained = list(map(_explained, group))
        for choice, each in zip(group, explained, strict=True):
            folder = str(middle_run(choice.runs).folder)
            points.append(
                ExplainedPoint(choice.place, choice.label, folder, each.findings, each.breakdown, each.answer)
            )
            caveats |= dict.fromkeys(each.caveats)
            sentences.append(_sentence(choice, each, alone=len(group) == 1))
        # A trial that was stopped has only its quickest requests.
        if len(group) > 1 and not stopped_early(middle_run(group[-1].runs).summary):
            sentences.append(_growth(*explained))
        limits.append(explained[-1])
    if stored.outcome.status == "interrupted":
        sentences.insert(0, f"The {'search' if stored.search else 'sweep'} did not finish.")
    limit = next((each for each in limits if each.findings), limits[0])
    answer = " ".join(filter(None, sentences))
    tools = dict.fromkeys(run.source.title for own in found.values() for run in own if run.source)
    return Explanation(
        limit.findings, list(caveats), answer, limit.breakdown, limit.server, points, " and ".join(tools)
    )
