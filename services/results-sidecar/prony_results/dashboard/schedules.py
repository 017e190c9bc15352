"""Schedules, and a job's baseline. Every verdict here is one that is stored, or in a resource's status."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from prony_common.baselines import BaselineComparison
from prony_kube.baselines import BaselineQuery, unreadable_baseline
from prony_kube.schedule_overview import ScheduledJob, ScheduleFacts
from prony_kube.store import Manifest, Store, UnreadableRun
from prony_results.dashboard.index import VISIBLE, Index
from prony_results.dashboard.jobs import Job
from prony_results.dashboard.listing import Page

Contents = tuple[list[Manifest], list[UnreadableRun]]
NO_STORE = "Only the chart's dashboard has the stored results. Open it with prony kube dashboard."
UNREAD_BUCKET = "It may be in the bucket, whose runs have not been brought to this volume yet."


class NextBaseline(Struct):
    """The run that a schedule's next benchmark would be compared with. `words` say why there is none."""

    state: Literal["found", "none", "not wanted", "not read"]
    words: str
    id: str = ""
    name: str = ""


class ScheduleView(Struct):
    """`facts` is null if the resource was not read, or if it `is_deleted` and only its results stay.

    `jobs` are the newest first, and `total` counts them all.
    """

    namespace: str
    name: str
    facts: ScheduleFacts | None
    is_deleted: bool
    baseline: NextBaseline
    jobs: list[ScheduledJob]
    total: int


class Schedules(Page[ScheduleView]):
    not_checked: list[str]


class JobBaseline(Struct):
    """`baseline` is the job that it was compared with, or null if that is no longer stored.

    `compared_jobs` counts the stored jobs that had this one as their baseline.
    """

    comparison: BaselineComparison | None
    baseline: Job | None
    compared_jobs: int


def job_baseline(index: Index, store: Store | None, job: Job) -> JobBaseline:
    stored = store.runs(job.namespace, job.name) if store and job.comparison else []
    comparison = next((each.comparison for each in stored if each.run == job.id), job.comparison)
    baseline = index.find(comparison.run, job.namespace) if comparison and comparison.run else None
    later = "SELECT count(*) FROM jobs WHERE baseline = :id AND baseline != '' AND namespace = :namespace"
    [(count,)] = index.rows(later, {"id": job.id, "namespace": job.namespace})
    return JobBaseline(comparison, baseline.job if baseline else None, count)


def next_baseline(name: str, facts: ScheduleFacts | None, contents: Contents | None, is_whole: bool) -> NextBaseline:
    """By the operator's own rule. The contents are not whole while runs are coming back from the bucket."""
    if not facts:
        return NextBaseline("not read", "Only the schedule's resource says which baseline it asks for.")
    if not (wanted := facts.compared_with):
        return NextBaseline("not wanted", "Its benchmarks are not compared. Give its template failOn or baseline.")
    if not contents:
        return NextBaseline("not read", NO_STORE)
    query = BaselineQuery(facts.kind, "", name, wanted)
    run = query.choose(*contents)
    if isinstance(run, UnreadableRun):
        return NextBaseline("not read", unreadable_baseline(run))
    what = {"last-pass": "last pass", "pinned": "newest pinned run"}.get(wanted.run, f"run {wanted.run}")
    if run:
        return NextBaseline("found", f"The {what} of {query.series}.", run.run, run.name)
    if not is_whole:
        return NextBaseline("not read", UNREAD_BUCKET)
    return NextBaseline("none", f"No {what.removeprefix('newest ')} of {query.series} is stored.")


def _stored_job(job: Job) -> ScheduledJob:
    return ScheduledJob(
        id=job.id,
        name=job.name,
        created=job.started,
        phase=job.phase,
        outcome=job.outcome.status if job.outcome else "",
        reason=job.error,
        comparison=job.comparison,
        is_listed=True,
    )


def jobs_of(index: Index, namespace: str, name: str, current: list[ScheduledJob], shown: slice) -> Page[ScheduledJob]:
    """Those that the cluster has now, and those of which only the results stay."""
    own = "schedule = :name AND schedule != '' AND namespace = :namespace"
    rows = index.rows(f"SELECT id, started FROM jobs WHERE {own}", {"name": name, "namespace": namespace})
    by_id = {job.id: job for job in current}
    times = dict(rows) | {job.id: job.created.timestamp() for job in current}
    jobs = []
    for id in sorted(times, key=times.__getitem__, reverse=True)[shown]:
        entry = index.find(id, namespace)
        if id in by_id:
            jobs.append(replace(by_id[id], is_listed=bool(entry)))
        elif entry:
            jobs.append(_stored_job(entry.job))
    return Page(jobs, len(times))


def stored_schedules(index: Index, namespace: str) -> set[tuple[str, str]]:
    """The namespaces and names of those that have results."""
    query = f"SELECT DISTINCT namespace, schedule FROM jobs WHERE schedule != '' AND {VISIBLE}"
    return set(index.rows(query, {"scope": namespace}))
