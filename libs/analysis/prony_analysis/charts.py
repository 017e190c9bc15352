"""Charts as data, in Plotly's JSON format. The API returns them, so their shape is public.

The dashboard and the report draw them with `web/chart.js`, which knows only the part of the format that is used here.
The format allows markup in names, so others' text is escaped.
"""

import re
from html import escape
from typing import Any

import numpy as np

from prony_analysis.changes import Change, word_for
from prony_analysis.compare import Pair
from prony_analysis.requests import Requests
from prony_analysis.targets import Metric
from prony_analysis.timeline import Floats, Timeline, Track
from prony_analysis.words.kernels import cut_label
from prony_common.kernel_traces import CLASS_TITLES
from prony_common.plan import SECOND
from prony_common.profiles import Kernel, Profile

Chart = dict[str, Any]
Trace = dict[str, Any]

LATENCIES = ("time_to_first_token", "inter_token_latency", "request_latency")
COLOURS = ("#2563eb", "#ea580c", "#059669", "#9333ea", "#db2777", "#0891b2", "#a16207", "#64748b")
VERDICT_COLOURS = {"better": "#059669", "worse": "#dc2626", "unknown": "#d97706"}
BOUND_COLOURS = {
    "compute-bound": COLOURS[0],
    "memory-bound": COLOURS[1],
    "balanced": COLOURS[2],
    "latency-bound": COLOURS[3],
    "unknown": COLOURS[7],
}
# The lines between the classes of kernels, as (x0, y0, x1, y1) in percent of the peak.
BOUND_BORDERS = ((0, 60, 60, 60), (60, 0, 60, 60), (60, 50, 100, 90), (50, 60, 90, 100))
MOST_POINTS = 2000
MOST_TRACKS = 16
LONGEST_NAME = 20
SILENT_INTERVALS = 5
SERVER_ROWS = {
    "server requests": {"running": 1, "waiting": 1},
    "KV cache %": {"kv_usage": 100},
    "preemptions": {"preemptions": 1},
}
GPU_ROWS = {"GPU W": {"power_w": 1}, "GPU MHz": {"clock_mhz": 1}, "GPU °C": {"temperature_c": 1}}


def _listed(values: Any) -> list[float | None]:
    return [None if value != value else float(f"{value:.6g}") for value in np.asarray(values, np.float64).tolist()]


def trace_of(name: str, x: Any, y: Any, colour: int, mode: str = "lines", **more: Any) -> Trace:
    paint = COLOURS[colour % len(COLOURS)]
    marker = {"color": paint, **({"size": 4, "opacity": 0.55} if mode == "markers" else {"size": 7})}
    return {
        "name": escape(name, quote=False),
        "x": _listed(x),
        "y": _listed(y),
        "mode": mode,
        "line": {"color": paint, "width": 2},
        "marker": marker,
        **more,
    }


def chart_of(traces: list[Trace], x: str, y: str, height: int = 280, **layout: Any) -> Chart:
    axes = {
        "xaxis": {"title": {"text": escape(x)}} | layout.pop("xaxis", {}),
        "yaxis": {"title": {"text": escape(y)}, "rangemode": "tozero"} | layout.pop("yaxis", {}),
    }
    return {"data": traces, "layout": {"height": height, **axes, **layout}}


def _distinct_parts(names: list[str]) -> list[str]:
    """A legend cuts long names. So these lose the words that all of them begin or end with."""
    if len(set(names)) < 2 or max(map(len, names)) <= LONGEST_NAME:
        return names
    words = [re.findall(r"[^\W_]+(?:\.\d+)?|.", name) for name in names]
    shortest = min(map(len, words))
    first = next((n for n in range(shortest) if len({each[n] for each in words}) > 1), shortest - 1)
    last = next(
        (n for n in range(shortest - first - 1) if len({each[-1 - n] for each in words}) > 1), shortest - first - 1
    )
    if first >= 2 and any(each[first][0].isdigit() for each in words):
        first -= 2  # a number needs the word before it
    return [f"{'…' * bool(first)}{''.join(each[first : len(each) - last])}{'…' * bool(last)}" for each in words]


def distributions(runs: dict[str, Requests]) -> list[Chart]:
    charts = []
    percents = np.concatenate([np.arange(0, 98, 0.5), np.linspace(98, 100, 41)])
    for tag in LATENCIES:
        traces = [
            trace_of(name, percents, np.percentile(values, percents), colour)
            for colour, (name, requests) in enumerate(zip(_distinct_parts(list(runs)), runs.values(), strict=True))
            if len(values := requests.known(tag))
        ]
        if traces:
            title = Metric(tag).title.removeprefix("mean ")
            charts.append(chart_of(traces, "percentile", f"{title}, ms", showlegend=len(runs) > 1))
    return charts


def _extremes(values: Floats) -> Any:
    """The indexes of the lowest and the highest value in each of many stretches, so that no spike is lost."""
    if len(known := np.flatnonzero(~np.isnan(values))) <= MOST_POINTS:
        return known
    parts = np.array_split(known, MOST_POINTS // 2)
    return np.unique([part[pick(values[part])] for part in parts for pick in (np.argmin, np.argmax)])


def _broken_at_silences(seconds: Floats, values: Floats) -> tuple[Floats, Floats]:
    """A line across a time with no readings would show values that nobody measured."""
    shown = _extremes(values)
    known = np.flatnonzero(~np.isnan(values))
    steps = np.diff(seconds[known])
    longest = steps.argsort()[-MOST_POINTS:]
    silent = longest[steps[longest] > SILENT_INTERVALS * np.median(steps)] if len(steps) else longest
    shown = np.unique(np.concatenate([shown, known[silent], known[silent + 1]]))
    breaks = shown.searchsorted(known[silent + 1])
    return np.insert(seconds[shown], breaks, np.nan), np.insert(values[shown], breaks, np.nan)


def _client_rows(requests: Requests, shift_s: float) -> dict[str, list[Trace]]:
    rows = {}
    starts = requests.start + shift_s
    for tag in LATENCIES[:2] if len(requests.known(LATENCIES[0])) else LATENCIES[2:]:
        shown = _extremes(requests.metrics[tag])
        title = Metric(tag).title.removeprefix("mean ")
        rows[f"{title} ms"] = [
            trace_of(title, starts[shown], requests.metrics[tag][shown], 0, "markers", showlegend=False)
        ]
    if len(failed := starts[~requests.ok]):
        shown = np.unique(np.linspace(0, len(failed) - 1, MOST_POINTS).astype(int))
        rows["failures"] = [trace_of("failures so far", failed[shown], shown + 1, 1, "lines+markers", showlegend=False)]
    if requests.whole:
        moments = np.linspace(0, requests.end.max(), 600)
        level = requests.start.searchsorted(moments, "right") - np.sort(requests.end).searchsorted(moments, "right")
        rows["in flight"] = [trace_of("in flight", moments + shift_s, level, 0, showlegend=False)]
    return rows


def _line_name(signal: str, track: Track, several_signals: bool, several_tracks: bool) -> str:
    """Only what tells the line from the others in its row."""
    parts = []
    if several_signals:
        parts.append(signal)
    if several_tracks:
        parts.append(track.name)
    return " ".join(parts)


def _sampled_rows(tracks: list[Track], wanted: dict[str, dict[str, int]], origin_ns: int) -> dict[str, list[Trace]]:
    rows: dict[str, list[Trace]] = {}
    for title, signals in wanted.items():
        lines = [(track, signal) for track in tracks[:MOST_TRACKS] for signal in signals if signal in track.signals]
        for colour, (track, signal) in enumerate(lines):
            values = track.values(signal) * signals[signal]
            if signal == "preemptions" and not np.nansum(values):
                continue
            name = _line_name(signal, track, len(signals) > 1, len(tracks) > 1) or title
            seconds = (np.array(track.time_ns, np.int64) - origin_ns) / SECOND
            trace = trace_of(
                name, *_broken_at_silences(seconds, values), colour, showlegend=1 < len(lines) <= len(COLOURS)
            )
            rows.setdefault(title, []).append(trace)
    return rows


def timeline(requests: Requests | None, samples: Timeline) -> Chart | None:
    """Rows of the client's, the server's and the GPUs' figures, over one axis of time."""
    origin = samples.start_ns or (requests.origin_ns if requests else 0)
    rows = _client_rows(requests, (requests.origin_ns - origin) / SECOND) if requests and requests.timed else {}
    rows |= _sampled_rows(samples.servers, SERVER_ROWS, origin) | _sampled_rows(samples.gpus, GPU_ROWS, origin)
    if not rows:
        return None
    traces = []
    layout = dict[str, Any](height=60 + 92 * len(rows), hovermode="x", hoversubplots="axis", margin={"r": 150})
    for index, (title, own) in enumerate(rows.items()):
        suffix = str(index + 1) if index else ""
        top = 1 - index / len(rows)
        layout[f"yaxis{suffix}"] = {
            "title": {"text": title, "font": {"size": 11}},
            "domain": [max(0, top - 0.84 / len(rows)), top],
            "rangemode": "tozero",
            "nticks": 4,
        }
        layout[f"legend{suffix}"] = {"x": 1.005, "y": top, "yanchor": "top", "yref": "paper", "orientation": "v"}
        traces += [trace | {"yaxis": f"y{suffix}", "legend": f"legend{suffix}"} for trace in own]
    layout["xaxis"] = {
        "title": {"text": "seconds since the start"},
        "anchor": f"y{suffix}",
        "showspikes": True,
        "spikemode": "across",
        "spikethickness": 1,
    }
    return {"data": traces, "layout": layout}


def _change_trace(change: Change, amount: float) -> Trace:
    paint = VERDICT_COLOURS.get(change.verdict, COLOURS[-1])
    low = amount if change.low is None else change.low
    high = amount if change.high is None else change.high
    return {
        "x": [100 * amount],
        "y": [Metric(change.metric, change.statistic).title],
        "name": word_for(change),
        "mode": "markers",
        "marker": {"size": 9, "color": paint},
        "error_x": {"array": [100 * (high - amount)], "arrayminus": [100 * (amount - low)], "color": paint},
    }


def category_axis(from_the_top: list[str]) -> dict[str, Any]:
    return {"type": "category", "categoryorder": "array", "categoryarray": from_the_top[::-1]}


def changes(pair: Pair) -> Chart:
    """Each relative change with its interval. A metric in percent changes by points, so it is left out."""
    traces = [_change_trace(each, each.change) for each in pair.changes if each.change is not None and each.unit != "%"]
    return chart_of(
        traces,
        "change, %",
        "",
        310,
        showlegend=False,
        xaxis={"zeroline": True, "rangemode": "tozero"},
        yaxis=category_axis([trace["y"][0] for trace in traces]),
    )


def _kernel_bars(name: str, colour: str, kernels: dict[str, Kernel]) -> Trace:
    return {
        "type": "bar",
        "orientation": "h",
        "name": name,
        "x": [100 * kernel.time_share for kernel in kernels.values()],
        "y": list(kernels),
        "marker": {"color": colour},
    }


def _kernel_dots(bound: str, kernels: dict[str, Kernel]) -> Trace:
    sizes = [9 + 3 * (100 * kernel.time_share) ** 0.5 for kernel in kernels.values()]
    return {
        "name": bound,
        "mode": "markers+text",
        "x": [kernel.metrics.get("memoryThroughput") for kernel in kernels.values()],
        "y": [kernel.metrics.get("smThroughput") for kernel in kernels.values()],
        "marker": {"color": BOUND_COLOURS[bound], "opacity": 0.7, "size": sizes},
        "text": [name.split()[0] for name in kernels],  # the rank
        "hovertext": list(kernels),
        "textposition": "top center",
    }


def kernel_charts(profile: Profile, most: int) -> list[Chart]:
    """The kernels' time, and their compute against their memory, each coloured by its class."""
    ranked = enumerate(profile.kernels[:most], 1)
    kernels = {f"{rank} {escape(cut_label(kernel.name, 44))}": kernel for rank, kernel in ranked}
    bars = []
    dots = []
    if profile.trace:
        classes = dict(zip(kernels, (each.kernel_class for each in profile.trace.kernels), strict=False))
        for (key, title), colour in zip(CLASS_TITLES.items(), (*COLOURS[:5], COLOURS[7]), strict=True):
            if own := {name: kernel for name, kernel in kernels.items() if classes.get(name) == key}:
                bars.append(_kernel_bars(title, colour, own))
    for bound in () if profile.trace else BOUND_COLOURS:
        own = {name: kernel for name, kernel in kernels.items() if kernel.bound_type == bound}
        if not own:
            continue
        bars.append(_kernel_bars(bound, BOUND_COLOURS[bound], own))
        if bound != "unknown":
            dots.append(_kernel_dots(bound, own))
    time = chart_of(
        bars,
        "share of the time, %",
        "",
        max(160, 90 + 24 * len(kernels)),
        xaxis={"rangemode": "tozero"},
        yaxis=category_axis(list(kernels)),
        barmode="overlay",
        showlegend=True,
    )
    if not dots:
        return [time]
    dotted = {"color": "#94a3b8", "width": 1, "dash": "dot"}
    plane = chart_of(
        dots,
        "memory, % of the peak",
        "compute, % of the peak",
        400,
        xaxis={"range": [0, 104]},
        yaxis={"range": [0, 104]},
        shapes=[
            {"type": "line", "line": dotted, "x0": x0, "y0": y0, "x1": x1, "y1": y1} for x0, y0, x1, y1 in BOUND_BORDERS
        ],
        showlegend=False,
    )
    return [time, plane]
