"""What `prony kube debug -o json` prints and the diagnosis service answers. Public: fields are only added."""

import asyncio
from datetime import datetime

from msgspec import Struct

from prony_common.errors import printable
from prony_common.findings import Finding
from prony_kube.names import Json
from prony_kube.objects import Amounts, amounts, dig, gpus_in, holds, last_seen, name_of
from prony_triage.collect import Collector
from prony_triage.engine import Diagnosis, diagnose, reference
from prony_triage.rules.nodes import pressures
from prony_triage.scene import Scene, containers
from prony_triage.snapshot import Gap, Scope, Snapshot, masked_for_rules

MAX_EVENTS = 50
MAX_LOGGED_PODS = 20
PODS_A_FINDING = 2
LOG_LINES = 50


class PodRow(Struct):
    namespace: str
    name: str
    status: str
    restarts: int
    node: str
    issues: int


class EventRow(Struct):
    time: datetime
    type: str
    reason: str
    object: str
    message: str
    count: int


class Room(Struct):
    """In cores, bytes or GPUs. `free` is what no pod has requested, where that was read."""

    allocatable: float
    capacity: float
    free: float | None


class NodeRow(Struct):
    name: str
    ready: bool
    cpu: Room
    memory: Room
    gpu: Room
    pressure: list[str]


class Totals(Struct):
    pods: int
    running: int
    with_issues: int
    warning_events: int


class Report(Struct, kw_only=True):
    """It is `healthy` only if there is no finding and nothing went unchecked."""

    scope: Scope
    taken_at: datetime
    healthy: bool
    findings: list[Finding]
    not_checked: list[Gap]
    summary: Totals
    pods: list[PodRow]
    events: list[EventRow]
    nodes: list[NodeRow]
    logs: dict[str, str]


def pod_state(pod: Json) -> str:
    """As kubectl shows it."""
    if dig(pod, "metadata.deletionTimestamp"):
        return "Terminating"
    for each in containers(pod):
        reason = each.waiting or (each.end.get("exitCode") and dig(each.status, "state.terminated.reason"))
        if reason and not dig(pod, "status.reason") and reason != "PodInitializing":
            return f"{'Init:' * each.is_init}{reason}"
    return str(dig(pod, "status.reason") or dig(pod, "status.phase", "Pending"))


def _nodes(scene: Scene) -> list[NodeRow]:
    def figures(held: Amounts) -> tuple[float, float, float]:
        return held["cpu"] / 1000, held["memory"] / 1000, gpus_in(held)

    rows = []
    for item, node in zip(scene.all("Node"), scene.capacity.nodes, strict=True):
        free = figures(+node.free) if scene.capacity.knows_holders else (None, None, None)
        cpu, memory, gpu = map(Room, figures(node.allocatable), figures(amounts(dig(item, "status.capacity"))), free)
        rows.append(NodeRow(node.name, holds(item, "Ready"), cpu, memory, gpu, pressures(item)))
    return rows


def _event(event: Json) -> EventRow:
    about = event.get("involvedObject", {})
    count = dig(event, "series.count") or event.get("count") or 1
    subject = reference({"kind": about.get("kind", ""), "metadata": about})
    message = printable(event.get("message", "")[:1000])
    return EventRow(last_seen(event), event.get("type", ""), event.get("reason", ""), subject, message, count)


def _event_rows(events: list[Json]) -> list[EventRow]:
    """The newest ones. An event that was recorded twice is one row."""
    rows: dict[tuple[str, ...], EventRow] = {}
    for row in map(_event, events):
        if (key := (row.object, row.reason, row.message)) in rows:
            rows[key].count += row.count
        elif len(rows) == MAX_EVENTS:
            break
        else:
            rows[key] = row
    return [*rows.values()]


def _events(scene: Scene, everything: bool) -> list[Json]:
    scope = scene.snapshot.scope
    events = scene.all("Event")
    if scope.selector or scope.job:
        kinds = ("Pod", "Job", "ReplicaSet", "StatefulSet", "DaemonSet", "JobSet", "BenchmarkJob", "BenchmarkSweep")
        events = [event for kind in kinds for item in scene.all(kind) for event in scene.events(item)]
    return sorted((each for each in events if everything or each.get("type") == "Warning"), key=last_seen, reverse=True)


def report_of(snapshot: Snapshot, verbose: bool = False, diagnosis: Diagnosis | None = None) -> Report:
    scene = Scene(snapshot)
    (findings, hits, gaps) = diagnosis or diagnose(snapshot)
    issues: dict[str, int] = {}
    for hit in hits:
        issues[reference(hit.item)] = issues.get(reference(hit.item), 0) + 1
    pods = [
        PodRow(
            pod["metadata"]["namespace"],
            pod["metadata"]["name"],
            pod_state(pod),
            sum(each.restarts for each in containers(pod)),
            dig(pod, "spec.nodeName", ""),
            issues.get(reference(pod), 0),
        )
        for pod in scene.all("Pod")
    ]
    events = _events(scene, verbose)
    running = sum(pod.status == "Running" for pod in pods)
    troubled = sum(pod.issues > 0 for pod in pods)
    return Report(
        scope=snapshot.scope,
        taken_at=snapshot.taken_at,
        healthy=not findings and not gaps,
        findings=findings,
        not_checked=gaps,
        summary=Totals(len(pods), running, troubled, sum(event.get("type") == "Warning" for event in events)),
        pods=sorted(pods, key=lambda pod: not pod.issues),
        events=_event_rows(events),
        nodes=_nodes(scene),
        logs=snapshot.logs if verbose else {},
    )


async def add_logs(collector: Collector) -> None:
    """Of a few pods for each finding."""
    snapshot = collector.snapshot
    wanted = {name for each in diagnose(snapshot).findings for name in each.objects[:PODS_A_FINDING]}
    pods = [pod for pod in snapshot.objects.get("Pod", []) if reference(pod) in wanted][:MAX_LOGGED_PODS]
    for pod, logs in zip(pods, await asyncio.gather(*(collector.logs_of(pod, LOG_LINES) for pod in pods)), strict=True):
        snapshot.logs = snapshot.logs | {f"{name_of(pod)}/{name}": text for name, text in logs.items()}


async def examine(collector: Collector, verbose: bool = False) -> Report:
    await collector.everything(every_event=verbose)
    if verbose:
        await add_logs(collector)
    return await asyncio.to_thread(lambda: report_of(masked_for_rules(collector.snapshot), verbose))
