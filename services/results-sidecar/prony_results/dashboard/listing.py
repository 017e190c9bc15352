"""Lists of jobs: filtered, sorted and in pages."""

from typing import Annotated, Generic, Literal, TypeVar

from fastapi import Query
from msgspec import Struct
from pydantic import BaseModel, Field

from prony_common.live import ACTIVE, Phase
from prony_results.dashboard.index import METRIC_NUMBERS, VISIBLE, Index
from prony_results.dashboard.jobs import Job, Kind

T = TypeVar("T")
Text = Annotated[str, Query(max_length=1000)]
Limit = Annotated[int, Query(ge=1, le=500)]
Offset = Annotated[int, Query(ge=0, le=10**9)]
Column = Literal[
    "started", "name", "namespace", "model", "phase", "verdict", "requests", "requests_per_second",
    "output_tokens_per_second", "time_to_first_token_p50_ms", "inter_token_latency_p50_ms", "request_latency_p99_ms",
]  # fmt: skip
MOST_WORDS = 10
MOST_CHOICES = 500


class Page(Struct, Generic[T]):
    items: list[T]
    total: int


class JobPage(Page[Job]):
    """`phases` counts the jobs that every filter but `phase` lets through."""

    phases: dict[str, int]


class JobQuery(BaseModel):
    q: str = Field("", max_length=1000, description="Words in the id, namespace, name, model, endpoint or load.")
    phase: list[Phase] = []
    kind: list[Kind] = []
    namespace: Text = ""
    model: Text = ""
    endpoint: Text = ""
    workload: str = Field("", max_length=1000, description="A job's workload_id, or its workload.")
    children: bool = Field(False, description="Whether the runs of sweeps are listed too.")
    sort: Column = "started"
    order: Literal["asc", "desc"] = "desc"
    limit: Limit = 50
    offset: Offset = 0


class Problem(Struct):
    """A folder that cannot be read, in whole or in part."""

    namespace: str
    folder: str
    message: str


class Totals(Struct):
    """Of the stored runs, those of sweeps included. `metrics` are those that at least one of them has."""

    runs: int
    requests: int
    valid_runs: int
    judged_runs: int
    active_jobs: int
    problems: int
    models: list[str]
    endpoints: list[str]
    metrics: list[str]


def matching(scope: str, **exactly: str) -> tuple[str, dict[str, str]]:
    given = {name: value for name, value in exactly.items() if value}
    conditions = [
        ":workload IN (workload, workload_id)" if name == "workload" else f"{name} = :{name}" for name in given
    ]
    return " AND ".join([VISIBLE, *conditions]), given | {"scope": scope}


def list_jobs(index: Index, scope: str, asked: JobQuery) -> JobPage:
    where, given = matching(scope, **asked.model_dump(include={"namespace", "model", "endpoint", "workload"}))
    for number, word in enumerate(asked.q.casefold().split()[:MOST_WORDS]):
        where = f"{where} AND instr(text, :word{number})"
        given[f"word{number}"] = word
    if not asked.children:
        where += " AND parent = ''"
    if asked.kind:
        where += f" AND kind IN ({', '.join(map(repr, set(asked.kind)))})"
    phases = dict(index.rows(f"SELECT phase, count(*) FROM jobs WHERE {where} GROUP BY phase", given))
    if asked.phase:
        where += f" AND phase IN ({', '.join(map(repr, set(asked.phase)))})"
    order = f"{asked.sort} COLLATE NOCASE {asked.order} NULLS LAST, started DESC, id"
    chosen = f"SELECT number FROM jobs WHERE {where} ORDER BY {order} LIMIT {asked.limit} OFFSET {asked.offset}"
    total = sum(count for phase, count in phases.items() if phase in (asked.phase or phases))
    return JobPage(index.jobs(chosen, given), total, phases)


def list_problems(index: Index, scope: str, limit: int, offset: int) -> Page[Problem]:
    damaged = f"SELECT namespace, name, damage FROM others WHERE damage NOT NULL AND {VISIBLE} ORDER BY name"
    rows = index.rows(damaged, {"scope": scope})
    return Page([Problem(*row) for row in rows[offset : offset + limit]], len(rows))


def totals(index: Index, scope: str) -> Totals:
    given = {"scope": scope}
    added = ("workload != ''", "requests", "verdict = 'valid'", "verdict != ''", f"phase IN {ACTIVE}")
    counts = ", ".join(f"total({each})" for each in added)
    runs, requests, valid, judged, active = map(int, index.rows(f"SELECT {counts} FROM jobs WHERE {VISIBLE}", given)[0])
    models, endpoints = (
        [
            value
            for (value,) in index.rows(
                f"SELECT DISTINCT {key} FROM jobs WHERE {key} != '' AND {VISIBLE} ORDER BY 1", given
            )
        ][:MOST_CHOICES]
        for key in ("model", "endpoint")
    )
    has = f"SELECT 1 FROM figures CROSS JOIN jobs USING (number) WHERE metric = :metric AND {VISIBLE} LIMIT 1"
    metrics = [tag for tag, number in METRIC_NUMBERS.items() if index.rows(has, given | {"metric": number})]
    return Totals(
        runs, requests, valid, judged, active, list_problems(index, scope, 0, 0).total, models, endpoints, metrics
    )
