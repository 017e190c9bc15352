"""The cluster's overview in a terminal."""

from prony._output import terminal
from prony_monitoring.catalogue import QUERIES
from prony_monitoring.overview import Figures, NodeGroup, Overview, Team

GPU_COLUMNS = {
    "gpu_utilization": "GPU",
    "gpu_memory": "GPU memory",
    "gpu_tflops": "TFLOPS",
    "gpu_tflops_each": "TFLOPS per GPU",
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


def _print_table(header: list[str], rows: list[list[str]], text_columns: tuple[int, ...] = (0,)) -> None:
    """A table with no values is left out."""
    if all(cell == "-" for row in rows for cell in row[1:]):
        return
    terminal.print_table([header, *rows[:MAX_ROWS]], text_columns)
    if len(rows) > MAX_ROWS:
        print(f"… and {len(rows) - MAX_ROWS:,} more; -o json has all.\n")


def _print_groups(title: str, groups: list[NodeGroup]) -> None:
    rows = []
    for group in groups:
        counts = (group.nodes, group.ready, group.pods, group.gpus, group.gpus_free)
        rows.append([group.name, *map(_with_unit, counts), ", ".join(group.problems) or "-"])
    _print_table([title, "nodes", "ready", "pods", "GPUs", "free GPUs", "problems"], rows, (0, -1))
    for columns in (GPU_COLUMNS, HOST_COLUMNS):
        _print_table([title, *columns.values()], [[group.name, *_cells(group.figures, columns)] for group in groups])


def _print_teams(teams: list[Team]) -> None:
    columns = TEAM_COLUMNS if any(team.figures for team in teams) else {}
    header = ["namespace", "workloads", "running", "pending", "restarting", "GPUs", "GPU quota", "CPUs", "CPU quota"]
    rows = []
    for team in teams:
        counts = (team.workloads, team.running, team.pending, team.restarting)
        resources = (team.gpus, team.gpu_quota, team.cpu_requested, team.cpu_quota)
        rows.append([team.namespace, *map(_with_unit, (*counts, *resources)), *_cells(team.figures, columns)])
    _print_table([*header, *columns.values()], rows)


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
        gpus = [[each.gpu, *_cells(each.figures, GPU_COLUMNS)] for each in overview.gpus]
        _print_table(["GPU", *GPU_COLUMNS.values()], gpus)
    pods = [[each.pod, each.state, str(each.restarts)] for each in overview.troubled_pods[:MAX_PROBLEM_PODS]]
    _print_table(["pending or restarting", "state", "restarts"], pods, (0, 1))
    if overview.control_plane:
        figures = (_control_plane_figure(name, value) for name, value in overview.control_plane.items())
        terminal.print_facts([("Control", ", ".join(figures))])
    terminal.print_facts(("Missing", gap) for gap in overview.missing)
