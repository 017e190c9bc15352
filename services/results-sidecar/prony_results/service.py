"""The results-sidecar on the bus."""

from contextlib import aclosing, suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from prony_common.bus import Message, NoAnswer
from prony_common.events import (
    EVENT_NAMES,
    EVENT_TYPE_PREFIX,
    CloudEvent,
    Finding,
    Ledger,
    RunCompleted,
    RunExplained,
    RunFailed,
    RunProgress,
    RunStarted,
)
from prony_common.messages import Abandoned, Outcome, Written
from prony_common.observe import trace_headers
from prony_common.plan import Plan
from prony_common.runlog import RunLog
from prony_common.service import Service
from prony_results.store import verify

EXPLAIN_LIMIT_S = 10


def last_event(plan: Plan, outcome: Outcome) -> RunCompleted | RunFailed:
    summary = outcome.summary
    if summary is None:
        return RunFailed(plan.run, plan.namespace, outcome.error or "", None)
    ledger = Ledger(**summary["ledger"])
    if summary["verdict"] == "incomplete":
        return RunFailed(plan.run, plan.namespace, " ".join(summary["verdict_reasons"]), summary)
    if not ledger.succeeded:
        return RunFailed(plan.run, plan.namespace, "No request succeeded.", summary)
    return RunCompleted(plan.run, plan.namespace, summary["verdict"], ledger, summary)


async def serve(service: Service, results: Path, *, owner: str | None = None) -> None:
    published = service.counter("events", "Events published", "type")

    async def keep(log: RunLog) -> None:
        plan = log.plan

        async def publish(
            data: RunStarted | RunProgress | RunExplained | RunCompleted | RunFailed, _: Message | None = None
        ) -> None:
            name = EVENT_NAMES[type(data)]
            moment = f"-{data.phase}-{data.elapsed_seconds:.3f}" if isinstance(data, RunProgress) else ""
            event = CloudEvent(
                id=f"{plan.run}-{name}{moment}",
                source=f"/prony/{plan.namespace}",
                type=EVENT_TYPE_PREFIX + name,
                subject=plan.run,
                time=datetime.now(UTC).isoformat(),
                data=data,
            )
            headers = {"Content-Type": "application/cloudevents+json", "Nats-Msg-Id": event.id, **trace_headers()}
            await service.bus.publish(log.subjects.event(name), msgspec.json.encode(event), headers)
            published.labels(name).inc()

        await publish(RunStarted(plan.run, plan.namespace, plan.endpoint.models, plan.endpoint.urls))
        async with (
            service.handling(log.subjects.progress, RunProgress, publish),
            aclosing(log.follow(log.subjects.results)) as entries,
        ):
            async for entry in entries:
                if isinstance(entry, Written):
                    outcome = verify(entry, results / plan.folder)
                    break
                if isinstance(entry, Abandoned):
                    outcome = Outcome(error=entry.error, fix=entry.fix)
                    break
        if outcome.summary and not outcome.summary["was_cancelled"]:
            with suppress(NoAnswer):
                answer = await service.bus.request(log.subjects.explain, b"null", EXPLAIN_LIMIT_S, trace_headers())
                outcome.findings = msgspec.json.decode(answer, type=list[Finding] | None)
        if outcome.findings:
            await publish(RunExplained(plan.run, plan.namespace, outcome.findings[0], outcome.findings))
        await publish(last_event(plan, outcome))
        await log.append(outcome)

    await service.serve_runs(keep, owner=owner)
