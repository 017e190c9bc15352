"""From what happened to the message that subscribers get."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from prony_common.bus import Headers
from prony_common.events import (
    EVENT_NAMES,
    EVENT_TYPE_PREFIX,
    AnyEvent,
    CloudEvent,
    Ledger,
    RunCompleted,
    RunDiagnosed,
    RunFailed,
    RunProgress,
)
from prony_common.observe import trace_headers
from prony_common.subjects import Subjects


class Announcement(NamedTuple):
    subject: str
    data: bytes
    headers: Headers


def announcement(data: AnyEvent) -> Announcement:
    name = EVENT_NAMES[type(data)]
    moment = f"-{data.phase}-{data.elapsed_seconds:.3f}" if isinstance(data, RunProgress) else ""
    moment = f"-{data.finding.id}" if isinstance(data, RunDiagnosed) else moment
    event = CloudEvent(
        id=f"{data.run}-{name}{moment}",
        source=f"/prony/{data.namespace}",
        type=EVENT_TYPE_PREFIX + name,
        subject=data.run,
        time=datetime.now(UTC).isoformat(),
        data=data,
    )
    headers = {"Content-Type": "application/cloudevents+json", "Nats-Msg-Id": event.id, **trace_headers()}
    return Announcement(Subjects(data.namespace, data.run).event(name), msgspec.json.encode(event), headers)


def last_event(run: str, namespace: str, summary: dict[str, Any] | None, error: str = "") -> RunCompleted | RunFailed:
    if summary is None or error:
        return RunFailed(run, namespace, error, summary)
    ledger = msgspec.convert(summary["ledger"], Ledger)
    if summary["verdict"] == "incomplete":
        return RunFailed(run, namespace, " ".join(summary["verdict_reasons"]), summary)
    if not ledger.succeeded:
        return RunFailed(run, namespace, "No request succeeded.", summary)
    return RunCompleted(run, namespace, summary["verdict"], ledger, summary)
