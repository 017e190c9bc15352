"""Leases: one elects the leader among an operator's replicas, and others claim namespaces."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from time import monotonic

import structlog

from prony_common.errors import PronyError
from prony_kube.api import Api, ApiError, unless
from prony_kube.names import LEASE, Json


def live_holder(lease: Json | None, now: datetime) -> str | None:
    if not lease or now >= expiry(lease):
        return None
    return lease["spec"].get("holderIdentity") or None


def expiry(lease: Json) -> datetime:
    spec = lease.get("spec") or {}
    renewed = datetime.fromisoformat(spec.get("renewTime") or "1970-01-01T00:00:00Z")
    return renewed + timedelta(seconds=spec.get("leaseDurationSeconds") or 0)


class Lease:
    def __init__(self, api: Api, namespace: str, name: str, holder: str, seconds: int) -> None:
        self._api = api
        self._namespace = namespace
        self._name = name
        self._holder = holder
        self.seconds = seconds
        self._path = LEASE.path(namespace, name)
        self._held: Json | None = None
        self._seen_version = ""
        self._seen_at = 0.0

    def _is_taken(self, lease: Json) -> bool:
        """Times another holder's lease from when this process saw it change, so that clocks need not agree."""
        version = lease["metadata"]["resourceVersion"]
        if version != self._seen_version:
            self._seen_version = version
            self._seen_at = monotonic()
        spec = lease.get("spec") or {}
        fresh = monotonic() - self._seen_at < spec.get("leaseDurationSeconds", 0)
        return fresh and spec.get("holderIdentity", "") not in ("", self._holder)

    async def take(self) -> bool:
        """Takes or renews the lease. A renewal needs only one API call."""
        lease = self._held or await self._api.get(self._path)
        self._held = None
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        spec = {"holderIdentity": self._holder, "leaseDurationSeconds": self.seconds, "renewTime": now}
        if not lease:
            new = {"metadata": {"name": self._name}, "spec": spec}
            self._held = await unless(409, self._api.create(LEASE, self._namespace, new))
        elif not self._is_taken(lease):
            self._held = await unless((404, 409), self._api.call("PUT", self._path, lease | {"spec": spec}))
        return bool(self._held)

    async def try_to_take(self) -> bool:
        try:
            async with asyncio.timeout(self.seconds / 6):
                return await self.take()
        except (ApiError, TimeoutError) as error:
            structlog.get_logger().warning("cannot take a lease", lease=self._path, error=str(error))
            return False

    async def acquire(self) -> None:
        while not await self.try_to_take():
            await asyncio.sleep(self.seconds / 8)

    async def hold(self) -> None:
        """Keeps renewing the lease. If that fails, raises before another replica could take it."""
        renewed = monotonic()
        while True:
            await asyncio.sleep(self.seconds / (3 if self._held else 15))
            asked = monotonic()
            if await self.try_to_take():
                renewed = asked
            elif monotonic() - renewed > self.seconds * 2 / 3:
                raise PronyError(f"The lease {self._name} could not be renewed, so this replica steps down.")

    async def release(self) -> None:
        if self._held:
            with suppress(ApiError, TimeoutError):
                async with asyncio.timeout(2):
                    await self._api.call("PUT", self._path, self._held | {"spec": {}})
