"""The routes for schedules and baselines."""

import asyncio
from functools import lru_cache
from time import monotonic
from typing import Annotated

import msgspec
from fastapi import Depends, HTTPException, Query, Request

from prony_common.ordering import natural_key
from prony_kube.schedule_overview import ScheduleReading
from prony_kube.store import Store
from prony_monitoring.questions import Question
from prony_results.dashboard import schedules
from prony_results.dashboard.cluster_answers import ClusterAnswers
from prony_results.dashboard.listing import Limit, Offset, Text
from prony_results.dashboard.routing import Routes
from prony_results.dashboard.schedules import Contents, JobBaseline, Schedules, ScheduleView
from prony_results.dashboard.shelf import Shelf

CONTENTS_S = 10
Namespace = Annotated[str, Query(pattern=r"^[a-z0-9-]{0,63}$")]
Readings = dict[tuple[str, str], ScheduleReading]


async def _read_cluster(cluster: ClusterAnswers, namespace: str) -> tuple[Readings, list[str]]:
    """The schedules by their namespaces and names, or else why they were not read."""
    try:
        answer = await cluster.shared(Question("schedules", namespace))
    except HTTPException as refusal:
        return {}, [f"The schedules were not read. {refusal.detail}"]
    readings = msgspec.json.decode(answer.data, type=list[ScheduleReading])
    return {(each.namespace, each.name): each for each in readings}, []


def add_schedule_routes(route: Routes, shelf: Shelf, cluster: ClusterAnswers, store: Store | None) -> None:
    index = shelf.index
    Scope = Annotated[str, Depends(shelf.scope_of)]

    @lru_cache(maxsize=32)
    def contents_of(namespace: str, _period: float) -> Contents | None:
        """It reads every manifest, so it does so once in a period, however many pages are open."""
        return store.contents(namespace) if store else None

    def view_of(key: tuple[str, str], reading: ScheduleReading | None, was_read: bool, shown: slice) -> ScheduleView:
        namespace, name = key
        facts = reading.facts if reading else None
        contents = contents_of(namespace, monotonic() // CONTENTS_S) if facts and facts.compared_with else None
        baseline = schedules.next_baseline(name, facts, contents, not (store and store.unread_bucket()))
        jobs = schedules.jobs_of(index, namespace, name, reading.jobs if reading else [], shown)
        return ScheduleView(namespace, name, facts, was_read and not reading, baseline, jobs.items, jobs.total)

    @route("GET", "/schedules")
    async def list_schedules(
        request: Request,
        scope: Scope,
        namespace: Namespace = "",
        name: Text = "",
        top: Annotated[int, Query(ge=1, le=100)] = 5,
        skip: Offset = 0,
        limit: Limit = 10,
        offset: Offset = 0,
    ) -> Schedules:
        """`limit` and `offset` choose the schedules, and `top` and `skip` the jobs of each."""
        if namespace:
            shelf.access.of_namespace(request, namespace)
        visible = scope or namespace
        readings, gaps = await _read_cluster(cluster, visible)

        def listed() -> Schedules:
            known = readings.keys() | schedules.stored_schedules(index, visible)
            keys = [key for key in known if name in ("", key[1])]
            keys.sort(key=lambda key: (key not in readings, *map(natural_key, key)))
            shown = slice(skip, skip + top)
            items = [view_of(key, readings.get(key), not gaps, shown) for key in keys[offset : offset + limit]]
            return Schedules(items, len(keys), gaps)

        return await asyncio.to_thread(listed)

    @route("GET", "/jobs/{id}/baseline")
    def baseline(scope: Scope, id: str) -> JobBaseline:
        """How a stored benchmark compared with its baseline."""
        return schedules.job_baseline(index, store, shelf.entry_of(id, scope).job)
