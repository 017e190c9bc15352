"""Collects what a support profile asks for. A collector that fails is noted, and the others go on."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from prony_kube import names
from prony_kube.api import ApiError, trimmed, unless
from prony_kube.backends import BackendError, find_prometheus
from prony_kube.names import Json
from prony_kube.objects import dig, name_of, owner_of
from prony_support.bundle.har import Har
from prony_support.bundle.missing_value import Value
from prony_support.bundle.upgrades import Upgrade, images_of, upgrades
from prony_support.diff import Comparison, Twin
from prony_triage.collect import Collector
from prony_triage.report import add_logs
from prony_triage.snapshot import Gap

PROFILES = Path(__file__).with_name("profiles")
MAX_PODS = 50
MAX_OWNERS = 5
FileName = Annotated[str, Meta(pattern=r"^\w[\w.:-]{0,99}\Z")]


class Component(Struct, forbid_unknown_fields=True):
    """No `namespace` is any, and `.` is the one that the command is given."""

    name: FileName
    selector: Annotated[str, Meta(min_length=1)]
    namespace: Annotated[str, Meta(pattern=r"^(\.|[a-z0-9-]{0,63})\Z")] = ""
    tail: Annotated[int, Meta(ge=1, le=100_000)] = 2000


class Profile(Struct, forbid_unknown_fields=True):
    version: Annotated[int, Meta(ge=1, le=1)] = 1
    description: str = ""
    components: Annotated[list[Component], Meta(max_length=100)] = []
    queries: Annotated[dict[FileName, str], Meta(max_length=100)] = {}
    values: list[Value] = []


class Recording(NamedTuple):
    role: str
    file: str
    har: Har


@dataclass
class Evidence:
    profile: Profile
    recordings: list[Recording]
    upgraded_at: datetime | None
    twins: dict[str, Twin] = field(default_factory=dict)
    owners: dict[str, list[Json]] = field(default_factory=dict)
    pods: dict[str, list[Json]] = field(default_factory=dict)
    logs: dict[str, str] = field(default_factory=dict)
    answers: dict[str, Json] = field(default_factory=dict)
    versions: Json = field(default_factory=dict)
    upgrades: list[Upgrade] = field(default_factory=list)
    failures: list[Gap] = field(default_factory=list)
    diff: Comparison | None = None


class Gatherer:
    def __init__(self, collector: Collector, evidence: Evidence) -> None:
        self._api = collector.api
        self._collector = collector
        self._evidence = evidence
        # Its gaps are the bundle's own, and must not change the snapshot's findings.
        self._side = Collector(collector.api, collector.snapshot.scope)
        self._side.snapshot.gaps = evidence.failures

    def _fail(self, what: str, why: str) -> None:
        self._evidence.failures.append(Gap(what, why))

    async def _logs(self, folder: str, pod: Json, lines: int) -> None:
        for name, text in (await self._side.logs_of(pod, lines)).items():
            self._evidence.logs[f"logs/{folder}/{name_of(pod).replace('/', '_')}_{name}.log"] = text

    async def _component(self, component: Component) -> None:
        own = self._collector.snapshot.scope.namespace or None
        what = f"the component {component.name}"
        namespace = own if component.namespace == "." else component.namespace or None

        async def pods() -> list[Json]:
            with suppress(ApiError):
                return await self._api.list(names.POD, namespace, labelSelector=component.selector)
            return await self._api.list(names.POD, namespace or own, labelSelector=component.selector)

        if (found := await self._side.attempt(what, pods())) == []:
            self._fail(
                what, f"No pod that you may see matches {component.selector}{f' in {namespace}' * bool(namespace)}."
            )
        near = {dig(twin.pod, "spec.nodeName") for twin in self._evidence.twins.values()}
        found = sorted(found or [], key=lambda pod: dig(pod, "spec.nodeName") not in near)
        if found[MAX_PODS:]:
            self._fail(what, f"Only {MAX_PODS} of its {len(found)} pods were taken.")
        self._evidence.pods[component.name] = found = found[:MAX_PODS]
        for pod in found:
            if not dig(pod, "status.containerStatuses"):
                self._fail(f"the log of {name_of(pod)}", "The pod has not started.")
        await asyncio.gather(*(self._logs(component.name, pod, component.tail) for pod in found))

    async def owners_of(self, item: Json) -> list[Json]:
        """As far up as they can be read. A pod may be far younger than its workload."""
        chain: list[Json] = []
        while (owner := owner_of(item)) and len(chain) < MAX_OWNERS:
            root = names.Kind(owner["apiVersion"], "", "").root
            kinds = dig(await unless((403, 503), self._api.get(root)), "resources", [])
            plural = next((each["name"] for each in kinds if each["kind"] == owner["kind"]), "")
            path = names.Kind(owner["apiVersion"], "", plural).path(dig(item, "metadata.namespace"), owner["name"])
            if owner["kind"] == "Secret" or not plural or not (found := await unless(403, self._api.get(path))):
                break
            chain.append(item := {"kind": owner["kind"], "metadata": trimmed(found)["metadata"]})
        return chain

    async def twin(self, role: str, namespace: str, name: str) -> None:
        what = f"the {role} pod {namespace}/{name}"
        if pod := await self._side.attempt(what, self._api.call("GET", names.POD.path(namespace, name))):
            node_name = dig(pod, "spec.nodeName")
            node = node_name and await self._side.attempt(
                f"the node {node_name}", self._api.get(names.NODE.path(None, node_name))
            )
            self._evidence.twins[role] = Twin(trimmed(pod), node or {})
            self._evidence.owners[role] = await self._side.attempt(f"the owners of {what}", self.owners_of(pod)) or []
            await self._logs(f"{role}-pod", pod, 500)

    async def _queries(self, address: str | None) -> None:
        profile = self._evidence.profile
        near = next((each.namespace for each in profile.components if each.namespace != "."), "")
        if not (prometheus := await self._side.attempt("Prometheus", find_prometheus(self._api, address, near))):
            return self._fail("the PromQL queries", "No Prometheus was found. Name it with --prometheus.")
        for name, promql in profile.queries.items():
            try:
                self._evidence.answers[name] = {"query": promql, **await prometheus.answer(promql)}
            except BackendError as error:
                self._fail(f"the query {name}" if error.reached else "the PromQL queries", str(error))
                if not error.reached:
                    return None

    async def _versions(self) -> None:
        evidence = self._evidence
        server = await self._side.attempt("the version", self._api.call("GET", "/version"))
        evidence.versions = {"prony": version("prony"), "kubernetes": dig(server, "gitVersion"), "components": {}}
        places = {each.namespace for each in evidence.profile.components} - {"", "."}
        for name, pods in evidence.pods.items():
            evidence.versions["components"] |= {name: sorted({*map(images_of, pods)})} if pods else {}
            places |= {pod["metadata"]["namespace"] for pod in pods if owner_of(pod).get("kind") != "Job"}
        lists = [
            await self._side.attempt(f"the {kind.plural} of {place}", self._api.list(kind, place))
            for place in sorted(places)
            for kind in (names.REPLICA_SET, names.REVISION)
        ]
        revisions = [item for each in lists for item in each or []]
        running = {owner_of(pod).get("uid") for pods in evidence.pods.values() for pod in pods}
        running |= {owner_of(each).get("uid") for each in revisions if each["metadata"]["uid"] in running}
        own = [each for each in revisions if owner_of(each).get("uid") in running]
        evidence.upgrades = upgrades(own) or upgrades(revisions)

    async def everything(self, prometheus: str | None) -> None:
        profile = self._evidence.profile
        await self._collector.everything(every_event=True)
        await asyncio.gather(
            add_logs(self._collector),
            *map(self._component, profile.components),
            *([self._queries(prometheus)] if profile.queries else []),
        )
        await self._versions()
