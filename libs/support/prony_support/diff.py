"""What differs between two pods, with the noise dropped and the likeliest causes first."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import Struct

from prony_common.masking import Masker
from prony_kube.names import Json
from prony_kube.objects import dig, name_of, quantity
from prony_support.gpu_use import gpu_use, node_facts
from prony_triage.report import pod_state
from prony_triage.snapshot import masker_for

# The first that matches a field's path is its area. They are ranked in this order.
AREAS = {
    "GPU request": r"^GPU use|resources\..*(gpu|mig-|gaudi)|resourceClaims|^annotations\.gpu-(fraction|memory)",
    "GPU annotation": r"(?i)^annotations\..*(gpu|mig|run\.?ai|kai\.|nvidia)",
    "scheduler": r"^schedulerName|^labels\..*(queue|project)",
    "runtime class": r"^runtimeClassName",
    "node's GPU": r"^node's (?!state)",
    "image": r"\.image(ID)?$",
    "GPU environment": r"\.env\.\w*(GPU|CUDA|NVIDIA|NCCL|RUNAI|ROCM|HIP_)",
    "environment": r"\.env(From)?\b",
    "command": r"\.(command|args|workingDir)$",
    "annotation": r"^annotations\.",
    "placement": r"^(nodeSelector|tolerations|affinity|priority|topologySpread)",
    "resources": r"resources\.",
    "security": r"(?i)securityContext|^serviceAccount|^host(IPC|PID|Network)",
    "volumes": r"(?i)volume",
    "label": r"^labels\.",
    "other": r"^(?!state)",
    "state": "",
}
NOISE = re.compile(
    r"^(nodeName|hostname|subdomain|serviceAccount)$|(kube-api-access|default-token|aws-iam-token)|/serviceaccount\b"
    r"|^(labels|annotations)\..*(hash|uid|uuid|[-_./]id|Id|pod-name|job-name|pod-index|completion-index|podIPs?|containerID"
    r"|sandboxID|networks?-status|restartedAt|last-applied-configuration|gpu-group|pod-group-name|pod-template-generation)$"
)
VOLATILE = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.+Z-]*")


class Twin(NamedTuple):
    pod: Json
    node: Json
    """Empty if it is not known."""


class Difference(Struct):
    """A side that lacks the field is null."""

    area: str
    field: str
    working: str | None
    broken: str | None


class Comparison(Struct):
    working: str
    broken: str
    differences: list[Difference]
    not_checked: list[str]


def _leaves(value: Any, path: str) -> Iterator[tuple[str, str]]:
    key = path.rpartition(".")[2]
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves(inner, f"{path}.{name}".lstrip("."))
    elif isinstance(value, list) and not any(isinstance(each, dict) for each in value):
        yield from [(path, shlex.join(map(str, value)))] if value else []
    elif isinstance(value, list):
        for number, each in enumerate(value):
            label = next((name for name in ("mountPath", "name", "key") if name in each), "")
            rest = {name: inner for name, inner in each.items() if name != label}
            if key == "env" and "valueFrom" not in rest:
                rest = rest.get("value", "")
            yield from _leaves("present" if rest == {} else rest, f"{path}.{each.get(label, number)}")
    elif value is not None:
        yield path, str(value).lower() if isinstance(value, bool) else str(value)


def _facts(twin: Twin, names: dict[str, str], with_node: bool) -> dict[str, str]:
    """`names` gives each container the name of its counterpart."""
    pod = twin.pod
    spec = dict(twin.pod["spec"])
    for key in ("initContainers", "containers"):
        spec[key] = [each | {"name": names.get(each["name"], each["name"])} for each in dig(spec, key, [])]
    found = {"GPU use": str(gpu_use(pod, twin.node)), "schedulerName": "default-scheduler"}
    found |= _leaves(spec | {key: dig(pod, f"metadata.{key}") for key in ("labels", "annotations")}, "")
    for each in dig(pod, "status.containerStatuses", []):
        found[f"containers.{names.get(each['name'], each['name'])}.imageID"] = each.get("imageID", "")
    found |= {f"node's {name}": value for name, value in node_facts(twin.node).items() if with_node}
    found |= {"state": pod_state(pod)} if dig(pod, "status.phase") else {}
    return {path: value for path, value in found.items() if not NOISE.search(path)}


def _neutral(path: str, value: str | None, pod: Json) -> object:
    """Without the pod's own names, ids and times."""
    if (
        value is None
        or path.endswith(("image", "imageID"))
        or not re.search(r"^(labels|annot|volumes)|env\.|args|command|resources\.|Mounts", path)
    ):
        return value
    with suppress(ValueError):
        if "resources." in path:
            return quantity(value)
    metadata = pod["metadata"]
    own = [metadata.get("name"), *(each.get("name") for each in dig(metadata, "ownerReferences", []))]
    own += [re.sub(r"(-[a-z0-9]{8,10})?(-[bcdfghj-np-tv-z2-9]{5}|-\d+)*$", "", str(name)) for name in own]
    for name in sorted(map(str, filter(None, own)), key=len, reverse=True):
        value = re.sub(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", "\0", value) if len(name) > 2 else value
    return VOLATILE.sub("\0", value)


def _counterparts(working: Json, broken: Json) -> dict[str, str]:
    """Containers that share no name are paired in their order."""
    names: dict[str, str] = {}
    for key in ("spec.initContainers", "spec.containers"):
        ours, theirs = ([each["name"] for each in dig(pod, key, [])] for pod in (working, broken))
        names |= zip((n for n in theirs if n not in ours), (n for n in ours if n not in theirs), strict=False)
    return names


def compare(working: Twin, broken: Twin, masker: Masker | None = None) -> Comparison:
    """Secrets are compared as they are, and shown masked."""
    masker = masker or masker_for([working.pod, broken.pod])
    with_node = bool(working.node and broken.node)
    sides = ((working, dict[str, str]()), (broken, _counterparts(working.pod, broken.pod)))
    ours, theirs = (_facts(twin, names, with_node) for twin, names in sides)
    shown = [_facts(Twin(masker.value(twin.pod), twin.node), names, with_node) for twin, names in sides]
    differences = []
    for path in dict.fromkeys([*ours, *theirs]):
        one = ours.get(path)
        other = theirs.get(path)
        image = path.removesuffix("ID")
        if one == other or _neutral(path, one, working.pod) == _neutral(path, other, broken.pod):
            continue
        if (image != path and ours.get(image) != theirs.get(image)) or (
            (image != path or path == "state") and not (one and other)
        ):
            continue
        area = next(area for area, pattern in AREAS.items() if re.search(pattern, path))
        differences.append(Difference(area, path, shown[0].get(path), shown[1].get(path)))
    differences.sort(key=lambda each: list(AREAS).index(each.area))
    unknown = [] if with_node else ["the nodes' GPU product, driver and sharing: a node is not known"]
    return Comparison(name_of(working.pod), name_of(broken.pod), differences, unknown)


def rows_of(comparison: Comparison) -> list[list[str]]:
    def cell(value: str | None, other: str | None) -> str:
        return "(not set)" if value is None else f"{value} (they differ)" if value == other else value or '""'

    return [
        ["AREA", "FIELD", "WORKING", "BROKEN"],
        *([e.area, e.field, cell(e.working, None), cell(e.broken, e.working)] for e in comparison.differences),
    ]
