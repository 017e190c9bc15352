"""A local copy of some objects that follows the API server, and a queue that reconciles what changed."""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from typing import Generic, NoReturn, TypeVar

import msgspec
import structlog

from prony_kube.api import Api, ApiError, without_bookkeeping
from prony_kube.names import Json, Kind

Key = TypeVar("Key", bound=Hashable)

WATCH_S = 600
OUTAGE_TRIES = 25
FIRST_RETRY_S = 0.2
LONGEST_RETRY_S = 120
LONGEST_REWATCH_S = 10


def back_off(failures: int, longest_s: float = LONGEST_RETRY_S) -> float:
    return min(longest_s, FIRST_RETRY_S * 2.0 ** min(failures, 20)) * random.uniform(0.8, 1)


async def changes(
    api: Api, kind: Kind, namespace: str | None, version: str, **selectors: str
) -> AsyncIterator[tuple[str, Json]]:
    """One watch, to its end. A version that is too old raises 410."""
    seconds = round(WATCH_S * random.uniform(1, 2))
    query = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version, "timeoutSeconds": seconds}
    # Bookmarks come every minute, so a longer silence is a dead connection.
    async with api.open("GET", kind.path(namespace), query | selectors, read_timeout_s=150) as response:
        async for line in response.content:
            if not line.endswith(b"\n"):
                return
            event = msgspec.json.decode(line, type=Json)
            if event["type"] == "ERROR":
                raise ApiError(event["object"].get("code", 500), event["object"].get("message", ""))
            yield event["type"], without_bookkeeping(event["object"])


class Mirror:
    """Calls `changed(item, present)` for each object that is added, modified or deleted."""

    def __init__(
        self, api: Api, kind: Kind, namespace: str | None, changed: Callable[[Json, bool], None], **selectors: str
    ) -> None:
        self._api = api
        self._kind = kind
        self._namespace = namespace
        self._changed = changed
        self._selectors = selectors
        self._known: dict[str, Json] = {}
        self.synced = asyncio.Event()

    def _record(self, item: Json, present: bool) -> None:
        if present:
            self._known[item["metadata"]["uid"]] = item
        else:
            self._known.pop(item["metadata"]["uid"], None)
        self._changed(item, present)

    async def _list(self) -> str:
        gone = dict(self._known)
        version = ""
        async for page in self._api.pages(self._kind, self._namespace, **self._selectors):
            version = page["metadata"]["resourceVersion"]
            for item in page["items"]:
                gone.pop(item["metadata"]["uid"], None)
                self._record(item, True)
        for item in gone.values():
            self._record(item, False)
        self.synced.set()
        return version

    async def run(self, retry_forever: bool = True) -> NoReturn:
        """Without `retry_forever`, a refusal raises at once, and an outage raises after a few minutes."""
        version = ""
        failures = 0
        while True:
            try:
                version = version or await self._list()
                async for event_type, item in changes(
                    self._api, self._kind, self._namespace, version, **self._selectors
                ):
                    version = item["metadata"]["resourceVersion"]
                    failures = 0
                    if event_type != "BOOKMARK":
                        self._record(item, event_type != "DELETED")
            except ApiError as error:
                if not retry_forever and (error.status in (401, 403, 404) or failures > OUTAGE_TRIES):
                    raise
                if error.status in (410, 504):
                    version = ""
                if error.status != 410:
                    structlog.get_logger().warning("cannot watch", kind=self._kind.name, error=error.cause)
            await asyncio.sleep(back_off(failures, LONGEST_REWATCH_S))
            failures += 1


class WorkQueue(Generic[Key]):
    """One task at a time works on a key. Different keys run concurrently, so that one cannot stall the rest."""

    def __init__(self, work: Callable[[Key], Awaitable[float | None]], at_once: int) -> None:
        """`work` returns the seconds until it should run again, or None. If it raises, it is retried with back-off."""
        self._work = work
        self._at_once = at_once
        self._ready: asyncio.Queue[Key] = asyncio.Queue()
        self._pending = set[Key]()
        self._running = set[Key]()
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: dict[Key, int] = {}

    def add(self, key: Key) -> None:
        if key not in self._pending:
            self._pending.add(key)
            if key not in self._running:
                self._ready.put_nowait(key)

    async def _process(self, key: Key) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        try:
            delay_s = await self._work(key)
            self._failures.pop(key, None)
        except Exception:  # `work` logs its own errors
            self._failures[key] = self._failures.get(key, -1) + 1
            delay_s = back_off(self._failures[key])
        if delay_s is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(delay_s, self.add, key)

    async def _serve(self) -> NoReturn:
        while True:
            key = await self._ready.get()
            self._pending.discard(key)
            self._running.add(key)
            await self._process(key)
            self._running.discard(key)
            if key in self._pending:
                self._ready.put_nowait(key)

    async def run(self) -> None:
        await asyncio.gather(*(self._serve() for _ in range(self._at_once)))
