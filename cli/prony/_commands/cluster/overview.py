"""`prony cluster overview`."""

import argparse
import asyncio
import sys

from msgspec.structs import replace

from prony._arguments import amount, note
from prony._commands.cluster.cluster import fleet_parser, with_sources
from prony._output import terminal
from prony_cluster.overview import OF_TEAMS, take_overview
from prony_cluster.sources import Sources
from prony_common.errors import PronyError
from prony_monitoring.catalogue import QUERIES
from prony_monitoring.overview import Figures, Group, Overview

GPU_COLUMNS = {
    "gpu_utilization": "GPU",
    "gpu_memory": "GPU memory",
    "gpu_tflops": "TFLOPS",
    "gpu_tflops_each": "TFLOPS a GPU",
}
GPU_COLUMNS |= {
    "gpu_power": "GPU power",
    "gpu_temperature": "hottest",
    "ecc_uncorrectable": "ECC DBE",
    "ecc_correctable": "ECC SBE",
}
HOST_COLUMNS = {
    "cpu_utilization": "CPU",
    "memory_utilization": "memory",
    "disk_full": "fullest disk",
    "network_in": "network in",
}
HOST_COLUMNS |= {"network_out": "network out", "infiniband_in": "InfiniBand in", "infiniband_out": "InfiniBand out"}
MAX_ROWS = 100


def with_unit(value: float | None, unit: str) -> str:
    if value is None:
        return "-"
    if unit in ("bytes", "Bps"):
        power = next(power for power in range(5) if value < 1000 ** (power + 1) or power == 4)
        return f"{value / 1000**power:.3g} {['', 'k', 'M', 'G', 'T'][power]}B{'/s' * (unit == 'Bps')}"
    forms = {
        "percent": f"{value:.1f}%",
        "watt": f"{value / 1000:.3f} kW",
        "celsius": f"{value:.0f} °C",
        "s": f"{value * 1000:.1f} ms",
        "ops": f"{value:.3g}/s",
    }
    return forms.get(unit, f"{value:,.2f}".rstrip("0").rstrip("."))


def _cells(figures: Figures, names: dict[str, str]) -> list[str]:
    return [with_unit(figures.get(name), QUERIES[name].unit) for name in names]


def _table(head: list[str], rows: list[list[str]], text_columns: tuple[int, ...] = (0,)) -> None:
    if any(cell != "-" for row in rows for cell in row[1:]):
        terminal.print_table([head, *rows[:MAX_ROWS]], text_columns)
        print(end=f"… and {len(rows) - MAX_ROWS:,} more; -o json has all.\n\n" * (len(rows) > MAX_ROWS))


def _print_groups(title: str, groups: list[Group]) -> None:
    def counted(*values: int | None) -> list[str]:
        return [with_unit(value, "none") for value in values]

    rows = [
        [
            each.name,
            *counted(each.nodes, each.ready, each.pods, each.gpus, each.gpus_free),
            ", ".join(each.problems) or "-",
        ]
        for each in groups
    ]
    _table([title, "nodes", "ready", "pods", "GPUs", "free GPUs", "problems"], rows, (0, -1))
    for columns in (GPU_COLUMNS, HOST_COLUMNS):
        _table([title, *columns.values()], [[each.name, *_cells(each.figures, columns)] for each in groups])


def print_overview(overview: Overview, by: str) -> None:
    terminal.print_heading(f"The cluster at {overview.taken_at.astimezone():%H:%M:%S}")
    pools = overview.pools * (len(overview.pools) > 1 or by == "pool")
    groups = {
        "cluster": [overview.cluster],
        "pool": [*pools, *[overview.cluster] * (len(pools) != 1)],
        "node": overview.nodes,
    }
    _print_groups(by, groups[by]) if by in groups else None
    if by == "node" and len(overview.nodes) == 1:
        _table(
            ["GPU", *GPU_COLUMNS.values()], [[each.gpu, *_cells(each.figures, GPU_COLUMNS)] for each in overview.gpus]
        )
    use = (
        dict(zip(OF_TEAMS, ("cores used", "memory", "disk", "network"), strict=True))
        if any(each.figures for each in overview.namespaces)
        else {}
    )
    rows = [
        [
            team.namespace,
            *(with_unit(value, "none") for value in (team.workloads, team.running, team.pending, team.restarting)),
            *(with_unit(value, "none") for value in (team.gpus, team.gpu_quota, team.cpu_requested, team.cpu_quota)),
            *_cells(team.figures, use),
        ]
        for team in overview.namespaces
    ]
    head = [
        "namespace",
        "workloads",
        "running",
        "pending",
        "restarting",
        "GPUs",
        "GPU quota",
        "CPUs",
        "CPU quota",
        *use.values(),
    ]
    _table(head, rows if by != "node" else [])
    _table(
        ["pending or restarting", "state", "restarts"],
        [[e.pod, e.state, str(e.restarts)] for e in overview.troubled_pods[:10]],
        (0, 1),
    )
    said = (
        f"{query.title} {with_unit(value, query.unit)}"
        if (query := QUERIES.get(name))
        else f"A call to the API {with_unit(value, 's')}"
        for name, value in overview.control_plane.items()
    )
    terminal.print_facts(
        [
            *[("Control", ", ".join(said))] * bool(overview.control_plane),
            *(("Missing", gap) for gap in overview.missing),
        ]
    )


def _narrowed(overview: Overview, options: argparse.Namespace) -> Overview:
    nodes = [each for each in overview.nodes if options.node in (None, each.name) and options.pool in (None, each.pool)]
    if not nodes and (options.node or options.pool):
        raise PronyError(
            f"No node {f'is named {options.node}' if options.node else f'is in the pool {options.pool}'}.",
            "See --by node.",
        )
    names = {each.name for each in nodes}
    return replace(overview, nodes=nodes, gpus=[each for each in overview.gpus if each.node in names])


def overview_command(arguments: list[str]) -> int:
    parser = fleet_parser(
        "overview", "[FLAG ...]", "Shows nodes, health, free GPUs, teams and use. It works without Prometheus."
    )
    add = parser.add_argument
    add(
        "--by",
        type=lambda word: word.replace("-", "").removeprefix("node") or "node",
        choices=("cluster", "pool", "node", "namespace"),
        help="cluster, pool (default), node or namespace",
    )
    add("--pool", metavar="NAME", help="its nodes")
    add("--node", metavar="NAME", help="one node and its GPUs")
    add("--watch", "-w", action="store_true", help="until Ctrl+C")
    add("--interval", metavar="S", type=amount, default=10, help="(10)")
    add("-o", "--output", choices=("table", "json"), help="table or json")
    options = parser.read(arguments)
    by = options.by or ("node" if options.node or options.pool else "namespace" if options.namespace else "pool")

    async def show(sources: Sources) -> None:
        own = Sources(sources.api, sources.prometheus, sources.pool_label, sources.match, list(sources.gaps))
        overview = _narrowed(await take_overview(own, options.namespace or ""), options)
        if not own.api and not own.prometheus:
            raise PronyError(" ".join(overview.missing[:2]))
        print(end="\x1b[H\x1b[2J" * (options.watch and sys.stdout.isatty()))
        terminal.print_json(overview) if options.output == "json" else print_overview(overview, by)
        sys.stdout.flush()

    async def work(sources: Sources) -> int:
        await show(sources)
        while options.watch:
            await asyncio.sleep(options.interval)
            try:
                await show(sources)
            except PronyError as error:
                note(f"{error.cause} Trying again.")
        return 0

    try:
        return with_sources(options, work)
    except KeyboardInterrupt:
        return 0
