"""`prony report`."""

from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

from prony._arguments import Parser
from prony._output.chart_assets import chart_script, chart_style
from prony._output.ncu import answer_of, comparison_rows, kernel_rows
from prony_analysis import charts
from prony_analysis.compare import Side, compare_pair, rows_of
from prony_analysis.requests import Requests, read_requests
from prony_analysis.runs import Run, find_runs
from prony_analysis.settings import load_words
from prony_analysis.stored_sweeps import read_series
from prony_analysis.sweeps import KEY_METRICS as COLUMNS
from prony_analysis.targets import number
from prony_common.errors import PronyError, UsageError
from prony_common.files import write_atomically
from prony_common.profiles import Profile
from prony_diagnosis.explain import explain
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


def _sweep(name: str, found: Points) -> Section:
    stored = read_series(Path(name), found)
    return {"name": name, "answer": stored.outcome.answer.text, "charts": stored.charts()}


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
        yield {"pair": pair, "rows": rows_of(pair), "chart": charts.changes(pair)}


def _overview(runs: dict[str, Run]) -> list[list[str]]:
    columns = {
        title: figure for title, figure in COLUMNS.items() if any(figure.of(run.summary) for run in runs.values())
    }
    rows = [["run", "load", "requests", *columns, "verdict"]]
    for name, run in runs.items():
        cells = ["" if (value := figure.of(run.summary)) is None else number(value) for figure in columns.values()]
        rows.append(
            [name, load_words(run), number(run.figure("request_count")), *cells, run.summary.get("verdict", "")]
        )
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
            str(run.summary.get("start_time", ""))[:16].replace("T", " "),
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
        if name != first:
            changes = compare_profiles(profiles[first], profile)
            section |= {"base": first, "changes": changes, "changed_rows": comparison_rows(changes, MOST_KERNELS)}
        yield section | {"charts": charts.kernel_charts(profile, MOST_KERNELS) if profile.kernels else []}


def render(paths: list[Path]) -> str:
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
    overlaid = dict[str, Requests]()
    for name, run in list(runs.items())[:MOST_DETAILED]:
        requests = read_requests(run.records_path, charts.LATENCIES, RECORDS_BUDGET_BYTES)
        section = {"name": name, "setting": _setting(run), "explanation": explain(run), "summary": run.summary}
        section |= {
            "sampled": bool(requests and not requests.whole),
            "timeline": charts.timeline(requests, run.timeline),
        }
        details.append(section | {"charts": charts.distributions({name: requests}) if requests else []})
        overlaid |= {name: requests} if requests and 1 < len(runs) <= MOST_OVERLAID else {}
    template = Environment(autoescape=True).from_string(
        files("prony._output").joinpath("report.html").read_text("utf-8")
    )
    return template.render(
        title=", ".join(map(str, paths)),
        profiles=list(_profiles(profiles)),
        overview=runs and _overview(runs),
        sweeps=[_sweep(name, points) for name, points in given.items() if len(points) > 1],
        comparisons=list(_comparisons(given)),
        distributions=charts.distributions(overlaid),
        details=details,
        left_out=len(runs) - len(details),
        chart_script=chart_script(),
        chart_style=chart_style(),
    )


def main(arguments: list[str]) -> int:
    parser = Parser(
        "report", "RUN [RUN ...]", "Puts runs, sweeps, searches and kernel profiles into one offline HTML file."
    )
    parser.add_argument(
        "runs", metavar="RUN", type=Path, nargs="+", help="a folder; the others are compared with the first"
    )
    parser.add_argument(
        "-o", "--output", "--out", metavar="FILE", type=Path, help="default: report.html in the last folder"
    )
    options = parser.read(arguments)
    page = render(options.runs)
    last = options.runs[-1]
    path = options.output or (last if last.is_dir() else last.parent)
    path = path / "report.html" if path.is_dir() else path
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{path} is not the name of an HTML file.", "Give -o a name such as report.html.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, page.encode(errors="replace"))
    except OSError as error:
        raise PronyError(f"Cannot write {path}: {error.strerror}.", "Choose another file with -o.") from None
    print(path)
    return 0
