"""Gives a benchmark what it needs before it can begin: access to the results, a place for uploads, and its pods."""

import asyncio
from contextlib import suppress

import msgspec

from prony_common.files import write_atomically
from prony_common.observe import passed_on_settings, span, trace_headers
from prony_common.service import SCHEDULER
from prony_kube import names
from prony_kube.api import Api, ApiError, unless
from prony_kube.baselines import find_baseline, unreadable_baseline
from prony_kube.names import Json, derived_token
from prony_kube.resources import Resource, Spec
from prony_kube.store import EXPECTED_UPLOADS, Store, UnreadableRun
from prony_scheduler.kube.admission import Reason
from prony_scheduler.kube.render import Renderer
from prony_scheduler.kube.settings import Settings
from prony_scheduler.kube.stored import may_be_first, missing_baseline
from prony_scheduler.kube.tickets import Tickets
from prony_scheduler.kube.turn import Creation

RETRY_S = 10


class Provider:
    def __init__(self, api: Api, settings: Settings, key: str, store: Store, tickets: Tickets) -> None:
        self._api = api
        self._settings = settings
        self._key = key
        self._store = store
        self._tickets = tickets
        self._given_for: dict[str, str] = {}  # by namespace: the benchmark for which its Secret was last written

    def _access(self, namespace: str) -> Json:
        settings = self._settings
        access = {"namespace": settings.namespace, "service": f"{settings.name}-results"}
        return {"stringData": access | {"token": derived_token(self._key, "results", namespace)}}

    async def _renew_access(self, namespace: str) -> Json | None:
        path = names.SECRET.path(namespace, names.RESULTS_SECRET)
        return await unless(404, self._api.call("PATCH", path, self._access(namespace)))

    async def _give_access(self, resource: Resource) -> None:
        namespace = resource.metadata.namespace
        if self._given_for.get(namespace) == resource.metadata.uid:
            return
        if not await self._renew_access(namespace):
            metadata = {"name": names.RESULTS_SECRET, "labels": {"app.kubernetes.io/managed-by": "prony"}}
            secret = self._access(namespace) | {"metadata": metadata}
            await unless(409, self._api.create(names.SECRET, namespace, secret))
        self._given_for[namespace] = resource.metadata.uid

    async def renew_tokens(self, namespaces: set[str]) -> None:
        """The key may have changed since they were given out."""
        while namespaces:
            for namespace in list(namespaces):
                with suppress(ApiError):
                    await unless((403, 422), self._renew_access(namespace))
                    namespaces.discard(namespace)
            await asyncio.sleep(RETRY_S if namespaces else 0)

    def _refusal(self, resource: Resource, spec: Spec) -> Reason | None:
        store = self._store
        if trouble := store.trouble():
            return Reason("VolumeFull", trouble)
        if trouble := store.over_quota(resource.metadata.namespace, self._settings.quotas):
            return Reason("ResultsQuotaFull", trouble)
        wanted = spec.compared_with
        if not wanted or may_be_first(resource, wanted) or store.unread_bucket():
            return None
        baseline = find_baseline(store, resource, wanted)
        if isinstance(baseline, UnreadableRun):
            return Reason("BaselineMissing", unreadable_baseline(baseline))
        return None if baseline else Reason("BaselineMissing", missing_baseline(resource, wanted))

    async def receive(self, resource: Resource, spec: Spec) -> Reason | None:
        """Returns why it cannot be run. Otherwise it can be sent its uploads while it waits."""
        namespace = resource.metadata.namespace
        await unless((403, 404, 422), self._give_access(resource))  # `create` reports a refusal
        if refusal := await asyncio.to_thread(self._refusal, resource, spec):
            return refusal
        try:
            if spec.uploads:
                (folder := self._store.incoming(namespace, resource.metadata.uid)).mkdir(parents=True, exist_ok=True)
                write_atomically(folder / EXPECTED_UPLOADS, msgspec.json.encode(spec.uploads))
        except OSError as error:
            return Reason("VolumeFull", f"Cannot write on the platform's results volume: {error.strerror}.")
        return None

    async def create(self, resource: Resource, spec: Spec) -> Creation:
        api = self._api
        settings = self._settings
        namespace = resource.metadata.namespace
        ticket = self._tickets.of(resource)
        job_set = settings.jobset == "always" or (settings.jobset == "auto" and bool(await api.get(names.JOB_SET.root)))
        observer = await unless(403, api.get(names.SERVICE_ACCOUNT.path(namespace, names.OBSERVER)))
        try:
            await self._give_access(resource)
            parent = {"traceparent": resource.metadata.annotations.get(names.TRACE_ANNOTATION, "")}
            with span(SCHEDULER, "create pods", parent, namespace=namespace, benchmark=resource.metadata.name):
                if tracing := passed_on_settings():
                    tracing["TRACEPARENT"] = ticket.traceparent = trace_headers()["traceparent"]
                    self._tickets.save(resource.metadata.uid)
                renderer = Renderer(resource, spec, settings, tracing, has_observer=bool(observer))
                for kind, child in renderer.children(ticket.token, job_set):
                    await unless(409, api.create(kind, namespace, child))
        except ApiError as error:
            if error.status not in (400, 403, 404, 413, 422):
                raise
            return Creation(job_set, error.cause, final=error.status not in (403, 404))
        return Creation(job_set)
