"""`prony kube debug`."""

import argparse
import os
from pathlib import Path

from prony._arguments import note
from prony._commands.kube import connection
from prony._commands.kube.listing import age, print_columns
from prony._output import terminal
from prony_common.errors import UsageError, printable
from prony_common.findings import Finding
from prony_kube.api import Api
from prony_kube.objects import figure
from prony_triage.collect import Collector
from prony_triage.report import NodeRow, Report, Room, examine, report_of
from prony_triage.scene import listing
from prony_triage.snapshot import Scope, masked, read_thresholds

MAX_PODS = 30
MAX_NODES = 30
MAX_EVENTS = 10
MAX_FINDINGS = 50


def _some(rows: list[list[str]], most: int, what: str) -> None:
    print_columns(rows[: most + 1])
    if rows[most + 1 :]:
        print(f"… and {len(rows) - 1 - most:,} more {what}; -o json has all.")


def print_finding(finding: Finding) -> None:
    objects = finding.objects
    where = listing(objects) if len(objects) < 3 else f"{len(objects):,} objects: {listing(objects, 2)}"
    label = f"{finding.title} ({', '.join(filter(None, [finding.id, finding.reason]))})"
    terminal.print_facts(
        [
            (finding.severity.capitalize(), label),
            ("  Where", where + f" (container: {finding.container})" * bool(finding.container)),
            ("  Evidence", finding.evidence),
            ("  Fix", finding.fix),
        ]
    )


def _node_row(node: NodeRow) -> list[str]:
    def shown(name: str, *values: float | None) -> str:
        return "/".join("?" if value is None else figure(name, round(value * 1000)) for value in values)

    rooms: dict[str, Room] = {"cpu": node.cpu, "memory": node.memory, "gpu": node.gpu}
    held = [shown(name, room.allocatable, room.capacity) if room.capacity else "-" for name, room in rooms.items()]
    free = [shown(name, room.free) if room.capacity else "-" for name, room in rooms.items()]
    return [node.name, "Yes" if node.ready else "No", *held, ", ".join(node.pressure) or "-", *free]


def _print_state(report: Report) -> None:
    if report.events:
        terminal.print_heading(
            "Recent Events"
            if report.logs or any(e.type != "Warning" for e in report.events)
            else "Recent Warning Events"
        )
        rows = [
            [age((report.taken_at - e.time).total_seconds()), e.reason, e.object, e.message[:160]]
            for e in report.events
        ]
        print_columns([["AGE", "REASON", "OBJECT", "MESSAGE"], *rows[: None if report.logs else MAX_EVENTS]])
    if report.nodes:
        terminal.print_heading("Node Resources (allocatable/capacity)")
        head = ["NODE", "READY", "CPU", "MEMORY", "GPU", "PRESSURE"]
        head += ["FREE CPU", "FREE MEMORY", "FREE GPU"] * (report.nodes[0].cpu.free is not None)
        nodes = sorted(report.nodes, key=lambda node: node.ready and not node.pressure)
        _some([head, *(_node_row(node)[: len(head)] for node in nodes)], MAX_NODES, "nodes")
    for name, text in report.logs.items():
        terminal.print_heading(
            f"Log of {name.removesuffix('.previous')}{' (previous container)' * name.endswith('.previous')}"
        )
        print("\n".join(map(printable, text.splitlines())) or "(empty)")


def print_report(report: Report) -> None:
    scope = report.scope
    totals = report.summary
    title = " ".join(filter(None, [scope.namespace or "all namespaces", scope.job, scope.selector]))
    terminal.print_heading(f"Diagnostic Report: {title}")
    if report.pods:
        rows = [
            [
                pod.name if scope.namespace else f"{pod.namespace}/{pod.name}",
                pod.status,
                str(pod.restarts),
                pod.node or "-",
                str(pod.issues),
            ]
            for pod in report.pods
        ]
        _some([["POD", "STATUS", "RESTARTS", "NODE", "ISSUES"], *rows], MAX_PODS, "pods")
    if report.findings:
        terminal.print_heading("Problems Found")
    for number, finding in enumerate(report.findings[:MAX_FINDINGS]):
        print(end="\n" * bool(number))
        print_finding(finding)
    if report.findings[MAX_FINDINGS:]:
        print(f"\n… and {len(report.findings) - MAX_FINDINGS:,} more findings; -o json has all.")
    _print_state(report)
    if report.not_checked:
        terminal.print_heading("Not Checked")
        for why in dict.fromkeys(gap.why for gap in report.not_checked):
            print(printable(f"{', '.join(gap.what for gap in report.not_checked if gap.why == why)}: {why}"))
    terminal.print_heading("Summary")
    unread = {gap.what for gap in report.not_checked}
    counts = f"{totals.pods:,} total, {totals.running:,} running, {totals.with_issues:,} with issues"
    print(f"Pods: {'not checked' if 'pods' in unread else counts}")
    print(f"Warning events: {'not checked' if 'events' in unread else f'{totals.warning_events:,}'}")
    if pressed := [node.name for node in report.nodes if node.pressure]:
        print(printable(f"Nodes under pressure: {listing(pressed, 10)}"))
    if report.findings:
        print(f"Findings: {len(report.findings):,}. The first: {report.findings[0].evidence}")
    else:
        print("No problems found." if report.healthy else "No findings, but not everything was checked.")


def add_scope_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--all-namespaces", "-A", action="store_true")
    add("--selector", "-l", metavar="LABELS", default="", help="such as app=llm,tier!=test")
    add("--job-id", "-j", metavar="NAME", type=connection.object_name, help="one benchmark, by its name")


def collector_for(api: Api, options: argparse.Namespace) -> Collector:
    namespace = "" if options.all_namespaces else options.namespace or api.namespace
    return Collector(api, Scope(namespace, options.selector, options.job_id or ""), read_thresholds(os.environ))


def _offline(options: argparse.Namespace) -> Report:
    from prony_support.bundle.archive import read_bundle

    if options.all_namespaces or options.namespace or options.selector or options.job_id:
        raise UsageError("A bundle is analysed as it was collected.", "Leave out -n, -A, -l and -j.")
    snapshot = read_bundle(options.bundle)
    try:
        return report_of(masked(snapshot), options.verbose)
    except (LookupError, TypeError, ValueError, AttributeError):
        raise UsageError(f"The objects in {options.bundle} are damaged.", "Collect the bundle again.") from None


def debug_command(arguments: list[str]) -> int:
    purpose = (
        "Names why pods do not start or stay up, and the fix. It works for any workload, and exits with 0 on findings."
    )
    parser = connection.cluster_parser("debug", "[NAME] [FLAG ...]", purpose)
    add_scope_flags(parser)
    add = parser.add_argument
    add("name", metavar="NAME", nargs="?", type=connection.object_name, help="the same as --job-id")
    add("--verbose", "-v", action="store_true", help="all recent events, and the logs of pods with problems")
    add("--output", "-o", choices=("text", "json"), default="text", help="text or json")
    add("--bundle", metavar="FILE", type=Path, help="analyse a support bundle, with no cluster")
    add("--variation", "--trial", "-t", type=int, help=argparse.SUPPRESS)
    options = parser.read(arguments)
    options.job_id = options.job_id or options.name
    if options.variation is not None:
        note("All of a sweep's runs share its pods, so the whole sweep is examined.")
    if options.bundle:
        report = _offline(options)
    else:
        report = connection.in_cluster(options, lambda api: examine(collector_for(api, options), options.verbose))
    (terminal.print_json if options.output == "json" else print_report)(report)
    return 0
