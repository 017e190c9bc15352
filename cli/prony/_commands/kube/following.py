"""After a benchmark is submitted: its uploads, its progress, and the screen that the local command ends with."""

import asyncio
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from prony._arguments import note
from prony._commands.kube.download import Stored, download
from prony._commands.kube.draft import Draft
from prony._commands.kube.waiting import narrator, until
from prony._output.progress import progress_display
from prony._planning import plan_export
from prony_analysis.runs import load_run, read_json
from prony_analysis.search import HISTORY_FILE, Search
from prony_analysis.sweeps import Sweep
from prony_analysis.targets import parse_targets
from prony_common.errors import PronyError
from prony_common.events import RunProgress
from prony_common.files import file_names
from prony_kube import names
from prony_kube.api import Api, unless
from prony_kube.controller import SWEEP_FILE
from prony_kube.resources import Resource, Upload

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


def _show(resource: Resource, draft: Draft, folder: Path, output: str | None) -> bool:
    """Whether there was anything to show."""
    from prony._commands import search as _search
    from prony._output import run as _screen
    from prony._output import sweep as _sweep_screen
    from prony._output import terminal
    from prony._rig import Result
    from prony_diagnosis.explain import explain

    config = draft.request.config
    targets = parse_targets(draft.spec.slo, "--slo")
    summary = file_names(plan_export(draft.request).prefix).summary
    if not resource.is_sweep and (folder / summary).exists():
        run = load_run(folder / summary)
        _screen.conclude(
            Result(run.summary, str(folder), explain(run).findings, False), output, config.max_error_rate, targets
        )
    elif draft.spec.search and (folder / HISTORY_FILE).exists():
        found = msgspec.structs.replace(read_json(folder / HISTORY_FILE, Search), folder=str(folder))
        (terminal.print_json if output == "json" else _search.show)(found)
    elif resource.is_sweep and not draft.spec.search and (folder / SWEEP_FILE).exists():
        sweep = msgspec.structs.replace(read_json(folder / SWEEP_FILE, Sweep), folder=str(folder))
        for point in sweep.points:
            point.folders = [str(folder / each) for each in point.folders]
        runs = [[load_run(Path(each, summary)).summary for each in point.folders] for point in sweep.points]
        _sweep_screen.conclude(
            sweep, runs, [config.max_error_rate] * len(runs), config.multi_run.confidence_level, output
        )
    else:
        return False
    return True


async def follow(api: Api, resource: Resource, draft: Draft, folder: Path, output: str | None) -> int:
    await _warn_of_stale_namespaces(api, resource.metadata.namespace)
    narrate = narrator()
    with progress_display(draft.request.config.runtime.ui) as show:

        def is_over(now: Resource) -> bool:
            narrate(now)
            if progress := _progress(now):
                show(progress)
            return now.status.finished

        resource = await until(api, resource, is_over)
    status = resource.status
    shown = False
    if status.results_path:
        store = await Stored.reach(api, resource.metadata.namespace, None)
        await download(store.run(resource.metadata.name, resource.run), folder)
        shown = await asyncio.to_thread(_show, resource, draft, folder, output)
    if status.error and (not shown or status.ending):
        note(f"{'' if status.phase == 'Cancelled' else 'Error: '}{status.error}")
    return 1 if status.exit_code is None else status.exit_code
