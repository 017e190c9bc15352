"""Lists of jobs: filtered, sorted and in pages."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Generic, Literal, TypeVar

from fastapi import Query
from msgspec import Struct
from pydantic import BaseModel, Field

from prony_common.live import ACTIVE, Phase
from prony_common.ordering import natural_key
from prony_results.dashboard.index import METRIC_NUMBERS, VISIBLE, Index
from prony_results.dashboard.jobs import Job, Kind, State
from prony_results.dashboard.search_terms import searching

T = TypeVar("T")
Text = Annotated[str, Query(max_length=1000)]
Limit = Annotated[int, Query(ge=1, le=500)]
Offset = Annotated[int, Query(ge=0, le=10**9)]
Column = Literal[
    "started", "name", "namespace", "model", "phase", "verdict", "requests", "requests_per_second",
    "output_tokens_per_second", "time_to_first_token_p50_ms", "inter_token_latency_p50_ms", "request_latency_p99_ms",
    "state", "match",
]  # fmt: skip
ORDERS = {
    "name": "name_key",
    "namespace": "namespace_key",
    "model": "model_key",
    "match": """CASE
        WHEN name = :typed THEN 5
        WHEN lower(name) = :asked THEN 4
        WHEN substr(lower(name), -1 - length(:asked)) = '/' || :asked THEN 3
        ELSE (parent = '') + (instr(lower(name), :asked) = 1)
    END""",
}
MOST_CHOICES = 500


class Page(Struct, Generic[T]):
    items: list[T]
    total: int


class JobPage(Page[Job]):
    """`phases` counts the jobs that every filter but `phase` and `state` lets through, and so does `states`."""

    phases: dict[str, int]
    states: dict[str, int]


class JobQuery(BaseModel):
    q: str = Field("", max_length=1000, description="Words in the id, namespace, name, model, endpoint or load.")
    phase: list[Phase] = []
    state: list[State] = Field([], description="Running takes in Silent.")
    errors: bool = Field(False, description="Only the jobs in which a request failed.")
    has_model: bool = Field(False, description="Only the jobs that have a model of their server.")
    kind: list[Kind] = []
    namespace: Text = ""
    model: Text = ""
    endpoint: Text = ""
    workload: str = Field("", max_length=1000, description="A job's workload_id, or its workload.")
    children: bool = Field(False, description="Whether the runs of sweeps are listed too.")
    sort: Column = Field("started", description="By `match`, a job that is named `q` is first.")
    order: Literal["asc", "desc"] = "desc"
    limit: Limit = 50
    offset: Offset = 0


class Problem(Struct):
    """A folder that cannot be read, in whole or in part."""

    namespace: str
    folder: str
    message: str


class Problems(Page[Problem]):
    """A folder may have several."""

    folders: int


class Totals(Struct):
    """Of the stored runs, those of sweeps included. `metrics` are those that at least one of them has.

    Of the `judged_runs`, a valid one was measured soundly and passed. `states` counts the jobs that are not part of
    another. `models` and `endpoints` are the first 500 of `model_count` and `endpoint_count`.
    """

    runs: int
    requests: int
    valid_runs: int
    judged_runs: int
    active_jobs: int
    problems: int
    models: list[str]
    endpoints: list[str]
    metrics: list[str]
    states: dict[str, int]
    model_count: int
    endpoint_count: int


def matching(scope: str, **exactly: str) -> tuple[str, dict[str, str]]:
    given = {name: value for name, value in exactly.items() if value}
    conditions = [
        ":workload IN (workload, workload_id)" if name == "workload" else f"{name} = :{name}" for name in given
    ]
    return " AND ".join([VISIBLE, *conditions]), given | {"scope": scope}


def _one_of(column: str, values: Iterable[str]) -> str:
    return f"{column} IN ({', '.join(map(repr, set(values)))})"


def _filtered(scope: str, asked: JobQuery) -> tuple[str, dict[str, str]]:
    where, given = matching(scope, **asked.model_dump(include={"namespace", "model", "endpoint", "workload"}))
    conditions, words = searching(asked.q)
    if not asked.children:
        conditions.append("parent = ''")
    if asked.kind:
        conditions.append(_one_of("kind", asked.kind))
    if asked.has_model:
        conditions.append("has_model")
    if asked.errors:
        conditions.append("(failed_share > 0 OR too_many_errors)")
    return " AND ".join([where, *conditions]), given | words


def list_jobs(index: Index, scope: str, asked: JobQuery) -> JobPage:
    where, given = _filtered(scope, asked)
    wanted = {"Running" if state == "Silent" else state for state in asked.state}  # the index does not know of silence
    phases = Counter[str]()
    states = Counter[str]()
    total = 0
    for phase, state, count in index.rows(
        f"SELECT phase, state, count(*) FROM jobs WHERE {where} GROUP BY 2, 1", given
    ):
        phases[phase] += count
        states[state] += count
        if (not asked.phase or phase in asked.phase) and (not wanted or state in wanted):
            total += count
    if asked.phase:
        where += f" AND {_one_of('phase', asked.phase)}"
    if wanted:
        where += f" AND {_one_of('state', wanted)}"
    order = f"{ORDERS.get(asked.sort, asked.sort)} {asked.order} NULLS LAST, started DESC, id"
    chosen = f"SELECT number FROM jobs WHERE {where} ORDER BY {order} LIMIT {asked.limit} OFFSET {asked.offset}"
    given |= {"typed": asked.q.strip(), "asked": asked.q.strip().lower()}
    return JobPage(index.jobs(chosen, given), total, dict(phases), dict(states))


def list_problems(index: Index, scope: str, limit: int, offset: int) -> Problems:
    damaged = f"SELECT namespace, name, damage FROM others WHERE damage NOT NULL AND {VISIBLE}"
    rows = sorted(index.rows(damaged, {"scope": scope}), key=lambda row: natural_key(row[1]))
    problems = [Problem(*row) for row in rows[offset : offset + limit]]
    return Problems(problems, len(rows), len({name for _, name, _ in rows}))


def _distinct(index: Index, scope: str, column: str) -> list[str]:
    rows = index.rows(f"SELECT DISTINCT {column} FROM jobs WHERE {column} != '' AND {VISIBLE}", {"scope": scope})
    return sorted((value for (value,) in rows), key=natural_key)


def totals(index: Index, scope: str) -> Totals:
    given = {"scope": scope}
    counts = "count(*), total(requests), total(verdict = 'valid' AND status = 'passed'), total(verdict != '')"
    [(runs, requests, valid, judged)] = index.rows(
        f"SELECT {counts} FROM jobs WHERE workload != '' AND {VISIBLE}", given
    )
    states = dict(index.rows(f"SELECT state, count(*) FROM jobs WHERE parent = '' AND {VISIBLE} GROUP BY 1", given))
    models = _distinct(index, scope, "model")
    endpoints = _distinct(index, scope, "endpoint")
    has = f"SELECT 1 FROM figures CROSS JOIN jobs USING (number) WHERE metric = :metric AND {VISIBLE} LIMIT 1"
    return Totals(
        runs=runs,
        requests=int(requests),
        valid_runs=int(valid),
        judged_runs=int(judged),
        active_jobs=sum(states.get(state, 0) for state in ACTIVE),
        problems=list_problems(index, scope, 0, 0).folders,
        models=models[:MOST_CHOICES],
        endpoints=endpoints[:MOST_CHOICES],
        metrics=[tag for tag, number in METRIC_NUMBERS.items() if index.rows(has, given | {"metric": number})],
        states=states,
        model_count=len(models),
        endpoint_count=len(endpoints),
    )
