"""`prony cluster overview`."""

import argparse
import asyncio
import dataclasses
import sys

from msgspec.structs import replace

from prony._arguments import amount
from prony._commands.cluster.flags import add_prometheus_flags
from prony._commands.cluster.sources import with_sources
from prony._commands.kube.connection import cluster_parser
from prony._output import terminal
from prony._output.notes import note
from prony._output.overview import print_overview
from prony_cluster.overview import take_overview
from prony_cluster.sources import Sources
from prony_common.errors import PronyError
from prony_monitoring.overview import Overview

CLEAR_SCREEN = "\x1b[H\x1b[2J"


def _grouping(word: str) -> str:
    """Also accepts nodepool and node-pool."""
    return word.replace("-", "").removeprefix("node") or "node"


def _options(arguments: list[str]) -> argparse.Namespace:
    purpose = "Shows nodes, their health, free GPUs, teams and utilization. It also works without Prometheus."
    parser = cluster_parser("overview", "[FLAG ...]", purpose, group="cluster")
    add_prometheus_flags(parser)
    add = parser.add_argument
    add(
        "--by",
        type=_grouping,
        choices=("cluster", "pool", "node", "namespace"),
        help="How to group the rows. Default: pool.",
    )
    add("--pool", metavar="NAME", type=str.strip, help="Show the nodes of this pool.")
    add("--node", metavar="NAME", type=str.strip, help="Show this node and its GPUs.")
    add("--watch", "-w", action="store_true", help="Refresh until Ctrl+C.")
    add("--interval", metavar="S", type=amount, default=10, help="Seconds between refreshes. Default: 10.")
    add("-o", "--output", choices=("table", "json"), help="Output format. Default: table.")
    return parser.read(arguments)


def _default_grouping(options: argparse.Namespace) -> str:
    if options.node or options.pool:
        return "node"
    return "namespace" if options.namespace else "pool"


def _filtered(overview: Overview, node: str | None, pool: str | None) -> Overview:
    nodes = [each for each in overview.nodes if node in (None, each.name) and pool in (None, each.pool)]
    if not nodes and (node or pool) and "nodes" in overview.not_read:
        raise PronyError(f"The nodes were not read, so nothing is known of {node or pool}.", overview.missing[0])
    if not nodes and node:
        raise PronyError(f"No node is named {node}.", "See --by node.")
    if not nodes and pool:
        raise PronyError(f"No node is in the pool {pool}.", "See --by node.")
    names = {each.name for each in nodes}
    return replace(overview, nodes=nodes, gpus=[each for each in overview.gpus if each.node in names])


async def _show(connected: Sources, options: argparse.Namespace) -> None:
    sources = dataclasses.replace(connected, gaps=list(connected.gaps))  # so that each refresh tries everything again
    overview = _filtered(await take_overview(sources, options.namespace or ""), options.node, options.pool)
    if not sources.api and not sources.prometheus:
        raise PronyError(" ".join(overview.missing[:2]))
    if options.watch and sys.stdout.isatty():
        print(end=CLEAR_SCREEN)
    if options.output == "json":
        terminal.print_json(overview)
    else:
        print_overview(overview, options.by or _default_grouping(options))
    sys.stdout.flush()


def overview_command(arguments: list[str]) -> int:
    options = _options(arguments)

    async def work(sources: Sources) -> int:
        await _show(sources, options)
        while options.watch:
            await asyncio.sleep(options.interval)
            try:
                await _show(sources, options)
            except PronyError as error:
                note(f"{error.cause} Trying again.")
        return 0

    try:
        return with_sources(options, work, needs="api-or-prometheus")
    except KeyboardInterrupt:
        return 0
