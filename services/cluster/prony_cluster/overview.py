"""The cluster's nodes, GPUs, teams and figures, by cluster, node pool, node, GPU or namespace."""

import asyncio
import re
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import Literal

from msgspec.structs import replace

from prony_cluster.holders import Holders, holders_query
from prony_cluster.readings import Readings, partial_queries
from prony_cluster.sources import NAME_A_PROMETHEUS, Sources
from prony_common.ordering import natural_key
from prony_kube import names
from prony_kube.backends import TimeSeries
from prony_kube.devices import GPU_QUOTA, Devices, uses_claims
from prony_kube.names import Json
from prony_kube.objects import GPU, amounts, dig, gpus_in, has_condition, name_of, owner_of, parse_time, requests_of
from prony_monitoring.catalogue import QUERIES
from prony_monitoring.overview import Figures, Gpu, NodeGroup, Overview, ProblemPod, Team
from prony_triage.capacity import Capacity
from prony_triage.collect import Collector, placed_pods
from prony_triage.index import containers
from prony_triage.report import pod_state
from prony_triage.rules.nodes import problems
from prony_triage.snapshot import Scope

GPU_QUERIES = (
    "gpu_utilization",
    "gpu_memory",
    "gpu_tflops",
    "gpu_tflops_each",
    "gpu_power",
    "gpu_temperature",
    "ecc_uncorrectable",
    "ecc_uncorrectable_count",
    "ecc_correctable",
)
NODE_QUERIES = (
    *GPU_QUERIES,
    "cpu_utilization",
    "memory_utilization",
    "disk_full",
    "network_in",
    "network_out",
    "infiniband_in",
    "infiniband_out",
)
TEAM_QUERIES = ("pod_cpu", "pod_memory", "pod_disk", "pod_network")
CONTROL_PLANE_QUERIES = ("apiserver_latency", "apiserver_errors", "etcd_fsync", "scheduler_latency")
NO_POOL = "(no pool)"
RECENT_RESTART_S = 3600


def _count_gpus(node: NodeGroup, unrequested: int | None) -> None:
    node.gpus_free = 0 if node.problems else unrequested
    if node.gpus is not None and unrequested is not None:
        node.gpus_taken = node.gpus - unrequested
        node.gpus_unavailable = unrequested if node.problems else 0


def _node_groups(
    nodes: list[Json], pods: list[Json] | None, devices: Devices, sources: Sources
) -> dict[str, NodeGroup]:
    groups = {}
    for item, node in zip(nodes, Capacity(nodes, placed_pods(pods or []), devices).nodes, strict=True):
        group = NodeGroup(
            name=node.name,
            pool=sources.pool_of(node.labels),
            nodes=1,
            ready=int(has_condition(item, "Ready")),
            problems=problems(item),
            gpus=node.gpus.usable,
        )
        if pods is not None:
            group.pods = len(node.pods)
            _count_gpus(group, node.gpus.free)
        groups[node.name] = group
    return groups


def _merged(name: str, members: list[NodeGroup], readings: Readings) -> NodeGroup:
    def total(field: str) -> int | None:
        known = [getattr(each, field) for each in members if getattr(each, field) is not None]
        return sum(known) if known else None

    def gpu_total(field: str) -> int | None:
        """Zero only if that is known of every node."""
        is_partial = any(each.nodes and getattr(each, field) is None for each in members)
        return total(field) or (None if is_partial else total(field))

    counts = Counter(problem for each in members for problem in each.problems)
    return NodeGroup(
        name=name,
        nodes=total("nodes"),
        ready=total("ready"),
        problems=[f"{count} {problem}" for problem, count in counts.items()],
        pods=total("pods"),
        gpus=gpu_total("gpus"),
        gpus_free=gpu_total("gpus_free"),
        gpus_taken=gpu_total("gpus_taken"),
        gpus_unavailable=gpu_total("gpus_unavailable"),
        figures=readings.figures([each.name for each in members]),
    )


def _is_active(pod: Json) -> bool:
    return dig(pod, "status.phase") not in ("Succeeded", "Failed")


def _is_pending(pod: Json) -> bool:
    return bool(dig(pod, "status.phase") == "Pending")


def _restarted_recently(pod: Json, now: datetime) -> bool:
    exits = (parse_time(each.last_exit.get("finishedAt")) for each in containers(pod) if each.restarts)
    return any((now - time).total_seconds() < RECENT_RESTART_S for time in exits)


def _gpu_limit(limits: dict[str, int]) -> int | None:
    allowed = [amount for name, amount in limits.items() if GPU.fullmatch(name) or GPU_QUOTA.fullmatch(name)]
    return sum(allowed) // 1000 if allowed else None


def _team(
    namespace: str, pods: list[Json], quotas: list[Json], devices: Devices, readings: Readings, now: datetime
) -> Team:
    """`pods` are the namespace's active ones. Of several quotas, the lowest counts."""
    pending = sum(map(_is_pending, pods))
    team = Team(
        namespace,
        workloads=len({owner_of(pod).get("uid") or pod["metadata"]["uid"] for pod in pods}),
        running=len(pods) - pending,
        pending=pending,
        restarting=sum(_restarted_recently(pod, now) for pod in pods),
        figures=readings.figures([namespace]),
    )
    for pod in pods:
        if dig(pod, "spec.nodeName"):
            requests = requests_of(pod["spec"])
            if not dig(pod, "status.extendedResourceClaimStatus"):  # or else its claim counts them
                team.gpus = (team.gpus or 0) + gpus_in(requests)
            team.cpu_requested = round(team.cpu_requested + requests["cpu"] / 1000, 3)
    limits = [
        {name.removeprefix("requests."): amount for name, amount in amounts(dig(quota, "spec.hard")).items()}
        for quota in quotas
    ]
    team.gpu_quota = min((limit for limit in map(_gpu_limit, limits) if limit is not None), default=None)
    team.cpu_quota = min((each["cpu"] / 1000 for each in limits if "cpu" in each), default=None)
    if not any(uses_claims(pod) and dig(pod, "spec.nodeName") for pod in pods):
        return team
    claimed = devices.gpus_claimed_in(namespace)
    return replace(team, gpus=None if claimed is None else (team.gpus or 0) + claimed)


def _by_namespace(items: list[Json]) -> dict[str, list[Json]]:
    grouped = defaultdict(list)
    for item in items:
        grouped[item["metadata"]["namespace"]].append(item)
    return grouped


def _teams(pods: list[Json], quotas: list[Json], devices: Devices, readings: Readings, now: datetime) -> list[Team]:
    pods_in = _by_namespace(pods)
    quotas_in = _by_namespace(quotas)
    namespaces = sorted({*pods_in, *quotas_in, *readings.keys} - {""}, key=natural_key)
    teams = [
        _team(name, [*filter(_is_active, pods_in[name])], quotas_in[name], devices, readings, now)
        for name in namespaces
    ]
    return sorted(teams, key=lambda team: -(team.gpus or 0))


def _problem_pods(pods: list[Json], now: datetime) -> list[ProblemPod]:
    rows = [
        ProblemPod(name_of(pod), pod_state(pod), sum(each.restarts for each in containers(pod)))
        for pod in filter(_is_active, pods)
        if _is_pending(pod) or _restarted_recently(pod, now)
    ]
    return sorted(rows, key=lambda row: (-row.restarts, natural_key(row.pod)))


async def _round_trip(sources: Sources) -> Figures:
    if not sources.api:
        return {}
    await sources.api.call("GET", "/version")  # opens the connection, which is not timed
    started = time.monotonic()
    await sources.api.call("GET", "/version")
    return {"api_round_trip": time.monotonic() - started}


async def _devices(sources: Sources, namespace: str, pods: list[Json]) -> Devices:
    if not sources.api:
        return Devices({})
    collector = Collector(sources.api, Scope(namespace))
    await collector.read_devices(with_claims=any(map(uses_claims, pods)))
    snapshot = collector.snapshot
    for gap in snapshot.gaps:
        sources.add_gap(f"{gap.what}: {gap.why} GPUs that are given out by claim may be missing from the counts.")
    return Devices(snapshot.objects, snapshot.device_holders)


def _note_missing_metrics(
    sources: Sources, queries: dict[str, list[str]], answers: dict[str, list[TimeSeries]]
) -> None:
    if not answers and not sources.failed_queries:
        sources.add_gap(
            "Without Prometheus there are no figures for utilization, power, ECC, the network or the control plane. "
            + NAME_A_PROMETHEUS
        )
    if empty := [name for name, parts in queries.items() if answers.get(parts[0]) == []]:
        sources.add_gap(f"Prometheus has no series for {', '.join(empty)}.")
    if answers and (unread := [name for name, parts in queries.items() if not answers.keys() >= {*parts}]):
        sources.add_gap(f"Prometheus did not answer for {', '.join(unread)}.")


def _with_unread_pods(team: Team) -> Team:
    return replace(team, pods_read=False, gpus=None)


async def take_overview(sources: Sources, namespace: str = "") -> Overview:
    """`namespace` narrows the teams and their pods, but not the nodes."""
    now = datetime.now(UTC)
    control_plane = await _round_trip(sources)
    pool_label = re.sub(r"\W", "_", sources.pool_label or "nodepool")
    queries = {name: partial_queries(name, ("node", "gpu", pool_label), sources.match) for name in NODE_QUERIES}
    queries |= {name: partial_queries(name, ("namespace",), sources.match) for name in TEAM_QUERIES}
    queries |= {name: [QUERIES[name].promql((), sources.match)] for name in CONTROL_PLANE_QUERIES}
    who_holds = holders_query(sources.match)
    nodes, all_pods, quotas, by_promql = await asyncio.gather(
        sources.objects(names.NODE),
        sources.objects(names.POD),
        sources.objects(names.QUOTA, namespace or None),
        sources.series([*(part for parts in queries.values() for part in parts), who_holds]),
    )
    visible_pods = all_pods
    visible_namespace = namespace
    if names.POD in sources.forbidden and sources.api:
        visible_namespace = namespace or sources.api.namespace
        visible_pods = await sources.objects(names.POD, visible_namespace)
    team_pods = [pod for pod in visible_pods or [] if namespace in ("", pod["metadata"]["namespace"])]
    devices = await _devices(sources, visible_namespace, team_pods)
    results = {name: [by_promql.get(part, []) for part in parts] for name, parts in queries.items()}
    _note_missing_metrics(sources, queries, by_promql)

    # Some exporters name a node by its address.
    node_names = {
        each["address"]: node["metadata"]["name"] for node in nodes or [] for each in dig(node, "status.addresses", [])
    }
    readings = Readings({name: results[name] for name in NODE_QUERIES}, "node", node_names)
    groups = _node_groups(nodes or [], all_pods, devices, sources)
    for name in readings.keys:
        group = groups.setdefault(name, NodeGroup(name))
        group.pool = group.pool or next(readings.label_values(name, pool_label), "")
        group.figures = readings.figures([name])
    holders = Holders(all_pods, devices, by_promql.get(who_holds), node_names)
    pools: dict[str, list[NodeGroup]] = defaultdict(list)
    for group in groups.values():
        group.holders = holders.of_node(group)
        pools[group.pool or NO_POOL].append(group)
    gpus = [
        Gpu(node, gpu, readings.figures([node], gpu), holders.of_gpu(groups[node], gpu))
        for node in sorted(readings.keys, key=natural_key)
        for gpu in sorted(set(readings.label_values(node, "gpu")), key=natural_key)
    ]

    team_readings = Readings({name: results[name] for name in TEAM_QUERIES}, "namespace", {})
    teams = _teams(team_pods, quotas or [], devices, team_readings, now)
    if all_pods is None:
        seen = None if visible_pods is None else visible_namespace
        teams = [team if team.namespace == seen else _with_unread_pods(team) for team in teams]
    was_read: dict[Literal["nodes", "pods", "metrics"], bool] = {
        "nodes": nodes is not None,
        "pods": all_pods is not None,
        "metrics": bool(by_promql) and not sources.failed_queries,
    }
    for name in CONTROL_PLANE_QUERIES:
        if series := results[name][0]:
            control_plane[name] = series[0].value
    return Overview(
        taken_at=now,
        cluster=_merged("cluster", [*groups.values()], readings),
        pools=[_merged(name, pools[name], readings) for name in sorted(pools, key=natural_key)],
        nodes=sorted(groups.values(), key=lambda group: (not group.problems, natural_key(group.name))),
        gpus=gpus,
        namespaces=[team for team in teams if namespace in ("", team.namespace)],
        troubled_pods=_problem_pods(team_pods, now),
        control_plane=control_plane,
        missing=sources.gaps,
        not_read=[part for part, is_read in was_read.items() if not is_read],
    )
