"""The HTML report."""

from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

from prony._output.chart_assets import chart_script, chart_style
from prony._output.efficiency import Facts, efficiency_facts
from prony._output.kernels import class_rows, rank_rows, trace_facts
from prony._output.ncu import answer_of, comparison_rows, kernel_rows
from prony._output.run import cost_facts
from prony._output.search import search_rows
from prony._output.sweep import sweep_rows
from prony._output.tuning import tuning_rows
from prony_analysis import charts
from prony_analysis.compare import Side, compare_pair, table_of
from prony_analysis.outcomes import outcome_of
from prony_analysis.requests import Requests, read_requests
from prony_analysis.runs import Run, find_runs
from prony_analysis.settings import load_words
from prony_analysis.stored_sweeps import read_series
from prony_analysis.sweeps import KEY_METRICS
from prony_analysis.targets import number
from prony_analysis.tuning import read_tuning
from prony_common.errors import UsageError
from prony_common.files import SERIES_FILE
from prony_common.profiles import Profile
from prony_diagnosis.efficiency.assess import Assessor
from prony_diagnosis.efficiency.hardware import Overrides
from prony_diagnosis.explain import explain
from prony_diagnosis.series import explain_series
from prony_profiler.compare import compare_profiles
from prony_profiler.ncu import is_profile, read_profile

MOST_RUNS = 2000
MOST_DETAILED = 60
MOST_OVERLAID = 8
MOST_KERNELS = 20
RECORDS_BUDGET_BYTES = 256 << 20
CONFIDENCE = 0.95
Section = dict[str, Any]
Points = dict[str, list[Run]]


def _series(name: str, found: Points) -> Section:
    if tuning := read_tuning(Path(name)):
        limit = " ".join([*tuning.warnings, f"Its command: {tuning.best.command}" if tuning.best else ""])
        return {"name": name, "outcome": tuning.outcome, "rows": tuning_rows(tuning), "charts": [], "limit": limit}
    stored = read_series(Path(name), found)
    rows = search_rows(stored.search) if stored.search else sweep_rows(stored.sweep)
    limit = explain_series(Path(name), found).answer
    return {"name": name, "outcome": stored.outcome, "rows": rows, "charts": stored.charts(), "limit": limit}


def _comparisons(given: dict[str, Points]) -> Iterator[Section]:
    sides = [
        {point: Side(f"{name}/{point}".rstrip("/"), runs, []) for point, runs in points.items()}
        for name, points in given.items()
    ]
    pairs = [
        (sides[0][point], side)
        for new in sides[1:]
        for point, side in new.items()
        if point in sides[0] and "search_iter" not in point
    ]
    for base, new in pairs[:MOST_DETAILED]:
        pair = compare_pair(base, new, [], CONFIDENCE)
        yield {"pair": pair, "rows": table_of(pair), "chart": charts.changes(pair)}


def _unpaired(given: dict[str, Points]) -> list[str]:
    """The points of one sweep that another lacks. A search's trials are never compared."""
    sweeps = {name: points for name, points in given.items() if len(points) > 1 and "search_iter" not in min(points)}
    every = dict.fromkeys(point for points in sweeps.values() for point in points)
    lacking = {name: [point for point in every if point not in points] for name, points in sweeps.items()}
    return [f"{name} lacks {', '.join(points)}." for name, points in lacking.items() if points]


def _overview(runs: dict[str, Run]) -> list[list[str]]:
    summaries = [run.summary for run in runs.values()]
    columns = {title: metric for title, metric in KEY_METRICS.items() if any(map(metric.of, summaries))}
    rows = [["run", "outcome", "verdict", "load", "requests", *columns]]
    for name, run in runs.items():
        values = [metric.of(run.summary) for metric in columns.values()]
        cells = ["" if value is None else number(value) for value in values]
        states = [outcome_of(run.summary).status, run.summary.get("verdict", "")]
        if run.source:
            states = [f"imported from {run.source.title}", "none"]
        rows.append([name, *states, load_words(run), number(run.figure("request_count")), *cells])
    return rows


def _setting(run: Run) -> str:
    lengths = [
        f"{number(count)} {side} tokens"
        for side in ("input", "output")
        if (count := run.figure(f"{side}_sequence_length"))
    ]
    return " · ".join(
        [
            *run.models,
            load_words(run) or "a trace",
            *lengths,
            *filter(None, [str(run.summary.get("start_time", ""))[:16].replace("T", " ")]),
        ]
    )


def _profiles(profiles: dict[str, Profile]) -> Iterator[Section]:
    first = next(iter(profiles), "")
    for name, profile in profiles.items():
        section: Section = {
            "name": name,
            "answer": answer_of(profile),
            "profile": profile,
            "rows": kernel_rows(profile, MOST_KERNELS),
        }
        if trace := profile.trace:
            section |= {
                "classes": class_rows(trace),
                "ranks": rank_rows(trace) if trace.ranks[1:] else [],
                "facts": list(trace_facts(trace, MOST_KERNELS)),
            }
        if name != first:
            changes = compare_profiles(profiles[first], profile)
            section |= {"base": first, "changes": changes, "changed_rows": comparison_rows(changes, MOST_KERNELS)}
        yield section | {"charts": charts.kernel_charts(profile, MOST_KERNELS) if profile.kernels else []}


def _gpu_facts(run: Run, assessor: Assessor, with_shares: bool) -> Facts:
    if not with_shares:
        return cost_facts(assessor.costs(run))
    found = assessor.assess(run)
    return [*efficiency_facts(found), *(("Not known", text) for text in found.unknown)]


def render(paths: list[Path], overrides: Overrides | None = None) -> str:
    """The shares of the GPU's peaks may need the hub, so they are shown only if the user names the model or GPU."""
    from jinja2 import Environment

    profiles = {str(path): read_profile(path) for path in paths if is_profile(path)}
    given = {str(path): find_runs(path) for path in paths if str(path) not in profiles}
    runs = {
        str(run.folder if len(points) == 1 or point.split("/")[-1] in run.folder.parts else run.folder / point): run
        for points in given.values()
        for point, own in points.items()
        for run in own
    }
    if len(runs) > MOST_RUNS:
        raise UsageError(f"A report can hold at most {MOST_RUNS:,} runs.", "Give fewer folders.")
    details = []
    overrides = overrides or Overrides()
    assessor = Assessor(overrides)
    overlaid = dict[str, Requests]()
    for name, run in list(runs.items())[:MOST_DETAILED]:
        requests = read_requests(run.records_path, charts.LATENCIES, RECORDS_BUDGET_BYTES)
        section = {"name": name, "setting": _setting(run), "explanation": explain(run), "summary": run.summary}
        section |= {
            "outcome": outcome_of(run.summary),
            "notes": run.source.notes if run.source else [],
            "gpu_facts": _gpu_facts(run, assessor, with_shares=bool(overrides.model_config or overrides.gpu)),
            "sampled": bool(requests and not requests.whole),
            "timeline": charts.timeline(requests, run.timeline),
        }
        details.append(section | {"charts": charts.distributions({name: requests}) if requests else []})
        if requests and 1 < len(runs) <= MOST_OVERLAID:
            overlaid[name] = requests
    series = {name: points for name, points in given.items() if len(points) > 1 or Path(name, SERIES_FILE).exists()}
    template = Environment(autoescape=True).from_string(
        files("prony._output").joinpath("report.html").read_text("utf-8")
    )
    return template.render(
        title=", ".join(map(str, paths)),
        profiles=list(_profiles(profiles)),
        overview=runs and _overview(runs),
        sweeps=[_series(name, points) for name, points in series.items()],
        comparisons=list(_comparisons(given)),
        unpaired=_unpaired(given),
        distributions=charts.distributions(overlaid),
        details=details,
        left_out=len(runs) - len(details),
        chart_script=chart_script(),
        chart_style=chart_style(),
    )
