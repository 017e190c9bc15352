"""Nodes, claims, quotas, events and queues: read only while something is held up, and shared among all that is."""

import asyncio
import time

from prony_kube.api import Api
from prony_triage.collect import Collector
from prony_triage.snapshot import Holder, Scope, Snapshot, masked

FRESH_S = 8
READING_SHARE = 0.02


class Surroundings:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._lock = asyncio.Lock()
        self._read: dict[str, tuple[float, Snapshot]] = {}

    async def of(self, namespace: str) -> Snapshot:
        """Tenants read what comes of it, so others' pods have no names. A large cluster is read less often."""
        async with self._lock:
            began = time.monotonic()
            self._read = {name: entry for name, entry in self._read.items() if entry[0] > began}
            if namespace not in self._read:
                collector = Collector(self._api, Scope(namespace))
                await asyncio.gather(collector.surroundings(), collector.read_holders())
                snapshot = masked(collector.snapshot)
                snapshot.holders = snapshot.holders and [
                    each if each.name.startswith(f"{namespace}/") else Holder("", each.node, each.requests)
                    for each in snapshot.holders
                ]
                self._read[namespace] = began + max(FRESH_S, (time.monotonic() - began) / READING_SHARE), snapshot
            return self._read[namespace][1]
