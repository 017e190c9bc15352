"""Reads a snapshot with whatever rights there are: paged lists side by side, and no request for each pod."""

import asyncio
from collections.abc import Awaitable
from datetime import UTC, datetime
from typing import TypeVar

from prony_kube import names
from prony_kube.api import Api, ApiError, unless, unless_lost
from prony_kube.names import Json, Kind
from prony_kube.objects import dig, name_of, parse_selector, requests_of, selects
from prony_triage.scene import containers
from prony_triage.snapshot import Gap, Holder, Scope, Snapshot, Thresholds

T = TypeVar("T")

KUEUE = "kueue.x-k8s.io"
MAKERS = (names.JOB, names.REPLICA_SET, names.STATEFUL_SET, names.DAEMON_SET, names.JOB_SET)
OPTIONAL = (names.JOB_SET, *names.BENCHMARKS.values())
# Of the normal events, only these tell what something waits for.
TELLING_EVENTS = ("type=Warning", "type=Normal,reason=Pulling", "type=Normal,involvedObject.kind=PersistentVolumeClaim")
ACTIVE = "status.phase!=Succeeded,status.phase!=Failed,spec.nodeName!="
LOG_BYTES = 2 << 20
LOGS_AT_ONCE = 8


def holders_of(pods: list[Json]) -> list[Holder]:
    return [
        Holder(name_of(pod), node, requests_of(pod["spec"]))
        for pod in pods
        if (node := dig(pod, "spec.nodeName")) and dig(pod, "status.phase") not in ("Succeeded", "Failed")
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
        self._wanted = parse_selector(self._selector)
        self._log_slots = asyncio.Semaphore(LOGS_AT_ONCE)

    async def attempt(self, what: str, call: Awaitable[T]) -> T | None:
        """None, and a gap, if it fails. Only an expired login is an error."""
        try:
            return await call
        except ApiError as error:
            if error.status == 401:
                raise
            why = "You may not read them." if error.status == 403 and " cannot " in error.cause else error.cause
            if Gap(what, why) not in self.snapshot.gaps:
                self.snapshot.gaps.append(Gap(what, why))
            return None

    async def read(self, kind: Kind, namespace: str | None, **selectors: str) -> list[Json] | None:
        async def listed() -> list[Json]:
            call = self.api.list(kind, namespace, **selectors)
            return await unless(404, call) or [] if kind in OPTIONAL or KUEUE in kind.api_version else await call

        if (items := await self.attempt(kind.plural, listed())) is not None:
            for node in items if kind is names.NODE else ():
                dig(node, "status", {}).pop("images", None)  # most of a node's size
            self.snapshot.objects.setdefault(kind.name, []).extend(items)
        return items

    async def _kueue(self) -> None:
        group = await self.attempt("Kueue", self.api.get(f"/apis/{KUEUE}"))
        version = dig(group, "preferredVersion.groupVersion")
        for name in ("Workload", "LocalQueue", "ClusterQueue") if version else ():
            await self.read(Kind(version, name, f"{name.lower()}s"), self._namespace if name[0] != "C" else None)
        if not version and not any(gap.what == "Kueue" for gap in self.snapshot.gaps):
            self.snapshot.objects["Workload"] = []

    async def read_holders(self) -> None:
        pods = await self.attempt("pods of other namespaces", self.api.list(names.POD, None, fieldSelector=ACTIVE))
        self.snapshot.holders = None if pods is None else holders_of(pods)

    async def _pods(self) -> None:
        pods = await self.read(names.POD, self._namespace, labelSelector=self._selector)
        if pods is not None and not self._namespace and not self._selector:
            self.snapshot.holders = holders_of(pods)
        elif any(map(waits_for_a_node, pods or [])):
            await self.read_holders()

    async def _makers(self, kind: Kind) -> None:
        if items := await self.read(kind, self._namespace):
            self.snapshot.objects[kind.name] = [
                item
                for item in items
                if dig(item, "spec.replicas") != 0
                and (selects(self._wanted, item) or selects(self._wanted, dig(item, "spec.template", {})))
            ]

    async def _benchmarks(self, kind: Kind) -> None:
        scope = self.snapshot.scope
        named = f"metadata.name={scope.job}" if scope.job else ""
        await self.read(kind, self._namespace, labelSelector=scope.selector, fieldSelector=named)

    async def surroundings(self, every_event: bool = False) -> None:
        """What can keep a pod from starting."""
        await asyncio.gather(
            *(self.read(kind, None) for kind in (names.NODE, names.STORAGE_CLASS)),
            *(self.read(kind, self._namespace) for kind in (names.VOLUME_CLAIM, names.QUOTA)),
            *(
                self.read(names.EVENT, self._namespace, fieldSelector=f)
                for f in ([""] if every_event else TELLING_EVENTS)
            ),
            self._kueue(),
        )

    async def everything(self, every_event: bool = False) -> Snapshot:
        """Not yet masked."""
        await unless(403, self.api.call("GET", "/version"))
        await asyncio.gather(
            self._pods(),
            self.surroundings(every_event),
            *map(self._makers, MAKERS),
            *map(self._benchmarks, names.BENCHMARKS.values()),
        )
        await self._say_why_it_is_empty()
        self.snapshot.gaps.sort(key=lambda gap: (gap.what != "pods", gap.what))
        self.snapshot.taken_at = datetime.now(UTC)
        return self.snapshot

    async def _say_why_it_is_empty(self) -> None:
        """A mistyped name must not read as health."""
        objects = self.snapshot.objects
        scope = self.snapshot.scope
        gaps = self.snapshot.gaps
        if "Pod" not in objects or any(objects.get(kind.name) for kind in (names.POD, *MAKERS, *OPTIONAL)):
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

    async def log(self, pod: Json, container: str, lines: int, previous: bool = False) -> str | None:
        async def read() -> str:
            path = names.POD.path(pod["metadata"]["namespace"], pod["metadata"]["name"], "log")
            query = {"container": container, "tailLines": lines, "limitBytes": LOG_BYTES}
            async with (
                self._log_slots,
                self.api.open("GET", path, query | {"previous": str(previous).lower()}) as reply,
            ):
                data = unless_lost(await reply.read())
            # A line that the limit cut may end in half a secret.
            return (data.rpartition(b"\n")[0] if len(data) >= LOG_BYTES else data).decode(errors="replace")

        return await self.attempt(f"the log of {name_of(pod)}/{container}{' before its restart' * previous}", read())

    async def logs_of(self, pod: Json, lines: int) -> dict[str, str]:
        """Of each container that has run, by its name; and of its predecessor, by that with .previous."""
        wanted = [(each.spec["name"], previous) for each in containers(pod) for previous in each.logs]
        texts = await asyncio.gather(*(self.log(pod, name, lines, previous) for name, previous in wanted))
        return {
            name + ".previous" * previous: text
            for (name, previous), text in zip(wanted, texts, strict=True)
            if text is not None
        }
