"""A job as lists show it: a run, a sweep, a search or a tuning, stored or in progress."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from prony_analysis.outcomes import Unjudged, outcome_of
from prony_analysis.runs import Run, Summary, imported_warnings
from prony_analysis.servers import deployment_in_words, settings_in_words
from prony_analysis.settings import load_words, settings_of
from prony_analysis.sweeps import VERDICTS
from prony_analysis.targets import Metric
from prony_analysis.times import started_at
from prony_analysis.tuning import SERVER_LOG, TUNING_FILE
from prony_analysis.workloads import workload_label, workload_of
from prony_common.baselines import BaselineComparison
from prony_common.files import FileNames, file_names
from prony_common.live import Live, Phase, read_live
from prony_common.outcomes import Outcome, OutcomeStatus, has_too_many_errors, outline

Kind = Literal["run", "sweep", "search", "tuning"]
State = Literal["Pending", "Running", "Silent", "Completed", "Missed", "Failed", "Cancelled", "Imported"]
SILENT_AFTER = timedelta(seconds=15)
PHASES: dict[OutcomeStatus, Phase] = {
    "passed": "Completed",
    "missed": "Completed",
    "failed": "Failed",
    "interrupted": "Cancelled",
}
SERVER_SETTING = "server "
KEY_FIGURES = {
    "requests": Metric("request_count"),
    "requests_per_second": Metric("request_throughput"),
    "output_tokens_per_second": Metric("output_token_throughput"),
    "time_to_first_token_p50_ms": Metric("time_to_first_token", "p50"),
    "inter_token_latency_p50_ms": Metric("inter_token_latency", "p50"),
    "request_latency_p99_ms": Metric("request_latency", "p99"),
    "server_queue_time_ms": Metric("server_queue_time"),
    "prefix_cache_hit_percent": Metric("prefix_cache_hit_rate"),
}


class Job(Struct, kw_only=True):
    """`parent` is the id of a run's sweep or search, or of a search's tuning. Runs with the same `workload_id` can be
    ranked together, and `workload` describes it. While a job is active, it has no `outcome`, and its figures are those
    of the phase so far. Nor has one that is `imported` from another tool's result.
    Its `warning` says what is wrong with its figures.

    `state` is the word to show. It is the `phase`, but for a job that `Missed` a target or had too many errors, one
    that was `Imported`, and a running one that has been `Silent` for 15 s. `read_at` is when an active job last gave
    a sign of life.

    The repeats of one point share `repeats_of`. If a job is nothing but repeats, that is its id, and it has it too,
    with the means of its `whole_runs` as its figures.
    A job is `moved_aside` to `earlier/` when a later one takes its folder.
    A search `is_superseded` if its tuning has searched that setting again.
    A job `has_model` if `prony fit` has left a model of the server in its folder.
    """

    id: str
    kind: Kind
    namespace: str
    name: str
    phase: Phase
    started: datetime
    parent: str = ""
    model: str = ""
    endpoint: str = ""
    load: str = ""
    workload: str = ""
    workload_id: str = ""
    tool: str = ""
    verdict: str = ""
    error: str = ""
    outcome: Outcome | None = None
    fraction_done: float | None = None
    runs: int = 0
    whole_runs: int = 0
    figures: dict[str, float] = {}
    imported: bool = False
    warning: str = ""
    state: State | None = None
    read_at: datetime | None = None
    failed_share: float | None = None
    too_many_errors: bool = False
    repeats_of: str = ""
    moved_aside: bool = False
    is_superseded: bool = False
    has_model: bool = False
    schedule: str = ""
    pinned: bool = False
    comparison: BaselineComparison | None = None


@dataclass
class Entry:
    """A job, where its files are, and what else the index takes from them."""

    job: Job
    folder: Path | None = None
    summary_name: str = ""
    live: Path | None = None
    summary: Summary = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)

    @property
    def names(self) -> FileNames:
        is_standard = self.summary_name in ("", file_names().summary)
        return file_names(None if is_standard else self.summary_name.removesuffix(".json"))

    @cached_property
    def now(self) -> Live | None:
        return read_live(self.live) if self.live else None


def _started(run: Run) -> datetime:
    return started_at(run) or datetime.fromtimestamp((run.folder / run.names.summary).stat().st_mtime, UTC)


def with_outcome(job: Job, outcome: Outcome) -> Job:
    """A run that missed a target has still completed."""
    job = replace(job, failed_share=outcome.failed_share, too_many_errors=has_too_many_errors(outcome))
    if isinstance(outcome, Unjudged):
        return replace(job, outcome=None, phase="Completed", error="", imported=True)
    short = outline(outcome)
    return replace(job, outcome=short, phase=PHASES[outcome.status], error=short.reason)


def with_means(job: Job, repeats: list[Job]) -> Job:
    """And with their worst verdict. As in the terminal, the means leave out a repeat that is not whole."""
    whole = [each.figures for each in repeats if each.phase == "Completed"]
    keys = [key for key in whole[0] if all(key in each for each in whole)] if whole else []
    means = {key: fmean(each[key] for each in whole) for key in keys}
    verdicts = {each.verdict for each in repeats}
    verdict = next((each for each in reversed(VERDICTS) if each in verdicts), "")
    return replace(job, figures=means, whole_runs=len(whole), verdict=verdict)


def measurement_of(job: Job) -> str:
    """A copy of a run has another id and name, and the same measurement."""
    return repr((job.started.timestamp(), job.endpoint, job.failed_share, job.workload_id, *job.figures.values()))


def state_of(job: Job) -> State:
    if job.imported:
        return "Imported"
    if job.phase == "Completed" and job.outcome and job.outcome.status == "missed":
        return "Missed"
    if job.phase == "Running" and job.read_at and datetime.now(UTC) - job.read_at > SILENT_AFTER:
        return "Silent"
    return job.phase


def stored_run(run: Run, id: str, namespace: str, name: str, parent: str = "") -> Entry:
    settings = settings_of(run)
    servers = settings_in_words(run.summary)
    for kind, words in servers.items():
        settings |= {f"{SERVER_SETTING}{kind} {title}": value for title, value in words.items()}
    if servers:
        settings[f"{SERVER_SETTING}kind"] = next(iter(servers))
    settings |= {f"{SERVER_SETTING}{title}": value for title, value in deployment_in_words(run.summary).items()}
    workload = workload_of(run)
    job = Job(
        id=id,
        kind="run",
        namespace=namespace,
        name=name,
        parent=parent,
        phase="Completed",
        started=_started(run),
        model=", ".join(run.models)[:300],
        endpoint=", ".join(value for key, value in settings.items() if key.startswith("endpoint.urls"))[:300],
        load=load_words(run),
        workload=workload_label(run, workload),
        workload_id=workload.id,
        tool=settings["tool"],
        verdict=run.summary.get("verdict", "")[:20],
        warning=" ".join(imported_warnings(run.summary))[:1000],
        figures={key: value for key, each in KEY_FIGURES.items() if (value := each.of(run.summary)) is not None},
    )
    return Entry(with_outcome(job, outcome_of(run.summary)), run.folder, run.names.summary, None, run.summary, settings)


def _with_progress(job: Job, live: Live) -> Job:
    now = live.history[-1] if live.history and live.phase == "Running" else None
    figures = {key: getattr(now, "succeeded" if key == "requests" else key, None) for key in KEY_FIGURES}
    ended = now.succeeded + now.failed if now else 0
    return replace(
        job,
        failed_share=now.failed / ended if now and ended else job.failed_share,
        model=live.model[:300] or job.model,
        endpoint=live.endpoint[:300] or job.endpoint,
        load=live.load[:300] if job.kind == "run" and live.load else job.load,
        fraction_done=live.fraction_done,
        error=live.error or job.error,
        figures={key: value for key, value in figures.items() if value is not None},
    )


def _last_sign_of_life(entry: Entry) -> datetime | None:
    """Between its searches, a tuning has no live file. It writes its own, and its server writes a log."""
    paths = [entry.live] if entry.live else []
    if entry.job.kind == "tuning" and entry.folder and not entry.now:
        paths += [entry.folder / TUNING_FILE, *entry.folder.glob(f"*/{SERVER_LOG}")]
    times = []
    for path in paths:
        with suppress(OSError):
            times.append(path.stat().st_mtime)
    return datetime.fromtimestamp(max(times), UTC) if times else None


def as_of_now(entry: Entry) -> Job:
    """An active job, with what it has reported since the folders were last looked at."""
    job = _with_progress(entry.job, entry.now) if entry.now else entry.job
    job = replace(job, read_at=_last_sign_of_life(entry))
    return replace(job, state=state_of(job))
