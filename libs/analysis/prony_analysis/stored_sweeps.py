"""A stored sweep or search. What it did not store, because it is older or was cut off, is worked out from its runs."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from prony_analysis import point_parameters, series_charts, sweeps
from prony_analysis.charts import Chart
from prony_analysis.outcomes import failed_share, outcome_of, point_outcome, sweep_outcome, unjudged
from prony_analysis.point_parameters import ByLabel
from prony_analysis.runs import Run, in_natural_order, newer_prony, point_label, read_json
from prony_analysis.search import (
    HISTORY_FILE,
    SEARCH_FORMAT,
    TRIAL_FOLDER,
    Search,
    Trial,
    match_token_rates,
    so_far,
)
from prony_analysis.series_tables import SeriesTable, search_table, sweep_table
from prony_analysis.settings import LOADS
from prony_analysis.sweeps import SWEEP_FORMAT, Point, SeriesState, Sweep
from prony_analysis.targets import Target, counted, parse_targets
from prony_common.checks import pass_or_fail
from prony_common.errors import PronyError
from prony_common.files import SERIES_FILE, SWEEP_FILE
from prony_common.outcomes import EXIT_CODES, Outcome, ended_as, outcome_of_exit

T = TypeVar("T")
Points = dict[str, list[Run]]
"""The repeats of each point, by its label."""

MAX_BYTES = 1 << 28
AGGREGATE = "sweep_aggregate/profile_export_aiperf_sweep.json"
UNFINISHED = outcome_of_exit(EXIT_CODES["interrupted"], "It did not finish.")


class _Aggregate(Struct):
    """AIPerf's file. Prony adds its answer."""

    metadata: dict[str, Any] = {}
    knees: list[str] = []
    pareto_front: list[str] = []
    answer: str = ""


class _Iteration(Struct):
    iteration_idx: int
    feasible: bool = True


class _AiperfSearch(Struct):
    """AIPerf's search has a file of the same name as Prony's, with other content."""

    iterations: list[_Iteration]


class _WithOutcome(Struct):
    outcome: Outcome | None = None


class StoredSeries(NamedTuple):
    """A search is drawn as a sweep over its trials."""

    sweep: Sweep
    search: Search | None
    outcome: Outcome

    def table(self) -> SeriesTable:
        return search_table(self.search) if self.search else sweep_table(self.sweep)

    def charts(self) -> list[Chart]:
        return series_charts.sweep_charts(self._plotted(), self._targets())

    def target_charts(self) -> list[Chart]:
        return series_charts.target_charts(self._plotted(), self._targets())

    def has_curve(self) -> bool:
        return bool(sweeps.curves_of(self.sweep.points, self._plotted().load))

    def while_running(self) -> str:
        """In place of the answer."""
        if self.search:
            is_over = self.search.limit != "stopped"
            return (
                self.search.sentence if is_over else f"The search is running. {so_far(self.search.trials, self.search)}"
            )
        if not self.sweep.points:
            return "The sweep is running. No point has ended yet."
        return f"The sweep is running. So far: {self.sweep.answer}"

    def _targets(self) -> list[Target]:
        texts = self.search.targets if self.search else [check.name for check in self.outcome.targets]
        with suppress(PronyError):  # a newer Prony may know more metrics
            return parse_targets(texts, "--slo")
        return []

    def _plotted(self) -> series_charts.Plotted:
        if not (search := self.search):
            load = next((axis.name for axis in self.outcome.answer.axes if axis.is_load), None)
            return series_charts.Plotted(self.sweep, load, series_charts.sweep_marks(self.sweep))
        marks = {trial.id: "answer" if trial.load == search.answer else trial.outcome for trial in search.trials}
        predicted = search.prediction.load if search.prediction else None
        return series_charts.Plotted(self.sweep, search.over, marks, predicted)


def _read(path: Path, kind: type[T]) -> T | None:
    """A link is not followed, since the folder may be someone else's."""
    return read_json(path, kind, MAX_BYTES) if path.is_file() and not path.is_symlink() else None


def _read_if_ours(path: Path, kind: type[T]) -> T | None:
    with suppress(PronyError):
        return _read(path, kind)
    return None


def read_sweep(path: Path) -> Sweep:
    stored = read_json(path, dict[str, Any], MAX_BYTES)
    try:
        for point in stored["points"]:
            for check in point.get("checks", []):
                check.setdefault("status", pass_or_fail(check["passed"]))  # an older file has only `passed`
        return msgspec.convert(stored, Sweep)
    except (msgspec.ValidationError, LookupError, TypeError, AttributeError):
        raise PronyError(f"{path} is damaged, or is not a sweep's file.", "Use the file as it was written.") from None


def _sweep_if_ours(path: Path) -> Sweep | None:
    with suppress(PronyError):
        return read_sweep(path) if path.is_file() and not path.is_symlink() else None
    return None


def _point(label: str, parameters: dict[str, Any], runs: list[Run], state: SeriesState) -> Point:
    """As the sweep itself works it out."""
    whole = [run for run in runs if outcome_of(run.summary).is_whole]
    summaries = {str(run.folder): run.summary for run in whole or runs}
    targets = parse_targets(state.targets or [], SERIES_FILE)
    point = sweeps.point_of(label, parameters, summaries, targets, state.confidence)
    point.outcome = point_outcome(point, [run.summary for run in runs], state.max_error_rate)
    return point


def _trial_point(trial: Trial, run: Run, over: str) -> Point:
    """With the trial's own rates, which for an overloaded server are not those of the whole run."""
    point = _point(trial.id, {over: trial.load}, [run], SeriesState())
    point.checks = trial.targets
    rates = {"request_throughput": trial.requests_per_second, "output_token_throughput": trial.output_tokens_per_second}
    for tag in rates.keys() & point.metrics.keys():
        point.metrics[tag]["avg"] = rates[tag]
    return point


def _search(path: Path, found: Points, search: Search) -> StoredSeries:
    by_folder = {runs[0].folder.name: runs[0] for runs in found.values()}
    trials = [trial for trial in search.trials if trial.id in by_folder]
    for trial in trials:
        summary = by_folder[trial.id].summary
        if trial.overloaded:  # an older search stored token rates of the whole trial
            match_token_rates(trial, summary)
        if not trial.targets:
            trial.targets = [target.check(summary) for target in parse_targets(search.targets, HISTORY_FILE)]
            trial.failed_share = failed_share([summary])
    points = [_trial_point(trial, by_folder[trial.id], search.over) for trial in trials if trial.load]
    passed = {trial.id for trial in trials if trial.outcome == "passed"}
    front = sweeps.conclude(str(path), [point for point in points if point.label in passed], None).pareto_front
    sweep = Sweep(folder=str(path), points=points, knees=[], pareto_front=front, answer=search.sentence)
    return StoredSeries(sweep, search, outcome_of(search))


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


def _aggregate_in(path: Path) -> _Aggregate | None:
    return _read_if_ours(path / AGGREGATE, _Aggregate) or _read_if_ours(path / "aggregate" / AGGREGATE, _Aggregate)


def is_series_folder(path: Path) -> bool:
    """Whether a sweep, a search or repeats made it, and not a person who put runs side by side."""
    return any((path / name).exists() for name in (SERIES_FILE, HISTORY_FILE, "sweep_aggregate", "profile_runs"))


def unwrapped(path: Path) -> Path:
    """An archive that was imported may hold the folder itself, as `tar -c FOLDER` packs it."""
    folder = path
    while not is_series_folder(folder):
        inside = list(folder.iterdir())
        if len(inside) != 1 or inside[0].is_symlink() or not inside[0].is_dir():
            return path
        [folder] = inside
    return folder


def _swept(aggregate: _Aggregate | None) -> list[str]:
    swept = aggregate.metadata.get("sweep_parameters") if aggregate else None
    return [str(each.get("name")) for each in swept if isinstance(each, dict)] if isinstance(swept, list) else []


def _named_load(parameters: ByLabel) -> str | None:
    names = [name for name in next(iter(parameters.values()), {}) if name in LOADS]
    numeric = (name for name in names if all(isinstance(own.get(name), int | float) for own in parameters.values()))
    return next(numeric, None)


def _concluded(path: Path, found: Points, parameters: ByLabel, load: str | None, state: SeriesState) -> Sweep:
    points = [_point(label, own, found[label], state) for label, own in parameters.items() if label in found]
    not_run = [own for label, own in parameters.items() if label not in found]
    sweep = sweeps.conclude(str(path), points, load, not_run)
    sweep.confidence = state.confidence
    return sweep


def _with_outcome(sweep: Sweep, found: Points, load: str | None, state: SeriesState | None) -> StoredSeries:
    outcome = _without_verdict(sweep, found, sweep_outcome(sweep, load))
    outcome.targets_unknown = not state or state.targets is None
    sweep.outcome = ended_as(outcome, UNFINISHED) if state and not state.finished else outcome
    return StoredSeries(sweep, None, sweep.outcome)


def _firsts(found: Points) -> dict[str, Run]:
    return {label: runs[0] for label, runs in found.items()}


def _from_state(path: Path, found: Points, state: SeriesState) -> StoredSeries:
    """A run that was interrupted does not count, since the sweep will run it again."""
    if list(found) == [""] and "" not in state.points:  # a lone point goes by no label
        found = by_point(path, found[""])
    ended = {label: [run for run in runs if not run.summary.get("was_cancelled")] for label, runs in found.items()}
    ended = {label: runs for label, runs in ended.items() if runs}
    unplanned = point_parameters.by_label(
        {label: run for label, run in _firsts(ended).items() if label not in state.points}
    )
    sweep = _concluded(path, ended, state.points | unplanned, state.load, state)
    return _with_outcome(sweep, ended, state.load, state)


def _from_names(path: Path, found: Points, state: SeriesState | None, aggregate: _Aggregate | None) -> StoredSeries:
    parameters = point_parameters.from_names(_firsts(found), _swept(aggregate))
    load = _named_load(parameters)
    sweep = _concluded(path, found, parameters, load, SeriesState())
    if aggregate and aggregate.answer:
        sweep.knees = aggregate.knees
        sweep.pareto_front = aggregate.pareto_front
        sweep.answer = aggregate.answer
    return _with_outcome(sweep, found, load, state)


def _from_settings(path: Path, found: Points) -> StoredSeries:
    runs = _firsts(found)
    load = point_parameters.varied_load(runs)
    sweep = _concluded(path, found, point_parameters.from_settings(runs, load), load, SeriesState())
    if runs and not point_parameters.are_comparable(runs):
        sweep.pareto_front = []
    return _with_outcome(sweep, found, load, None)


def _unjudged_trials(path: Path, found: Points, state: SeriesState | None) -> StoredSeries:
    """AIPerf's search, or one of an older Prony that wrote nothing because it did not end."""
    runs = _firsts(found)
    load = point_parameters.varied_load(runs)
    sweep = _concluded(path, found, point_parameters.from_settings(runs, load, may_repeat=True), load, SeriesState())
    sweep.knees = []
    sweep.pareto_front = []
    sweep.answer = "The search did not finish, and did not store which trials passed."
    theirs = _read_if_ours(path / HISTORY_FILE, _AiperfSearch)
    if theirs:
        sweep.answer = f"AIPerf's search made {counted(len(found), 'trial')}. Its answer is in {HISTORY_FILE}."
    stored = _with_outcome(sweep, found, load, state)
    missed = (
        {f"{TRIAL_FOLDER}{each.iteration_idx:04d}" for each in theirs.iterations if not each.feasible}
        if theirs
        else set()
    )
    for point in sweep.points:
        if point.label in missed:
            point.outcome = ended_as(
                point.outcome, outcome_of_exit(EXIT_CODES["missed"], "It missed the search's limits.")
            )
    return stored


def _from_runs(path: Path, found: Points) -> StoredSeries:
    state = _read_if_ours(path / SERIES_FILE, SeriesState)
    if state and state.search:
        state.search.outcome = ended_as(outcome_of(state.search), UNFINISHED)
        return _search(path, found, state.search)
    if state and state.points:
        return _from_state(path, found, state)
    if found and all(label.startswith(TRIAL_FOLDER) for label in found):
        return _unjudged_trials(path, found, state)
    aggregate = _aggregate_in(path)
    return _from_names(path, found, state, aggregate) if state or aggregate else _from_settings(path, found)


def by_point(path: Path, runs: list[Run]) -> Points:
    found: Points = {}
    for run in runs:
        found.setdefault(point_label(run.folder.relative_to(path).parts), []).append(run)
    return in_natural_order(found)


def stored_outcome(path: Path) -> Outcome | None:
    """Quicker than `read_series`, but only for a sweep or a search that stored one."""
    stored = _read(path / HISTORY_FILE, _WithOutcome) or _read_if_ours(path / SWEEP_FILE, _WithOutcome)
    return stored.outcome if stored else None


def concluded_sweep(path: Path) -> StoredSeries | None:
    """A sweep that stored its result, so that its runs need not be read."""
    if (path / HISTORY_FILE).exists() or not (sweep := _sweep_if_ours(path / SWEEP_FILE)):
        return None
    if sweep.format_version > SWEEP_FORMAT:
        raise newer_prony(path / SWEEP_FILE)
    return StoredSeries(sweep, None, outcome_of(sweep))


def read_series(path: Path, found: Points) -> StoredSeries:
    is_aiperfs = _read_if_ours(path / HISTORY_FILE, _AiperfSearch)
    if not is_aiperfs and (search := _read(path / HISTORY_FILE, Search)):
        if search.format_version > SEARCH_FORMAT:
            raise newer_prony(path / HISTORY_FILE)
        return _search(path, found, search)
    return concluded_sweep(path) or _from_runs(path, found)
