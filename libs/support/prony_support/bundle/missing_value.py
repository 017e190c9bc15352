"""Follows a value from a pod's spec, through its metric and the API's reply, to where a page loses it."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import Struct

from prony_kube.backends import Series
from prony_kube.names import Json
from prony_kube.objects import containers_of, dig
from prony_support.bundle.har import Har, replies

STAGES = ("the pod spec", "the metric", "the API reply")
NAMING_LABELS = re.compile(r"(?i)workload[-_]?(name|id)|^release$|job-name$|pod-group-name")
EMPTY: tuple[object, ...] = (None, "", 0, "0", "null", "N/A", "-", [], {})


class Value(Struct, forbid_unknown_fields=True):
    """It is looked for under every key that has all the words of its `name`, and under `pod_keys`."""

    name: str
    pod_keys: list[str] = []

    def is_called(self, key: str) -> bool:
        return all(word in key.lower() for word in re.findall(r"[a-z0-9]+", self.name.lower()))


class Sighting(NamedTuple):
    present: bool | None
    """None if it was not checked."""
    detail: str


def names_of(pod: Json, owners: list[Json]) -> set[str]:
    """What a metric or an API may call the pod's workload."""
    marks = dig(pod, "metadata.labels", {}) | dig(pod, "metadata.annotations", {})
    found = {value for key, value in marks.items() if NAMING_LABELS.search(key)}
    return (found | {dig(item, f"metadata.{key}") for item in (pod, *owners) for key in ("name", "uid")}) - {None, ""}


def in_pod(value: Value, pod: Json) -> Sighting:
    settings = dict(dig(pod, "metadata.annotations", {}))
    for container in containers_of(pod["spec"]):
        settings |= {each["name"]: each.get("value", "set by reference") for each in dig(container, "env", [])}
        settings |= {f"limit {name}": amount for name, amount in dig(container, "resources.limits", {}).items()}
    found = [f"{k}={v}" for k, v in settings.items() if (k in value.pod_keys or value.is_called(k)) and v not in EMPTY]
    return Sighting(bool(found), ", ".join(found) or "not set")


def in_metrics(value: Value, names: set[str], namespace: str, answers: dict[str, list[Series]]) -> Sighting:
    """Each of the value's metrics must have it, since the page reads only one of them."""
    found = []
    lacking = []
    for query, series in answers.items():
        if value.is_called(query):
            own = [
                each.value
                for each in series
                if names & {*each.labels.values()}
                and namespace
                == next(filter(None, map(each.labels.get, ("pod_namespace", "exported_namespace"))), namespace)
            ]
            if any(own):
                found.append(f"{query}={max(own):g}")
            elif series or not found:
                lacking.append((bool(series), f"{query} {'is 0' if own else 'has no series for it'}"))
    if not found and not lacking:
        return Sighting(None, "no query for it was answered")
    missing = [words for has_series, words in lacking if has_series or not found]
    return Sighting(not missing, ", ".join(found + missing))


def _fields(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """A measurement may carry its own name as a value, beside its figures."""
    if isinstance(value, dict):
        kind = next((value[key] for key in ("type", "metricType", "metric") if isinstance(value.get(key), str)), "")
        for key, inner in value.items():
            yield from _fields(inner, f"{path}.{kind}.{key}" if kind and key.startswith("value") else f"{path}.{key}")
    elif isinstance(value, list) and value:
        yield from (found for inner in value for found in _fields(inner, path))
    else:
        yield path.lstrip("."), value


def _about(value: Any, names: set[str]) -> Iterator[Any]:
    """The objects in a reply that name the workload."""
    inner = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
    own = [*inner, *(dig(value, f"{key}.name") for key in ("metadata", "meta"))] if isinstance(value, dict) else []
    if any(isinstance(each, str) and each in names for each in own):
        yield value
    else:
        yield from (found for each in inner for found in _about(each, names))


def in_replies(value: Value, names: set[str], others: set[str], own: list[Har], rest: list[Har]) -> Sighting:
    """`own` are recordings of this workload's page, where a reply that names no workload is about it too."""
    documents = [each for har in own or rest for each in replies(har)]
    named = [found for _, document in documents for found in _about(document, names)]
    names = names | {each[key] for each in named for key in ("id", "workloadId") if isinstance(each.get(key), str)}
    for url, document in documents:
        words = {*re.split(r"[/?&=]", url)}
        if names & words or (own and not others & words and not any(_about(document, names | others))):
            named.append(document)
    if not named:
        return Sighting(None, "no recorded reply is about it" if own or rest else "no recording was given")
    fields = [(path, leaf) for each in named for path, leaf in _fields(each, "") if value.is_called(path)]
    fields = [(path, leaf) for path, leaf in fields if not path.endswith(("timestamp", "unit", "units"))]
    path, leaf = next((each for each in fields if each[1] not in EMPTY), fields[0] if fields else ("", None))
    return Sighting(leaf not in EMPTY, f"{path}={'null' if leaf is None else leaf}" if path else "no such field")


def conclusion(value: Value, broken: list[Sighting], working: list[Sighting] | None) -> str:
    """A stage at which the working pod lacks it too explains nothing."""
    telling = [
        (stage, ours.present)
        for number, (stage, ours) in enumerate(zip(STAGES, broken, strict=True))
        if ours.present or (ours.present is False and not (working and working[number].present is False))
    ]
    unchecked = " or ".join(stage for stage, ours in zip(STAGES, broken, strict=True) if ours.present is None)
    caveat = f" Not checked: {unchecked}." if unchecked else ""
    lost = None
    for stage, present in telling:
        lost = None if present else lost or stage
    if lost:
        return f"The {value.name} disappears in {lost}.{caveat}"
    if broken[-1].present:
        return f"The {value.name} reaches the browser in the API reply, so the page loses it in rendering.{caveat}"
    return f"Where the {value.name} disappears cannot be told from what was collected.{caveat}"
