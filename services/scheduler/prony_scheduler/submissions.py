"""Benchmarks that other services submit over the bus. They run one at a time, in the order of arrival."""

import asyncio
import sys
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from prony_common import subjects
from prony_common.announcing import announcement, last_event, sweep_finished, sweep_phase
from prony_common.bus import Bus, Message
from prony_common.errors import Interrupted, PronyError
from prony_common.messages import Stop
from prony_common.outcomes import EXIT_CODES, Outcome, outcome_of_error, outcome_of_exit
from prony_common.processes import describe_exit
from prony_common.refusals import Refused
from prony_common.runlog import RunLog
from prony_common.service import Service, race, until_connected, wait_for_event
from prony_common.submitting import Accepted, BenchmarkKind, Cancel, Cancelling
from prony_plan.checking import kind_of
from prony_plan.planner import new_id
from prony_plan.submission import Offer, Submission, check_submission
from prony_scheduler.needed_services import await_services, check_services
from prony_scheduler.service import Scheduler, shared_runs

MAX_WAITING = 100
STOP_LIMIT_S = 30
SHUTDOWN_LIMIT_S = 5
RECONNECT_S = 5  # the time that other clients get to join a bus that is back
CANCELLED = outcome_of_exit(EXIT_CODES["interrupted"], "It was cancelled.")
SHUT_DOWN = outcome_of_exit(EXIT_CODES["interrupted"], "The scheduler was shut down before it began.")


@dataclass
class Entry:
    submission: Submission
    kind: BenchmarkKind
    cancelled: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] | None = None


class Submissions:
    def __init__(self, service: Service, bus_url: str, results_dir: str, offer: Offer) -> None:
        self._service = service
        self._bus_url = bus_url
        self._results_dir = results_dir
        self._offer = offer
        self._waiting: deque[Entry] = deque()
        self._running: Entry | None = None
        self._arrived = asyncio.Event()
        self._accepted = service.counter("submissions", "Benchmarks that were submitted and accepted", "kind")
        service.gauge("waiting_submissions", "Submitted benchmarks that wait").set_function(lambda: len(self._waiting))

    async def serve(self, scheduler: Scheduler, announce: Callable[[], Awaitable[None]]) -> None:
        """Until it is cancelled. It then interrupts what runs, for which it still needs the `scheduler`."""
        scheduling = asyncio.create_task(scheduler.serve(subjects.Subjects(subjects.SHARED_NAMESPACE, "*")))

        async def lose_the_scheduler() -> None:
            await asyncio.shield(scheduling)

        try:
            async with (
                self._service.handling(subjects.SUBMIT, dict[str, Any], self._submit),
                self._service.handling(subjects.CANCEL, Cancel, self._cancel),
            ):
                await announce()
                await race(self._run_in_turn(), lose_the_scheduler(), scheduler.adopt_runs())
        finally:
            while self._waiting:
                await self._announce_end(self._waiting.popleft(), SHUT_DOWN)
            if self._running and self._running.task:
                self._running.cancelled.set()
                await asyncio.wait([self._running.task], timeout=SHUTDOWN_LIMIT_S)
            scheduling.cancel()
            await asyncio.gather(scheduling, return_exceptions=True)

    async def _run_in_turn(self) -> None:
        while True:
            while not self._waiting:
                await wait_for_event(self._arrived, 3600)
            if not self._service.bus.connected:
                await self._await_bus()
                continue
            self._running = self._waiting.popleft()
            self._running.task = asyncio.create_task(self._run(self._running))
            await asyncio.shield(self._running.task)
            self._running = None

    async def _await_bus(self) -> None:
        await until_connected(self._service.bus)
        await asyncio.sleep(RECONNECT_S)

    async def _submit(self, config: dict[str, Any], _: Message) -> Accepted:
        if len(self._waiting) >= MAX_WAITING:
            raise Refused("busy", f"{MAX_WAITING} benchmarks are already waiting.", "Submit it again later.")
        submission = Submission(new_id(), config, self._offer, self._bus_url, self._results_dir)
        checked = await asyncio.to_thread(check_submission, submission)
        kind = kind_of(checked.benchmark)
        await check_services(self._service.bus)
        ahead = len(self._waiting) + (1 if self._running else 0)
        self._waiting.append(Entry(submission, kind))
        self._arrived.set()
        self._accepted.labels(kind).inc()
        self._service.log.info("accepted a benchmark", id=submission.id, kind=kind, ahead=ahead)
        return Accepted(submission.id, kind, subjects.SHARED_NAMESPACE, ahead)

    async def _cancel(self, cancel: Cancel, _: Message) -> Cancelling:
        if self._running and self._running.submission.id == cancel.id:
            self._running.cancelled.set()
            return Cancelling(cancel.id, was_running=True)
        if entry := next((each for each in self._waiting if each.submission.id == cancel.id), None):
            self._waiting.remove(entry)
            await self._announce_end(entry, CANCELLED)
            return Cancelling(cancel.id, was_running=False)
        cause = "No benchmark with that id is waiting or running."
        raise Refused("not-found", cause, "It may have ended already. Use the id that the submit request returned.")

    async def _run(self, entry: Entry) -> None:
        """In a process of its own, so that a large input or a crash does not harm the service."""
        try:
            await race(await_services(self._service.bus), _until_cancelled(entry))
        except PronyError as error:
            return await self._announce_end(entry, outcome_of_error(error))
        pipe = asyncio.subprocess.PIPE
        command = [sys.executable, "-P", "-m", "prony_scheduler.submitted"]
        try:
            process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, start_new_session=True)
        except OSError as error:
            reason = f"Its process could not be started: {error.strerror}."
            return await self._announce_end(entry, outcome_of_exit(EXIT_CODES["failed"], reason))
        assert process.stdin and process.stdout
        process.stdin.write(msgspec.json.encode(entry.submission) + b"\n")
        said = await race(process.stdout.read(), _stop_when_cancelled(entry, process))
        status = await process.wait()
        process.stdin.close()
        try:
            unannounced = msgspec.json.decode(said, type=Outcome | None)
        except msgspec.DecodeError:
            reason = f"The process that ran the benchmark {describe_exit(status)}."
            unannounced = CANCELLED if entry.cancelled.is_set() else outcome_of_exit(EXIT_CODES["failed"], reason)
        if unannounced:
            if not self._service.bus.connected:
                await self._await_bus()
            await stop_runs_of(self._service.bus, entry.submission.id, unannounced.reason)
            await self._announce_end(entry, unannounced)

    async def _announce_end(self, entry: Entry, outcome: Outcome) -> None:
        """For a benchmark that did not come far enough to send its own last event."""
        id = entry.submission.id
        namespace = subjects.SHARED_NAMESPACE
        self._service.log.info("a benchmark ended early", id=id, status=outcome.status, reason=outcome.reason)
        if entry.kind == "run":
            message = announcement(last_event(id, namespace, None, outcome))
        else:
            message = announcement(sweep_finished(id, namespace, sweep_phase(outcome, False), [], outcome))
        await self._service.bus.publish(*message)


async def stop_runs_of(bus: Bus, id: str, reason: str) -> None:
    """The services would go on with a run whose process has ended, and nobody could cancel it."""
    with suppress(PronyError):
        for plan in await shared_runs(bus):
            if id in (plan.run, plan.sweep):
                await RunLog(bus, plan).append(Stop(reason))


async def _until_cancelled(entry: Entry) -> None:
    await entry.cancelled.wait()
    raise Interrupted(CANCELLED.reason)


async def _stop_when_cancelled(entry: Entry, process: asyncio.subprocess.Process) -> bytes:
    """The end of its input interrupts the process. A signal could come before it is ready for one."""
    assert process.stdin
    await entry.cancelled.wait()
    process.stdin.close()
    await asyncio.sleep(STOP_LIMIT_S)
    with suppress(ProcessLookupError):
        process.kill()
    return b""
