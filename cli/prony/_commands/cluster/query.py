"""`prony cluster`: what its commands share, and `query`."""

import argparse
import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from prony._arguments import Parser, dispatch, moment, note
from prony._commands.kube.connection import cluster_parser, is_interactive
from prony._commands.kube.listing import print_columns
from prony._output import terminal
from prony_cluster.sources import Sources
from prony_common.errors import PronyError, UsageError, nearest
from prony_kube.api import Api, ApiError
from prony_kube.backends import find_prometheus, is_url, series_in
from prony_monitoring.catalogue import QUERIES
from prony_plan.values import seconds

T = TypeVar("T")

COMMANDS = {
    "overview": ("overview", "nodes, GPUs, teams and their use"),
    "query": ("cluster", "ask Prometheus, in PromQL or by a query's name"),
    "logs": ("logs", "search containers' and nodes' logs"),
    "audit": ("audit", "check the cluster's monitoring against a checklist"),
    "slurm": ("slurm", "Slurm's nodes, queue, quotas and job history"),
}
MATCHERS = re.compile(r'(\s*\w+\s*(=|!=|=~|!~)\s*"[^"\\«]*"\s*,?)*')
MAX_ROWS = 500
POINTS = 60


def time_or_age(text: str) -> datetime:
    if isinstance(age := seconds(text.removeprefix("-")), float) and age < 1e9:
        return datetime.now(UTC) - timedelta(seconds=age)
    return moment(text)


def _matchers(text: str) -> str:
    if not MATCHERS.fullmatch(
        text := re.sub(r'(=~?|!~)([^",=~][^,]*)(?=,|$)', r'\1"\2"', text) if '"' not in text else text
    ):
        raise argparse.ArgumentTypeError("expected labels like cluster_id=abc")
    return text.strip(", ")


def fleet_parser(command: str, usage: str, purpose: str) -> Parser:
    parser = cluster_parser(command, usage, purpose, group="cluster")
    add = parser.add_argument
    add(
        "--prometheus",
        "--prometheus-url",
        metavar="URL",
        help="or NAMESPACE/SERVICE:PORT, or PRONY_PROMETHEUS_URL; default: the cluster's own",
    )
    add(
        "--match",
        metavar="LABELS",
        type=_matchers,
        default="",
        help="picks one cluster's series, such as cluster_id=abc",
    )
    add(
        "--pool-label",
        metavar="LABEL",
        default=os.environ.get("PRONY_POOL_LABEL", ""),
        help="names a node's pool; default: the clouds' own",
    )
    return parser


def with_sources(options: argparse.Namespace, work: Callable[[Sources], Awaitable[T]], needs: str = "one") -> T:
    """It `needs` one of the API and Prometheus, or just `prometheus`, or `nothing`."""
    address = options.prometheus or os.environ.get("PRONY_PROMETHEUS_URL", "")

    async def run() -> T:
        async with AsyncExitStack() as stack:
            api = None
            gaps = []
            try:
                if not (needs == "prometheus" and is_url(address)):
                    api = await stack.enter_async_context(
                        Api(options.kubeconfig, options.context, note if is_interactive() else None)
                    )
                    await api.call("GET", "/version")
            except PronyError as error:
                if not (is_url(address) or needs == "nothing") or (isinstance(error, ApiError) and error.status == 401):
                    raise PronyError(error.cause, f"{error.fix} With only Prometheus, give --prometheus URL.") from None
                api = None
                gaps = [f"The Kubernetes API: {error.cause}"]
            return await work(
                Sources(api, await find_prometheus(api, address), options.pool_label, options.match, gaps)
            )

    return asyncio.run(run())


def query_command(arguments: list[str]) -> int:
    parser = fleet_parser("query", "PROMQL | NAME [FLAG ...]", "Asks Prometheus. --list names Prony's own queries.")
    add = parser.add_argument
    add("query", metavar="PROMQL", nargs="?")
    add("--list", action="store_true", help="the named queries")
    add("--show", action="store_true", help="print a named query's PromQL, and ask nothing")
    add("--by", metavar="LABELS", help="of a named query, such as node, pool or ''")
    add("--since", metavar="TIME", type=time_or_age, help="a range, such as 6h")
    add("--time", "--until", metavar="TIME", type=time_or_age, default=datetime.now(UTC), help="default: now")
    add("-o", "--output", choices=("table", "json"), help="table or json")
    options = parser.read(arguments)
    if options.list:
        rows = [[name, ",".join(each.by), each.unit, each.title] for name, each in QUERIES.items()]
        listed = [
            {"name": name, "title": each.title, "unit": each.unit, "promql": each.promql()}
            for name, each in QUERIES.items()
        ]
        terminal.print_json(listed) if options.output == "json" else print_columns(
            [["NAME", "BY", "UNIT", "TITLE"], *rows]
        )
        return 0
    if not options.query:
        raise UsageError("There is no query.", "Give PromQL, or a name from prony cluster query --list.")
    by = None if options.by is None else tuple(re.findall(r"\w+", options.by))
    promql = named.promql(by, options.match) if (named := QUERIES.get(options.query)) else options.query
    if not named and (options.match or by is not None):
        raise UsageError("--match and --by are for named queries.", "Write them into the PromQL.")
    if options.show:
        print(promql)
        return 0
    end = options.time.timestamp()
    start = options.since.timestamp() if options.since else None
    when = {"time": end} if start is None else {"start": start, "end": end, "step": max(1, (end - start) / POINTS)}

    async def ask(sources: Sources) -> dict[str, object]:
        if not sources.prometheus:
            raise PronyError("No Prometheus was found in the cluster.", "Name one with --prometheus.")
        return await sources.prometheus.answer(promql, **when)

    answer = with_sources(options, ask, needs="prometheus")
    if options.output == "json":
        terminal.print_json({"query": promql, **answer})
    elif found := series_in(answer):
        labels = sorted({label for each in found for label in each.labels})
        rows = [
            [
                *(each.labels.get(label, "") for label in labels),
                f"{each.value:.10g}",
                *([_trend(each.history)] if start else []),
            ]
            for each in found
        ]
        print_columns(
            [
                [*(label.strip("_").upper() for label in labels), "VALUE", *["MIN, MAX AND TREND"] * bool(start)],
                *rows[:MAX_ROWS],
            ]
        )
        print(end=f"… and {len(rows) - MAX_ROWS:,} more series; -o json has all.\n" * (len(rows) > MAX_ROWS))
    else:
        note(f"No series. {'' if named else nearest(options.query, QUERIES, '')}".strip())
    return 0


def _trend(values: tuple[float, ...]) -> str:
    low = min(values, default=0)
    high = max(values, default=0)
    return f"{low:.4g} {high:.4g} " + "".join(
        "▁▂▃▄▅▆▇█"[round(7 * (value - low) / (high - low or 1))] for value in values
    )


def main(arguments: list[str]) -> int:
    return dispatch("cluster", "prony._commands.cluster", COMMANDS, arguments)
