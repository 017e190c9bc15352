"""`prony kube debug`."""

import argparse
from pathlib import Path

from prony._commands.kube import connection
from prony._commands.kube.scope import add_scope_flags, collector_for
from prony._output import terminal
from prony._output.debug import print_report
from prony._output.notes import note
from prony_common.errors import UsageError
from prony_triage.report import Report, examine, report_of
from prony_triage.snapshot import masked


def _report_from_bundle(options: argparse.Namespace) -> Report:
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
        "Explains why any workload's pods do not start or stay up, and how to fix it. Findings leave the exit code 0."
    )
    parser = connection.cluster_parser("debug", "[NAME] [FLAG ...]", purpose)
    add_scope_flags(parser)
    add = parser.add_argument
    add("name", metavar="NAME", nargs="?", type=connection.object_name, help="The same as --job-id.")
    add("--verbose", "-v", action="store_true", help="Also show normal events, and the logs of pods with problems.")
    add("--output", "-o", choices=("text", "json"), default="text", help="Output format. Default: text.")
    add("--bundle", metavar="FILE", type=Path, help="Analyse a support bundle. It needs no cluster.")
    add("--variation", "--trial", "-t", type=int, help=argparse.SUPPRESS)
    options = parser.read(arguments)
    options.job_id = options.job_id or options.name
    if options.variation is not None:
        note("All of a sweep's runs share its pods, so the whole sweep is examined.")
    if options.bundle:
        report = _report_from_bundle(options)
    else:
        report = connection.in_cluster(options, lambda api: examine(collector_for(api, options), options.verbose))
    if options.output == "json":
        terminal.print_json(report)
    else:
        print_report(report)
    return 0
