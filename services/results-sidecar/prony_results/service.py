"""The results-sidecar on the bus."""

from contextlib import aclosing, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from prony_analysis.explanation import Explanation
from prony_analysis.outcomes import outcome_of
from prony_common.announcing import OMITTED, announcement, last_event, within_a_message
from prony_common.bus import Message
from prony_common.errors import PronyError
from prony_common.events import EVENT_NAMES, AnyEvent, RunExplained, RunProgress, RunStarted
from prony_common.messages import Abandoned, Finished, Written
from prony_common.observe import trace_headers
from prony_common.outcomes import EXIT_CODES, outcome_of_exit
from prony_common.refusals import decode_answer
from prony_common.runlog import RunLog
from prony_common.service import Service
from prony_common.subjects import SHARED_NAMESPACE
from prony_results.store import verify

UNEXPLAINED = Explanation([], [], "")
EXPLAIN_LIMIT_S = 10


async def _await_results(log: RunLog, results: Path) -> Finished:
    async with aclosing(log.follow(log.subjects.results)) as entries:
        entry = await anext(entry async for entry in entries if isinstance(entry, Written | Abandoned))
    if isinstance(entry, Abandoned):
        return Finished(error=entry.error, fix=entry.fix)
    return verify(entry, results / log.plan.folder)


async def _explanation(log: RunLog) -> Explanation:
    """The results stand without it."""
    with suppress(PronyError):
        answer = await log.bus.request(log.subjects.explain, b"null", EXPLAIN_LIMIT_S, trace_headers())
        return decode_answer(answer, Explanation)
    return UNEXPLAINED


async def serve(service: Service, results: Path, *, owner: str | None = None) -> None:
    published = service.counter("events", "Events published", "type")

    async def keep(log: RunLog) -> None:
        plan = log.plan

        async def publish(data: AnyEvent, _: Message | None = None) -> None:
            await service.bus.publish(*announcement(replace(data, sweep=plan.sweep)))
            published.labels(EVENT_NAMES[type(data)]).inc()

        await publish(RunStarted(plan.run, plan.namespace, plan.endpoint.models, plan.endpoint.urls))
        async with service.handling(log.subjects.progress, RunProgress, publish):
            finished = await _await_results(log, results)
        summary = finished.summary
        if not summary:
            outcome = outcome_of_exit(EXIT_CODES["failed"], finished.error or "")
        else:
            outcome = outcome_of(summary)
            explanation = UNEXPLAINED if summary["was_cancelled"] else await _explanation(log)
            finished.findings = explanation.findings
            finished.breakdown = explanation.breakdown
            finished.summary = within_a_message(summary)
            if OMITTED in finished.summary and plan.namespace == SHARED_NAMESPACE:
                await service.bus.put_blob(log.subjects.summary_blob, msgspec.json.encode(summary))
        if finished.findings:
            await publish(RunExplained(plan.run, plan.namespace, finished.findings[0], finished.findings))
        await publish(last_event(plan.run, plan.namespace, finished.summary, outcome))
        await log.append(finished)

    await service.serve_runs(keep, owner=owner)
