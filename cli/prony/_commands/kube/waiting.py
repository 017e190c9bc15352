"""Watches a benchmark's status, and says what it waits for."""

import asyncio
from collections.abc import Callable

import msgspec

from prony._commands.kube.connection import BenchmarkNotFound
from prony._output.notes import note
from prony_common.errors import PronyError
from prony_common.service import race
from prony_kube.api import Api
from prony_kube.names import Json, Kind
from prony_kube.objects import dig
from prony_kube.resources import Resource, Status
from prony_kube.watch import Mirror

OPERATOR_WARNING_S = 15
OPERATOR_LIMIT_S = 180


def _status_messages(status: Status) -> list[str]:
    if status.finished:
        return []
    messages = []
    if status.phase == "Running" and status.workers:
        messages.append(f"Running: {status.workers.total} worker(s) in {status.workers.total_pods} pod(s).")
    elif status.phase:
        messages.append(f"{status.phase}.")
    messages += [each.message for each in status.conditions if each.status == "False" and each.message]
    # The startup issue's finding is already in a condition.
    blocker = status.startup_issue.finding if status.startup_issue else None
    return messages + [f"Warning: {each.evidence} {each.fix}" for each in status.findings if each.id != blocker]


def narrator() -> Callable[[Resource], None]:
    """Returns a function that prints each new phase, and each thing that blocks the benchmark, once."""
    printed: set[str] = set()

    def narrate(resource: Resource) -> None:
        for text in _status_messages(resource.status):
            if text not in printed:
                printed.add(text)
                note(text)

    return narrate


async def follow_object(api: Api, kind: Kind, item: Json, is_done: Callable[[Json], bool]) -> Json:
    """Watches a resource until `is_done`. It fails if no controller sets its status.phase in time."""
    metadata = item["metadata"]
    updates = asyncio.Queue[Json | None]()
    latest = item

    def changed(now: Json, present: bool) -> None:
        if now["metadata"]["uid"] == metadata["uid"]:
            updates.put_nowait(now if present else None)

    mirror = Mirror(api, kind, metadata["namespace"], changed, fieldSelector=f"metadata.name={metadata['name']}")

    async def read() -> Json:
        nonlocal latest
        await mirror.synced.wait()
        now = None if updates.empty() else await updates.get()
        while now:
            latest = now
            if is_done(now):
                return now
            now = await updates.get()
        raise BenchmarkNotFound(f"{metadata['name']} was deleted.")

    async def require_an_operator() -> Json:
        fix = "Check that the chart's Deployment runs, and watches this namespace."
        await asyncio.sleep(OPERATOR_WARNING_S)
        if not dig(latest, "status.phase"):
            note(f"No operator has picked it up yet. {fix}")
        await asyncio.sleep(OPERATOR_LIMIT_S - OPERATOR_WARNING_S)
        if not dig(latest, "status.phase"):
            raise PronyError(f"No operator has picked up {metadata['name']} in {OPERATOR_LIMIT_S} s.", fix)
        return await asyncio.Future()

    return await race(read(), require_an_operator(), mirror.run(retry_forever=False))


async def until(api: Api, resource: Resource, is_done: Callable[[Resource], bool]) -> Resource:
    item = msgspec.to_builtins(resource)
    found = await follow_object(api, resource.api_kind, item, lambda now: is_done(msgspec.convert(now, Resource)))
    return msgspec.convert(found, Resource)
