"""The results-sidecar on the bus."""

from contextlib import aclosing, suppress
from pathlib import Path

import msgspec

from prony_common.announcing import announcement, last_event
from prony_common.bus import Message, NoAnswer
from prony_common.events import EVENT_NAMES, AnyEvent, RunExplained, RunProgress, RunStarted
from prony_common.findings import Finding
from prony_common.messages import Abandoned, Finished, Written
from prony_common.observe import trace_headers
from prony_common.runlog import RunLog
from prony_common.service import Service
from prony_results.store import verify

EXPLAIN_LIMIT_S = 10


async def serve(service: Service, results: Path, *, owner: str | None = None) -> None:
    published = service.counter("events", "Events published", "type")

    async def keep(log: RunLog) -> None:
        plan = log.plan

        async def publish(data: AnyEvent, _: Message | None = None) -> None:
            await service.bus.publish(*announcement(data))
            published.labels(EVENT_NAMES[type(data)]).inc()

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
                    outcome = Finished(error=entry.error, fix=entry.fix)
                    break
        if outcome.summary and not outcome.summary["was_cancelled"]:
            with suppress(NoAnswer):
                answer = await service.bus.request(log.subjects.explain, b"null", EXPLAIN_LIMIT_S, trace_headers())
                outcome.findings = msgspec.json.decode(answer, type=list[Finding] | None)
        if outcome.findings:
            await publish(RunExplained(plan.run, plan.namespace, outcome.findings[0], outcome.findings))
        await publish(last_event(plan.run, plan.namespace, outcome.summary, outcome.error or ""))
        await log.append(outcome)

    await service.serve_runs(keep, owner=owner)
