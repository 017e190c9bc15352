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
    """The value at a dotted path, or `default` if it is missing or null."""
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
        if value is None:
            return default
    return value


def name_of(item: Json) -> str:
    """With its namespace, if it has one."""
    return "/".join(filter(None, [dig(item, "metadata.namespace"), dig(item, "metadata.name")]))


def parse_time(value: str | datetime | None) -> datetime:
    time = datetime.fromisoformat(value) if isinstance(value, str) else value or NEVER
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def created(item: Json) -> datetime:
    return parse_time(dig(item, "metadata.creationTimestamp"))


def last_seen(event: Json) -> datetime:
    """The scheduler's events have no lastTimestamp."""
    times = ("series.lastObservedTime", "lastTimestamp", "eventTime", "metadata.creationTimestamp")
    return parse_time(next(filter(None, (dig(event, each) for each in times)), None))


def condition(item: Json, kind: str) -> Json:
    return next((each for each in dig(item, "status.conditions", []) if each.get("type") == kind), {})


def has_condition(item: Json, kind: str) -> bool:
    """Whether that condition's status is True."""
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


def format_quantity(resource: str, amount: int) -> str:
    """As it could be written in a spec."""
    if not re.search("memory|storage|hugepages", resource):
        return f"{amount / 1000:.3f}".rstrip("0").rstrip(".")
    power = min(5, max(0, (abs(amount) // 1000).bit_length() - 1) // 10)
    suffix = ["", "Ki", "Mi", "Gi", "Ti", "Pi"][power]
    return f"{amount / 1000 / 1024**power:.4g}{suffix}"


def describe_amount(resource: str, amount: int) -> str:
    """Such as "2 GPUs" or "1Gi of memory"."""
    number = format_quantity(resource, amount)
    unit = {"cpu": "CPU", "nvidia.com/gpu": "GPU", "amd.com/gpu": "AMD GPU", "pods": "pod slot"}.get(resource)
    if not unit:
        return f"{number} of {resource}"
    return f"{number} {unit}" if amount == 1000 else f"{number} {unit}s"


def requests_of(spec: Json, side: str = "requests") -> Amounts:
    """What the scheduler counts for a pod. As in the API server, a missing request defaults to the limit."""

    def declared(item: Json) -> Amounts:
        return amounts(dig(item, "resources.limits", {}) | dig(item, f"resources.{side}", {}))

    sidecars = Amounts()
    init_peak = Amounts()
    for container in dig(spec, "initContainers", []):
        init_peak |= sidecars + declared(container)
        if container.get("restartPolicy") == "Always":
            sidecars += declared(container)
    total = init_peak | sum(map(declared, dig(spec, "containers", [])), sidecars)
    return Amounts({**total, **declared(spec)}) + amounts(spec.get("overhead")) + Amounts(pods=1000)


def gpus_in(resources: Mapping[str, int]) -> int:
    return sum(amount for resource, amount in resources.items() if GPU.fullmatch(resource)) // 1000


def meets_requirement(labels: Mapping[str, str], requirement: Json) -> bool:
    value = labels.get(requirement["key"])
    values = requirement.get("values") or []
    operator = requirement["operator"]
    if operator == "In":
        return value in values
    if operator == "NotIn":
        return value not in values
    if operator == "Exists":
        return value is not None
    if operator == "DoesNotExist":
        return value is None
    if value is None or not value.lstrip("-").isdecimal():
        return False
    return int(value) > int(values[0]) if operator == "Gt" else int(value) < int(values[0])


def requirements(labels: Mapping[str, str] | None, expressions: Iterable[Json] = ()) -> list[Json]:
    return [*({"key": key, "operator": "In", "values": [value]} for key, value in (labels or {}).items()), *expressions]


def parse_selector(text: str) -> list[Json]:
    parsed = []
    position = 0
    while position < len(text):
        match = _REQUIREMENT.match(text, position)
        if not match or (match[1] and (match[3] or match[5])):
            raise UsageError(f"{text!r} is not a label selector.", "Write it like app=llm,tier!=test.")
        negated, key, sign, value, word, listed = match.groups()
        if negated:
            operator = "DoesNotExist"
        elif sign == "!=" or word == "notin":
            operator = "NotIn"
        elif sign or word:
            operator = "In"
        else:
            operator = "Exists"
        values = [value] if sign else [each.strip() for each in (listed or "").split(",")]
        parsed.append({"key": key, "operator": operator, "values": values})
        position = match.end()
    return parsed


def selects(wanted: list[Json], item: Json) -> bool:
    return all(meets_requirement(dig(item, "metadata.labels", {}), each) for each in wanted)


def tolerates(spec: Json, taint: Json) -> bool:
    return taint.get("effect") == "PreferNoSchedule" or any(
        each.get("effect") in (None, "", taint.get("effect"))
        and each.get("key") in (None, "", taint["key"])
        and (each.get("operator") == "Exists" or each.get("value", "") == taint.get("value", ""))
        for each in dig(spec, "tolerations", [])
    )
