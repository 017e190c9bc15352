"""What the scheduler adds to a run: the user's files before it, and outputs.json and the exports after it."""

import time
from collections.abc import Callable
from pathlib import Path

from prony_common.errors import PronyError
from prony_common.files import (
    OUTPUTS_FILE,
    PHASE_MANIFEST,
    PHASES,
    REPORT_FILE,
    file_names,
    kernel_profile_name,
    write_atomically,
)
from prony_common.plan import Plan
from prony_plan.run import CheckedRun
from prony_plan.user_files import RunNames
from prony_scheduler import artifacts
from prony_scheduler.exports.job import Job
from prony_scheduler.observer import RunResult


def added_names(run: CheckedRun) -> list[str]:
    """The files of an earlier run that this one would overwrite, besides the usual ones."""
    return [*run.user_files.paths, *([REPORT_FILE] if run.config.artifacts.auto_plot else [])]


def write_user_files(run: CheckedRun, plan: Plan, folder: Path, job_name: str) -> None:
    if not run.user_files.paths:
        return
    folder = folder.resolve()
    names = RunNames(
        epoch=str(int(time.time())),
        job_name=job_name,
        namespace=run.benchmark.launch.namespace,
        model=plan.endpoint.models[0],
        endpoint_url=plan.endpoint.urls[0],
        artifact_dir=str(folder),
    )
    with artifacts.writing_in(folder):
        for name, data in run.user_files.rendered(names).items():
            path = folder / name
            if not path.parent.resolve().is_relative_to(folder):
                raise PronyError(f"A link leads the user file {name} out of {folder}.", "Remove the link.")
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, data)


def add_outputs(plan: Plan, folder: Path, note: Callable[[str], None]) -> None:
    from prony_scheduler.outputs import write_outputs

    try:
        write_outputs(folder, file_names(plan.export.prefix), plan.endpoint)
    except (OSError, ValueError) as error:  # the results stand
        note(f"{OUTPUTS_FILE} was not written: {getattr(error, 'strerror', error)}.")


def export_job(run: CheckedRun, plan: Plan, result: RunResult, folder: Path | None, point: str) -> Job:
    """Files are chosen by name, since the folder may also hold the user's own."""
    names = file_names(plan.export.prefix)
    of_phases = [f"{PHASES}/{phase.title}/{name}" for phase in plan.phases for name in (names.summary, names.table)]
    own = [*names, kernel_profile_name(names), PHASE_MANIFEST, *of_phases, OUTPUTS_FILE, *run.user_files.paths]
    return Job(
        summary=result.summary,
        folder=str(folder.absolute()) if folder else None,
        files=[name for name in own if folder and (folder / name).is_file()],
        records=names.records,
        sweep=plan.sweep,
        point=point,
    )
