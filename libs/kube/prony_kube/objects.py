"""Reading Kubernetes objects: fields, quantities, requests, selectors and tolerations."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

from prony_common.errors import UsageError
from prony_kube.names import Json

Amounts = Counter[str]
"""By resource, in thousandths."""
NEVER = datetime.fromtimestamp(0, UTC)
GPU = re.compile(r"nvidia\.com/(gpu|mig-).*|amd\.com/gpu|gpu\.intel\.com/.*|habana\.ai/gaudi")
_SCALES = {
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{prefix}i": Decimal(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
}
_REQUIREMENT = re.compile(r"\s*(!)?([\w./-]+)\s*(?:(==?|!=)\s*([\w.-]*)|\s(in|notin)\s*\(([\w.,\s-]*)\))?\s*(?:,|$)")


def dig(value: Any, path: str, default: Any = None) -> Any:
    for key in path.split("."):
        if not isinstance(value, dict) or (value := value.get(key)) is None:
            return default
    return value


def name_of(item: Json) -> str:
    """With its namespace, if it has one."""
    return "/".join(filter(None, [dig(item, "metadata.namespace"), dig(item, "metadata.name")]))


def moment(value: str | datetime | None) -> datetime:
    found = datetime.fromisoformat(value) if isinstance(value, str) else value or NEVER
    return found if found.tzinfo else found.replace(tzinfo=UTC)


def created(item: Json) -> datetime:
    return moment(dig(item, "metadata.creationTimestamp"))


def last_seen(event: Json) -> datetime:
    """The scheduler's events have no lastTimestamp."""
    times = ("series.lastObservedTime", "lastTimestamp", "eventTime", "metadata.creationTimestamp")
    return moment(next(filter(None, (dig(event, each) for each in times)), None))


def condition(item: Json, kind: str) -> Json:
    return next((each for each in dig(item, "status.conditions", []) if each.get("type") == kind), {})


def holds(item: Json, kind: str) -> bool:
    return condition(item, kind).get("status") == "True"


def owner_of(item: Json) -> Json:
    owners: list[Json] = dig(item, "metadata.ownerReferences", [])
    return next((each for each in owners if each.get("controller")), owners[0] if owners else {})


def containers_of(spec: Json) -> list[Json]:
    return [*dig(spec, "initContainers", []), *dig(spec, "containers", [])]


@lru_cache(4096)
def quantity(text: str | float) -> int:
    match = re.fullmatch(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)([A-Za-z]*)", str(text).strip())
    if not match or match[2] not in _SCALES:
        raise ValueError(f"{text!r} is not a quantity")
    return math.ceil(Decimal(match[1]) * _SCALES[match[2]] * 1000)


def amounts(quantities: Mapping[str, str] | None) -> Amounts:
    return Counter({name: quantity(text) for name, text in (quantities or {}).items()})


def figure(resource: str, amount: int) -> str:
    """As it could be written in a spec."""
    if not re.search("memory|storage|hugepages", resource):
        return f"{amount / 1000:.3f}".rstrip("0").rstrip(".")
    power = min(5, max(0, (abs(amount) // 1000).bit_length() - 1) // 10)
    return f"{amount / 1000 / 1024**power:.4g}{['', 'Ki', 'Mi', 'Gi', 'Ti', 'Pi'][power]}"


def in_words(resource: str, amount: int) -> str:
    unit = {"cpu": "CPU", "nvidia.com/gpu": "GPU", "amd.com/gpu": "AMD GPU", "pods": "pod slot"}.get(resource)
    return f"{figure(resource, amount)} " + (unit + "s" * (amount != 1000) if unit else f"of {resource}")


def requests_of(spec: Json, side: str = "requests") -> Amounts:
    """What the scheduler counts for a pod. A limit stands in for a missing request, as the API server has it."""

    def own(holder: Json) -> Amounts:
        return amounts(dig(holder, "resources.limits", {}) | dig(holder, f"resources.{side}", {}))

    sidecars = Amounts()
    peak = Amounts()
    for container in dig(spec, "initContainers", []):
        peak |= sidecars + own(container)
        sidecars += own(container) if container.get("restartPolicy") == "Always" else Amounts()
    total = peak | sum(map(own, dig(spec, "containers", [])), sidecars)
    return Amounts({**total, **own(spec)}) + amounts(spec.get("overhead")) + Amounts(pods=1000)


def gpus_in(held: Mapping[str, int]) -> int:
    return sum(amount for resource, amount in held.items() if GPU.fullmatch(resource)) // 1000


def meets(labels: Mapping[str, str], requirement: Json) -> bool:
    value = labels.get(requirement["key"])
    values = requirement.get("values") or []
    match str(requirement["operator"]):
        case "In" | "NotIn" as operator:
            return (value in values) == (operator == "In")
        case "Exists" | "DoesNotExist" as operator:
            return (value is not None) == (operator == "Exists")
        case operator:
            whole = value is not None and value.lstrip("-").isdecimal()
            return whole and (int(value or 0) - int(values[0])) * (1 if operator == "Gt" else -1) > 0


def requirements(labels: Mapping[str, str] | None, expressions: Iterable[Json] = ()) -> list[Json]:
    return [*({"key": key, "operator": "In", "values": [value]} for key, value in (labels or {}).items()), *expressions]


def parse_selector(text: str) -> list[Json]:
    found = []
    at = 0
    while at < len(text):
        if not (match := _REQUIREMENT.match(text, at)) or (match[1] and (match[3] or match[5])):
            raise UsageError(f"{text!r} is not a label selector.", "Write it like app=llm,tier!=test.")
        absent, key, sign, value, word, listed = match.groups()
        operator = "NotIn" if sign == "!=" or word == "notin" else "In" if sign or word else "Exists"
        values = [value] if sign else [each.strip() for each in (listed or "").split(",")]
        found.append({"key": key, "operator": "DoesNotExist" if absent else operator, "values": values})
        at = match.end()
    return found


def selects(wanted: list[Json], item: Json) -> bool:
    return all(meets(dig(item, "metadata.labels", {}), each) for each in wanted)


def tolerates(spec: Json, taint: Json) -> bool:
    return taint.get("effect") == "PreferNoSchedule" or any(
        each.get("effect") in (None, "", taint.get("effect"))
        and each.get("key") in (None, "", taint["key"])
        and (each.get("operator") == "Exists" or each.get("value", "") == taint.get("value", ""))
        for each in dig(spec, "tolerations", [])
    )
