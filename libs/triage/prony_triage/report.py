"""What `prony kube debug -o json` prints and the cluster service answers. Public: fields are only added."""

import asyncio
from collections import Counter
from datetime import datetime

from msgspec import Struct

from prony_common.errors import printable
from prony_common.findings import ClusterFinding
from prony_kube.names import Json
from prony_kube.objects import Amounts, amounts, dig, has_condition, last_seen, name_of
from prony_triage.collect import Collector
from prony_triage.engine import diagnose, reference
from prony_triage.index import ClusterIndex, containers
from prony_triage.rules.nodes import pressures, problems
from prony_triage.snapshot import Gap, Scope, Snapshot, masked_for_rules

MAX_EVENTS = 50
MAX_LOGGED_PODS = 20
LOGGED_PODS_PER_FINDING = 2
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


class NodeResource(Struct):
    """In cores or bytes. `free` is what no pod has requested, or null if the pods were not read."""

    allocatable: float
    capacity: float
    free: float | None


class NodeGpus(Struct):
    """All are null where no device plugin offers a GPU, and the ResourceSlices were not read.

    None is `free` on a node that has `problems`.
    """

    allocatable: float | None
    capacity: float | None
    free: float | None


class NodeRow(Struct):
    name: str
    ready: bool
    cpu: NodeResource
    memory: NodeResource
    gpu: NodeGpus
    pressure: list[str]
    problems: list[str] = []
    """NotReady, cordoned, GpuFault and the pressures."""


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
    findings: list[ClusterFinding]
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
    if pod_reason := dig(pod, "status.reason"):
        return str(pod_reason)
    for container in containers(pod):
        reason = container.waiting_reason
        if not reason and container.last_exit.get("exitCode"):
            reason = dig(container.status, "state.terminated.reason")
        if reason and reason != "PodInitializing":
            return f"Init:{reason}" if container.is_init else str(reason)
    return str(dig(pod, "status.phase", "Pending"))


def _cpu_and_memory(resources: Amounts) -> tuple[float, float]:
    return resources["cpu"] / 1000, resources["memory"] / 1000


def _nodes(index: ClusterIndex) -> list[NodeRow]:
    rows = []
    for item, node in zip(index.all("Node"), index.capacity.nodes, strict=True):
        allocatable = _cpu_and_memory(node.allocatable)
        capacity = _cpu_and_memory(amounts(dig(item, "status.capacity")))
        free = _cpu_and_memory(+node.free) if index.capacity.knows_usage else (None, None)
        cpu, memory = map(NodeResource, allocatable, capacity, free)
        free_gpus = 0 if node.gpus.free and problems(item) else node.gpus.free
        gpu = NodeGpus(node.gpus.usable, node.gpus.present, free_gpus)
        ready = has_condition(item, "Ready")
        rows.append(NodeRow(node.name, ready, cpu, memory, gpu, pressures(item), problems(item)))
    return rows


def _event(event: Json) -> EventRow:
    involved = event.get("involvedObject", {})
    count = dig(event, "series.count") or event.get("count") or 1
    subject = reference({"kind": involved.get("kind", ""), "metadata": involved})
    message = printable(event.get("message", "")[:1000])
    return EventRow(last_seen(event), event.get("type", ""), event.get("reason", ""), subject, message, count)


def _event_rows(events: list[Json]) -> list[EventRow]:
    """The newest ones. An event that was recorded twice is one row."""
    rows: dict[tuple[str, ...], EventRow] = {}
    for row in map(_event, events):
        key = (row.object, row.reason, row.message)
        if key in rows:
            rows[key].count += row.count
        elif len(rows) == MAX_EVENTS:
            break
        else:
            rows[key] = row
    return [*rows.values()]


def _events(index: ClusterIndex, include_normal: bool) -> list[Json]:
    scope = index.snapshot.scope
    events = index.all("Event")
    if scope.selector or scope.job:
        kinds = ("Pod", "Job", "ReplicaSet", "StatefulSet", "DaemonSet", "JobSet", "BenchmarkJob", "BenchmarkSweep")
        events = [event for kind in kinds for item in index.all(kind) for event in index.events(item)]
    return sorted(
        (each for each in events if include_normal or each.get("type") == "Warning"), key=last_seen, reverse=True
    )


def report_of(snapshot: Snapshot, verbose: bool = False) -> Report:
    index = ClusterIndex(snapshot)
    findings, matches, gaps = diagnose(snapshot)
    issues = Counter(reference(match.item) for match in matches)
    pods = [
        PodRow(
            pod["metadata"]["namespace"],
            pod["metadata"]["name"],
            pod_state(pod),
            sum(each.restarts for each in containers(pod)),
            dig(pod, "spec.nodeName", ""),
            issues[reference(pod)],
        )
        for pod in index.all("Pod")
    ]
    events = _events(index, verbose)
    running = sum(pod.status == "Running" for pod in pods)
    with_issues = sum(pod.issues > 0 for pod in pods)
    return Report(
        scope=snapshot.scope,
        taken_at=snapshot.taken_at,
        healthy=not findings and not gaps,
        findings=findings,
        not_checked=gaps,
        summary=Totals(len(pods), running, with_issues, sum(event.get("type") == "Warning" for event in events)),
        pods=sorted(pods, key=lambda pod: not pod.issues),
        events=_event_rows(events),
        nodes=_nodes(index),
        logs=snapshot.logs if verbose else {},
    )


async def add_logs(collector: Collector) -> None:
    """Adds to the snapshot the logs of a few pods for each finding."""
    snapshot = collector.snapshot
    wanted = {name for each in diagnose(snapshot).findings for name in each.objects[:LOGGED_PODS_PER_FINDING]}
    pods = [pod for pod in snapshot.objects.get("Pod", []) if reference(pod) in wanted][:MAX_LOGGED_PODS]
    logs_by_pod = await asyncio.gather(*(collector.logs_of(pod, LOG_LINES) for pod in pods))
    for pod, logs in zip(pods, logs_by_pod, strict=True):
        snapshot.logs |= {f"{name_of(pod)}/{name}": text for name, text in logs.items()}


async def examine(collector: Collector, verbose: bool = False) -> Report:
    await collector.read_all(all_events=verbose)
    if verbose:
        await add_logs(collector)
    return await asyncio.to_thread(lambda: report_of(masked_for_rules(collector.snapshot), verbose))
