"""Predicted curves and the measured runs beside them, as the dashboard's API and the report hold them."""

from typing import Any, Literal

from msgspec import Struct

from prony_analysis.words import Facts, Rows

Over = Literal["rate", "concurrency"]
MOST_REPLICAS = 256


class MeasuredRun(Struct):
    """`figures` are under `TAG.STATISTIC`. `id` is the job's, in the dashboard."""

    id: str
    name: str
    load: float
    replicas: int
    requests: int
    figures: dict[str, float]
    remark: str = ""


class CurveWorkload(Struct, kw_only=True):
    """Runs with the same lengths and the same kind of load. `flags` make `prony predict` simulate such requests."""

    label: str
    over: Over
    flags: dict[str, str]
    limits: dict[str, int] = {}
    replicas: int
    runs: list[MeasuredRun] = []
    note: str = ""


class UndrawnRun(Struct):
    id: str
    name: str
    why: str


class PredictedPoint(Struct, kw_only=True):
    """What `prony predict MODEL` prints with these `flags`. `figures` has each value with the ends of its range."""

    predicted: bool = True
    load: float
    flags: str
    heading: str
    sentence: str
    caveat: str | None
    utilization: float | None
    max_request_throughput: float
    overloaded: bool
    figures: dict[str, tuple[float, float, float]]
    rows: Rows
    facts: Facts


class Curve(Struct, kw_only=True):
    """Of one workload on some replicas. `usual` is the load to show first. Each chart has a title.
    `measured` are the runs on that many replicas, and `measured_rows` their table, with the titles first."""

    replicas: int
    points: list[PredictedPoint]
    usual: float
    charts: list[tuple[str, dict[str, Any]]]
    measured: list[MeasuredRun]
    measured_rows: Rows
    notes: list[str]
