"""A sweep that stored no result, worked out from its runs: it is running, was cut off, is older, or is not Prony's."""

from pathlib import Path
from typing import Any

from msgspec import Struct

from prony_analysis import point_parameters, sweeps
from prony_analysis.outcomes import judged_point, outcome_of, sweep_outcome, unjudged
from prony_analysis.point_parameters import ByLabel
from prony_analysis.runs import Points, Run, in_natural_order
from prony_analysis.search import HISTORY_FILE, trial_folder
from prony_analysis.sweeps import Point, SeriesState, Sweep
from prony_analysis.targets import counted, parse_targets
from prony_common.files import SERIES_FILE
from prony_common.outcomes import EXIT_CODES, Outcome, ended_as, outcome_of_exit

UNFINISHED = outcome_of_exit(EXIT_CODES["interrupted"], "It did not finish.")
INFEASIBLE = outcome_of_exit(EXIT_CODES["missed"], "It missed the search's limits.")


class Aggregate(Struct):
    """AIPerf's file. Prony adds its answer."""

    metadata: dict[str, Any] = {}
    knees: list[str] = []
    pareto_front: list[str] = []
    answer: str = ""

    @property
    def swept(self) -> list[str]:
        swept = self.metadata.get("sweep_parameters")
        return [str(each.get("name")) for each in swept if isinstance(each, dict)] if isinstance(swept, list) else []


class _Iteration(Struct):
    iteration_idx: int
    feasible: bool = True


class AiperfSearch(Struct):
    """AIPerf's search has a file of the same name as Prony's, with other content."""

    iterations: list[_Iteration]


def point_from(label: str, parameters: dict[str, Any], runs: list[Run], state: SeriesState) -> Point:
    """As the sweep itself works it out. If the state does not say how to judge it, a lone run's own outcome holds."""
    summaries = [(str(run.folder), run.summary) for run in runs]
    targets = parse_targets(state.targets or [], SERIES_FILE)
    point = judged_point(label, parameters, summaries, targets, state.confidence, state.max_error_rate)
    if state.targets is None and len(runs) == 1 and runs[0].summary.get("outcome"):
        point.outcome = outcome_of(runs[0].summary)
    return point


def _without_verdict(sweep: Sweep, found: Points, outcome: Outcome) -> Outcome:
    """A series that has an imported run is not judged, and nor are those runs."""
    tools: dict[str, None] = {}
    for point in sweep.points:
        own = dict.fromkeys(run.source.title for run in found[point.label] if run.source)
        if own and point.outcome:
            point.outcome = unjudged(point.outcome, " and ".join(own))
        tools |= own
    if not tools:
        return outcome
    outcome = unjudged(outcome, " and ".join(tools))
    if any(point.outcome and point.outcome.failed_share is None for point in sweep.points):
        outcome.failed_share = None
    return outcome


def _concluded(path: Path, found: Points, parameters: ByLabel, load: str | None, state: SeriesState) -> Sweep:
    points = [point_from(label, own, found[label], state) for label, own in parameters.items() if label in found]
    not_run = [own for label, own in parameters.items() if label not in found]
    sweep = sweeps.conclude(str(path), points, load, not_run)
    sweep.confidence = state.confidence
    return sweep


def _with_outcome(sweep: Sweep, found: Points, load: str | None, state: SeriesState | None) -> Sweep:
    outcome = _without_verdict(sweep, found, sweep_outcome(sweep, load))
    outcome.targets_unknown = not state or state.targets is None
    sweep.outcome = ended_as(outcome, UNFINISHED) if state and not state.finished else outcome
    return sweep


def _firsts(found: Points) -> dict[str, Run]:
    return {label: runs[0] for label, runs in found.items()}


def from_state(path: Path, found: Points, state: SeriesState) -> Sweep:
    """A run that was interrupted does not count, since the sweep will run it again."""
    ended = {label: [run for run in runs if not run.summary.get("was_cancelled")] for label, runs in found.items()}
    ended = {label: runs for label, runs in ended.items() if runs}
    unplanned = {label: run for label, run in _firsts(ended).items() if label not in state.points}
    points = state.points | point_parameters.by_label(unplanned)
    if any(run.source for run in _firsts(ended).values()):  # their order is only that of the files' names
        points = in_natural_order(points)
    sweep = _concluded(path, ended, points, state.load, state)
    return _with_outcome(sweep, ended, state.load, state)


def from_names(path: Path, found: Points, state: SeriesState | None, aggregate: Aggregate | None) -> Sweep:
    parameters = point_parameters.from_names(_firsts(found), aggregate.swept if aggregate else [])
    load = point_parameters.named_load(parameters)
    sweep = _concluded(path, found, parameters, load, SeriesState())
    if aggregate and aggregate.answer:
        sweep.knees = aggregate.knees
        sweep.pareto_front = aggregate.pareto_front
        sweep.answer = aggregate.answer
    elif state and not state.finished:  # it may have had higher loads left to run
        sweep.answer = sweep.answer.replace(sweeps.TRY_HIGHER, "")
    return _with_outcome(sweep, found, load, state)


def from_settings(path: Path, found: Points) -> Sweep:
    runs = _firsts(found)
    load = point_parameters.varied_load(runs)
    sweep = _concluded(path, found, point_parameters.from_settings(runs, load), load, SeriesState())
    if not point_parameters.are_comparable(runs):
        sweep.pareto_front = []
    return _with_outcome(sweep, found, load, None)


def from_trials(path: Path, found: Points, state: SeriesState | None, aiperfs: AiperfSearch | None) -> Sweep:
    """AIPerf's search, or one of an older Prony that wrote nothing because it did not end."""
    runs = _firsts(found)
    load = point_parameters.varied_load(runs)
    sweep = _concluded(path, found, point_parameters.from_settings(runs, load, may_repeat=True), load, SeriesState())
    sweep.knees = []
    sweep.pareto_front = []
    if not aiperfs:
        sweep.answer = "The search did not finish, and did not store which trials passed."
        return _with_outcome(sweep, found, load, state)
    sweep.answer = f"AIPerf's search made {counted(len(found), 'trial')}. Its answer is in {HISTORY_FILE}."
    missed = {trial_folder(each.iteration_idx) for each in aiperfs.iterations if not each.feasible}
    for point in sweep.points:
        if point.label in missed:
            point.outcome = ended_as(point.outcome, INFEASIBLE)
    return _with_outcome(sweep, found, load, state)
