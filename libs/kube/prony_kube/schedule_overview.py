"""Schedules and their benchmarks, as the dashboard gets them. A template may hold secrets, so it is left out."""

from collections import defaultdict
from contextlib import suppress
from datetime import datetime

import msgspec
from msgspec import Struct

from prony_common.baselines import BaselineComparison
from prony_kube.names import Json
from prony_kube.objects import dig, owner_of
from prony_kube.resources import Baseline, Resource, Spec
from prony_kube.schedules import Schedule


class ScheduledJob(Struct, kw_only=True):
    """`outcome` is empty until it has ended. `id` opens it as a job if it `is_listed`."""

    id: str
    name: str
    created: datetime
    phase: str
    outcome: str = ""
    reason: str = ""
    comparison: BaselineComparison | None = None
    is_listed: bool = False


class ScheduleFacts(Struct, kw_only=True):
    """From the resource. `state` and `message` are those of its condition Ready, and `is_ready` is null without one.

    `compared_with` is the baseline that its template asks for, if any.
    """

    kind: str
    cron: str | None
    time_zone: str
    rollout: str | None
    state: str
    message: str
    is_ready: bool | None
    last_run: datetime | None
    next_run: datetime | None
    fail_on: list[str]
    compared_with: Baseline | None


class ScheduleReading(Struct):
    namespace: str
    name: str
    facts: ScheduleFacts
    jobs: list[ScheduledJob]


def _facts(schedule: Schedule) -> ScheduleFacts:
    spec = schedule.spec
    gate = Spec({})
    with suppress(msgspec.ValidationError):  # its condition then says SpecInvalid
        gate = msgspec.convert(spec.template.spec, Spec)
    ready = next((each for each in schedule.status.conditions if each.type == "Ready"), None)
    rollout = spec.on_rollout
    return ScheduleFacts(
        kind=spec.template.kind,
        cron=spec.schedule,
        time_zone=spec.time_zone,
        rollout=" in ".join(filter(None, [rollout.workload, rollout.namespace])) if rollout else None,
        state=ready.reason if ready else "Pending",
        message=ready.message if ready else "The operator has not seen it yet.",
        is_ready=ready.status == "True" if ready else None,
        last_run=schedule.status.last_schedule_time,
        next_run=schedule.status.next_schedule_time,
        fail_on=gate.fail_on,
        compared_with=gate.compared_with,
    )


def _job(resource: Resource) -> ScheduledJob:
    status = resource.status
    return ScheduledJob(
        id=resource.run,
        name=resource.metadata.name,
        created=resource.metadata.creation_timestamp,
        phase=status.phase or "Pending",
        outcome=status.outcome.status if status.outcome else "",
        reason=status.outcome.reason if status.outcome else "",
        comparison=status.comparison,
    )


def readings_of(schedules: list[Json], benchmarks: list[Json]) -> list[ScheduleReading]:
    by_owner = defaultdict[str, list[Json]](list)
    for each in benchmarks:
        by_owner[owner_of(each).get("uid", "")].append(each)
    readings = []
    for schedule in msgspec.convert(schedules, list[Schedule]):
        own = schedule.metadata
        # Anyone can name an owner, so only the schedule's own namespace counts.
        made = [each for each in by_owner[own.uid] if dig(each, "metadata.namespace") == own.namespace]
        jobs = [_job(each) for each in msgspec.convert(made, list[Resource])]
        readings.append(ScheduleReading(own.namespace, own.name, _facts(schedule), jobs))
    return readings
