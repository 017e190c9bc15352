"""Keeps each benchmark's live file, from which the results-sidecar shows it with no rights in the cluster."""

from datetime import datetime
from pathlib import Path

import msgspec

from prony_common.events import RunProgress
from prony_common.live import Live, Phase, Pod, read_live, write_live
from prony_kube.names import Json
from prony_kube.objects import dig
from prony_kube.resources import Resource, Status
from prony_triage.index import containers
from prony_triage.report import pod_state

MOST_PODS = 500
PHASES: dict[str | None, Phase] = {
    "Running": "Running",
    "Completed": "Completed",
    "Succeeded": "Completed",
    "PartiallyFailed": "Failed",
    "Failed": "Failed",
    "Cancelled": "Cancelled",
}


def _pod(pod: Json) -> Pod:
    restarts = sum(each.restarts for each in containers(pod))
    return Pod(pod["metadata"]["name"], pod_state(pod), restarts, dig(pod, "spec.nodeName", ""))


def update(
    path: Path, resource: Resource, status: Status, pods: tuple[Json, ...], progress: RunProgress | None, now: datetime
) -> None:
    live = read_live(path) or Live(started=resource.metadata.creation_timestamp)
    before = msgspec.json.encode(live)
    issue = status.startup_issue
    live.name = resource.metadata.name
    live.is_sweep = resource.is_sweep
    live.point = status.current_cell or ""
    live.phase = PHASES.get(status.phase, "Pending")
    live.findings = status.findings
    live.model = status.model or ""
    live.endpoint = status.endpoint or ""
    live.fraction_done = None if status.progress_percent is None else status.progress_percent / 100
    live.error = status.error or (f"{issue.message} {issue.fix}".strip() if issue else "")
    live.outcome = status.outcome
    live.pods = sorted(map(_pod, pods), key=lambda pod: (pod.status == "Running", pod.name))[:MOST_PODS]
    live.pod_count = len(pods)
    if progress:
        live.take(progress, now.timestamp())
    if msgspec.json.encode(live) != before:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_live(path, live)
