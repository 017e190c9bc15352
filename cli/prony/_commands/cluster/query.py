"""`prony cluster query`."""

import argparse
import re
from datetime import UTC, datetime

from prony._commands.cluster.flags import add_prometheus_flags, time_or_age
from prony._commands.cluster.sources import with_sources
from prony._commands.kube.connection import cluster_parser
from prony._output import terminal
from prony._output.kubectl import print_columns
from prony._output.notes import note
from prony_cluster.sources import Sources
from prony_common.errors import PronyError, UsageError, nearest
from prony_kube.backends import TimeSeries, parse_series
from prony_kube.names import Json
from prony_monitoring.catalogue import QUERIES

MAX_ROWS = 500
POINTS = 60
BARS = "▁▂▃▄▅▆▇█"


def _options(arguments: list[str]) -> argparse.Namespace:
    purpose = "Runs a Prometheus query: PromQL, or one of Prony's named queries."
    parser = cluster_parser("query", "PROMQL | NAME [FLAG ...]", purpose, group="cluster")
    add_prometheus_flags(parser)
    add = parser.add_argument
    add("query", metavar="PROMQL", nargs="?", help="PromQL, or a name from --list.")
    add("--list", action="store_true", help="List the named queries.")
    add("--show", action="store_true", help="Print a named query's PromQL, and do not run it.")
    add("--by", metavar="LABELS", help="Group a named query by these labels, such as node or pool; '' gives one total.")
    add("--since", metavar="TIME", type=time_or_age, help="Query a range from this time or age, such as 6h.")
    add(
        "--time",
        "--until",
        metavar="TIME",
        type=time_or_age,
        default=datetime.now(UTC),
        help="Time of the query, or the end of the range. Default: now.",
    )
    add("-o", "--output", choices=("table", "json"), help="Output format. Default: table.")
    return parser.read(arguments)


def _print_named_queries(output: str | None) -> None:
    if output == "json":
        listed = [
            {"name": name, "title": query.title, "unit": query.unit, "promql": query.promql()}
            for name, query in QUERIES.items()
        ]
        terminal.print_json(listed)
    else:
        rows = [[name, ",".join(query.by), query.unit, query.title] for name, query in QUERIES.items()]
        print_columns([["NAME", "BY", "UNIT", "TITLE"], *rows])


def _promql(options: argparse.Namespace) -> str:
    if not options.query:
        raise UsageError("There is no query.", "Give PromQL, or a name from prony cluster query --list.")
    by = None if options.by is None else tuple(re.findall(r"\w+", options.by))
    if options.query in QUERIES:
        return QUERIES[options.query].promql(by, options.match)
    if options.match or by is not None:
        raise UsageError("--match and --by are for named queries.", "Write them into the PromQL.")
    return str(options.query)


def _time_parameters(options: argparse.Namespace) -> dict[str, float]:
    end = options.time.timestamp()
    if not options.since:
        return {"time": end}
    start = options.since.timestamp()
    return {"start": start, "end": end, "step": max(1, (end - start) / POINTS)}


def _trend(values: tuple[float, ...]) -> str:
    low = min(values, default=0)
    high = max(values, default=0)
    bars = "".join(BARS[round((len(BARS) - 1) * (value - low) / (high - low or 1))] for value in values)
    return f"{low:.4g} {high:.4g} {bars}"


def _print_series(series: list[TimeSeries], with_trend: bool) -> None:
    labels = sorted({label for each in series for label in each.labels})
    header = [*(label.strip("_").upper() for label in labels), "VALUE"]
    if with_trend:
        header.append("MIN, MAX AND TREND")
    rows = []
    for each in series[:MAX_ROWS]:
        row = [*(each.labels.get(label, "") for label in labels), f"{each.value:.10g}"]
        if with_trend:
            row.append(_trend(each.history))
        rows.append(row)
    print_columns([header, *rows])
    if len(series) > MAX_ROWS:
        print(f"… and {len(series) - MAX_ROWS:,} more series; -o json has all.")


def query_command(arguments: list[str]) -> int:
    options = _options(arguments)
    if options.list:
        _print_named_queries(options.output)
        return 0
    promql = _promql(options)
    if options.show:
        print(promql)
        return 0

    async def run_query(sources: Sources) -> Json:
        if not sources.prometheus:
            raise PronyError("No Prometheus was found in the cluster.", "Name one with --prometheus.")
        return await sources.prometheus.query(promql, **_time_parameters(options))

    result = with_sources(options, run_query, needs="prometheus")
    if options.output == "json":
        terminal.print_json({"query": promql, **result})
    elif series := parse_series(result):
        _print_series(series, with_trend=bool(options.since))
    else:
        suggestion = "" if options.query in QUERIES else nearest(options.query, QUERIES, "")
        note(f"No series. {suggestion}".strip())
    return 0
