"""What the operator knows of the cluster, all of it from watches: benchmarks, their Jobs and pods, and claims."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime

from prony_kube import names
from prony_kube.api import Api
from prony_kube.leases import expiry, live_holder
from prony_kube.names import Json, Kind
from prony_kube.watch import Mirror
from prony_scheduler.kube.settings import Settings


class Cache:
    def __init__(self, api: Api, settings: Settings, changed: Callable[[str], None]) -> None:
        """`changed` is given the uid of each benchmark that needs another look."""
        self._settings = settings
        self._changed = changed
        self.benchmarks: dict[str, Json] = {}
        self.deleted: dict[str, Json] = {}
        self._children: dict[tuple[str, str, str], dict[str, Json]] = defaultdict(dict)
        self._claims: dict[str, Json] = {}
        self.mirrors = [
            mirror
            for namespace in settings.watch_namespaces or [""]
            for mirror in (
                *(Mirror(api, kind, namespace, self._benchmark) for kind in names.BENCHMARKS.values()),
                *(
                    Mirror(api, kind, namespace, self._child, labelSelector=names.UID_LABEL)
                    for kind in (names.JOB, names.POD)
                ),
                Mirror(api, names.LEASE, namespace, self._claim, fieldSelector=f"metadata.name={names.CLAIM}"),
            )
        ]

    async def synced(self) -> None:
        await asyncio.gather(*(mirror.synced.wait() for mirror in self.mirrors))

    def _benchmark(self, item: Json, present: bool) -> None:
        uid = item["metadata"]["uid"]
        if present:
            self.benchmarks[uid] = item
        else:
            self.deleted[uid] = self.benchmarks.pop(uid, item)
        self._changed(uid)

    def _child(self, item: Json, present: bool) -> None:
        """A label counts only within the benchmark's own namespace."""
        metadata = item["metadata"]
        owner = metadata.get("labels", {}).get(names.UID_LABEL, "")
        siblings = self._children[key := (item["kind"], metadata["namespace"], owner)]
        if present:
            siblings[metadata["uid"]] = item
        else:
            siblings.pop(metadata["uid"], None)
        if not siblings:
            del self._children[key]
        self._changed(owner)

    def _claim(self, lease: Json, present: bool) -> None:
        namespace = lease["metadata"]["namespace"]
        earlier = self._claims.pop(namespace, {})
        if present:
            self._claims[namespace] = lease
        if not present or earlier.get("spec", {}).get("holderIdentity") != lease.get("spec", {}).get("holderIdentity"):
            for uid, benchmark in self.benchmarks.items():
                if benchmark["metadata"]["namespace"] == namespace:
                    self._changed(uid)

    def children(self, kind: Kind, namespace: str, uid: str) -> tuple[Json, ...]:
        return tuple(self._children.get((kind.name, namespace, uid), {}).values())

    def is_mine(self, namespace: str, taken_by: str | None, now: datetime) -> bool:
        """An operator finishes what it began. What a scoped one began passes on only when its claim has run out."""
        if taken_by in (self._settings.identity, "cluster-wide"):
            return taken_by == self._settings.identity
        return (live_holder(self._claims.get(namespace), now) or "") == self._settings.operator_id

    def claim_ends_in(self, namespace: str, now: datetime) -> float | None:
        claim = self._claims.get(namespace)
        return left + 1 if claim and (left := (expiry(claim) - now).total_seconds()) > 0 else None
