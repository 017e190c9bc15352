"""Finds the jobs in the folder of `prony serve`. A job's id comes from its files, so it stays when they are moved."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from prony_analysis.inferred_sweeps import UNFINISHED
from prony_analysis.runs import Run, read_json
from prony_analysis.times import started_at
from prony_analysis.tuning import TUNING_FILE, read_tuning
from prony_common.errors import PronyError, printable
from prony_common.files import READY_MARKER, SERIES_FILE
from prony_common.live import WORK, Live, read_live
from prony_common.outcomes import Outcome
from prony_common.profiles import PROFILE_FILE
from prony_prediction.design import MODEL_FILE
from prony_prediction.server_model import is_meant_as_model
from prony_results.dashboard.folders import LOGS, STANDARD, Folder, ResultFolder, look
from prony_results.dashboard.found import (
    Damage,
    Found,
    KernelProfile,
    Location,
    SavedModel,
    like_its_parts,
    own_id,
    read_runs,
    series_jobs,
    short_id,
)
from prony_results.dashboard.jobs import Entry, Job, stored_run, with_outcome

MOST_FOLDERS = 200_000
MOVED_ASIDE = re.compile(r"(^|/)earlier/\d{8}-\d{6}-\w+")
MODEL_HEAD_BYTES = 100
RUN_AGAIN = "It was cut off. Run the same command again. A sweep resumes where it stopped."


class _Identified(Struct):
    id: str = ""


class _Unfinished(Struct):
    bus: str | None = None


def _stored_id(folder: Folder, name: str) -> str:
    with suppress(PronyError):
        return read_json(Path(folder.path, name), _Identified).id if name in folder.files else ""
    return ""


def _written_at(folder: Folder, name: str) -> datetime:
    stat = folder.files[name].stat() if name in folder.files else Path(folder.path).stat()
    return datetime.fromtimestamp(stat.st_mtime, UTC)


def _live_of(results: ResultFolder) -> Live | None:
    return read_live(results.live_path) if results.has_work and not results.live_path.is_symlink() else None


def _series_id(job: Job, results: ResultFolder, runs: list[Run], live: Live | None) -> str:
    """One that stored no id, such as AIPerf's, goes by its first run."""
    if stored := _stored_id(results.folder, SERIES_FILE):
        return stored
    if runs:
        return short_id("series", own_id(min(runs, key=lambda run: started_at(run) or job.started)))
    return short_id("series", live.run if live else job.name)


def _with_advice(outcome: Outcome) -> Outcome:
    """For a series that has left its work folder behind, as only a killed one does."""
    return outcome if outcome.is_whole else replace(outcome, reason=RUN_AGAIN)


def _series(job: Job, results: ResultFolder) -> Iterator[Found]:
    runs, damage = read_runs(results.with_runs)
    live = _live_of(results)
    started = live.started if live else _written_at(results.folder, SERIES_FILE)
    job = replace(job, id=_series_id(job, results, runs, live), started=started)
    if live:
        job = replace(job, model=live.model[:300], endpoint=live.endpoint[:300])
    if results.is_running:
        yield from series_jobs(job, results.folder, runs, results.live_path, None)
    elif results.has_work and not job.moved_aside and not job.parent:
        yield from series_jobs(job, results.folder, runs, None, _with_advice)
    else:
        yield from series_jobs(job, results.folder, runs, None, lambda outcome: outcome)
    yield from damage


def _search(tuning: Job, search: ResultFolder, is_first: bool) -> Iterator[Found]:
    own = printable(Path(search.folder.path).name)
    job = replace(tuning, name=f"{tuning.name}/{own}", parent=tuning.id, is_superseded=is_first)
    for each in _series(job, search):
        if not isinstance(each, KernelProfile):
            yield each
        elif not is_first:
            yield each._replace(below=f"{own}/{each.below}")


def _searches(tuning: Job, results: ResultFolder) -> Iterator[Found]:
    for search in results.searches:
        yield from _search(tuning, search, is_first=False)
    for search in results.first_searches:
        yield from _search(replace(tuning, moved_aside=True), search, is_first=True)


def _tuning(job: Job, results: ResultFolder) -> Iterator[Found]:
    folder = results.folder
    try:
        tuning = read_tuning(Path(folder.path))
    except PronyError as error:
        tuning = None
        if results.searches or LOGS in folder.folders:  # or else it is another tool's file of that name
            yield Damage(str(error))
    if not tuning:
        yield from _searches(job, results)  # each on its own, since the job has no id
        return
    id = _stored_id(folder, TUNING_FILE) or short_id("tuning", job.name, tuning.fingerprint)
    job = replace(job, id=id, started=_written_at(folder, TUNING_FILE))
    found = list(_searches(job, results))
    searches = [each for each in found if isinstance(each, Entry) and each.job.parent == id]
    job = like_its_parts(job, [each.job for each in searches if each.job.model])
    job = replace(job, kind="tuning", runs=sum(each.job.runs for each in searches))
    if not results.is_tuning_now:
        job = with_outcome(job, tuning.outcome or UNFINISHED)
    yield Entry(job, Path(folder.path), live=next((each.live for each in searches if each.live), None))
    yield from found


def _after_a_kill(folder: Folder) -> str:
    """The log is on the run's own bus in its folder, or on the one that it was given. A bus in memory leaves none."""
    work = Path(folder.path, WORK)
    with suppress(PronyError):
        if read_json(work / "run.json", _Unfinished).bus or (work / "jetstream").is_dir():
            return printable(f"It was cut off. To get its results: prony recover {shlex.quote(folder.path)}")
    return "It was cut off. It left no log to recover results from."


def _unfinished_run(job: Job, results: ResultFolder, live: Live) -> Entry:
    job = replace(job, id=live.run, started=live.started, model=live.model[:300], endpoint=live.endpoint[:300])
    if not results.is_running:
        job = replace(job, phase="Failed", error=_after_a_kill(results.folder))
    return Entry(job, live=results.live_path)


def _lone_runs(job: Job, results: ResultFolder) -> Iterator[Found]:
    folder = results.folder
    live = _live_of(results)
    if live and (results.is_running or not results.with_runs):
        yield _unfinished_run(job, results, live)
        return
    runs, damage = read_runs(results.with_runs)
    for run in runs:
        name = f"{job.name}/{printable(run.names.summary[:-5])}" if folder.summaries[1:] else job.name
        entry = stored_run(run, own_id(run), "", name)
        entry.job.moved_aside = job.moved_aside
        yield entry
    yield from damage
    has_leftovers = STANDARD.records in folder.files or READY_MARKER in folder.files
    if has_leftovers and not results.with_runs and not results.is_running:
        yield Damage(f"It has no {STANDARD.summary}.")


def _read(results: ResultFolder, below: str) -> Iterator[Found]:
    """A job that a later one has moved aside keeps its name."""
    folder = results.folder
    name = printable(MOVED_ASIDE.sub("", below).strip("/") or Path(MOVED_ASIDE.sub("", folder.path)).name)
    job = Job(id="", kind="run", namespace="", name=name, phase="Running", started=datetime.now(UTC))
    job.moved_aside = bool(MOVED_ASIDE.search(below))
    if results.is_series:
        yield from _series(job, results)
    else:
        yield from _lone_runs(job, results)
        if folder.is_tuning:
            yield from _tuning(job, results)
    if PROFILE_FILE in folder.files:
        yield KernelProfile(Path(folder.path, PROFILE_FILE))
    for path in (Path(folder.path, name) for name in results.models):
        if path.name == MODEL_FILE or is_meant_as_model(path, MODEL_HEAD_BYTES):
            yield SavedModel(path)


def folder_locations(root: Path) -> Iterator[Location]:
    waiting = [(str(root), 0)]
    for _ in range(MOST_FOLDERS):
        if not waiting:
            return
        path, depth = waiting.pop()
        results = ResultFolder(look(path), depth)
        waiting += ((each, depth + 1) for each in reversed(results.others))
        if results.holds_something:
            below = path[len(str(root)) :].strip("/")
            yield Location(below, "", hash(results.stamp()), partial(_read, results, below), results.age)
    said = f"Only the first {MOST_FOLDERS:,} folders were searched. Serve one that holds fewer."
    yield Location("…", "", 0, lambda: iter([Damage(said)]))
