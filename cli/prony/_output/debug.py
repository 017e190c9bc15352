"""The report of `prony kube debug`."""

from prony._output import terminal
from prony._output.kubectl import age, print_columns
from prony_common.errors import printable
from prony_common.findings import ClusterFinding
from prony_kube.objects import format_quantity
from prony_triage.index import join_words
from prony_triage.report import MAX_EVENTS as MAX_REPORTED_EVENTS
from prony_triage.report import NodeGpus, NodeResource, NodeRow, Report

MAX_PODS = 30
MAX_NODES = 30
MAX_EVENTS = 10
MAX_FINDINGS = 50


def _print_table(header: list[str], rows: list[list[str]], limit: int, what: str) -> None:
    print_columns([header, *rows[:limit]])
    if len(rows) > limit:
        print(f"… and {len(rows) - limit:,} more {what}; -o json has all.")


def _print_pods(report: Report) -> None:
    rows = []
    for pod in report.pods:
        name = pod.name if report.scope.namespace else f"{pod.namespace}/{pod.name}"
        rows.append([name, pod.status, str(pod.restarts), pod.node or "-", str(pod.issues)])
    _print_table(["POD", "STATUS", "RESTARTS", "NODE", "ISSUES"], rows, MAX_PODS, "pods")


def _print_finding(finding: ClusterFinding) -> None:
    objects = finding.objects
    where = join_words(objects) if len(objects) < 3 else f"{len(objects):,} objects: {join_words(objects, 2)}"
    if finding.container:
        where += f" (container: {finding.container})"
    if len(objects) > 3:
        where += "; -o json has all"
    title = f"{finding.title} ({', '.join(filter(None, [finding.id, finding.reason]))})"
    facts = [
        (finding.severity.capitalize(), title),
        ("  Where", where),
        ("  Evidence", finding.evidence),
        ("  Fix", finding.fix),
    ]
    if finding.unabridged:
        facts.append(("  More", "-o json has the whole list, in unabridged."))
    terminal.print_facts(facts)


def _print_findings(findings: list[ClusterFinding]) -> None:
    terminal.print_heading("Problems Found")
    for position, finding in enumerate(findings[:MAX_FINDINGS]):
        if position:
            print()
        _print_finding(finding)
    if len(findings) > MAX_FINDINGS:
        print(f"\n… and {len(findings) - MAX_FINDINGS:,} more findings; -o json has all.")


def _print_events(report: Report) -> None:
    only_warnings = not report.logs and all(event.type == "Warning" for event in report.events)
    terminal.print_heading("Recent Warning Events" if only_warnings else "Recent Events")
    rows = [
        [age((report.taken_at - event.time).total_seconds()), event.reason, event.object, event.message[:160]]
        for event in report.events
    ]
    limit = len(rows) if report.logs else MAX_EVENTS
    print_columns([["AGE", "REASON", "OBJECT", "MESSAGE"], *rows[:limit]])
    if len(rows) > limit or len(rows) == MAX_REPORTED_EVENTS:
        print(f"These are the newest {limit}; kubectl events has all.")


def _resource_cell(name: str, resource: NodeResource | NodeGpus, *values: float | None) -> str:
    if resource.capacity == 0:
        return "-"
    return "/".join("?" if value is None else format_quantity(name, round(value * 1000)) for value in values)


def _node_row(node: NodeRow, with_free: bool) -> list[str]:
    resources: dict[str, NodeResource | NodeGpus] = {"cpu": node.cpu, "memory": node.memory, "gpu": node.gpu}
    sizes = [_resource_cell(name, each, each.allocatable, each.capacity) for name, each in resources.items()]
    row = [node.name, "Yes" if node.ready else "No", *sizes, ", ".join(node.pressure) or "-"]
    if with_free:
        row += [_resource_cell(name, each, each.free) for name, each in resources.items()]
        if node.problems and node.gpu.allocatable:
            row[-1] += f" ({', '.join(node.problems)})"
    return row


def _print_nodes(nodes: list[NodeRow]) -> None:
    terminal.print_heading("Node Resources (allocatable/capacity)")
    with_free = nodes[0].cpu.free is not None
    header = ["NODE", "READY", "CPU", "MEMORY", "GPU", "PRESSURE"]
    if with_free:
        header += ["FREE CPU", "FREE MEMORY", "FREE GPU"]
    unhealthy_first = sorted(nodes, key=lambda node: not node.problems)
    _print_table(header, [_node_row(node, with_free) for node in unhealthy_first], MAX_NODES, "nodes")


def _print_log(name: str, text: str) -> None:
    if name.endswith(".previous"):
        terminal.print_heading(f"Log of {name.removesuffix('.previous')} (previous container)")
    else:
        terminal.print_heading(f"Log of {name}")
    print("\n".join(map(printable, text.splitlines())) or "(empty)")


def _print_summary(report: Report) -> None:
    terminal.print_heading("Summary")
    totals = report.summary
    unread = {gap.what for gap in report.not_checked}
    pods = f"{totals.pods:,} total, {totals.running:,} running, {totals.with_issues:,} with issues"
    print("Pods:", "not checked" if "pods" in unread else pods)
    print("Warning events:", "not checked" if "events" in unread else f"{totals.warning_events:,}")
    if under_pressure := [node.name for node in report.nodes if node.pressure]:
        print(printable(f"Nodes under pressure: {join_words(under_pressure, 10)}"))
    if report.findings:
        print(f"Findings: {len(report.findings):,}. The first: {report.findings[0].evidence}")
    else:
        print("No problems found." if report.healthy else "No findings, but not everything was checked.")


def print_report(report: Report) -> None:
    scope = report.scope
    title = " ".join(filter(None, [scope.namespace or "all namespaces", scope.job, scope.selector]))
    terminal.print_heading(f"Diagnostic Report: {title}")
    if report.pods:
        _print_pods(report)
    if report.findings:
        _print_findings(report.findings)
    if report.events:
        _print_events(report)
    if report.nodes:
        _print_nodes(report.nodes)
    for name, text in report.logs.items():
        _print_log(name, text)
    if report.not_checked:
        terminal.print_heading("Not Checked")
        for why in dict.fromkeys(gap.why for gap in report.not_checked):
            print(printable(f"{', '.join(gap.what for gap in report.not_checked if gap.why == why)}: {why}"))
    _print_summary(report)
