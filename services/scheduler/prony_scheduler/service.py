"""A run's life: post it, await its verified results, and only then remove its log."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

import msgspec

from prony_common import subjects
from prony_common.bus import Message
from prony_common.errors import PronyError
from prony_common.messages import Finished, RunRegistration, Stop, Submit
from prony_common.observe import span, trace_headers
from prony_common.runlog import RunLog
from prony_common.service import (
    DIAGNOSIS,
    RECORDS_MANAGER,
    RESULTS_SIDECAR,
    SCHEDULER,
    TELEMETRY,
    TIMING_MANAGER,
    WORKER_GROUP_MANAGER,
    Background,
    Job,
    Service,
    race,
)

RUN_SERVICES = [TIMING_MANAGER, WORKER_GROUP_MANAGER, RECORDS_MANAGER, RESULTS_SIDECAR, TELEMETRY, DIAGNOSIS]
REMEMBERED_OUTCOMES = 100

Launcher = Callable[[RunLog], Job]
"""Keeps a run's processes alive. It returns only by raising, when the run cannot go on."""


async def no_launcher(_: RunLog) -> None:
    await asyncio.Future()


class Scheduler:
    def __init__(
        self,
        service: Service,
        launcher: Launcher = no_launcher,
        open_to: list[str] = RUN_SERVICES,
        owner: str | None = None,
    ) -> None:
        """`open_to` names the services that the launcher does not start, and that join from elsewhere."""
        self._service = service
        self._launcher = launcher
        self._open_to = open_to
        self._owner = owner
        self._finished = service.counter("runs", "Runs that have ended", "verdict")
        self._jobs = Background()
        self._outcomes: dict[str, Finished] = {}

    async def serve(self, submissions: subjects.Subjects) -> None:
        async with self._service.handling(submissions.submit, Submit, self._submit):
            await self._jobs.watch()

    async def _submit(self, submit: Submit, message: Message) -> Finished | None:
        log = RunLog(self._service.bus, submit.plan)
        run = submit.plan.run
        if run not in self._service.runs and run not in self._outcomes:
            self._service.runs.add(run)
            self._jobs.start(self._manage(log, submit, message))
        elif submit.interrupt and run not in self._outcomes:
            self._jobs.start(self._interrupt(log))
        return self._outcomes.get(run)

    async def _interrupt(self, log: RunLog) -> None:
        try:
            await log.append(Stop("The run was interrupted.", interrupted=True))
        except PronyError as error:
            self._service.log.warning("cannot interrupt", run=log.plan.run, error=error.cause)

    async def _manage(self, log: RunLog, submit: Submit, message: Message) -> None:
        run = log.plan.run
        with span(SCHEDULER, SCHEDULER, message.headers, run=run):
            try:
                if not await log.bus.get(run):
                    if submit.again:
                        raise PronyError(f"The run {run} is no longer on the bus.", "Look for it in --results-dir.")
                    await self._post(log)
                outcome = await race(self._await_outcome(log), self._launch(log))
                if outcome.summary:
                    await log.remove()
            except PronyError as error:
                outcome = Finished(error=error.cause, fix=error.fix)
            verdict = outcome.summary["verdict"] if outcome.summary else "error"
            self._service.log.info("run ended", run=run, verdict=verdict, error=outcome.error)
            self._finished.labels(verdict).inc()
            self._outcomes = dict([*self._outcomes.items(), (run, outcome)][-REMEMBERED_OUTCOMES:])
            self._service.runs.discard(run)
            await log.bus.publish(log.subjects.outcome, msgspec.json.encode(outcome), trace_headers())

    async def _post(self, log: RunLog) -> None:
        await log.bus.create_log(log.subjects.log_name, log.subjects.log)
        await log.bus.put(
            log.plan.run, msgspec.json.encode(RunRegistration(log.plan, self._open_to, trace_headers(), self._owner))
        )
        await log.bus.publish(subjects.POSTED, b"", trace_headers())

    async def _launch(self, log: RunLog) -> Finished:
        await self._launcher(log)
        return await asyncio.Future()

    async def _await_outcome(self, log: RunLog) -> Finished:
        async with aclosing(log.follow(log.subjects.results)) as entries:
            return await anext(entry async for entry in entries if isinstance(entry, Finished))
