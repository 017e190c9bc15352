"""After a benchmark is submitted: its uploads, its progress, and the screen that the local command ends with."""

import asyncio
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from prony._commands.kube.download import Stored, download
from prony._commands.kube.waiting import narrator, until
from prony._output.notes import note
from prony._output.progress import progress_display
from prony._output.result import show as show_result
from prony_analysis.runs import load_run, read_json
from prony_analysis.search import HISTORY_FILE, Search
from prony_analysis.stored_sweeps import read_sweep
from prony_common.errors import PronyError
from prony_common.events import RunProgress
from prony_common.files import SWEEP_FILE, file_names
from prony_kube import names
from prony_kube.api import Api, unless
from prony_kube.resources import Resource, Upload
from prony_plan.resource_draft import ResourceDraft
from prony_scheduler.benchmarks import Result
from prony_scheduler.observer import RunResult

STALE_NAMESPACES = 2


async def upload(api: Api, resource: Resource, uploads: dict[Path, Upload]) -> None:
    resource = await until(api, resource, lambda now: now.status.finished or now.status.holds("ResourcesCreated"))
    if resource.status.finished:
        raise PronyError(resource.status.error or "")
    store = await Stored.reach(api, resource.metadata.namespace, None)
    for path, each in uploads.items():
        note(f"Uploading {path} ({each.size / 1e6:,.1f} MB).")
        await store.upload(resource, path, each)


def _progress(resource: Resource) -> RunProgress | None:
    status = resource.status
    if not status.live_metrics or not (phase := status.phases.get(status.current_phase or "")) or not status.start_time:
        return None

    def figure(tag: str, statistic: str) -> float | None:
        return status.live_metrics.metrics.get(tag, {}).get(statistic) if status.live_metrics else None

    began = next(each.last_transition_time for each in status.conditions if each.type == "BenchmarkRunning")
    return RunProgress(
        resource.run,
        resource.metadata.namespace,
        status.current_cell or status.current_phase or "",
        max(0, (datetime.now(UTC) - began).total_seconds()),
        phase.requests_progress_percent / 100,
        phase.requests_completed - phase.requests_errors,
        phase.requests_errors,
        phase.requests_per_second,
        figure("output_token_throughput", "avg") or 0,
        figure("time_to_first_token", "p50"),
        figure("inter_token_latency", "p50"),
        figure("request_latency", "p50"),
    )


async def _warn_of_stale_namespaces(api: Api, own: str) -> None:
    found = [each["metadata"]["name"] for each in await unless(403, api.list(names.NAMESPACE, None)) or []]
    stale = [name for name in found if name.startswith("prony-") and name not in (own, "prony-system")]
    if len(stale) > STALE_NAMESPACES:
        note(f"{len(stale)} prony-* namespaces may be left over. To empty one: prony kube cleanup -n {stale[0]}")


def _downloaded(resource: Resource, draft: ResourceDraft, folder: Path) -> Result | None:
    """Of a benchmark that has come to its end, or of a run that was cut short."""
    from prony_diagnosis.explain import explain

    summary = folder / file_names(draft.first_run.export.prefix).summary
    if not resource.is_sweep:
        run = load_run(summary) if summary.exists() else None
        if not run:
            return None
        explanation = explain(run)
        return RunResult(run.summary, str(folder), explanation.findings, explanation.breakdown)
    if draft.spec.search and (folder / HISTORY_FILE).exists():
        return replace(read_json(folder / HISTORY_FILE, Search), folder=str(folder))
    if not draft.spec.search and (folder / SWEEP_FILE).exists():
        sweep = replace(read_sweep(folder / SWEEP_FILE), folder=str(folder))
        for point in sweep.points:
            point.folders = [str(folder / each) for each in point.folders]
        return sweep if sweep.points else None
    return None


async def follow(api: Api, resource: Resource, draft: ResourceDraft, folder: Path, output: str | None) -> int:
    await _warn_of_stale_namespaces(api, resource.metadata.namespace)
    narrate = narrator()
    with progress_display(draft.first_run.config.runtime.ui) as show:

        def is_over(now: Resource) -> bool:
            narrate(now)
            if progress := _progress(now):
                show(progress)
            return now.status.finished

        resource = await until(api, resource, is_over)
    status = resource.status
    shown = None
    if status.results_path:
        store = await Stored.reach(api, resource.metadata.namespace, None)
        await download(store.run(resource.metadata.name, resource.run), folder)
        if result := await asyncio.to_thread(_downloaded, resource, draft, folder):
            shown = show_result(result, output)
    if status.error and (not shown or status.ending or resource.is_sweep):
        note(f"{'' if status.phase == 'Cancelled' else 'Error: '}{status.error}")
    return 1 if status.exit_code is None else status.exit_code
