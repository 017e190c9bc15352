"""A run on the bus: register it, await its verified results, and only then remove its log."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import msgspec

from prony_common import subjects
from prony_common.announcing import OMITTED
from prony_common.bus import Bus, Message
from prony_common.errors import PronyError
from prony_common.messages import Finished, RunRegistration, Stop, Submit
from prony_common.observe import span, trace_headers
from prony_common.plan import Plan
from prony_common.runlog import RunLog, registered_runs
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
REMEMBERED_RUNS = 100
ADOPTION_S = 10

Watchdog = Callable[[RunLog], Job]
"""Runs beside a run. It raises when the run cannot go on."""


async def shared_runs(bus: Bus) -> list[Plan]:
    """Those that the long-lived services have been given, and have not finished."""
    return [plan for plan in await registered_runs(bus) if plan.namespace == subjects.SHARED_NAMESPACE]


class Scheduler:
    def __init__(
        self,
        service: Service,
        watchdog: Watchdog | None = None,
        open_to: list[str] = RUN_SERVICES,
        owner: str | None = None,
    ) -> None:
        """`open_to` names the services that the `owner` does not start, and that join from elsewhere."""
        self._service = service
        self._watchdog = watchdog
        self._open_to = open_to
        self._owner = owner
        self._ended = service.counter("runs", "Runs that have ended", "verdict")
        self._jobs = Background()
        self._finished: dict[str, tuple[RunLog, Finished]] = {}

    async def serve(self, runs: subjects.Subjects) -> NoReturn:
        async with self._service.handling(runs.submit, Submit, self._submit):
            await self._jobs.watch()

    async def adopt_runs(self) -> NoReturn:
        """Takes up the runs whose caller is gone, so that their logs are removed when they end."""
        bus = self._service.bus
        while True:
            with suppress(PronyError, msgspec.DecodeError):
                for plan in await shared_runs(bus):
                    await self._submit(Submit(plan, again=True), Message("", b"", {}))
            await asyncio.sleep(ADOPTION_S)

    async def _submit(self, submit: Submit, message: Message) -> Finished | None:
        log = RunLog(self._service.bus, submit.plan)
        run = submit.plan.run
        if run in self._finished:
            return self._finished[run][1]
        if run not in self._service.runs:
            self._service.runs.add(run)
            self._jobs.start(self._manage(log, submit, message))
        elif submit.interrupt:
            self._jobs.start(self._interrupt(log))
        return None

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
                    await self._register(log)
                finished = await race(log.finished(), self._watch(log))
                if finished.summary:
                    await log.remove()
            except PronyError as error:
                if not log.bus.connected:  # it is taken up again when the bus is back
                    self._service.runs.discard(run)
                    return
                finished = Finished(error=error.cause, fix=error.fix)
            verdict = finished.summary["verdict"] if finished.summary else "error"
            self._service.log.info("run ended", run=run, verdict=verdict, error=finished.error)
            self._ended.labels(verdict).inc()
            self._finished[run] = log, finished
            self._service.runs.discard(run)
            await log.bus.publish(log.subjects.outcome, b"", trace_headers())
            await self._forget_oldest()

    async def _forget_oldest(self) -> None:
        if len(self._finished) > REMEMBERED_RUNS:
            log, finished = self._finished.pop(next(iter(self._finished)))
            if finished.summary and OMITTED in finished.summary:
                with suppress(PronyError):  # its caller has usually deleted it
                    await log.bus.delete_blob(log.subjects.summary_blob)

    async def _register(self, log: RunLog) -> None:
        await log.bus.create_log(log.subjects.log_name, log.subjects.log)
        await log.bus.put(
            log.plan.run, msgspec.json.encode(RunRegistration(log.plan, self._open_to, trace_headers(), self._owner))
        )
        await log.bus.publish(subjects.POSTED, b"", trace_headers())

    async def _watch(self, log: RunLog) -> Finished:
        if self._watchdog:
            await self._watchdog(log)
        return await asyncio.Future()
