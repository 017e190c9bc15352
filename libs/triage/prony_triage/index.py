"""A snapshot, indexed for the rules."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from prony_kube.names import UID_LABEL, Json
from prony_kube.objects import dig, last_seen, owner_of
from prony_triage.fitting import Capacity
from prony_triage.snapshot import Snapshot


class Container(NamedTuple):
    pod: Json
    spec: Json
    status: Json
    is_init: bool

    @property
    def called(self) -> str:
        return f"{'init ' * self.is_init}container {self.spec['name']}"

    @property
    def waiting(self) -> str:
        return str(dig(self.status, "state.waiting.reason", ""))

    @property
    def end(self) -> Json:
        """How it last ended, if it has."""
        return dict(dig(self.status, "state.terminated") or dig(self.status, "lastState.terminated", {}))

    @property
    def restarts(self) -> int:
        return int(self.status.get("restartCount", 0))

    @property
    def logs(self) -> list[bool]:
        """For each log that it has, whether that is its predecessor's."""
        return [False] * bool(self.status and not self.waiting) + [True] * bool(self.status.get("lastState"))


def containers(pod: Json) -> list[Container]:
    found = []
    for specs, states in (("initContainers", "initContainerStatuses"), ("containers", "containerStatuses")):
        statuses = {each["name"]: each for each in dig(pod, f"status.{states}", [])}
        listed = dig(pod, f"spec.{specs}") or [{"name": name} for name in statuses]
        found += [Container(pod, each, statuses.get(each["name"], {}), specs != "containers") for each in listed]
    return found


def _key(kind: str, metadata: Json) -> tuple[str, str, str]:
    return kind, metadata.get("namespace") or "", metadata.get("name", "")


def listing(words: Iterable[str], most: int = 3) -> str:
    found = list(dict.fromkeys(words))
    shown = [*found[:most], f"{len(found) - most} more"] if len(found) > most + 1 else found
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


class Scene:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.thresholds = snapshot.thresholds
        self._named = {_key(kind, item["metadata"]): item for kind, items in snapshot.objects.items() for item in items}
        self._events = defaultdict(list)
        self._owned = defaultdict(list)
        for event in sorted(self.all("Event"), key=last_seen, reverse=True):
            about = event.get("involvedObject", {})
            self._events[_key(about.get("kind", ""), about)].append(event)
        for kind in ("Pod", "Job", "Workload"):
            for item in self.all(kind):
                for uid in {owner_of(item).get("uid"), dig(item, "metadata.labels", {}).get(UID_LABEL)}:
                    self._owned[kind, uid].append(item)

    def all(self, kind: str) -> list[Json]:
        return self.snapshot.objects.get(kind, [])

    def knows(self, kind: str) -> bool:
        return kind in self.snapshot.objects

    def named(self, kind: str, name: str, beside: Json | None = None) -> Json:
        """Empty if there is none. `beside` is an object of its namespace."""
        return self._named.get((kind, dig(beside, "metadata.namespace", ""), name), {})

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

    def said(self, item: Json, *reasons: str) -> str:
        return str(next((event.get("message", "") for event in self.events(item, *reasons)), "")).strip().rstrip(".")

    def age(self, since: datetime) -> float:
        return (self.snapshot.taken_at - since).total_seconds()

    def overdue(self, since: datetime) -> bool:
        return self.age(since) >= self.thresholds.pending_threshold_seconds

    @cached_property
    def capacity(self) -> Capacity:
        return Capacity(self.all("Node"), self.snapshot.holders)
