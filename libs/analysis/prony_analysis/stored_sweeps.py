"""Reads a sweep or a search from its folder."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from prony_analysis import inferred_sweeps, series_charts, sweeps
from prony_analysis.charts import Chart
from prony_analysis.inferred_sweeps import UNFINISHED, Aggregate, AiperfSearch, point_from
from prony_analysis.outcomes import failed_share, outcome_of
from prony_analysis.runs import Points, Run, in_natural_order, newer_prony, point_label, read_json
from prony_analysis.search import (
    HISTORY_FILE,
    SEARCH_FORMAT,
    TRIAL_FOLDER,
    Search,
    Trial,
    match_token_rates,
    so_far,
    stopped_early,
)
from prony_analysis.sweeps import SWEEP_FORMAT, Point, SeriesState, Sweep
from prony_analysis.targets import Target, parse_targets
from prony_analysis.words.series import SeriesTable, search_table, sweep_table
from prony_common.checks import pass_or_fail
from prony_common.errors import PronyError
from prony_common.files import SERIES_FILE, SWEEP_FILE
from prony_common.outcomes import EXIT_CODES, Outcome, ended_as, outcome_of_exit

T = TypeVar("T")

MAX_BYTES = 1 << 28
STOPPED_BY_SEARCH = "Its search stopped it early"
OF_A_SERIES = {SERIES_FILE, HISTORY_FILE, "sweep_aggregate", "profile_runs"}
AGGREGATE = "sweep_aggregate/profile_export_aiperf_sweep.json"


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
        if self.search and self.search.limit != "stopped":
            return self.search.sentence
        if self.search:
            return f"The search is running. {so_far(self.search.trials, self.search)}"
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


def _trial_point(trial: Trial, run: Run, over: str) -> Point:
    """With the trial's own rates, which for an overloaded server are not those of the whole run."""
    point = point_from(trial.id, {over: trial.load}, [run], SeriesState())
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


def is_series_folder(path: Path) -> bool:
    """Whether a sweep, a search or repeats made it, and not a person who put runs side by side."""
    return any((path / name).exists() for name in OF_A_SERIES)


def unwrapped(path: Path) -> Path:
    """An archive that was imported may hold the folder itself, as `tar -c FOLDER` packs it."""
    folder = path
    while not is_series_folder(folder):
        inside = list(folder.iterdir())
        if len(inside) != 1 or inside[0].is_symlink() or not inside[0].is_dir():
            return path
        [folder] = inside
    return folder


def _inferred(path: Path, found: Points, state: SeriesState | None) -> Sweep:
    if state and state.points:
        runs = found.get("")  # a sweep's only point has no label there
        return inferred_sweeps.from_state(path, by_point(path, runs) if runs and len(found) == 1 else found, state)
    if found and all(label.startswith(TRIAL_FOLDER) for label in found):
        return inferred_sweeps.from_trials(path, found, state, _read_if_ours(path / HISTORY_FILE, AiperfSearch))
    aggregate = _read_if_ours(path / AGGREGATE, Aggregate) or _read_if_ours(path / "aggregate" / AGGREGATE, Aggregate)
    if state or aggregate:
        return inferred_sweeps.from_names(path, found, state, aggregate)
    return inferred_sweeps.from_settings(path, found)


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


def _read_search(path: Path) -> Search | None:
    """One that is running, or was killed, has its trials in its state."""
    if _read_if_ours(path / HISTORY_FILE, AiperfSearch):
        return None
    if search := _read(path / HISTORY_FILE, Search):
        if search.format_version > SEARCH_FORMAT:
            raise newer_prony(path / HISTORY_FILE)
        return search
    state = _read_if_ours(path / SERIES_FILE, SeriesState)
    if not state or not state.search:
        return None
    return replace(state.search, outcome=ended_as(outcome_of(state.search), UNFINISHED))


def read_series(path: Path, found: Points) -> StoredSeries:
    if search := _read_search(path):
        return _search(path, found, search)
    if stored := concluded_sweep(path):
        return stored
    sweep = _inferred(path, found, _read_if_ours(path / SERIES_FILE, SeriesState))
    return StoredSeries(sweep, None, outcome_of(sweep))


def judge_as_trials(runs: Iterable[Run]) -> None:
    """A run can pass by itself and fail as a search's trial, as when its queue grows. It then gets that outcome."""
    trials = {run.folder: run for run in runs if run.folder.name.startswith(TRIAL_FOLDER)}
    for path in {folder.parent for folder in trials}:
        with suppress(PronyError):  # whoever reads the search itself says that it is damaged
            search = _read_search(path)
            for trial in search.trials if search else []:
                if trial.outcome == "failed" and (run := trials.get(path / trial.id)):
                    _fail(run, trial)


def was_stopped_by_its_search(run: Run) -> bool:
    """After `judge_as_trials`."""
    return outcome_of(run.summary).reason.startswith(STOPPED_BY_SEARCH)


def _fail(run: Run, trial: Trial) -> None:
    outcome = outcome_of(run.summary)
    if outcome.status == "passed":
        missed = outcome_of_exit(EXIT_CODES["missed"], f"It failed as a trial of its search: {trial.reason}.")
        run.summary["outcome"] = msgspec.to_builtins(ended_as(outcome, missed))
    elif stopped_early(run.summary):
        reason = f"{STOPPED_BY_SEARCH}: {trial.reason}."
        run.summary["outcome"] = msgspec.to_builtins(replace(outcome, reason=reason))
