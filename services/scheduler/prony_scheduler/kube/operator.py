"""The operator: it carries out decisions, and writes each benchmark's status once a turn."""

import asyncio
import shutil
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
import structlog
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

from prony_common.events import RunDiagnosed, RunProgress
from prony_common.files import write_atomically
from prony_common.observe import passed_on_settings, span, trace_headers
from prony_common.service import SCHEDULER, Background, race
from prony_kube import names
from prony_kube.api import Api, ApiError, unless
from prony_kube.names import Json, derived_token
from prony_kube.resources import Resource, Spec, Status
from prony_kube.store import EXPECTED_UPLOADS
from prony_kube.watch import WorkQueue
from prony_scheduler.kube import announcer, live_status
from prony_scheduler.kube.cache import Cache
from prony_scheduler.kube.decide import RECHECK_S, Creation, Decision, Follow, Heard, Seen, decide, refuse
from prony_scheduler.kube.follower import Archive, Follower
from prony_scheduler.kube.render import Renderer, child_paths
from prony_scheduler.kube.settings import Settings
from prony_triage.snapshot_cache import SnapshotCache

AT_ONCE = 8
OUTCOMES = ("success", "retry", "fatal", "error")
BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
QUIET_REASONS = ("PodsStarting", "Finished", "NoResults", "TargetsMet", "PodStartupBlocked", "SchedulingDelayed")
PLAIN_WORDS = {
    "ResourcesCreated": "Its pods were asked for.",
    "WorkersReady": "All the workers are up.",
    "SpecValid": "The controller accepts the spec.",
    "EndpointReachable": "The server answered the probe.",
    "Running": "The load has begun.",
    "ResultsStored": "The results are on the platform's volume.",
    "Completed": "It ran to its end.",
    "PodsRemoved": "Its pods were removed.",
}


class Notice(NamedTuple):
    is_warning: bool
    reason: str
    message: str


def news(old: Status, new: Status) -> list[Notice]:
    """What deserves an Event. A blocked pod gets one only once it has lasted, and so has become a finding."""
    known = {(each.type, each.reason) for each in old.conditions}
    issue = new.startup_issue
    found = [
        Notice(
            (each.status == "True") == (each.type == "Failed") and each.reason not in ("Queued", "Cancelled"),
            each.reason,
            each.message or PLAIN_WORDS.get(each.reason, each.reason),
        )
        for each in new.conditions
        if (each.type, each.reason) not in known and (each.reason not in QUIET_REASONS or each.type == "Failed")
    ]
    for finding in new.findings[len(old.findings) :]:
        reason = "PodRestarts" if finding.id == "container_restarts" else finding.id.title().replace("_", "")
        if issue and issue.finding == finding.id:
            reason = "PodStartupBlocked" if issue.terminal_after_threshold else "SchedulingDelayed"
        found.append(Notice(True, reason, f"{finding.evidence} {finding.fix}"))
    return found


class Operator:
    def __init__(self, api: Api, settings: Settings, key: str, archive: Archive, events: announcer.Announcer) -> None:
        self._api = api
        self._settings = settings
        self._key = key
        self._archive = archive
        self._events = events
        self._queue: WorkQueue[str] = WorkQueue(self._turn, AT_ONCE)
        self._cache = Cache(api, settings, self._queue.add)
        self._jobs = Background()
        self._snapshots = SnapshotCache(api)
        self._followers: dict[str, tuple[Follower, asyncio.Task[None]]] = {}
        self._log = structlog.get_logger(service="scheduler")
        self.ready = False
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        stem = "prony_operator_"
        self._durations = Histogram(
            f"{stem}handler_duration_seconds",
            "The time of a reconcile",
            ["handler"],
            registry=registry,
            buckets=BUCKETS,
        )
        self._turns = Counter(f"{stem}handler", "Reconciles, by outcome", ["handler", "outcome"], registry=registry)
        self._races = Counter(f"{stem}completion_claim_races", "Completions that met a newer status", registry=registry)
        for kind in names.BENCHMARKS:
            for outcome in OUTCOMES:
                self._turns.labels(kind.lower(), outcome)

    @property
    def following(self) -> int:
        return len(self._followers)

    async def run(self) -> None:
        async def work() -> None:
            await self._cache.synced()
            self.ready = True
            for folder in self._archive.store.all_incoming():
                if folder.name not in self._cache.benchmarks:
                    await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
            present = set(map(names.run_id, self._cache.benchmarks))
            for file in (file for file in self._archive.store.all_live() if file.stem not in present):
                file.unlink(missing_ok=True)
            await self._queue.run()

        await race(work(), self._events.run(), self._jobs.watch(), *(each.run() for each in self._cache.mirrors))

    async def _turn(self, uid: str) -> float | None:
        if not (item := self._cache.benchmarks.get(uid) or self._cache.deleted.get(uid)):
            return None
        handler = item["kind"].lower()
        outcome = "error"
        log = self._log.bind(namespace=item["metadata"]["namespace"], name=item["metadata"]["name"])
        try:
            with self._durations.labels(handler).time():
                outcome, again_s = await self._reconcile(item)
            return again_s
        except (ApiError, OSError) as error:
            outcome = "retry"
            (log.debug if getattr(error, "status", 0) == 409 else log.warning)("will try again", error=str(error))
            raise
        except Exception:
            log.exception("cannot reconcile; the others go on")
            raise
        finally:
            self._turns.labels(handler, outcome).inc()

    async def _reconcile(self, item: Json) -> tuple[str, float | None]:
        resource = msgspec.convert(item, Resource)
        now = datetime.now(UTC)
        namespace = resource.metadata.namespace
        uid = resource.metadata.uid
        if uid in self._cache.deleted or resource.metadata.deletion_timestamp:
            await self._forget(resource)
            return "success", None
        if not self._cache.is_mine(namespace, resource.status.operator, now):
            is_over = resource.status.holds("PodsRemoved")
            return "success", None if is_over else self._cache.claim_ends_in(namespace, now)
        try:
            spec = msgspec.convert(item.get("spec"), Spec)
        except msgspec.ValidationError as error:
            decision = refuse(resource, f"The spec cannot be read: {str(error).replace('$', 'spec')}.", now)
        else:
            decision = await self._act(resource, spec, now)
        await self._write(resource, decision.status)
        progress = await self._follow(resource, spec, decision.follow) if decision.follow else None
        pods = self._cache.children(names.POD, namespace, uid)
        with suppress(OSError):
            live_status.update(
                self._archive.store.live(namespace, resource.run), resource, decision.status, pods, progress, now
            )
        refused = decision.status.exit_code == 2 and not resource.status.finished
        return "fatal" if refused else "success", decision.recheck_s

    async def _act(self, resource: Resource, spec: Spec, now: datetime) -> Decision:
        namespace = resource.metadata.namespace
        uid = resource.metadata.uid
        status = resource.status
        follower = self._followers[uid][0] if uid in self._followers else None
        seen = Seen(
            self._cache.children(names.JOB, namespace, uid),
            self._cache.children(names.POD, namespace, uid),
            follower.heard if follower else Heard(),
            self._archive.store.of(resource) if status.controller_pod_uid and not status.finished else None,
        )
        decision = decide(resource, spec, seen, self._settings, now)
        waited_s = (now - resource.metadata.creation_timestamp).total_seconds()
        issue = decision.status.startup_issue
        if not status.finished and (issue or (not decision.status.controller_pod_uid and waited_s > RECHECK_S)):
            seen = seen._replace(snapshot=await self._snapshots.of(namespace))
            decision = decide(resource, spec, seen, self._settings, now)
        for finding in decision.status.findings[len(status.findings) :]:
            self._events.keep(resource, RunDiagnosed(resource.run, namespace, finding))
        if decision.create:
            decision = decide(
                resource, spec, seen._replace(creation=await self._create(resource, spec)), self._settings, now
            )
        if decision.remove:
            for path in child_paths(resource):
                await self._api.delete(path)
        report = seen.heard.report or (seen.stored and seen.stored.report)
        if report and report.run and not status.announced:
            self._events.keep(resource, announcer.started(resource, report))
            decision.status.announced = "started"
        return decision

    async def _create(self, resource: Resource, spec: Spec) -> Creation:
        api = self._api
        settings = self._settings
        namespace = resource.metadata.namespace
        uid = resource.metadata.uid
        job_set = settings.jobset == "always" or (settings.jobset == "auto" and bool(await api.get(names.JOB_SET.root)))
        if spec.uploads:
            (folder := self._archive.store.incoming(namespace, uid)).mkdir(parents=True, exist_ok=True)
            write_atomically(folder / EXPECTED_UPLOADS, msgspec.json.encode(spec.uploads))
        access = {"namespace": settings.namespace, "service": f"{settings.name}-results"}
        secret = {"stringData": access | {"token": derived_token(self._key, "results", namespace)}}
        try:
            if not await unless(404, api.call("PATCH", names.SECRET.path(namespace, names.RESULTS_SECRET), secret)):
                metadata = {"name": names.RESULTS_SECRET, "labels": {"app.kubernetes.io/managed-by": "prony"}}
                await unless(409, api.create(names.SECRET, namespace, secret | {"metadata": metadata}))
            parent = {"traceparent": resource.metadata.annotations.get(names.TRACE_ANNOTATION, "")}
            with span(SCHEDULER, "create pods", parent, namespace=namespace, benchmark=resource.metadata.name):
                tracing = passed_on_settings()
                tracing |= {"TRACEPARENT": trace_headers()["traceparent"]} if tracing else {}
                renderer = Renderer(resource, spec, settings, tracing)
                for kind, child in renderer.children(derived_token(self._key, "run", uid), job_set):
                    await unless(409, api.create(kind, namespace, child))
        except ApiError as error:
            if error.status not in (400, 403, 404, 413, 422):
                raise
            return Creation(job_set, error.cause, final=error.status not in (403, 404))
        return Creation(job_set)

    async def _write(self, resource: Resource, status: Status) -> None:
        """The write names the version that was read, so of all who would end a benchmark exactly one does."""
        old = resource.status
        if old.finished and old.announced != "finished":
            await self._announce_end(resource)
            status.announced = "finished"
        if status == old:
            return
        metadata = {"name": resource.metadata.name, "resourceVersion": resource.metadata.resource_version}
        body = {"apiVersion": names.API_VERSION, "kind": resource.kind, "metadata": metadata, "status": status}
        try:
            written = await self._api.call("PUT", f"{resource.path}/status", body)
        except ApiError as error:
            self._races.inc(error.status == 409 and status.finished and not old.finished)
            raise
        cached = self._cache.benchmarks.get(resource.metadata.uid)
        if cached and cached["metadata"]["resourceVersion"] == resource.metadata.resource_version:
            cached["status"] = written["status"]
            cached["metadata"]["resourceVersion"] = written["metadata"]["resourceVersion"]
        if status.phase != old.phase:
            self._log.info(
                status.phase or "",
                namespace=resource.metadata.namespace,
                name=resource.metadata.name,
                error=status.error,
            )
        if notices := news(old, status):
            self._jobs.start(self._record(resource, notices))

    async def _record(self, resource: Resource, notices: list[Notice]) -> None:
        metadata = resource.metadata
        involved = {"apiVersion": names.API_VERSION, "kind": resource.kind, "uid": metadata.uid}
        for each in notices:
            now = datetime.now(UTC).replace(microsecond=0)
            event = {
                "metadata": {"generateName": f"{metadata.name}."},
                "involvedObject": involved | {"name": metadata.name, "namespace": metadata.namespace},
                "type": "Warning" if each.is_warning else "Normal",
                "reason": each.reason,
                "message": each.message,
                "source": {"component": "prony-operator"},
                "firstTimestamp": now,
                "lastTimestamp": now,
                "count": 1,
            }
            with suppress(ApiError):
                await self._api.create(names.EVENT, metadata.namespace, event)

    async def _follow(self, resource: Resource, spec: Spec, order: Follow) -> RunProgress | None:
        uid = resource.metadata.uid

        async def follow(follower: Follower) -> None:
            try:
                await follower.run()
            except Exception:
                self._log.exception("cannot follow; will begin again", name=resource.metadata.name)
                del self._followers[uid]

        if uid not in self._followers:
            token = derived_token(self._key, "run", uid)
            follower = Follower(resource, spec, token, self._archive, order, lambda: self._queue.add(uid))
            self._followers[uid] = follower, self._jobs.start(follow(follower))
        follower = self._followers[uid][0]
        follower.obey(order)
        if progress := follower.take_progress():
            await self._events.tell(resource, progress)
        return progress

    async def _drop(self, resource: Resource) -> None:
        if entry := self._followers.pop(resource.metadata.uid, None):
            entry[1].cancel()
            await asyncio.wait([entry[1]])
        folder = self._archive.store.incoming(resource.metadata.namespace, resource.metadata.uid)
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    async def _announce_end(self, resource: Resource) -> None:
        await self._drop(resource)
        store = self._archive.store
        for event in announcer.finished(resource, resource.status, store.of(resource), store):
            self._events.keep(resource, event)
            await asyncio.sleep(0)

    async def _forget(self, resource: Resource) -> None:
        """The garbage collector removes the children, so there is no finalizer to hold up a deletion."""
        status = resource.status
        uid = resource.metadata.uid
        if status.operator == self._settings.identity and status.announced != "finished":
            if not status.finished:
                status.phase = "Cancelled"
                status.error = "It was deleted."
            await self._announce_end(resource)
        self._archive.store.live(resource.metadata.namespace, resource.run).unlink(missing_ok=True)
        self._cache.deleted.pop(uid, None)
