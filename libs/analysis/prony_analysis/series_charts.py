"""The charts of a sweep, a search and a tuning. A line joins only points that differ in one number and nothing else."""

from collections.abc import Callable
from html import escape
from itertools import pairwise
from typing import Any, NamedTuple

from prony_analysis.charts import COLOURS, LATENCIES, VERDICT_COLOURS, Chart, Trace, category_axis, chart_of, trace_of
from prony_analysis.outcomes import outcome_of_point
from prony_analysis.sweeps import (
    OFFERED_RATE,
    Point,
    Sweep,
    describe,
    describe_parameters,
    margin_key,
    speed_metric,
    throughput_metric,
)
from prony_analysis.targets import ERRORS, Metric, Target
from prony_analysis.tuning import Candidate, Tuning
from prony_analysis.tuning_outcome import capacity_words, ranks_per_gpu, result_of

GOOD = VERDICT_COLOURS["better"]
BAD = VERDICT_COLOURS["worse"]
DOUBT = VERDICT_COLOURS["unknown"]
GREY = COLOURS[-1]
SETTING_COLOURS = {"best": GOOD, "tied": COLOURS[5], "measured": COLOURS[0], "rough": DOUBT, "dropped": GREY}
MARK_COLOURS = {"answer": GOOD, "best": GOOD, "missed": BAD, "failed": BAD, "client": DOUBT}
MOST_SETTINGS = 40
CROWDED = 1.25
Reading = Callable[[Point], float | None]


class Plotted(NamedTuple):
    """What is drawn. `marks` has a word from MARK_COLOURS for some points, by their labels."""

    sweep: Sweep
    load: str | None
    marks: dict[str, str]
    predicted: float | None = None


class _Curves(NamedTuple):
    """`along` is the parameter on the horizontal axis. With none, the points stand side by side under their names."""

    along: str | None
    by_name: dict[str, list[Point]]

    @property
    def points(self) -> list[Point]:
        return [point for curve in self.by_name.values() for point in curve]


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _curves(plotted: Plotted) -> _Curves:
    """Along the load, or else along another number that was swept."""
    points = plotted.sweep.points
    for along in (plotted.load, *points[0].parameters):
        if not along or not all(_is_amount(point.parameters.get(along)) for point in points):
            continue
        by_name: dict[str, list[Point]] = {}
        for point in sorted(points, key=lambda point: point.parameters[along]):
            others = {name: value for name, value in point.parameters.items() if name != along}
            by_name.setdefault(describe_parameters(others), []).append(point)
        if len(by_name) < len(points):
            return _Curves(along, by_name)
    return _Curves(None, {"": points})


def _place(curves: _Curves) -> Reading:
    if along := curves.along:
        return lambda point: float(point.parameters[along])
    places = {point.label: place for place, point in enumerate(curves.points)}
    return lambda point: places[point.label]


def _ticks(curves: _Curves) -> dict[str, Any]:
    if not curves.along:
        count = len(curves.points)
        return {"tickvals": list(range(count)), "ticktext": _names(curves.points), "range": [-0.5, count - 0.5]}
    values = sorted({float(point.parameters[curves.along]) for point in curves.points})
    if values[0] <= 0 or any(later < CROWDED * earlier for earlier, later in pairwise(values)):
        return {}
    return {"tickvals": values, "type": "log"}


def _names(points: list[Point]) -> list[str]:
    return [escape(describe(point), quote=False) for point in points]


def _reading(metric: Metric) -> Reading:
    return lambda point: metric.of(point.metrics)


def _axis_title(metric: Metric) -> str:
    return f"{metric.title}, {metric.short_unit}".removesuffix(", ")


def _titled(chart: Chart, title: str) -> Chart:
    chart["layout"]["title"] = {"text": escape(title, quote=False)}
    return chart


def _guide(name: str, x: list[float | None], y: list[float | None], colour: str, dash: str = "dash") -> Trace:
    return trace_of(name, x, y, 0, line={"color": colour, "width": 1.5, "dash": dash})


def _curve_traces(plotted: Plotted, curves: _Curves, x: Reading, y: Reading) -> list[Trace]:
    traces = []
    mode = "lines+markers" if curves.along else "markers"
    for colour, (name, curve) in enumerate(curves.by_name.items()):
        trace = trace_of(name, [*map(x, curve)], [*map(y, curve)], colour, mode, text=_names(curve))
        are_knees = [point.label in plotted.sweep.knees for point in curve]
        trace["marker"] |= {
            "opacity": 1,
            "size": [14 if is_knee else 8 for is_knee in are_knees],
            "symbol": ["diamond" if is_knee else "circle" for is_knee in are_knees],
        }
        traces.append(trace | {"showlegend": bool(name)})
    return traces


def _mark_traces(plotted: Plotted, x: Reading, y: Reading) -> list[Trace]:
    """A halo around each point that is the answer, or that did not pass."""
    traces = []
    for mark, colour in MARK_COLOURS.items():
        own = [point for point in plotted.sweep.points if plotted.marks.get(point.label) == mark]
        if own := [point for point in own if y(point) is not None]:
            marker = {"color": colour, "size": 20, "opacity": 0.35}
            trace = trace_of(mark, [*map(x, own)], [*map(y, own)], 0, "markers", marker=marker, text=_names(own))
            traces.append(trace | {"line": {"color": colour}})
    return traces


def _interval_traces(sweep: Sweep, x: Reading, metric: Metric) -> list[Trace]:
    across: list[float | None] = []
    ends: list[float | None] = []
    for point in sweep.points:
        value = metric.of(point.metrics)
        margin = point.margins.get(margin_key(metric))
        if value is not None and margin is not None:
            across += [x(point), x(point), None]
            ends += [max(0, value * (1 - margin)), value * (1 + margin), None]
    return [_guide(f"{sweep.confidence:.0%} interval", across, ends, GREY, "solid")] if ends else []


def _along_the_axis(plotted: Plotted, metric: Metric, target: Target | None = None) -> Chart:
    curves = _curves(plotted)
    x = _place(curves)
    y = _judged(target) if target else _reading(metric)
    traces = _curve_traces(plotted, curves, x, y)
    traces += _interval_traces(plotted.sweep, x, metric) + _mark_traces(plotted, x, y)
    places = [x(point) or 0 for point in curves.points]
    if target:
        traces.append(_guide("target", [min(places), max(places)], [target.limit] * 2, COLOURS[3]))
    if plotted.predicted and curves.along:
        highest = max(y(point) or 0 for point in curves.points)
        traces.append(_guide("predicted", [plotted.predicted] * 2, [0, highest], COLOURS[5]))
    along = curves.along or ""
    title = "offered rate, req/s" if OFFERED_RATE.fullmatch(along) else along
    has_names = any(trace["name"] for trace in traces)
    return chart_of(traces, title, _axis_title(metric), showlegend=has_names, xaxis=_ticks(curves))


def _judged(target: Target) -> Reading:
    """The value that was checked, which counts requests that were cut off."""

    def read(point: Point) -> float | None:
        checked = (check.value for check in point.checks if check.name == target.text)
        return next(checked, target.metric.of(point.metrics))

    return read


def _trade_off(plotted: Plotted, speed: Metric, throughput: Metric) -> Chart:
    x = _reading(speed)
    y = _reading(throughput)
    traces = _curve_traces(plotted, _curves(plotted), x, y) + _mark_traces(plotted, x, y)
    by_label = {point.label: point for point in plotted.sweep.points}
    if front := [by_label[label] for label in plotted.sweep.pareto_front if label in by_label]:
        line = {"color": f"{GOOD}55", "width": 12}
        traces.insert(0, trace_of("Pareto front", [*map(x, front)], [*map(y, front)], 2, line=line))
    return chart_of(traces, _axis_title(speed), _axis_title(throughput), showlegend=True)


def sweep_marks(sweep: Sweep) -> dict[str, str]:
    statuses: dict[str, str] = {point.label: outcome_of_point(point).status for point in sweep.points}
    return statuses | ({sweep.best: "best"} if sweep.best else {})


def target_charts(plotted: Plotted, targets: list[Target]) -> list[Chart]:
    """Each target's figure, with its limit as a line. An error rate that is 0 throughout is left out."""
    points = plotted.sweep.points
    if len(points) < 2:
        return []
    drawn = []
    for target in targets:
        values = [value for value in map(_judged(target), points) if value is not None]
        if any(values) or (values and target.metric != ERRORS):
            drawn.append(_titled(_along_the_axis(plotted, target.metric, target), f"Target {target.text}"))
    return drawn


def sweep_charts(plotted: Plotted, targets: list[Target]) -> list[Chart]:
    """Throughput, a latency unless a target's chart has it, and the trade-off between throughput and speed."""
    points = plotted.sweep.points
    throughput = throughput_metric(points)
    measured = [point for point in points if throughput.of(point.metrics)]
    if len(points) < 2 or not measured:
        return []
    drawn = [_titled(_along_the_axis(plotted, throughput), "Throughput")]
    # Some tools' results have no p99.
    latencies = (Metric(tag, statistic) for statistic in ("p99", "p50", "avg") for tag in LATENCIES[::2])
    latency = next((each for each in latencies if any(each.of(point.metrics) for point in points)), None)
    if latency and all(target.metric != latency for target in targets):
        drawn.append(_titled(_along_the_axis(plotted, latency), "Latency"))
    if speed := speed_metric(measured):
        drawn.append(_titled(_trade_off(plotted, speed, throughput), "Throughput against each user's speed"))
    return drawn


def _span(setting: Candidate, is_per_gpu: bool) -> tuple[float, float]:
    """Where its capacity lies. That of a dropped setting is anywhere below the load that it failed."""
    gpus = (setting.gpus or 1) if is_per_gpu else 1
    low = 0 if setting.status == "dropped" else setting.capacity or 0
    return low / gpus, (setting.fails_at or low) / gpus


def _capacity_trace(result: str, spans: dict[str, tuple[float, float]], words: list[str]) -> Trace:
    colour = SETTING_COLOURS[result]
    widths = [high - low for low, high in spans.values()]
    nothing = [0.0] * len(spans)
    is_upper_bound = result == "dropped"
    error = {"array": nothing, "arrayminus": widths} if is_upper_bound else {"array": widths, "arrayminus": nothing}
    return {
        "name": result,
        "mode": "markers",
        "x": [high if is_upper_bound else low for low, high in spans.values()],
        "y": list(spans),
        "text": words,
        "marker": {"color": colour, "size": 5 if is_upper_bound else 10},
        "error_x": error | {"color": colour},
    }


def tuning_charts(tuning: Tuning) -> list[Chart]:
    """Each setting's capacity with its interval, the highest first."""
    is_per_gpu = ranks_per_gpu(tuning)
    known = [each for each in tuning.settings if result_of(each, tuning) in SETTING_COLOURS]
    known.sort(key=lambda each: _span(each, is_per_gpu), reverse=True)
    shown = {escape(each.label, quote=False): each for each in known[:MOST_SETTINGS]}
    if not shown:
        return []
    traces = []
    for result in SETTING_COLOURS:
        if own := {name: each for name, each in shown.items() if result_of(each, tuning) == result}:
            spans = {name: _span(each, is_per_gpu) for name, each in own.items()}
            traces.append(_capacity_trace(result, spans, [*map(capacity_words, own.values())]))
    load = ("req/s" if tuning.over == "rate" else "concurrency") + (" per GPU" if is_per_gpu else "")
    height = max(170, 100 + 26 * len(shown))
    axes = {"xaxis": {"rangemode": "tozero"}, "yaxis": category_axis(list(shown))}
    chart = chart_of(traces, load, "", height, showlegend=True, **axes)
    cut = f": the highest {len(shown)} of the {len(known):,} in the table" if len(known) > len(shown) else ""
    return [_titled(chart, f"Capacity{cut}")]
