"""Watches a benchmark's status, and says what it waits for."""

import asyncio
from collections.abc import Callable

import msgspec

from prony._arguments import note
from prony._commands.kube.connection import Missing
from prony_common.errors import PronyError
from prony_common.service import race
from prony_kube.api import Api
from prony_kube.names import Json, Kind
from prony_kube.objects import dig
from prony_kube.resources import Resource, Status
from prony_kube.watch import Mirror

OPERATOR_WARNING_S = 15
OPERATOR_LIMIT_S = 180


def _news(status: Status) -> list[str]:
    workers = f": {status.workers.total} worker(s) in {status.workers.total_pods} pod(s)" if status.workers else ""
    obstacles = (each for each in status.conditions if each.status == "False" and each.message)
    blocker = status.startup_issue and status.startup_issue.finding
    return (
        []
        if status.finished
        else [
            *([f"{status.phase}{workers * (status.phase == 'Running')}."] if status.phase else []),
            *(each.message for each in obstacles),
            *(f"Warning: {each.evidence} {each.fix}" for each in status.findings if each.id != blocker),
        ]
    )


def narrator() -> Callable[[Resource], None]:
    """Says each phase, and each thing that holds the benchmark up, once."""
    said: set[str] = set()

    def narrate(resource: Resource) -> None:
        for text in _news(resource.status):
            if text not in said:
                said.add(text)
                note(text)

    return narrate


async def follow_object(api: Api, kind: Kind, item: Json, enough: Callable[[Json], bool]) -> Json:
    """Of a resource that has a status.phase once its controller has seen it."""
    metadata = item["metadata"]
    news = asyncio.Queue[Json | None]()
    latest = item

    def changed(now: Json, present: bool) -> None:
        if now["metadata"]["uid"] == metadata["uid"]:
            news.put_nowait(now if present else None)

    mirror = Mirror(api, kind, metadata["namespace"], changed, fieldSelector=f"metadata.name={metadata['name']}")

    async def read() -> Json:
        nonlocal latest
        await mirror.synced.wait()
        now = None if news.empty() else await news.get()
        while now and not enough(latest := now):
            now = await news.get()
        if not now:
            raise Missing(f"{metadata['name']} was deleted.")
        return now

    async def miss_the_operator() -> Json:
        fix = "Is the chart's Deployment running, and does it watch this namespace?"
        await asyncio.sleep(OPERATOR_WARNING_S)
        if not dig(latest, "status.phase"):
            note(f"No operator has taken it up yet. {fix}")
        await asyncio.sleep(OPERATOR_LIMIT_S - OPERATOR_WARNING_S)
        if not dig(latest, "status.phase"):
            raise PronyError(f"No operator has taken up {metadata['name']} in {OPERATOR_LIMIT_S} s.", fix)
        return await asyncio.Future()

    return await race(read(), miss_the_operator(), mirror.run(patient=False))


async def until(api: Api, resource: Resource, enough: Callable[[Resource], bool]) -> Resource:
    item = msgspec.to_builtins(resource)
    found = await follow_object(api, resource.api_kind, item, lambda now: enough(msgspec.convert(now, Resource)))
    return msgspec.convert(found, Resource)
