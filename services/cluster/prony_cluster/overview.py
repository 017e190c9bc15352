"""The cluster's nodes, GPUs, teams and figures, by cluster, node pool, node, GPU or namespace."""

import asyncio
import math
import re
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import Literal

from prony_cluster.sources import Sources
from prony_kube import names
from prony_kube.backends import Series
from prony_kube.names import Json
from prony_kube.objects import GPU, amounts, dig, gpus_in, holds, moment, name_of, owner_of, requests_of
from prony_monitoring.catalogue import QUERIES
from prony_monitoring.overview import Figures, Gpu, Group, Overview, Team, Troubled
from prony_triage.collect import holders_of
from prony_triage.fitting import Capacity
from prony_triage.report import pod_state
from prony_triage.rules.nodes import pressures
from prony_triage.scene import containers

By = Literal["cluster", "pool", "node", "namespace"]
OF_GPUS = (
    "gpu_utilization",
    "gpu_memory",
    "gpu_tflops",
    "gpu_tflops_each",
    "gpu_power",
    "gpu_temperature",
    "ecc_uncorrectable",
    "ecc_correctable",
)
OF_NODES = (
    *OF_GPUS,
    "cpu_utilization",
    "memory_utilization",
    "disk_full",
    "network_in",
    "network_out",
    "infiniband_in",
    "infiniband_out",
)
OF_TEAMS = ("pod_cpu", "pod_memory", "pod_disk", "pod_network")
CONTROL_PLANE = ("apiserver_latency", "apiserver_errors", "etcd_fsync", "scheduler_latency")
NO_POOL = "(no pool)"
LATELY_S = 3600
MAX_PODS = 50


def _parts(name: str, by: tuple[str, ...], match: str) -> list[str]:
    """A mean or a ratio is asked for as its two sums, so that nodes can be put together afterwards."""
    query = QUERIES[name]
    sums = {"avg": [(query.each, "sum"), (query.each, "count")], "ratio": [(query.each, "sum"), (query.over, "sum")]}
    return [query.grouped(each, fold, by, match) for each, fold in sums.get(query.fold, [(query.each, query.fold)])]


class _Readings:
    def __init__(self, found: dict[str, list[list[Series]]], label: str, aliases: dict[str, str]) -> None:
        self.parts: dict[str, dict[str, list[list[Series]]]] = defaultdict(lambda: defaultdict(lambda: [[], []]))
        for name, parts in found.items():
            for number, part in enumerate(parts):
                for each in (each for each in part if math.isfinite(each.value)):
                    said = each.labels.get(label, "")
                    self.parts[aliases.get(said, said)][name][number].append(each)

    def figures(self, keys: list[str], gpu: str | None = None) -> Figures:
        found = {}
        for name in dict.fromkeys(name for key in keys for name in self.parts.get(key, {})):
            tops, bottoms = (
                [
                    each.value
                    for key in keys
                    if name in self.parts.get(key, {})
                    for each in self.parts[key][name][side]
                    if gpu is None or each.labels.get("gpu") == gpu
                ]
                for side in (0, 1)
            )
            fold = QUERIES[name].fold
            if tops and fold in ("sum", "max"):
                found[name] = sum(tops) if fold == "sum" else max(tops)
            elif tops and sum(bottoms):
                found[name] = sum(tops) / sum(bottoms) * (100 if fold == "ratio" else 1)
        return found


def _problems(node: Json) -> list[str]:
    states = {
        "NotReady": not holds(node, "Ready"),
        "cordoned": dig(node, "spec.unschedulable"),
        names.GPU_FAULT: holds(node, names.GPU_FAULT),
    }
    return [state for state, true in states.items() if true] + pressures(node)


def _node_groups(nodes: list[Json], pods: list[Json] | None, sources: Sources) -> dict[str, Group]:
    """A sick or cordoned node's GPUs are not free."""
    groups = {}
    for item, node in zip(nodes, Capacity(nodes, holders_of(pods or [])).nodes, strict=True):
        problems = _problems(item)
        known = pods is not None
        free = (0 if problems else gpus_in(+node.free)) if known else None
        held = len(node.holders) if known else None
        groups[node.name] = Group(
            node.name,
            sources.pool_of(node.labels),
            1,
            holds(item, "Ready") + 0,
            problems,
            held,
            gpus_in(node.allocatable),
            free,
        )
    return groups


def _together(name: str, members: list[Group], readings: _Readings) -> Group:
    def total(key: str) -> int | None:
        known = [value for each in members if (value := getattr(each, key)) is not None]
        return sum(known) if known else None

    counts = Counter(problem for each in members for problem in each.problems)
    problems = [f"{count} {problem}" for problem, count in counts.items()]
    figures = readings.figures([each.name for each in members])
    return Group(
        name, "", total("nodes"), total("ready"), problems, total("pods"), total("gpus"), total("gpus_free"), figures
    )


def _teams(
    pods: list[Json], quotas: list[Json], readings: _Readings, now: datetime
) -> tuple[list[Team], list[Troubled]]:
    places = {item["metadata"]["namespace"] for item in (*pods, *quotas)} | readings.parts.keys() - {""}
    teams = {name: Team(name, figures=readings.figures([name])) for name in sorted(places)}
    troubled = []
    workloads = set()
    for pod in (pod for pod in pods if dig(pod, "status.phase") not in ("Succeeded", "Failed")):
        team = teams[pod["metadata"]["namespace"]]
        pending = dig(pod, "status.phase") == "Pending"
        own = containers(pod)
        restarting = any(
            each.restarts and (now - moment(each.end.get("finishedAt"))).total_seconds() < LATELY_S for each in own
        )
        workload = owner_of(pod).get("uid") or pod["metadata"]["uid"]
        team.workloads += workload not in workloads
        workloads.add(workload)
        team.running = team.running + (not pending)
        team.pending = team.pending + pending
        team.restarting = team.restarting + restarting
        if dig(pod, "spec.nodeName"):
            requests = requests_of(pod["spec"])
            team.gpus = team.gpus + gpus_in(requests)
            team.cpu_requested = round(team.cpu_requested + requests["cpu"] / 1000, 3)
        troubled += (
            [Troubled(name_of(pod), pod_state(pod), sum(each.restarts for each in own))]
            if pending or restarting
            else []
        )
    for quota in quotas:
        team = teams[quota["metadata"]["namespace"]]
        hard = amounts(dig(quota, "spec.hard"))
        asked = {name.removeprefix("requests."): amount for name, amount in hard.items()}
        if any(map(GPU.fullmatch, asked)):
            team.gpu_quota = min(gpus_in(asked), math.inf if team.gpu_quota is None else team.gpu_quota)  # type: ignore[assignment]
        if "cpu" in asked:
            team.cpu_quota = min(asked["cpu"] / 1000, math.inf if team.cpu_quota is None else team.cpu_quota)
    return sorted(teams.values(), key=lambda team: -team.gpus), sorted(troubled, key=lambda each: -each.restarts)[
        :MAX_PODS
    ]


async def _round_trip(sources: Sources) -> Figures:
    if not sources.api:
        return {}
    await sources.api.call("GET", "/version")
    began = time.monotonic()
    await sources.api.call("GET", "/version")
    return {"api_round_trip": time.monotonic() - began}


async def take_overview(sources: Sources, namespace: str = "") -> Overview:
    """A `namespace` narrows the teams and their pods; nodes are everyone's."""
    now = datetime.now(UTC)
    control_plane = await _round_trip(sources)
    pool_label = re.sub(r"\W", "_", sources.pool_label or "nodepool")
    asked = {name: _parts(name, ("node", "gpu", pool_label), sources.match) for name in OF_NODES}
    asked |= {name: _parts(name, ("namespace",), sources.match) for name in OF_TEAMS}
    asked |= {name: [QUERIES[name].promql((), sources.match)] for name in CONTROL_PLANE}
    nodes, pods, quotas, answers = await asyncio.gather(
        sources.objects(names.NODE),
        sources.objects(names.POD),
        sources.objects(names.QUOTA, namespace or None),
        sources.series(part for parts in asked.values() for part in parts),
    )
    own_pods = (
        pods
        if pods is not None or not sources.api
        else await sources.objects(names.POD, namespace or sources.api.namespace)
    )
    found = {name: [answers.get(part, []) for part in parts] for name, parts in asked.items()}
    aliases = {
        each["address"]: node["metadata"]["name"] for node in nodes or [] for each in dig(node, "status.addresses", [])
    }
    readings = _Readings({name: found[name] for name in OF_NODES}, "node", aliases)
    groups = _node_groups(nodes or [], pods, sources)
    for name, by_query in readings.parts.items():
        labels = next(
            (each.labels for parts in by_query.values() for each in parts[0] if pool_label in each.labels), {}
        )
        group = groups.setdefault(name, Group(name))
        group.pool = group.pool or labels.get(pool_label, "")
        group.figures = readings.figures([name])
    pools: dict[str, list[Group]] = defaultdict(list)
    for group in groups.values():
        pools[group.pool or NO_POOL].append(group)
    of_teams = _Readings({name: found[name] for name in OF_TEAMS}, "namespace", {})
    teams, troubled = _teams(
        [pod for pod in own_pods or [] if namespace in ("", pod["metadata"]["namespace"])], quotas or [], of_teams, now
    )
    numbers = {
        (node, each.labels["gpu"])
        for node, by_query in readings.parts.items()
        for parts in by_query.values()
        for each in parts[0]
        if "gpu" in each.labels
    }
    if sources.prometheus and (silent := [name for name in asked if not found[name][0]]):
        sources.miss(f"Prometheus has no series for {', '.join(silent)}.")
    elif not sources.prometheus:
        sources.miss(
            "Without Prometheus there are no figures of use, power, ECC, network or the control plane. Name "
            "one with --prometheus, or in the chart's monitoring.prometheus.url."
        )
    return Overview(
        taken_at=now,
        cluster=_together("cluster", [*groups.values()], readings),
        pools=[_together(name, members, readings) for name, members in sorted(pools.items())],
        nodes=sorted(groups.values(), key=lambda group: (not group.problems, group.name)),
        gpus=[Gpu(node, gpu, readings.figures([node], gpu)) for node, gpu in sorted(numbers)],
        namespaces=[team for team in teams if namespace in ("", team.namespace)],
        troubled_pods=troubled,
        control_plane=control_plane | {name: found[name][0][0].value for name in CONTROL_PLANE if found[name][0]},
        missing=sources.gaps,
    )
