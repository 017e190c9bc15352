"""Predicts a workload at a row of loads. Each point is what `prony predict` answers for the same flags."""

import shlex
from math import ceil, log2

import numpy as np

from prony_analysis.targets import Metric, counted, number
from prony_analysis.words import Facts, Rows
from prony_prediction import wording
from prony_prediction.capacity import MOST_CONCURRENCY, most_requests_per_second
from prony_prediction.curve_charts import charted, curve_chart
from prony_prediction.curve_types import Curve, CurveWorkload, MeasuredRun, PredictedPoint
from prony_prediction.curve_workloads import FIGURES, question_for
from prony_prediction.prediction import Prediction, predict
from prony_prediction.server_model import LIMIT_FLAGS, Limits, ServerModel
from prony_prediction.traffic import Deployment

LOAD_FLAGS = {"rate": "--request-rate", "concurrency": "--concurrency"}
SHARES_OF_CAPACITY = (0.1, 0.3, 0.5, 0.7, 0.85, 0.95, 1.1)
MOST_POINTS = 10
MOST_MEASURED_LOADS = 5
MOST_CONCURRENCIES = 7
REACH = 10
"""A curve goes this many times as far as the runs did, so that they stay apart where the capacity is far away."""


def _deployment(model: ServerModel, workload: CurveWorkload, replicas: int) -> Deployment:
    return Deployment(model, replicas, Limits(**workload.limits))


def _utilization(found: Prediction) -> Facts:
    """A concurrency offers no rate, so its throughput counts."""
    most = found.max_request_throughput
    share = found.utilization or min(1, (Metric("request_throughput").of(found.figures) or 0) / most)
    return [("Utilization", f"{share:.0%} of the most that it completes, {number(most)} req/s")] if share else []


def predicted_point(model: ServerModel, workload: CurveWorkload, replicas: int, load: float) -> PredictedPoint:
    flags = workload.flags | {LOAD_FLAGS[workload.over]: f"{load:.12g}"}
    found = predict(_deployment(model, workload, replicas), question_for(model, flags), has_replicas=True)
    flags |= {LIMIT_FLAGS[name]: str(value) for name, value in workload.limits.items()}
    flags["--replicas"] = str(replicas)
    figures = {}
    for key, metric in FIGURES.items():
        if (value := metric.of(found.figures)) is not None:
            low, high = found.range.get(metric.tag, {}).get(metric.statistic, (value, value))
            figures[key] = (value, low, high)
    return PredictedPoint(
        load=load,
        flags=shlex.join(word for pair in flags.items() for word in pair),
        heading=wording.heading(found),
        sentence=found.sentence,
        caveat=found.trust.caveat,
        utilization=found.utilization,
        max_request_throughput=found.max_request_throughput,
        overloaded=found.overloaded,
        figures=figures,
        rows=wording.figure_rows(found),
        facts=[*wording.totals(found), *_utilization(found), *wording.tested(found), *wording.doubts(found)],
    )


def _spread_out(loads: list[float], most: int) -> list[float]:
    places = np.linspace(0, len(loads) - 1, min(most, len(loads))).round().astype(int)
    return [loads[place] for place in places]


def _rates(deployment: Deployment, workload: CurveWorkload, furthest: float | None) -> list[float]:
    sample = question_for(deployment.model, workload.flags).traffic.sample(deployment)
    top = most_requests_per_second(deployment, sample)
    if furthest:
        top = min(top, REACH * furthest)
    return [float(f"{share * top:.{3 if share > 0.8 else 2}g}") for share in SHARES_OF_CAPACITY]


def _concurrencies(deployment: Deployment, furthest: float | None) -> list[float]:
    model = deployment.model
    batch = model.limits(deployment.limits).max_batch or max(1, model.span.batch)
    top = 2 * batch * deployment.replicas
    if furthest:
        top = ceil(min(max(top, furthest), REACH * max(furthest, 4)))
    powers = [2.0**power for power in range(ceil(log2(min(top, MOST_CONCURRENCY))) + 1)]
    return _spread_out(powers, MOST_CONCURRENCIES)


def loads_of(model: ServerModel, workload: CurveWorkload, replicas: int) -> list[float]:
    """From a light load to an overload. Some that were measured are among them, to be read side by side."""
    deployment = _deployment(model, workload, replicas)
    furthest = max((run.load * replicas / run.replicas for run in workload.runs), default=None)
    is_rate = workload.over == "rate"
    usual = _rates(deployment, workload, furthest) if is_rate else _concurrencies(deployment, furthest)
    measured = sorted({run.load for run in workload.runs if run.replicas == replicas})
    loads = _spread_out([each for each in measured if is_rate or each <= MOST_CONCURRENCY], MOST_MEASURED_LOADS)
    # The bend of a curve is at its high loads, so those are the last to be left out.
    for load in [usual[0], *usual[:0:-1]]:
        if len(loads) < MOST_POINTS and all(abs(load / other - 1) > 0.05 for other in loads):
            loads.append(load)
    return sorted(loads)


def _measured_rows(workload: CurveWorkload, runs: list[MeasuredRun]) -> Rows:
    keys = [key for key in FIGURES if any(key in run.figures for run in runs)]
    titles = [f"{FIGURES[key].title}, {FIGURES[key].short_unit}" for key in keys]
    rows = [["Measured", workload.over, "requests", *titles]]
    for run in runs:
        figures = [number(run.figures[key]) if key in run.figures else "not measured" for key in keys]
        name = f"{run.name} ({run.remark})" if run.remark else run.name
        rows.append([name, number(run.load), f"{run.requests:,}", *figures])
    return rows


def _notes(workload: CurveWorkload, replicas: int, points: list[PredictedPoint]) -> list[str]:
    notes = [
        "Only the dots are measured. The line and its band are predicted for a load that goes on, "
        "and a short run differs from that by chance and by its start and end."
    ]
    if overloaded := [point.load for point in points if point.overloaded]:
        notes.append(f"At {number(overloaded[0])} req/s the latency grows without end, so its lines stop before that.")
    if others := sorted({run.replicas for run in workload.runs} - {replicas}):
        counts = ", ".join(counted(each, "replica") for each in others)
        notes.append(f"The runs on {counts} are drawn only with that number of replicas.")
    return [*notes, *filter(None, [workload.note])]


def curve(model: ServerModel, workload: CurveWorkload, replicas: int) -> Curve:
    points = [predicted_point(model, workload, replicas, load) for load in loads_of(model, workload, replicas)]
    measured = [run for run in workload.runs if run.replicas == replicas]
    held = [point.load for point in points if not point.overloaded] or [points[0].load]
    tried = [load for load in held if any(run.load == load for run in measured)] or held
    return Curve(
        replicas=replicas,
        points=points,
        usual=tried[len(tried) // 2],
        charts=[(FIGURES[key].title, curve_chart(key, workload.over, points, measured)) for key in charted(workload)],
        measured=measured,
        measured_rows=_measured_rows(workload, measured),
        notes=_notes(workload, replicas, points),
    )
