"""Reads a snapshot with whatever permissions the user has. It makes concurrent lists, and no request per pod."""

import asyncio
from collections.abc import Awaitable
from datetime import UTC, datetime
from typing import TypeVar

from prony_kube import names
from prony_kube.api import Api, ApiError, raise_if_log_removed, unless
from prony_kube.device_kinds import device_kinds
from prony_kube.devices import CLAIM, DEVICE_CLASS, DEVICE_KINDS, SLICE, TEMPLATE, Devices, holders_in, uses_claims
from prony_kube.names import Json, Kind
from prony_kube.objects import dig, name_of, parse_selector, requests_of, selects
from prony_triage.index import containers
from prony_triage.snapshot import Gap, PlacedPod, Scope, Snapshot, Thresholds

T = TypeVar("T")

KUEUE = "kueue.x-k8s.io"
WORKLOAD_CONTROLLERS = (names.JOB, names.REPLICA_SET, names.STATEFUL_SET, names.DAEMON_SET, names.JOB_SET)
OPTIONAL_KINDS = (names.JOB_SET, *names.BENCHMARKS.values())
# Warnings, and the only normal events that say what an object waits for.
RELEVANT_EVENTS = (
    "type=Warning",
    "type=Normal,reason=Pulling",
    "type=Normal,involvedObject.kind=PersistentVolumeClaim",
)
PLACED_PODS = "status.phase!=Succeeded,status.phase!=Failed,spec.nodeName!="
LOG_BYTES = 2 << 20
LOGS_AT_ONCE = 8
FORBIDDEN = "You may not read them."


def placed_pods(pods: list[Json]) -> list[PlacedPod]:
    return [
        PlacedPod(name_of(pod), pod["spec"]["nodeName"], requests_of(pod["spec"]))
        for pod in pods
        if dig(pod, "spec.nodeName") and dig(pod, "status.phase") not in ("Succeeded", "Failed")
    ]


def waits_for_a_node(pod: Json) -> bool:
    return not dig(pod, "spec.nodeName") and dig(pod, "status.phase", "Pending") == "Pending"


class Collector:
    def __init__(self, api: Api, scope: Scope, thresholds: Thresholds | None = None) -> None:
        self.api = api
        self._namespace = scope.namespace or None
        self.snapshot = Snapshot(taken_at=datetime.now(UTC), scope=scope, thresholds=thresholds or Thresholds())
        job = f",{names.NAME_LABEL}={scope.job}" if scope.job else ""
        self._selector = f"{scope.selector}{job}".lstrip(",")
        self._requirements = parse_selector(self._selector)
        self._log_slots = asyncio.Semaphore(LOGS_AT_ONCE)

    async def attempt(self, what: str, call: Awaitable[T]) -> T | None:
        """If the call fails, records a gap and returns None. Only an expired login raises."""
        try:
            return await call
        except ApiError as error:
            if error.status == 401:
                raise
            why = FORBIDDEN if error.status == 403 and " cannot " in error.cause else error.cause
            if Gap(what, why) not in self.snapshot.gaps:
                self.snapshot.gaps.append(Gap(what, why))
            return None

    async def _list(self, kind: Kind, namespace: str | None, **selectors: str) -> list[Json]:
        call = self.api.list(kind, namespace, **selectors)
        if kind in OPTIONAL_KINDS or KUEUE in kind.api_version:
            return await unless(404, call) or []
        return await call

    async def read(self, kind: Kind, namespace: str | None, **selectors: str) -> list[Json] | None:
        items = await self.attempt(kind.plural, self._list(kind, namespace, **selectors))
        if items is None:
            return None
        if kind is names.NODE:
            for node in items:
                dig(node, "status", {}).pop("images", None)  # most of a node's size
        self.snapshot.objects.setdefault(kind.name, []).extend(items)
        return items

    async def _kueue(self) -> None:
        group = await self.attempt("Kueue", self.api.get(f"/apis/{KUEUE}"))
        if version := dig(group, "preferredVersion.groupVersion"):
            await self.read(Kind(version, "Workload", "workloads"), self._namespace)
            await self.read(Kind(version, "LocalQueue", "localqueues"), self._namespace)
            await self.read(Kind(version, "ClusterQueue", "clusterqueues"), None)
        elif not any(gap.what == "Kueue" for gap in self.snapshot.gaps):
            self.snapshot.objects["Workload"] = []  # Kueue is not installed

    async def read_placed_pods(self) -> None:
        call = self.api.list(names.POD, None, fieldSelector=PLACED_PODS)
        pods = await self.attempt("pods of other namespaces", call)
        self.snapshot.holders = None if pods is None else placed_pods(pods)

    async def _device_holders(self, claim_kind: Kind) -> None:
        claims = None if self._namespace else self.snapshot.objects.get(CLAIM)
        if claims is None:
            claims = await self.attempt("resourceclaims of other namespaces", self.api.list(claim_kind, None))
        self.snapshot.device_holders = None if claims is None else holders_in(claims)

    async def read_devices(self, with_claims: bool = True, with_holders: bool = True) -> None:
        """Reads Dynamic Resource Allocation's slices, and its other kinds as far as they can matter."""
        kinds = await self.attempt("devices", device_kinds(self.api))
        if kinds is None:
            return
        if not kinds:
            self.snapshot.objects |= {name: [] for name in DEVICE_KINDS}
            self.snapshot.device_holders = []
            return
        slices = await self.read(kinds[SLICE], None)
        if slices or with_claims:
            await self.read(kinds[DEVICE_CLASS], None)
        if with_claims:
            await asyncio.gather(*(self.read(kinds[name], self._namespace) for name in (CLAIM, TEMPLATE)))
        if slices == []:
            self.snapshot.device_holders = []
        elif slices and with_holders:
            await self._device_holders(kinds[CLAIM])

    async def _pods(self) -> None:
        pods = await self.read(names.POD, self._namespace, labelSelector=self._selector)
        if pods is not None and not self._namespace and not self._selector:
            self.snapshot.holders = placed_pods(pods)
        elif any(map(waits_for_a_node, pods or [])):
            await self.read_placed_pods()

    async def _controllers(self, kind: Kind) -> None:
        if items := await self.read(kind, self._namespace):
            self.snapshot.objects[kind.name] = [
                item
                for item in items
                if dig(item, "spec.replicas") != 0
                and (selects(self._requirements, item) or selects(self._requirements, dig(item, "spec.template", {})))
            ]

    async def _benchmarks(self, kind: Kind) -> None:
        scope = self.snapshot.scope
        named = f"metadata.name={scope.job}" if scope.job else ""
        await self.read(kind, self._namespace, labelSelector=scope.selector, fieldSelector=named)

    async def read_dependencies(self, all_events: bool = False) -> None:
        """Reads what can keep a pod from starting."""
        event_selectors = [""] if all_events else RELEVANT_EVENTS
        await asyncio.gather(
            *(self.read(kind, None) for kind in (names.NODE, names.STORAGE_CLASS)),
            *(self.read(kind, self._namespace) for kind in (names.VOLUME_CLAIM, names.QUOTA)),
            *(self.read(names.EVENT, self._namespace, fieldSelector=selector) for selector in event_selectors),
            self._kueue(),
        )

    async def read_all(self, all_events: bool = False) -> Snapshot:
        """The snapshot is not masked."""
        await unless(403, self.api.call("GET", "/version"))
        await asyncio.gather(
            self._pods(),
            self.read_dependencies(all_events),
            *map(self._controllers, WORKLOAD_CONTROLLERS),
            *map(self._benchmarks, names.BENCHMARKS.values()),
        )
        has_claims = any(map(uses_claims, self.snapshot.objects.get("Pod", [])))
        if has_claims or "Node" in self.snapshot.objects:
            await self.read_devices(with_claims=has_claims, with_holders=self.snapshot.holders is not None)
        await self._explain_if_empty()
        self.snapshot.gaps.sort(key=lambda gap: (gap.what != "pods", gap.what))
        self.snapshot.taken_at = datetime.now(UTC)
        return self.snapshot

    async def _explain_if_empty(self) -> None:
        """A mistyped name must not look like a healthy namespace."""
        objects = self.snapshot.objects
        scope = self.snapshot.scope
        gaps = self.snapshot.gaps
        if "Pod" not in objects or any(
            objects.get(kind.name) for kind in (names.POD, *WORKLOAD_CONTROLLERS, *OPTIONAL_KINDS)
        ):
            return
        path = names.NAMESPACE.path(None, scope.namespace)
        if scope.namespace and await unless(403, self._exists(path)) is False:
            gaps.append(Gap("pods", f"There is no namespace {scope.namespace}."))
        elif scope.job:
            gaps.append(Gap("pods", f"There is no benchmark {scope.job} in {scope.namespace or 'any namespace'}."))
        elif scope.selector:
            gaps.append(Gap("pods", f"Nothing matches {scope.selector}."))

    async def _exists(self, path: str) -> bool:
        return bool(await self.api.get(path))

    async def _read_log(self, pod: Json, container: str, lines: int, previous: bool) -> str:
        path = names.POD.path(pod["metadata"]["namespace"], pod["metadata"]["name"], "log")
        query = {"container": container, "tailLines": lines, "limitBytes": LOG_BYTES, "previous": str(previous).lower()}
        async with self._log_slots, self.api.open("GET", path, query) as reply:
            data = await reply.read()
        raise_if_log_removed(data)
        if len(data) >= LOG_BYTES:
            data = data.rpartition(b"\n")[0]  # the cut line may end in half a secret, which would not be masked
        return data.decode(errors="replace")

    async def _log(self, pod: Json, container: str, lines: int, previous: bool) -> str | None:
        what = f"the log of {name_of(pod)}/{container}"
        if previous:
            what += " before its restart"
        return await self.attempt(what, self._read_log(pod, container, lines, previous))

    async def logs_of(self, pod: Json, lines: int) -> dict[str, str]:
        """By container name. The log from before a restart is NAME.previous."""
        wanted = [(each.spec["name"], previous) for each in containers(pod) for previous in each.available_logs]
        texts = await asyncio.gather(*(self._log(pod, name, lines, previous) for name, previous in wanted))
        return {
            f"{name}.previous" if previous else name: text
            for (name, previous), text in zip(wanted, texts, strict=True)
            if text is not None
        }


async def devices_around(api: Api, pod: Json) -> tuple[Devices, list[Gap]]:
    """What there is to know of one pod's claims, and what could not be read."""
    collector = Collector(api, Scope(pod["metadata"]["namespace"]))
    if dig(pod, "spec.resourceClaims"):
        await collector.read_devices(with_holders=False)
    return Devices(collector.snapshot.objects), collector.snapshot.gaps
