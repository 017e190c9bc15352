"""The chart of one figure against the load: the prediction as a line in a band, and the measured runs as dots."""

from html import escape
from math import ceil, floor, log10
from typing import Any

from prony_analysis.charts import COLOURS, Chart, Trace
from prony_analysis.targets import number
from prony_prediction.curve_types import CurveWorkload, MeasuredRun, Over, PredictedPoint
from prony_prediction.curve_workloads import FIGURES
from prony_prediction.simulate import ITL, LATENCY, TTFT

PREDICTED, MEASURED = COLOURS[:2]
LOAD_TITLES = {"rate": "offered rate, req/s", "concurrency": "concurrency"}
HEIGHT = 260
WIDE_SPAN = 20
"""Values that lie further apart than this factor get a logarithmic axis."""


def charted(workload: CurveWorkload) -> list[str]:
    """Some tools' results have no p95."""
    has_tails = all(f"{TTFT}.p95" in run.figures for run in workload.runs)
    return ["output_token_throughput.avg", f"{LATENCY}.p50", f"{TTFT}.{'p95' if has_tails else 'p50'}", f"{ITL}.p50"]


def _axis(title: str, values: list[float], may_be_logarithmic: bool) -> dict[str, Any]:
    axis = {"title": {"text": title}}
    low, high = min(values, default=0), max(values, default=0)
    if not (may_be_logarithmic and 0 < WIDE_SPAN * low < high):
        return axis | {"rangemode": "tozero"}
    steps = (1, 2, 5) if high < 200 * low else (1,)
    ticks = [step * 10.0**power for power in range(floor(log10(low)), ceil(log10(high))) for step in steps]
    return axis | {"type": "log", "tickvals": ticks}


def _predicted_traces(key: str, points: list[PredictedPoint]) -> list[Trace]:
    loads = [point.load for point in points]
    values, lows, highs = ([point.figures[key][place] for point in points] for place in range(3))
    band = {
        "name": "range of the prediction",
        "x": [*loads, *loads[::-1], loads[0]],
        "y": [*highs, *lows[::-1], highs[0]],
        "mode": "lines",
        "fill": "toself",
        "fillcolor": f"{PREDICTED}26",
        "line": {"color": f"{PREDICTED}55", "width": 0},
        "hoverinfo": "skip",
    }
    line = {
        "name": "predicted",
        "x": loads,
        "y": values,
        "mode": "lines",
        "line": {"color": PREDICTED, "width": 2, "dash": "dash"},
        "text": [f"range {number(low)} to {number(high)}" for low, high in zip(lows, highs, strict=True)],
    }
    return [band, line]


def _measured_trace(key: str, runs: list[MeasuredRun]) -> Trace:
    return {
        "name": "measured",
        "x": [run.load for run in runs],
        "y": [run.figures[key] for run in runs],
        "mode": "markers",
        "marker": {"color": MEASURED, "size": 9},
        "text": [escape(f"{run.name}, {run.requests:,} requests {run.remark}".strip(), quote=False) for run in runs],
        "customdata": [run.id for run in runs],
    }


def curve_chart(key: str, over: Over, points: list[PredictedPoint], measured: list[MeasuredRun]) -> Chart:
    metric = FIGURES[key]
    # An overloaded server has a throughput, but its latency depends on how long the load lasts.
    drawn = [point for point in points if key in point.figures and not (point.overloaded and metric.distributed)]
    traces = _predicted_traces(key, drawn) if drawn else []
    if runs := [run for run in measured if key in run.figures]:
        traces.append(_measured_trace(key, runs))
    loads = [each.load for each in points] + [each.load for each in measured]
    across = _axis(LOAD_TITLES[over], loads, may_be_logarithmic=over == "concurrency")
    if over == "rate":  # the same in every chart, wherever its line ends
        across["range"] = [0, 1.04 * max(loads)]
    values = [value for trace in traces for value in trace["y"]]
    up = _axis(metric.short_unit, values, may_be_logarithmic=metric.distributed)
    return {"data": traces, "layout": {"height": HEIGHT, "xaxis": across, "yaxis": up, "showlegend": True}}
