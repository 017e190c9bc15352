"""The cluster at a glance."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

Figures = dict[str, float]


class Holder(Struct):
    """A pod that has GPUs. `team` is its label of that name. `gpus` is null if only an exporter names the pod."""

    namespace: str
    pod: str
    team: str = ""
    gpus: int | None = None


class NodeGroup(Struct):
    """A node, a pool or the cluster. Counts are null without the Kubernetes API. `figures` are by query name.

    A GPU is taken if a pod has it, unavailable if none has but its node has a problem, and otherwise free.
    `holders` are a node's: empty if there are none, and null if that is not known.
    """

    name: str
    pool: str = ""
    nodes: int | None = None
    ready: int | None = None
    problems: list[str] = []
    pods: int | None = None
    gpus: int | None = None
    gpus_free: int | None = None
    figures: Figures = {}
    gpus_taken: int | None = None
    gpus_unavailable: int | None = None
    holders: list[Holder] | None = None


class Gpu(Struct):
    """`holders` is empty if there are none, and null if that is not known."""

    node: str
    gpu: str
    figures: Figures
    holders: list[Holder] | None = None


class Team(Struct):
    """Unless `pods_read`, its counts of pods and of requested CPUs say nothing."""

    namespace: str
    workloads: int = 0
    running: int = 0
    pending: int = 0
    restarting: int = 0
    gpus: int | None = 0
    gpu_quota: int | None = None
    cpu_requested: float = 0
    cpu_quota: float | None = None
    figures: Figures = {}
    pods_read: bool = True


class ProblemPod(Struct):
    pod: str
    state: str
    restarts: int


class Overview(Struct, kw_only=True):
    """Public, as `prony cluster overview -o json`. `not_read` is what is missing in whole or in part."""

    taken_at: datetime
    cluster: NodeGroup
    pools: list[NodeGroup]
    nodes: list[NodeGroup]
    gpus: list[Gpu]
    namespaces: list[Team]
    troubled_pods: list[ProblemPod]
    control_plane: Figures
    missing: list[str]
    not_read: list[Literal["nodes", "pods", "metrics"]] = []
