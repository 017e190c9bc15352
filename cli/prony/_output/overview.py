"""The cluster's overview in a terminal."""

from prony._output import terminal
from prony_monitoring.catalogue import QUERIES
from prony_monitoring.overview import Figures, Holder, NodeGroup, Overview, Team

GPU_COLUMNS = {
    "gpu_utilization": "GPU use",
    "gpu_memory": "GPU memory",
    "gpu_tflops": "TFLOPS",
    "gpu_tflops_each": "TFLOPS per GPU",
    "gpu_power": "GPU power",
    "gpu_temperature": "hottest",
    "ecc_uncorrectable_count": "ECC DBE",
    "ecc_correctable": "ECC SBE",
}
HOST_COLUMNS = {
    "cpu_utilization": "CPU",
    "memory_utilization": "memory",
    "disk_full": "fullest disk",
    "network_in": "network in",
    "network_out": "network out",
    "infiniband_in": "InfiniBand in",
    "infiniband_out": "InfiniBand out",
}
TEAM_COLUMNS = {"pod_cpu": "cores used", "pod_memory": "memory", "pod_disk": "disk", "pod_network": "network"}
BYTE_UNITS = ("B", "kB", "MB", "GB", "TB")
MAX_ROWS = 100
MAX_PROBLEM_PODS = 10


def _bytes(value: float) -> str:
    power = 0
    while value >= 1000 ** (power + 1) and power < len(BYTE_UNITS) - 1:
        power += 1
    return f"{value / 1000**power:.3g} {BYTE_UNITS[power]}"


def _with_unit(value: float | None, unit: str = "none") -> str:
    if value is None:
        return "-"
    formats = {
        "bytes": _bytes(value),
        "Bps": f"{_bytes(value)}/s",
        "percent": f"{value:.1f}%",
        "watt": f"{value / 1000:.3f} kW",
        "celsius": f"{value:.0f} °C",
        "s": f"{value * 1000:.1f} ms",
        "ops": f"{value:.3g}/s",
    }
    return formats.get(unit, f"{value:,.2f}".rstrip("0").rstrip("."))


def _cells(figures: Figures, columns: dict[str, str]) -> list[str]:
    return [_with_unit(figures.get(name), QUERIES[name].unit) for name in columns]


def _print_table(
    header: list[str], rows: list[list[str]], text_columns: tuple[int, ...] = (0,), limit: int = MAX_ROWS
) -> None:
    """A table with no values is left out."""
    if all(cell == "-" for row in rows for cell in row[1:]):
        return
    terminal.print_table([header, *rows[:limit]], text_columns)
    if len(rows) > limit:
        print(f"… and {len(rows) - limit:,} more; -o json has all.\n")


def _print_groups(title: str, groups: list[NodeGroup]) -> None:
    rows = []
    for group in groups:
        gpus = (group.gpus, group.gpus_free, group.gpus_taken, group.gpus_unavailable)
        counts = (group.nodes, group.ready, group.pods, *gpus)
        rows.append([group.name, *map(_with_unit, counts), ", ".join(group.problems) or "-"])
    header = [title, "nodes", "ready", "pods", "GPUs", "free GPUs", "taken", "unavailable", "problems"]
    _print_table(header, rows, (0, -1))
    for columns in (GPU_COLUMNS, HOST_COLUMNS):
        _print_table([title, *columns.values()], [[group.name, *_cells(group.figures, columns)] for group in groups])


def _print_teams(teams: list[Team]) -> None:
    columns = TEAM_COLUMNS if any(team.figures for team in teams) else {}
    header = ["namespace", "workloads", "running", "pending", "restarting", "GPUs", "GPU quota", "CPUs", "CPU quota"]
    rows = []
    for team in teams:
        pods = (team.workloads, team.running, team.pending, team.restarting, team.cpu_requested)
        *counts, cpus = (each if team.pods_read else None for each in pods)
        resources = (team.gpus, team.gpu_quota, cpus, team.cpu_quota)
        rows.append([team.namespace, *map(_with_unit, (*counts, *resources)), *_cells(team.figures, columns)])
    _print_table([*header, *columns.values()], rows)


def _holder(holder: Holder) -> str:
    details = [holder.team and f"team {holder.team}", f"{holder.gpus} GPU(s)" if holder.gpus else ""]
    name = f"{holder.namespace}/{holder.pod}"
    return f"{name} ({', '.join(filter(None, details))})" if any(details) else name


def _holders(holders: list[Holder] | None) -> str:
    return "not known" if holders is None else ", ".join(map(_holder, holders)) or "nobody"


def _print_node(node: NodeGroup, overview: Overview) -> None:
    rows = [[each.gpu, *_cells(each.figures, GPU_COLUMNS), _holders(each.holders)] for each in overview.gpus]
    _print_table(["GPU", *GPU_COLUMNS.values(), "held by"], rows, (0, -1))
    if node.gpus != 0 or node.holders:
        terminal.print_facts([("Held by", _holders(node.holders))])


def _control_plane_figure(name: str, value: float) -> str:
    if query := QUERIES.get(name):
        return f"{query.title} {_with_unit(value, query.unit)}"
    return f"API round trip {_with_unit(value, 's')}"


def print_overview(overview: Overview, by: str) -> None:
    terminal.print_heading(f"The cluster at {overview.taken_at.astimezone():%H:%M:%S}")
    if by == "cluster":
        _print_groups(by, [overview.cluster])
    elif by == "pool":
        total = [] if len(overview.pools) == 1 else [overview.cluster]
        _print_groups(by, overview.pools + total)
    elif by == "node":
        _print_groups(by, overview.nodes)
    if by != "node":
        _print_teams(overview.namespaces)
    elif len(overview.nodes) == 1:
        _print_node(overview.nodes[0], overview)
    pods = [[each.pod, each.state, str(each.restarts)] for each in overview.troubled_pods]
    _print_table(["pending or restarting", "state", "restarts"], pods, (0, 1), MAX_PROBLEM_PODS)
    if overview.control_plane:
        figures = (_control_plane_figure(name, value) for name, value in overview.control_plane.items())
        terminal.print_facts([("Control", ", ".join(figures))])
    terminal.print_facts(("Missing", gap) for gap in overview.missing)
