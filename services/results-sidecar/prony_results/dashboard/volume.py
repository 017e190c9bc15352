"""Finds the jobs on the cluster's volume: the stored ones, and those that have only a live file."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from prony_common.live import Live, read_live
from prony_common.outcomes import EXIT_CODES, Outcome, ended_as, outcome_of_exit
from prony_kube.names import BENCHMARK_SWEEP, BENCHMARKS
from prony_kube.store import FILES, MANIFEST, UNREADABLE_MANIFEST, Manifest, Store, read_manifest
from prony_results.dashboard.folders import look, with_runs
from prony_results.dashboard.found import Damage, Found, Location, read_runs, series_jobs
from prony_results.dashboard.jobs import Entry, Job, Kind, stored_run, with_outcome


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


def _as_stored(job: Job, manifest: Manifest) -> Job:
    comparison = manifest.comparison and replace(manifest.comparison, checks=[], changes=[])
    return replace(job, schedule=manifest.series, pinned=manifest.pinned, comparison=comparison)


def _read_benchmark(namespace: str, stored: Path | None, path: Path | None) -> Iterator[Found]:
    live = read_live(path) if path else None
    manifest = read_manifest(stored) if stored else None
    if stored and not manifest:
        yield Damage(UNREADABLE_MANIFEST)
    if not (stored and manifest):
        if path and live:
            yield Entry(_in_progress(namespace, path, live), live=path)
        return
    ended = partial(_benchmark_outcome, manifest=manifest, live=live)
    started = datetime.fromtimestamp(manifest.epoch, UTC)
    top = look(str(stored / FILES))
    job = Job(id=manifest.run, kind="run", namespace=namespace, name=manifest.name, phase="Completed", started=started)
    folders = [*with_runs(top)]
    runs, damage = read_runs(folders)
    yield from damage
    if manifest.kind == BENCHMARK_SWEEP.name or sum(len(each.summaries) for each in folders) > 1:
        yield from series_jobs(_as_stored(job, manifest), top, runs, path, ended)
        return
    entry = stored_run(runs[0], job.id, namespace, job.name) if runs else Entry(job, Path(top.path))
    entry.job = _as_stored(entry.job, manifest)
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
