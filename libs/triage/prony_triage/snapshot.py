"""All that the rules may know. Its secrets are masked before any rule sees it."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from prony_common.errors import UsageError
from prony_common.masking import Masker
from prony_kube.names import Json
from prony_kube.objects import containers_of, dig, holds, name_of

SNAPSHOT_FORMAT = 1
Name = Annotated[str, Meta(pattern=r"^([a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?)?\Z")]
# No free text is in these, and the rules go by them.
OPAQUE = [
    *("name", "namespace", "uid", "kind", "apiVersion", "resourceVersion", "generateName", "ownerReferences"),
    *("labels", "selector", "nodeSelector", "affinity", "tolerations", "taints", "resources", "allocatedResources"),
    *("capacity", "allocatable", "volumeMounts", "securityContext", "ports", "valueFrom", "envFrom", "projected"),
    *("type", "reason", "phase", "nodeName", "containerID", "imageID", "images", "involvedObject", "hard", "used"),
    *("creationTimestamp", "lastTransitionTime", "startedAt", "startTime", "podIPs", "hostIPs", "liveMetrics"),
]


class Scope(Struct, frozen=True, forbid_unknown_fields=True):
    """What to look at: no `namespace` is all of them, `selector` is of labels, and `job` is a benchmark's name."""

    namespace: Name = ""
    selector: Annotated[str, Meta(max_length=2000)] = ""
    job: Name = ""


class Thresholds(Struct, frozen=True):
    pending_threshold_seconds: float = 30
    crashloop_restart_threshold: int = 2
    stalled_pending_threshold_seconds: float = 60
    stalled_running_threshold_seconds: float = 30
    high_error_rate_threshold: float = 0.05
    high_latency_p99_multiplier: float = 10


class Holder(Struct):
    """A pod that takes room on a node. It has no name where the reader may not learn it."""

    name: str
    node: str
    requests: dict[str, int]


class Gap(Struct, frozen=True):
    """Something that was not checked."""

    what: str
    why: str


class Snapshot(Struct, kw_only=True):
    format_version: int = SNAPSHOT_FORMAT
    taken_at: datetime
    scope: Scope = field(default_factory=Scope)
    thresholds: Thresholds = field(default_factory=Thresholds)
    objects: dict[str, list[Json]] = {}
    """By kind. A kind that is absent was not read."""
    holders: list[Holder] | None = None
    """Read only if some pod waits for a node."""
    gaps: list[Gap] = []
    logs: dict[str, str] = {}
    """By NAMESPACE/POD/CONTAINER, with .previous after it for the container before a restart."""


def read_thresholds(environment: Mapping[str, str]) -> Thresholds:
    given: dict[str, float] = {}
    for key in Thresholds.__struct_fields__:
        variable = f"PRONY_K8S_{'DIAGNOSIS' if key.startswith(('stalled', 'high')) else 'WATCHDOG'}_{key.upper()}"
        try:
            given |= {key: float(environment[variable])} if variable in environment else {}
            msgspec.convert(given, Thresholds, strict=False)
        except ValueError:
            raise UsageError(f"{variable} is not a number that it can be.", "Correct it, or unset it.") from None
    return msgspec.convert(given, Thresholds, strict=False)


def masker_for(objects: list[Json]) -> Masker:
    """One that knows the secrets in these objects."""
    masker = Masker(OPAQUE)
    masker.learn(objects)
    masker.spare(str(dig(item, f"metadata.{key}", "")) for item in objects for key in ("name", "namespace"))
    masker.spare(each.get("image", "").rpartition("@")[0] or each.get("image", "") for each in _containers(objects))
    return masker


def _containers(objects: list[Json]) -> list[Json]:
    return [each for item in objects for each in containers_of(dig(item, "spec", {}))]


def masked(snapshot: Snapshot, masker: Masker | None = None) -> Snapshot:
    masker = masker or masker_for([item for items in snapshot.objects.values() for item in items])
    masker.learn(list(snapshot.logs.values()))
    return msgspec.structs.replace(
        snapshot,
        objects={kind: masker.value(items) for kind, items in snapshot.objects.items()},
        gaps=[Gap(gap.what, masker.text(gap.why)) for gap in snapshot.gaps],
        logs={name: masker.text(text) for name, text in snapshot.logs.items()},
    )


def masked_for_rules(snapshot: Snapshot) -> Snapshot:
    """Not to be stored. Nothing quotes a pod that is well and has no event, so those, most of all, stay raw."""
    told_of = {dig(event, "involvedObject.name") for event in snapshot.objects.get("Event", [])}
    quiet = list[Json]()
    others = list[Json]()
    for pod in snapshot.objects.get("Pod", []):
        restarted = any(each.get("restartCount") for each in dig(pod, "status.containerStatuses", []))
        (others if restarted or pod["metadata"]["name"] in told_of or not holds(pod, "Ready") else quiet).append(pod)
    if not quiet:
        return masked(snapshot)
    safe = masked(msgspec.structs.replace(snapshot, objects=snapshot.objects | {"Pod": others}))
    safe.objects["Pod"] = sorted(safe.objects["Pod"] + quiet, key=name_of)
    return safe
