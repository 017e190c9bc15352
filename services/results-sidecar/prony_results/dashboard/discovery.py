"""Finds jobs among folders. No link is followed, and a folder is read again only when its stamp has changed."""

import os
import re
from collections.abc import Callable, Hashable, Iterator
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from prony_analysis.runs import Run, load_run, summaries_in
from prony_analysis.search import HISTORY_FILE
from prony_analysis.stored_sweeps import by_point, read_series, stored_outcome
from prony_common.errors import PronyError, printable
from prony_common.files import PHASES, READY_MARKER, SERIES_FILE, SWEEP_FILE, file_names, kernel_profile_name
from prony_common.live import LIVE_FILE, WORK, Live, Phase, is_held, read_live
from prony_common.outcomes import EXIT_CODES, Outcome, ended_as, outcome_of_exit
from prony_common.profiles import PROFILE_FILE
from prony_kube.names import BENCHMARK_SWEEP, BENCHMARKS
from prony_kube.store import FILES, MANIFEST, Manifest, Store, read_manifest
from prony_results.dashboard.jobs import Entry, Job, Kind, stored_run, with_outcome

DEEPEST = 10
MOST_FOLDERS = 200_000
PASSED_OVER = ("logs", PHASES, "node_modules", "__pycache__")
OF_A_SERIES = {SERIES_FILE, HISTORY_FILE, "sweep_aggregate", "profile_runs"}
STANDARD = file_names()
EARLIER = re.compile(r"(^|/)earlier/\d{8}-\d{6}-\w+")


class Damage(NamedTuple):
    message: str


class KernelProfile(NamedTuple):
    path: Path
    below: str = ""
    """Its folder within that of a sweep."""


Found = Entry | Damage | KernelProfile


class Location(NamedTuple):
    name: str
    namespace: str
    stamp: Hashable
    read: Callable[[], Iterator[Found]]


class Folder(NamedTuple):
    path: str
    files: dict[str, os.DirEntry[str]]
    folders: list[str]
    error: str = ""

    @property
    def summaries(self) -> list[str]:
        return summaries_in(sorted(self.files))

    @property
    def is_series(self) -> bool:
        return not OF_A_SERIES.isdisjoint([*self.files, *self.folders])

    def stamp(self, *names: str) -> Hashable:
        try:
            return self.error, *((name, (stat := self.files[name].stat()).st_ctime_ns, stat.st_size) for name in names)
        except OSError:
            return None


def short_id(*parts: object) -> str:
    return sha256(os.fsencode("\0".join(map(str, parts)))).hexdigest()[:12]


def _look(path: str) -> Folder:
    try:
        with os.scandir(path) as found:
            entries = list(found)
    except OSError as error:
        return Folder(
            path, {}, [], "" if isinstance(error, FileNotFoundError) else f"It cannot be read: {error.strerror}."
        )
    files = {each.name: each for each in entries if each.is_file(follow_symlinks=False)}
    return Folder(path, files, sorted(each.name for each in entries if each.is_dir(follow_symlinks=False)))


def _inside(folder: Folder) -> list[str]:
    return [f"{folder.path}/{name}" for name in folder.folders if name[0] != "." and name not in PASSED_OVER]


def _with_runs(folder: Folder, depth: int = 0) -> Iterator[Folder]:
    if folder.summaries or folder.error:
        yield folder
    if depth >= DEEPEST:
        return
    for path in _inside(folder):
        if not path.endswith("/earlier"):
            yield from _with_runs(_look(path), depth + 1)


def _runs(folders: list[Folder]) -> Iterator[Run | Damage]:
    for folder in folders:
        if folder.error:
            yield Damage(folder.error)
        for name in folder.summaries:
            try:
                yield load_run(Path(folder.path, name))
            except PronyError as error:
                if name == STANDARD.summary or READY_MARKER in folder.files:  # any other x.json was only a guess
                    yield Damage(str(error))


def _series_outcome(top: Folder, runs: list[Run]) -> Outcome:
    path = Path(top.path)
    return stored_outcome(path) or read_series(path, by_point(path, runs)).outcome


def _series(
    job: Job, top: Folder, folders: list[Folder], live: Path | None, ended: Callable[[Outcome], Outcome] | None
) -> Iterator[Found]:
    """For one that has `ended`, that function has the last word on its outcome."""
    found = list(_runs(folders))
    yield from (each for each in found if isinstance(each, Damage))
    runs = [each for each in found if isinstance(each, Run)]
    children = []
    for run in runs:
        below = run.folder.relative_to(top.path)
        name = printable(Path(job.name, below).as_posix())
        children.append(stored_run(run, short_id(job.id, below, run.names.summary), job.namespace, name, job.id))
    if first := min((each.job for each in children), key=lambda each: each.started, default=None):
        started = min(job.started, first.started)
        job = replace(job, model=first.model, endpoint=first.endpoint, tool=first.tool, started=started)
        if first.imported:  # they may have come from anywhere
            own = {key: sorted({getattr(each.job, key) for each in children} - {""}) for key in ("model", "tool")}
            job = replace(job, model=", ".join(own["model"])[:300], tool=", ".join(own["tool"])[:300])
    if ended:
        job = with_outcome(job, ended(_series_outcome(top, runs)))
    kind: Kind = "search" if HISTORY_FILE in top.files or "search_iter_0000" in top.folders else "sweep"
    yield Entry(replace(job, kind=kind, runs=len(children)), Path(top.path), live=live)
    yield from children
    for run in runs:
        path = run.folder / kernel_profile_name(run.names)
        if not job.namespace and path.is_file() and not (path.is_symlink() or path.parent.is_symlink()):
            yield KernelProfile(path, printable(path.parent.relative_to(top.path).as_posix()))


def _read_folder(folder: Folder, below: str, with_runs: list[Folder], running: bool) -> Iterator[Found]:
    """A run that a later one has moved aside keeps its name and its id."""
    name = printable(EARLIER.sub("", below).strip("/") or Path(EARLIER.sub("", folder.path)).name)
    path = Path(folder.path, WORK, LIVE_FILE)
    live = read_live(path) if WORK in folder.folders and not path.is_symlink() else None
    phase: Phase = "Running" if running else "Failed"
    error = "" if running else "It was cut off. prony recover builds what results it can."
    started = live.started if live else datetime.now(UTC)
    job = Job(id=short_id(below), kind="run", namespace="", name=name, phase=phase, error=error, started=started)
    if folder.is_series:
        if running:
            yield from _series(job, folder, with_runs, path, None)
        else:
            yield from _series(job, folder, with_runs, None, lambda outcome: outcome)
    elif live and (running or not with_runs):
        yield Entry(replace(job, id=live.run, model=live.model, endpoint=live.endpoint), live=path)
    else:
        for run in _runs(with_runs):
            if isinstance(run, Run):
                own = f"{name}/{printable(run.names.summary[:-5])}" if folder.summaries[1:] else name
                yield stored_run(run, str(run.summary.get("benchmark_id")), "", own)
            else:
                yield run
        if not with_runs and not running and (STANDARD.records in folder.files or READY_MARKER in folder.files):
            yield Damage(f"It has no {STANDARD.summary}.")
    if PROFILE_FILE in folder.files:
        yield KernelProfile(Path(folder.path, PROFILE_FILE))


def folder_locations(root: Path) -> Iterator[Location]:
    waiting = [(str(root), 0)]
    marks = (SERIES_FILE, SWEEP_FILE, HISTORY_FILE, PROFILE_FILE, READY_MARKER, STANDARD.records)
    for _ in range(MOST_FOLDERS):
        if not waiting:
            return
        path, depth = waiting.pop()
        folder = _look(path)
        below = path[len(str(root)) :].strip("/")
        is_series = folder.is_series
        inside = [each for each in _inside(folder) if depth < DEEPEST and (not is_series or each.endswith("/earlier"))]
        waiting += ((each, depth + 1) for each in reversed(inside))
        with_runs = [*_with_runs(folder, depth if is_series else DEEPEST)]
        work = Path(path, WORK) if WORK in folder.folders else None
        present = [each for each in marks if each in folder.files]
        if with_runs or present or work or is_series:
            running, reports = (is_held(work), (work / LIVE_FILE).exists()) if work else (False, False)
            stamp = (
                running,
                reports,
                folder.stamp(*present),
                *((each.path, each.stamp(*each.summaries)) for each in with_runs),
            )
            yield Location(below, "", hash(stamp), partial(_read_folder, folder, below, with_runs, running))
    said = f"Only the first {MOST_FOLDERS:,} folders were searched. Serve one that holds fewer."
    yield Location("…", "", 0, lambda: iter([Damage(said)]))


def _benchmark_outcome(measured: Outcome | None, manifest: Manifest, live: Live | None) -> Outcome:
    """The operator's word on how it ended holds for as long as the resource is there."""
    if live and live.outcome:
        return live.outcome
    if measured and manifest.kind not in BENCHMARKS:  # it was imported, so only its files know
        return measured
    ending = manifest.report.ending()
    if live and live.phase == "Failed":
        ending = outcome_of_exit(EXIT_CODES["failed"], live.error)
    elif (live and live.phase == "Cancelled") or (
        not ending.is_whole and any(run.was_cancelled for run in manifest.runs)
    ):
        ending = outcome_of_exit(EXIT_CODES["interrupted"], (live and live.error) or ending.reason)
    return ended_as(measured or ending, ending)


def _in_progress(namespace: str, path: Path, live: Live) -> Job:
    kind: Kind = "sweep" if live.is_sweep else "run"
    words = {key: getattr(live, key) for key in ("name", "phase", "started", "model", "endpoint", "error", "outcome")}
    return Job(id=path.stem, kind=kind, namespace=namespace, **words)


def _read_benchmark(namespace: str, stored: Path | None, path: Path | None) -> Iterator[Found]:
    live = read_live(path) if path else None
    manifest = read_manifest(stored) if stored else None
    if stored and not manifest:
        yield Damage(f"Its {MANIFEST} is damaged, or is from a newer Prony.")
    if not (stored and manifest):
        if path and live:
            yield Entry(_in_progress(namespace, path, live), live=path)
        return
    ended = partial(_benchmark_outcome, manifest=manifest, live=live)
    started = datetime.fromtimestamp(manifest.epoch, UTC)
    top = _look(str(stored / FILES))
    job = Job(id=manifest.run, kind="run", namespace=namespace, name=manifest.name, phase="Completed", started=started)
    folders = [*_with_runs(top)]
    if manifest.kind == BENCHMARK_SWEEP.name or sum(len(each.summaries) for each in folders) > 1:
        yield from _series(job, top, folders, path, ended)
        return
    entry = Entry(job, Path(top.path))
    for run in _runs(folders):
        if isinstance(run, Damage):
            yield run
        else:
            entry = stored_run(run, job.id, namespace, job.name)
    entry.live = path
    if not entry.job.imported:
        entry.job = with_outcome(entry.job, ended(entry.job.outcome))
    yield entry


def _changed_at(path: Path | None) -> int:
    try:
        return path.stat().st_mtime_ns if path else 0
    except OSError:
        return -1


def volume_locations(store: Store) -> Iterator[Location]:
    live = {(path.parent.name, path.stem): path for path in store.all_live()}
    for stored in store.all_results():
        namespace, name, epoch_and_run = stored.parts[-3:]
        path = live.pop((namespace, epoch_and_run.partition("-")[2]), None)
        stamp = _changed_at(stored / MANIFEST), _changed_at(path)
        yield Location(
            f"{namespace}/{name}/{epoch_and_run}", namespace, stamp, partial(_read_benchmark, namespace, stored, path)
        )
    for (namespace, run), path in live.items():
        yield Location(
            f"{namespace}/{run}", namespace, _changed_at(path), partial(_read_benchmark, namespace, None, path)
        )
