"""A snapshot, indexed for the rules."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from prony_kube.devices import Devices
from prony_kube.names import UID_LABEL, Json
from prony_kube.objects import dig, last_seen
from prony_triage.capacity import Capacity
from prony_triage.snapshot import Snapshot

# These say only that something is not up yet, or have rules of their own.
ROUTINE_CONDITIONS = ("Ready", "ContainersReady", "Initialized", "PodScheduled", "Suspended")
MAX_LISTED = 500
_least_listed = ContextVar("least_listed", default=0)


class Container(NamedTuple):
    pod: Json
    spec: Json
    status: Json
    is_init: bool

    @property
    def label(self) -> str:
        kind = "init container" if self.is_init else "container"
        return f"{kind} {self.spec['name']}"

    @property
    def waiting_reason(self) -> str:
        return str(dig(self.status, "state.waiting.reason", ""))

    @property
    def last_exit(self) -> Json:
        """Its most recent `terminated` state, or empty."""
        return dict(dig(self.status, "state.terminated") or dig(self.status, "lastState.terminated", {}))

    @property
    def restarts(self) -> int:
        return int(self.status.get("restartCount", 0))

    @property
    def available_logs(self) -> list[bool]:
        """The values of the log API's `previous` parameter for which there is a log."""
        available = []
        if self.status and not self.waiting_reason:
            available.append(False)
        if self.status.get("lastState"):
            available.append(True)
        return available


def containers(pod: Json) -> list[Container]:
    result = []
    for spec_key, status_key in (("initContainers", "initContainerStatuses"), ("containers", "containerStatuses")):
        statuses = {each["name"]: each for each in dig(pod, f"status.{status_key}", [])}
        specs = dig(pod, f"spec.{spec_key}") or [{"name": name} for name in statuses]
        is_init = spec_key == "initContainers"
        result += [Container(pod, spec, statuses.get(spec["name"], {}), is_init) for spec in specs]
    return result


def _key(kind: str, metadata: Json) -> tuple[str, str, str]:
    return kind, metadata.get("namespace") or "", metadata.get("name", "")


@contextmanager
def whole_lists() -> Iterator[None]:
    """Within it, `join_words` names up to MAX_LISTED words, whatever its limit."""
    token = _least_listed.set(MAX_LISTED)
    try:
        yield
    finally:
        _least_listed.reset(token)


def join_words(words: Iterable[str], limit: int = 3) -> str:
    """Such as "a, b, c and 4 more". Repeats are dropped."""
    unique = list(dict.fromkeys(words))
    limit = max(limit, _least_listed.get())
    if len(unique) > limit + 1:
        unique = [*unique[:limit], f"{len(unique) - limit} more"]
    return " and ".join(filter(None, [", ".join(unique[:-1]), *unique[-1:]]))


class ClusterIndex:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.thresholds = snapshot.thresholds
        self._by_name = {
            _key(kind, item["metadata"]): item for kind, items in snapshot.objects.items() for item in items
        }
        self._events = defaultdict(list)
        self._owned = defaultdict(list)
        for event in sorted(self.all("Event"), key=last_seen, reverse=True):
            involved = event.get("involvedObject", {})
            self._events[_key(involved.get("kind", ""), involved)].append(event)
        for kind in ("Pod", "Job", "Workload"):
            for item in self.all(kind):
                owners = {each.get("uid") for each in dig(item, "metadata.ownerReferences", [])}
                for uid in owners | {dig(item, "metadata.labels", {}).get(UID_LABEL)}:
                    self._owned[kind, uid].append(item)

    def all(self, kind: str) -> list[Json]:
        return self.snapshot.objects.get(kind, [])

    def was_read(self, kind: str) -> bool:
        return kind in self.snapshot.objects

    def find(self, kind: str, name: str, namespace_of: Json | None = None) -> Json:
        """Empty if there is no such object."""
        return self._by_name.get((kind, dig(namespace_of, "metadata.namespace", ""), name), {})

    def owned(self, kind: str, owner: Json) -> list[Json]:
        return self._owned.get((kind, dig(owner, "metadata.uid", "")), [])

    def events(self, item: Json, *reasons: str) -> list[Json]:
        """The newest first. Those of an earlier object of the same name are left out."""
        uid = item["metadata"].get("uid")
        return [
            event
            for event in self._events.get(_key(item["kind"], item["metadata"]), [])
            if event["involvedObject"].get("uid", uid) == uid and (not reasons or event.get("reason") in reasons)
        ]

    def event_message(self, item: Json, *reasons: str) -> str:
        """The message of the newest such event, or empty."""
        events = self.events(item, *reasons)
        return str(events[0].get("message", "")).strip().rstrip(".") if events else ""

    def stated_problem(self, item: Json, ignoring: tuple[str, ...] = ()) -> tuple[str, str] | None:
        """The reason and the message of its newest warning, or else of a condition that does not hold.

        Whatever the cluster states comes before a guess. `ignoring` has reasons that no longer apply.
        """
        warnings = [each for each in self.events(item) if each.get("type") == "Warning"]
        unmet = [
            each
            for each in dig(item, "status.conditions", [])
            if each.get("status") == "False" and each.get("type") not in ROUTINE_CONDITIONS
        ]
        for each in warnings + unmet:
            if each.get("message") and each.get("reason") not in ignoring:
                return each.get("reason") or each["type"], each["message"].strip().rstrip(".")
        return None

    def age(self, since: datetime) -> float:
        return (self.snapshot.taken_at - since).total_seconds()

    def is_overdue(self, since: datetime) -> bool:
        return self.age(since) >= self.thresholds.pending_threshold_seconds

    @cached_property
    def devices(self) -> Devices:
        return Devices(self.snapshot.objects, self.snapshot.device_holders)

    @cached_property
    def capacity(self) -> Capacity:
        return Capacity(self.all("Node"), self.snapshot.holders, self.devices)
