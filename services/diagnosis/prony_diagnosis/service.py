"""The diagnosis service on the bus: it explains a run once its files are written."""

import asyncio
from pathlib import Path

from prony_analysis.explanation import Explanation
from prony_analysis.runs import load_run
from prony_common.bus import Message
from prony_common.errors import PronyError
from prony_common.files import file_names
from prony_common.runlog import RunLog
from prony_common.service import Service


def _explained(summary: Path) -> Explanation:
    from prony_diagnosis.explain import explain  # not before the load, which would wait for it

    return explain(load_run(summary))


async def serve(service: Service, results: Path, *, owner: str | None = None) -> None:
    found = service.counter("findings", "Findings about runs", "id")

    async def attend(log: RunLog) -> None:
        summary = results / log.plan.folder / file_names(log.plan.export.prefix).summary

        async def answer(_: None, __: Message) -> Explanation:
            try:
                explanation = await asyncio.to_thread(_explained, summary)
            except PronyError as error:
                raise PronyError(error.cause, "Give this service the records-manager's --results-dir.") from None
            for finding in explanation.findings:
                found.labels(finding.id).inc()
            return explanation

        async with service.handling(log.subjects.explain, type(None), answer):
            await log.finished()

    await service.serve_runs(attend, owner=owner)
