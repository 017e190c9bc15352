"""What a look at a folder can find, and the jobs of a sweep or a search."""

import os
from collections.abc import Callable, Hashable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from prony_analysis.runs import Run, load_run
from prony_analysis.search import HISTORY_FILE, trial_folder
from prony_analysis.stored_sweeps import by_point, judge_as_trials, read_series, stored_outcome, unwrapped
from prony_common.errors import PronyError, printable
from prony_common.files import READY_MARKER, kernel_profile_name
from prony_common.outcomes import Outcome
from prony_prediction.design import MODEL_FILE
from prony_results.dashboard.folders import STANDARD, Folder
from prony_results.dashboard.jobs import Entry, Job, Kind, stored_run, with_means, with_outcome


class Damage(NamedTuple):
    message: str


class KernelProfile(NamedTuple):
    path: Path
    below: str = ""
    """Its folder within that of a sweep."""


class SavedModel(NamedTuple):
    """A file of `prony fit`. Only its first bytes have been read."""

    path: Path


Found = Entry | Damage | KernelProfile | SavedModel


class Location(NamedTuple):
    """It is read again only when its `stamp` has changed. Of two that hold one run, that of less `age` has its id."""

    name: str
    namespace: str
    stamp: Hashable
    read: Callable[[], Iterator[Found]]
    age: Callable[[], tuple[int, ...]] = tuple


def short_id(*parts: object) -> str:
    return sha256(os.fsencode("\0".join(map(str, parts)))).hexdigest()[:12]


def own_id(run: Run) -> str:
    """What tells it from a later run in the same folder, and stays when it is moved."""
    return str(run.summary.get("benchmark_id") or (run.folder / run.names.summary).stat().st_mtime_ns)


def read_runs(folders: list[Folder]) -> tuple[list[Run], list[Damage]]:
    runs = []
    damage = [Damage(folder.error) for folder in folders if folder.error]
    for folder in folders:
        for name in folder.summaries:
            try:
                runs.append(load_run(Path(folder.path, name)))
            except PronyError as error:
                if name == STANDARD.summary or READY_MARKER in folder.files:  # any other x.json was only a guess
                    damage.append(Damage(str(error)))
    return runs, damage


def _child(job: Job, top: Path, run: Run) -> Entry:
    below = run.folder.relative_to(top)
    parts = [job.id, below, run.names.summary]
    if not job.namespace:  # outside a cluster, a sweep that is resumed runs a failed point again
        parts.append(own_id(run))
    entry = stored_run(run, short_id(*parts), job.namespace, printable(Path(job.name, below).as_posix()), job.id)
    entry.job.moved_aside = job.moved_aside
    return entry


def _children(job: Job, top: Path, runs: list[Run]) -> list[Entry]:
    children = []
    for label, repeats in by_point(top, runs).items():
        entries = [_child(job, top, run) for run in repeats]
        is_only_one_left = not label and repeats[0].folder != top
        if len({run.folder for run in repeats}) > 1 or is_only_one_left:
            for entry in entries:
                entry.job.repeats_of = short_id(job.id, label) if label else job.id
        children += entries
    return children


def like_its_parts(job: Job, parts: list[Job]) -> Job:
    first = min(parts, key=lambda each: each.started, default=None)
    if not first:
        return job
    job = replace(job, model=first.model, endpoint=first.endpoint, tool=first.tool)
    job.started = min(job.started, first.started)
    if warned := sum(bool(each.warning) for each in parts):
        job.warning = f"There are warnings about the figures of {warned:,} of its runs."
    if first.imported:  # they may have come from anywhere
        job.model = ", ".join(sorted({each.model for each in parts} - {""}))[:300]
        job.tool = ", ".join(sorted({each.tool for each in parts} - {""}))[:300]
    return job


def series_jobs(
    job: Job, top: Folder, runs: list[Run], live: Path | None, ended: Callable[[Outcome], Outcome] | None
) -> Iterator[Found]:
    """The sweep or the search first. For one that has `ended`, that function has the last word on its outcome."""
    path = Path(top.path)
    judge_as_trials(runs)
    children = _children(job, path, runs)
    parts = [each.job for each in children]
    job = like_its_parts(job, parts)
    if parts and all(each.repeats_of == job.id for each in parts):
        job = with_means(replace(job, repeats_of=job.id, load=parts[0].load), parts)
    own = path if top.is_series else unwrapped(path)
    if ended:
        job = with_outcome(job, ended(stored_outcome(own) or read_series(own, by_point(own, runs)).outcome))
    kind: Kind = "search" if (own / HISTORY_FILE).exists() or (own / trial_folder(0)).exists() else "sweep"
    yield Entry(replace(job, kind=kind, runs=len(children), has_model=MODEL_FILE in top.files), path, live=live)
    yield from children
    for run in runs:
        profile = run.folder / kernel_profile_name(run.names)
        if not job.namespace and profile.is_file() and not (profile.is_symlink() or profile.parent.is_symlink()):
            yield KernelProfile(profile, printable(profile.parent.relative_to(path).as_posix()))
