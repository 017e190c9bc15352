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
    SweepFinished,
)
from prony_common.observe import trace_headers
from prony_common.outcomes import Outcome, outline
from prony_common.subjects import Subjects

MAX_SUMMARY_BYTES = 600_000  # a NATS message holds 1 MiB by default
MAX_RUN_OUTCOME_BYTES = 100_000  # it travels beside the summary
MAX_LISTED_RUNS = 10_000
OMITTED = "omitted"


class Announcement(NamedTuple):
    subject: str
    data: bytes
    headers: Headers


def announcement(data: AnyEvent) -> Announcement:
    name = EVENT_NAMES[type(data)]
    suffix = ""
    if isinstance(data, RunProgress):
        suffix = f"-{data.phase}-{data.elapsed_seconds:.3f}"
    elif isinstance(data, RunDiagnosed):
        suffix = f"-{data.finding.id}"
    event = CloudEvent(
        id=f"{data.run}-{name}{suffix}",
        source=f"/prony/{data.namespace}",
        type=EVENT_TYPE_PREFIX + name,
        subject=data.run,
        time=datetime.now(UTC).isoformat(),
        data=data,
    )
    headers = {"Content-Type": "application/cloudevents+json", "Nats-Msg-Id": event.id, **trace_headers()}
    return Announcement(Subjects(data.namespace, data.run).event(name), msgspec.json.encode(event), headers)


def within_a_message(summary: dict[str, Any]) -> dict[str, Any]:
    """A summary grows with the turns, phases and errors of its run, and a message must not."""
    sizes = {key: len(key) + len(msgspec.json.encode(value)) + 4 for key, value in summary.items()}
    size = sum(sizes.values())
    omitted = set()
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if size <= MAX_SUMMARY_BYTES:
            break
        omitted.add(key)
        size -= sizes[key]
    if not omitted:
        return summary
    kept = {key: value for key, value in summary.items() if key not in omitted}
    return kept | {OMITTED: [key[:100] for key in sorted(omitted)[:100]]}


def _within(outcome: Outcome, limit: int) -> Outcome:
    return outcome if len(msgspec.json.encode(outcome)) <= limit else outline(outcome)


def last_event(run: str, namespace: str, summary: dict[str, Any] | None, outcome: Outcome) -> RunCompleted | RunFailed:
    outcome = _within(outcome, MAX_RUN_OUTCOME_BYTES)
    if summary is None or not outcome.is_whole:
        return RunFailed(run, namespace, outcome.reason, summary and within_a_message(summary), outcome)
    ledger = msgspec.convert(summary["ledger"], Ledger)
    return RunCompleted(run, namespace, summary["verdict"], ledger, within_a_message(summary), outcome)


def sweep_phase(outcome: Outcome, has_whole_run: bool) -> str:
    """The status in the words of a BenchmarkSweep."""
    if outcome.is_whole:
        return "Succeeded"
    if outcome.status == "interrupted":
        return "Cancelled"
    return "PartiallyFailed" if has_whole_run else "Failed"


def sweep_finished(sweep: str, namespace: str, phase: str, runs: list[str], outcome: Outcome) -> SweepFinished:
    short = outline(outcome)
    answer = short.answer.text if short.is_whole else short.reason
    return SweepFinished(sweep, namespace, phase, answer, runs[:MAX_LISTED_RUNS], _within(outcome, MAX_SUMMARY_BYTES))
