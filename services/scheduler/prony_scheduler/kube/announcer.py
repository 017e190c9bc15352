"""Events for the platform's subscribers. They wait on the results volume until JetStream has them."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from time import time_ns

import msgspec
import structlog
from msgspec.structs import replace
from nats import errors
from nats.js import api
from nats.js.errors import NotFoundError

from prony_common import events
from prony_common.announcing import Announcement, announcement, last_event
from prony_common.bus import BusError
from prony_common.bus.publisher import Publisher
from prony_common.files import write_atomically
from prony_common.service import wait_for_event
from prony_common.subjects import EVENT_STREAM, EVENTS
from prony_kube.controller import Report
from prony_kube.names import Json
from prony_kube.resources import Resource, Status
from prony_kube.store import Manifest, Store, StoredRun
from prony_scheduler.kube.settings import Settings

RETRY_S = 1
REPEAT_WINDOW_S = 3600
MAX_SUMMARY_BYTES = 700_000  # a NATS message holds 1 MiB by default


def started(resource: Resource, report: Report) -> events.AnyEvent:
    kind = events.SweepStarted if resource.is_sweep else events.RunStarted
    return kind(resource.run, resource.metadata.namespace, report.models, report.urls)


def _summary(run: StoredRun, folder: Path) -> Json:
    """One that is too large for a message is cut down to its main figures."""
    outline = {
        "verdict": run.verdict,
        "verdict_reasons": run.verdict_reasons,
        "ledger": msgspec.to_builtins(run.ledger),
    }
    with suppress(OSError, msgspec.DecodeError), (folder / run.summary_path).open("rb") as file:
        if len(data := file.read(4 * MAX_SUMMARY_BYTES)) < 4 * MAX_SUMMARY_BYTES:
            whole = msgspec.json.decode(data, type=Json)
            if len(msgspec.json.encode(whole)) <= MAX_SUMMARY_BYTES:
                return whole | outline
    return {"benchmark_id": run.run, **outline, **run.figures}


def finished(resource: Resource, status: Status, stored: Manifest | None, store: Store) -> Iterator[events.AnyEvent]:
    namespace = resource.metadata.namespace
    runs = stored.runs if stored else []
    summaries = (_summary(run, store.files(stored)) for run in runs if stored)
    if resource.is_sweep:
        yield from (last_event(run.run, namespace, summary) for run, summary in zip(runs, summaries, strict=True))
        answer = status.error or status.answer or ""
        yield events.SweepFinished(resource.run, namespace, status.phase or "", answer, [run.run for run in runs])
    else:
        if stored and (findings := stored.report.findings):
            yield events.RunExplained(resource.run, namespace, findings[0], findings)
        yield last_event(resource.run, namespace, next(summaries, None), status.error or "")


class Announcer:
    def __init__(self, url: str, outbox: Path, settings: Settings) -> None:
        self._publisher = Publisher(url)
        self._outbox = outbox
        self._settings = settings
        self._waiting = asyncio.Event()

    @property
    def connected(self) -> bool:
        return self._publisher.client.is_connected

    def keep(self, resource: Resource, event: events.AnyEvent) -> None:
        self._outbox.mkdir(exist_ok=True)
        message = announcement(replace(event, job=resource.metadata.name))
        write_atomically(self._outbox / f"{time_ns()}-{event.run}", msgspec.msgpack.encode(message))
        self._waiting.set()

    async def tell(self, resource: Resource, progress: events.RunProgress) -> None:
        """At most once."""
        own = replace(progress, run=resource.run, namespace=resource.metadata.namespace, job=resource.metadata.name)
        await self._publisher.tell(*announcement(replace(own, phase=own.phase[:64].encode("unicode_escape").decode())))

    async def _provide(self) -> None:
        stream = self._publisher.client.jetstream()
        settings = self._settings
        seconds = settings.event_days * 86400
        config = api.StreamConfig(
            name=EVENT_STREAM,
            subjects=[EVENTS],
            max_age=seconds,
            max_bytes=settings.event_bytes,
            duplicate_window=min(seconds, REPEAT_WINDOW_S),
        )
        try:
            await stream.stream_info(EVENT_STREAM)
            await stream.update_stream(config)
        except NotFoundError:
            await stream.add_stream(config)
        for name in settings.durable_consumers:
            try:
                await stream.consumer_info(EVENT_STREAM, name)
            except NotFoundError:
                await stream.add_consumer(EVENT_STREAM, durable_name=name, ack_policy=api.AckPolicy.EXPLICIT)

    async def _send(self, path: Path) -> None:
        try:
            subject, data, headers = msgspec.msgpack.decode(path.read_bytes(), type=Announcement)
            await self._publisher.send(subject, data, headers)
        except msgspec.DecodeError as error:
            structlog.get_logger().error("an event cannot be sent", event_file=path.name, error=str(error))
        path.unlink()

    async def run(self) -> None:
        await self._publisher.connect()
        provided = False
        while True:
            try:
                if not provided:
                    await self._provide()
                provided = True
                for path in sorted(self._outbox.glob("[0-9]*")):
                    await self._send(path)
                await wait_for_event(self._waiting, 3600)
            except (TimeoutError, OSError, errors.Error, BusError) as error:
                provided = False  # the bus may have come back empty
                await self._publisher.complain(error)
                await asyncio.sleep(RETRY_S)
