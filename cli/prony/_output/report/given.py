"""What a report is made from: the results at the paths that the user gave."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from prony_analysis.baselines import stored_comparison
from prony_analysis.outcomes import outcome_of
from prony_analysis.runs import Points, Run, find_runs
from prony_analysis.stored_sweeps import judge_as_trials
from prony_analysis.tuning import read_tuning
from prony_common.baselines import BaselineComparison, judged_by
from prony_common.errors import PronyError, UsageError
from prony_common.profiles import Profile
from prony_diagnosis.efficiency.hardware import Overrides
from prony_prediction.server_model import ServerModel, is_meant_as_model, load_model
from prony_profiler.ncu import is_profile, read_profile

MOST_RUNS = 2000


@dataclass(frozen=True)
class Given:
    profiles: dict[str, Profile]
    folders: dict[str, Points]  # by the path as it was given
    runs: dict[str, Run]  # those of every folder, by the name that the report shows
    overrides: Overrides
    models: dict[str, ServerModel]  # files of prony fit


def _judge_by_baseline(run: Run) -> None:
    """A cluster compares a run after its summary is written, so the outcome in that does not count the gate."""
    with suppress(PronyError):  # the section of comparisons says that the file is damaged
        found = stored_comparison(run.folder)
        outcome = outcome_of(run.summary)
        if found and found.comparisons and not found.passed and outcome.status in ("passed", "missed"):
            comparison = BaselineComparison("regressed", found.answer, found.comparisons[0].base)
            run.summary["outcome"] = msgspec.to_builtins(judged_by(outcome, comparison))


def _points_in(path: Path) -> Points:
    """A tuning that measured no setting may have no run, and still has something to say."""
    tuning = read_tuning(path)
    if tuning and not any(setting.has_result for setting in tuning.settings):
        return {}
    return find_runs(path)


def read_given(paths: list[Path], overrides: Overrides) -> Given:
    profiles = {str(path): read_profile(path) for path in paths if is_profile(path)}
    models = {str(path): load_model(path) for path in paths if is_meant_as_model(path)}
    folders = {str(path): _points_in(path) for path in paths if str(path) not in (*profiles, *models)}
    runs = {
        str(run.folder if len(points) == 1 or point.split("/")[-1] in run.folder.parts else run.folder / point): run
        for points in folders.values()
        for point, own in points.items()
        for run in own
    }
    if len(runs) > MOST_RUNS:
        raise UsageError(f"A report can hold at most {MOST_RUNS:,} runs.", "Give fewer folders.")
    judge_as_trials(runs.values())
    for run in runs.values():
        _judge_by_baseline(run)
    return Given(profiles, folders, runs, overrides, models)
