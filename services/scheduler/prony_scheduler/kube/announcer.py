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
from prony_common.announcing import OMITTED, Announcement, announcement, last_event, sweep_finished
from prony_common.bus import BusError
from prony_common.bus.publisher import Publisher
from prony_common.files import write_atomically
from prony_common.outcomes import EXIT_CODES, ended_as, outcome_of_exit
from prony_common.service import wait_for_event
from prony_common.subjects import EVENT_STREAM, EVENTS, ROOT
from prony_kube.controller import Report
from prony_kube.names import Json
from prony_kube.resources import Resource, Status
from prony_kube.store import Manifest, Store, StoredRun
from prony_scheduler.kube.settings import Settings
from prony_scheduler.kube.stored import outcome_of_benchmark, outcome_of_run, short_summary

RETRY_S = 1
REPEAT_WINDOW_S = 3600
MAX_SUMMARY_FILE_BYTES = 8 << 20
MAX_LABELS = 100


def started(resource: Resource, report: Report) -> events.AnyEvent:
    kind = events.SweepStarted if resource.is_sweep else events.RunStarted
    return kind(resource.run, resource.metadata.namespace, report.models, report.urls)


def _summary(run: StoredRun, folder: Path) -> Json:
    """The file is a tenant's, so the parts that an event relies on come from the manifest, where they were checked."""
    short = short_summary(run)
    checked = {key: short[key] for key in ("verdict", "verdict_reasons", "ledger")}
    with suppress(OSError, msgspec.DecodeError), (folder / run.summary_path).open("rb") as file:
        return msgspec.json.decode(file.read(MAX_SUMMARY_FILE_BYTES), type=Json) | checked
    return short | {OMITTED: ["all but the main metrics"]}


def finished(resource: Resource, status: Status, stored: Manifest | None, store: Store) -> Iterator[events.AnyEvent]:
    namespace = resource.metadata.namespace
    runs = stored.runs if stored else []
    summaries = (_summary(run, store.files(stored)) for run in runs if stored)
    # A status has no outcome if the cluster's CRDs are older than the operator, or the resource was deleted.
    ending = outcome_of_exit(
        EXIT_CODES["interrupted"] if status.exit_code is None else status.exit_code, status.error or ""
    )
    measured = outcome_of_benchmark(stored) if stored else None
    outcome = status.outcome or (measured if measured and ending.is_whole else ended_as(measured, ending))
    comparison = stored.comparison if stored else None
    if resource.is_sweep:
        for run, summary in zip(runs, summaries, strict=True):
            yield replace(last_event(run.run, namespace, summary, outcome_of_run(run)), sweep=resource.run)
        last = sweep_finished(resource.run, namespace, status.phase or "", [run.run for run in runs], outcome)
        yield replace(last, comparison=comparison)
    else:
        if stored and (findings := stored.report.findings):
            yield events.RunExplained(resource.run, namespace, findings[0], findings)
        event = last_event(resource.run, namespace, next(summaries, None), outcome)
        yield replace(event, comparison=comparison) if isinstance(event, events.RunCompleted) else event


def _from(resource: Resource, event: events.AnyEvent) -> Announcement:
    labels = dict(sorted(resource.metadata.labels.items())[:MAX_LABELS])
    return announcement(replace(event, job=resource.metadata.name, labels=labels))


class Announcer:
    def __init__(self, url: str, outbox: Path, settings: Settings) -> None:
        self._publisher = Publisher(url)
        self._outbox = outbox
        self._settings = settings
        self._waiting = asyncio.Event()

    @property
    def connected(self) -> bool:
        return self._publisher.client.is_connected

    @property
    def is_refused(self) -> bool:
        return self._publisher.is_refused

    def waiting(self) -> list[Path]:
        return sorted(self._outbox.glob("[0-9]*"))

    async def keep(self, resource: Resource, event: events.AnyEvent) -> None:
        """Raises BusError if neither the volume nor the bus takes it."""
        message = _from(resource, event)
        try:
            self._outbox.mkdir(exist_ok=True)
            write_atomically(self._outbox / f"{time_ns()}-{event.run}", msgspec.msgpack.encode(message))
        except OSError:
            await self._publisher.send(*message)
        self._waiting.set()

    async def tell(self, resource: Resource, progress: events.RunProgress) -> None:
        """At most once."""
        phase = progress.phase[:64].encode("unicode_escape").decode()
        own = replace(progress, run=resource.run, namespace=resource.metadata.namespace, phase=phase)
        await self._publisher.tell(*_from(resource, own))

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
        filters: dict[str, str | None] = dict.fromkeys(settings.durable_consumers)
        filters |= {f"namespace-{name}": f"{ROOT}.events.{name}.>" for name in settings.subscriber_namespaces}
        for name, subject in filters.items():
            try:
                await stream.consumer_info(EVENT_STREAM, name)
            except NotFoundError:
                policy = api.AckPolicy.EXPLICIT
                await stream.add_consumer(EVENT_STREAM, durable_name=name, ack_policy=policy, filter_subject=subject)

    async def _send(self, path: Path) -> None:
        try:
            subject, data, headers = msgspec.msgpack.decode(path.read_bytes(), type=Announcement)
            await self._publisher.send(subject, data, headers)
        except msgspec.DecodeError as error:
            structlog.get_logger().error("an event cannot be sent", event_file=path.name, error=str(error))
        path.unlink()

    async def connect(self) -> None:
        """Stays connected. A standby does so too, so that it can say how the bus is."""
        await self._publisher.connect()
        await asyncio.Future()

    async def run(self) -> None:
        provided = False
        while True:
            try:
                if not self.connected:
                    raise BusError("The bus is away.")
                if not provided:
                    await self._provide()
                provided = True
                for path in self.waiting():
                    await self._send(path)
                await wait_for_event(self._waiting, 3600)
            except (TimeoutError, OSError, errors.Error, BusError) as error:
                provided = False  # the bus may have come back empty
                if not isinstance(error, BusError):  # the publisher has logged the cause of those
                    await self._publisher.complain(error)
                await asyncio.sleep(RETRY_S)
