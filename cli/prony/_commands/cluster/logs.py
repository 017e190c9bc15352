"""`prony cluster logs`."""

import argparse
import asyncio
from datetime import UTC, datetime

from prony._commands.cluster.flags import add_log_store_flags, time_or_age
from prony._commands.kube import connection
from prony._output import terminal
from prony._output.notes import note
from prony_cluster.log_search import log_store, search_cluster, search_store
from prony_common.errors import UsageError, printable
from prony_kube.api import Api
from prony_kube.backends import is_url
from prony_monitoring.logs import LEVELS, SOURCES, LogQuery, LogResult
from prony_plan.validation import convert
from prony_plan.values import names


def _level(word: str) -> str:
    word = word.lower()
    return "warning" if word == "warn" else word


def _options(arguments: list[str]) -> argparse.Namespace:
    purpose = "Searches logs: in Loki or VictoriaLogs if one is named, or else through the API and the node agents."
    parser = connection.cluster_parser("logs", "TEXT [FLAG ...]", purpose, group="cluster")
    add = parser.add_argument
    add("text", metavar="TEXT", help="Text to find, ignoring case. It is not a pattern. '' matches every line.")
    add("--node", metavar="NAME", type=str.strip, default="", help="Search only this node.")
    add("--selector", "-l", metavar="LABELS", default="", help="Only pods with these labels. Not for a log store.")
    add("--since", metavar="TIME", type=time_or_age, default="1h", help="Start, as a time or an age. Default: 1h.")
    add("--until", metavar="TIME", type=time_or_age, default=datetime.now(UTC), help="End time. Default: now.")
    add("--level", type=_level, choices=LEVELS, default="debug", help="Lowest level to show. Default: debug.")
    add(
        "--source",
        metavar="NAME…",
        action="extend",
        nargs="+",
        default=[],
        help=f"Logs to search: {', '.join(SOURCES)}. Default: all, or with -n or -l only container.",
    )
    add("--limit", metavar="N", default=200, help="Show only the newest N lines. Default: 200.")
    add_log_store_flags(parser)
    add("-o", "--output", choices=("text", "json"), help="Output format. Default: text.")
    return parser.read(arguments)


def _query(options: argparse.Namespace) -> LogQuery:
    keys = ("text", "node", "namespace", "since", "until", "level", "limit")
    fields = {key: getattr(options, key) or "" for key in keys} | {"sources": names(options.source)}
    query = convert(fields, LogQuery, lambda field: f"--{field.removesuffix('s')}")
    if query.since > query.until:
        raise UsageError("--since is after --until.", "Give an earlier --since.")
    return query


async def _search_behind_the_api(query: LogQuery, options: argparse.Namespace) -> LogResult:
    # This Api does not wait for a new login after a 401, which may be the store's own.
    async with Api(options.kubeconfig, options.context) as api:
        store = log_store(api, vars(options))
        assert store
        return await search_store(store, query)


def _search(query: LogQuery, options: argparse.Namespace) -> LogResult:
    store = log_store(None, vars(options))
    if not store:
        if options.loki_tenant or options.victorialogs_tenant:
            raise UsageError("A tenant is given, but no log store.", "Add --loki or --victorialogs.")
        return connection.in_cluster(options, lambda api: search_cluster(api, query, options.selector))
    if options.selector:
        raise UsageError("A log store does not know the pods' labels.", "Use -n, or leave the store out.")
    if is_url(store.display_address):
        return asyncio.run(search_store(store, query))
    return asyncio.run(_search_behind_the_api(query, options))


def logs_command(arguments: list[str]) -> int:
    options = _options(arguments)
    query = _query(options)
    result = _search(query, options)
    if options.output == "json":
        terminal.print_json(result)
        return 0
    for line in result.lines:
        origin = f"{line.node} {line.pod or line.source}"
        print(printable(f"{line.time.astimezone():%F %T} {origin} {line.level}: {line.text}"))
    for gap in result.gaps:
        note(f"Not searched: {gap}")
    if not result.lines:
        note("No line matches in what was searched." if result.gaps else "No line matches.")
    elif len(result.lines) == query.limit:
        note(f"These are the newest {query.limit}; see --limit.")
    return 0
