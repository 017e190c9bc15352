"""Follows a value from a pod's spec, through its metric and the API's reply, to find where it is lost."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from prony_kube.backends import TimeSeries
from prony_kube.names import Json
from prony_kube.objects import containers_of, dig
from prony_support.bundle.har import Har, replies
from prony_support.bundle.profile import TracedValue

STAGES = ("the pod spec", "the metric", "the API reply")
NAMING_LABELS = re.compile(r"(?i)workload[-_]?(name|id)|^release$|job-name$|pod-group-name")
EMPTY: tuple[object, ...] = (None, "", 0, "0", "null", "N/A", "-", [], {})


class Observation(NamedTuple):
    present: bool | None
    """None if it was not checked."""
    detail: str


def workload_names(pod: Json, owners: list[Json]) -> set[str]:
    """What a metric or an API may call the pod's workload."""
    labels = dig(pod, "metadata.labels", {}) | dig(pod, "metadata.annotations", {})
    names = {value for key, value in labels.items() if NAMING_LABELS.search(key)}
    names |= {dig(item, f"metadata.{key}") for item in (pod, *owners) for key in ("name", "uid")}
    return names - {None, ""}


def in_pod(value: TracedValue, pod: Json) -> Observation:
    settings = dict(dig(pod, "metadata.annotations", {}))
    for container in containers_of(pod["spec"]):
        settings |= {each["name"]: each.get("value", "set by reference") for each in dig(container, "env", [])}
        settings |= {f"limit {name}": amount for name, amount in dig(container, "resources.limits", {}).items()}
    found = [
        f"{key}={setting}"
        for key, setting in settings.items()
        if (key in value.pod_keys or value.matches(key)) and setting not in EMPTY
    ]
    return Observation(bool(found), ", ".join(found) or "not set")


def _is_of_workload(series: TimeSeries, names: set[str], namespace: str) -> bool:
    stated_namespace = series.labels.get("pod_namespace") or series.labels.get("exported_namespace") or namespace
    return stated_namespace == namespace and not names.isdisjoint(series.labels.values())


def in_metrics(
    value: TracedValue, names: set[str], namespace: str, results: dict[str, list[TimeSeries]]
) -> Observation:
    """Every matching metric must have the value, since it is not known which one the page reads."""
    found = []
    lacking: dict[str, str] = {}
    for query, series in results.items():
        if not value.matches(query):
            continue
        values = [each.value for each in series if _is_of_workload(each, names, namespace)]
        if any(values):
            found.append(f"{query}={max(values):g}")
        else:
            lacking[query] = f"{query} is 0" if values else f"{query} has no series for it"
    if not found and not lacking:
        return Observation(None, "no query for it was answered")
    # A metric with no series at all may not exist in this version, so it counts only if no other has the value.
    missing = [text for query, text in lacking.items() if results[query] or not found]
    return Observation(not missing, ", ".join(found + missing))


def _leaves(document: Any, path: str) -> Iterator[tuple[str, Any]]:
    """In {"type": NAME, "values": …}, NAME becomes part of the values' path."""
    if isinstance(document, dict):
        types = (document.get(key) for key in ("type", "metricType", "metric"))
        name = next((each for each in types if isinstance(each, str)), "")
        for key, inner in document.items():
            yield from _leaves(inner, f"{path}.{name}.{key}" if name and key.startswith("value") else f"{path}.{key}")
    elif isinstance(document, list) and document:
        for inner in document:
            yield from _leaves(inner, path)
    else:
        yield path.lstrip("."), document


def _objects_named(document: Any, names: set[str]) -> Iterator[Json]:
    if isinstance(document, list):
        for inner in document:
            yield from _objects_named(inner, names)
    elif isinstance(document, dict):
        candidates = [*document.values(), dig(document, "metadata.name"), dig(document, "meta.name")]
        if any(isinstance(each, str) and each in names for each in candidates):
            yield document
        else:
            yield from _objects_named(list(document.values()), names)


def in_replies(
    value: TracedValue, names: set[str], other_names: set[str], own: list[Har], every: list[Har]
) -> Observation:
    """`own` are the recordings of this workload's page. In those, a reply that names no workload is about it too."""
    documents = [each for har in own or every for each in replies(har)]
    relevant = [item for _, document in documents for item in _objects_named(document, names)]
    names = names | {each[key] for each in relevant for key in ("id", "workloadId") if isinstance(each.get(key), str)}
    for url, document in documents:
        url_parts = {*re.split(r"[/?&=]", url)}
        is_anonymous = not other_names & url_parts and not any(_objects_named(document, names | other_names))
        if names & url_parts or (own and is_anonymous):
            relevant.append(document)
    if not relevant:
        return Observation(None, "no recorded reply is about it" if own or every else "no recording was given")
    fields = [(path, leaf) for each in relevant for path, leaf in _leaves(each, "") if value.matches(path)]
    fields = [(path, leaf) for path, leaf in fields if not path.endswith(("timestamp", "unit", "units"))]
    if not fields:
        return Observation(False, "no such field")
    path, leaf = next((each for each in fields if each[1] not in EMPTY), fields[0])
    return Observation(leaf not in EMPTY, f"{path}={'null' if leaf is None else leaf}")


def _stage_of_loss(broken: list[Observation], working: list[Observation] | None) -> str | None:
    """The first stage that lacks the value, with no later stage that has it."""
    lost_in = None
    for position, stage in enumerate(STAGES):
        # A stage where the working pod lacks it too explains nothing.
        working_lacks_it = working and working[position].present is False
        if broken[position].present:
            lost_in = None
        elif broken[position].present is False and not working_lacks_it and not lost_in:
            lost_in = stage
    return lost_in


def conclusion(value: TracedValue, broken: list[Observation], working: list[Observation] | None) -> str:
    unchecked = " or ".join(stage for stage, each in zip(STAGES, broken, strict=True) if each.present is None)
    caveat = f" Not checked: {unchecked}." if unchecked else ""
    if stage := _stage_of_loss(broken, working):
        return f"The {value.name} disappears in {stage}.{caveat}"
    if broken[-1].present:
        return f"The {value.name} reaches the browser in the API reply, so the page loses it in rendering.{caveat}"
    return f"Where the {value.name} disappears cannot be told from what was collected.{caveat}"
