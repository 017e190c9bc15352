"""`prony cluster logs`."""

import asyncio
from datetime import UTC, datetime

from prony._arguments import Parser, note
from prony._commands.cluster.cluster import time_or_age
from prony._commands.kube import connection
from prony._output import terminal
from prony_cluster.log_search import log_store, search_cluster, search_store
from prony_common.errors import UsageError, printable
from prony_kube.api import Api
from prony_kube.backends import is_url
from prony_monitoring.logs import LEVELS, SOURCES, Found, Search
from prony_plan.validation import convert
from prony_plan.values import names


def add_store_flags(parser: Parser) -> None:
    parser.add_argument("--loki", "--loki-url", metavar="URL", help="or NAMESPACE/SERVICE:PORT, or PRONY_LOKI_URL")
    parser.add_argument("--victorialogs", metavar="URL", help="the same, or PRONY_VICTORIALOGS_URL")


def logs_command(arguments: list[str]) -> int:
    purpose = "Searches logs: in Loki or VictoriaLogs if one is named, or else through the API and the node agents."
    parser = connection.cluster_parser("logs", "TEXT [FLAG ...]", purpose, group="cluster")
    add = parser.add_argument
    add("text", metavar="TEXT", help="taken as it is, in any letter case; '' is every line")
    add("--node", metavar="NAME", default="")
    add("--selector", "-l", metavar="LABELS", default="", help="of pods; not in a log store")
    add("--since", metavar="TIME", type=time_or_age, default="1h", help="a time, or an age (1h)")
    add("--until", metavar="TIME", type=time_or_age, default=datetime.now(UTC), help="default: now")
    add(
        "--level",
        type=lambda word: word.lower().replace("warning", "warn").replace("warn", "warning"),
        choices=LEVELS,
        default="debug",
        help=f"the least: {', '.join(LEVELS)}",
    )
    add("--source", metavar="NAME…", action="extend", nargs="+", default=[], help=", ".join(SOURCES))
    add("--limit", metavar="N", default=200, help="the newest lines (200)")
    add_store_flags(parser)
    add("-o", "--output", choices=("text", "json"), help="text or json")
    options = parser.read(arguments)
    given = {
        key: getattr(options, key) or "" for key in ("text", "node", "namespace", "since", "until", "level", "limit")
    }
    search = convert(given | {"sources": names(options.source)}, Search, lambda place: f"--{place.removesuffix('s')}")
    if search.since > search.until:
        raise UsageError("--since is after --until.", "Give --since a greater age.")
    if (store := log_store(None, vars(options))) and options.selector:
        raise UsageError("A log store does not know the pods' labels.", "Use -n, or leave the store out.")

    async def through(api: Api) -> Found:
        own = log_store(api, vars(options))
        return await (search_store(own, search) if own else search_cluster(api, search, options.selector))

    found = (
        asyncio.run(search_store(store, search))
        if store and is_url(store.shown)
        else connection.in_cluster(options, through)
    )
    if options.output == "json":
        terminal.print_json(found)
        return 0
    for line in found.lines:
        print(
            printable(f"{line.time.astimezone():%F %T} {line.node} {line.pod or line.source} {line.level}: {line.text}")
        )
    for gap in found.gaps:
        note(f"Not searched: {gap}")
    if len(found.lines) in (0, search.limit):
        note(f"These are the newest {search.limit}; see --limit." if found.lines else "No line matches.")
    return 0
