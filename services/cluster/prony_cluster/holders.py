"""Which pods have a node's GPUs, and which have each GPU.

The Kubernetes API knows who was given how many on a node, but not which ones. Only a GPU exporter knows that: it asks
the kubelet, and labels each GPU's series with the pod.
"""

from collections import Counter, defaultdict

from prony_common.ordering import natural_key
from prony_kube.backends import TimeSeries
from prony_kube.devices import Devices
from prony_kube.names import Json
from prony_kube.objects import dig, gpus_in, name_of
from prony_monitoring.overview import Holder, NodeGroup
from prony_monitoring.promql import aggregate, either, per_gpu, series
from prony_triage.collect import placed_pods

TEAM_LABEL = "team"
GPU_SERIES = "DCGM_FI_DEV_(FB_USED.*|POWER_USAGE|BOARD_POWER_WATTS|GPU_UTIL.*)|(amd_)?gpu_(used_vram|power_usage)"
# Prometheus renames an exporter's labels to the first pair, where its own name the exporter's pod.
POD_LABELS = (("exported_namespace", "exported_pod"), ("pod_namespace", "pod_name"), ("namespace", "pod"))


def holders_query(match: str) -> str:
    """A `pod` that the target's own `up` has too is the exporter, which holds nothing."""
    labels = [label for pair in POD_LABELS for label in pair]
    renamed, old, plain = (series(GPU_SERIES, f'{pod}!=""') for _, pod in POD_LABELS)
    labelled = either(renamed, old, f"({plain} unless on (job, instance, pod) {series('up')})")
    return aggregate(per_gpu(labelled, *labels), "group", ("node", "gpu", *labels), match)


def _pod_in(labels: dict[str, str]) -> str:
    """As NAMESPACE/POD, or empty."""
    return next((f"{labels.get(namespace, '')}/{labels[pod]}" for namespace, pod in POD_LABELS if labels.get(pod)), "")


class Holders:
    def __init__(
        self, pods: list[Json] | None, devices: Devices, labelled: list[TimeSeries] | None, node_names: dict[str, str]
    ) -> None:
        """`pods` are all the cluster's, and `labelled` answers `holders_query`. `node_names` are by address."""
        self._devices = devices
        self._teams = {name_of(pod): dig(pod, "metadata.labels", {}).get(TEAM_LABEL, "") for pod in pods or []}
        self._requested: dict[str, Counter[str]] = defaultdict(Counter)
        for pod in placed_pods(pods or []):
            if count := gpus_in(pod.requests):
                self._requested[pod.node][pod.name] = count
        self._labelled: dict[str, dict[str, set[str]]] = defaultdict(dict)
        for each in labelled or []:
            if name := _pod_in(each.labels):
                node = each.labels.get("node", "")
                by_gpu = self._labelled[node_names.get(node, node)]
                by_gpu.setdefault(each.labels.get("gpu", ""), set()).add(name)

    def _given(self, node: str) -> Counter[str]:
        """By pod. A limit that a claim stands for is counted once."""
        holder_of = self._devices.holder_of
        claimed = Counter(holder_of[each.id] for each in self._devices.gpus_on(node) if each.id in holder_of)
        return self._requested[node] | claimed

    def _named_by_exporter(self, node: str) -> set[str]:
        return {name for names in self._labelled[node].values() for name in names}

    def _holders(self, names: set[str], counts: Counter[str]) -> list[Holder]:
        holders = []
        for name in sorted(names, key=natural_key):
            namespace, _, pod = name.partition("/")
            holders.append(Holder(namespace, pod, self._teams.get(name, ""), counts.get(name)))
        return holders

    def of_node(self, node: NodeGroup) -> list[Holder] | None:
        given = self._given(node.name)
        names = {*given, *self._named_by_exporter(node.name)}
        if not names and node.gpus_taken is None:
            return None
        return self._holders(names, given)

    def of_gpu(self, node: NodeGroup, gpu: str) -> list[Holder] | None:
        """A GPU with no label has no holder only if the exporter names every pod that is known to have one here."""
        if names := self._labelled[node.name].get(gpu):
            return self._holders(names, Counter())
        named = self._named_by_exporter(node.name)
        is_accounted_for = named >= self._given(node.name).keys() and (named or node.gpus_taken == 0)
        return [] if is_accounted_for else None
