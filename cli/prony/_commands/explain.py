"""`prony explain`."""

from pathlib import Path

from prony._arguments import Parser
from prony._efficiency_flags import add_efficiency_flags, overrides_of
from prony._output import terminal
from prony._output.efficiency import print_efficiency_by_point
from prony_analysis.explanation import Explanation
from prony_analysis.runs import Run, find_runs
from prony_analysis.stored_sweeps import is_series_folder
from prony_analysis.words.explained import breakdown_facts, efficiency_facts, finding_facts
from prony_common.errors import PronyError
from prony_common.findings import Finding
from prony_common.stages import Stage
from prony_diagnosis.efficiency.explained import with_efficiency
from prony_diagnosis.explain import explain
from prony_diagnosis.series import explain_series
from prony_profiler.ncu import is_profile


def _print_run(findings: list[Finding], breakdown: list[Stage]) -> None:
    for rank, finding in enumerate(findings, start=1):
        terminal.print_facts(finding_facts(finding, f"Finding {rank}"))
        print()
    terminal.print_facts(breakdown_facts(breakdown))


def _print(found: Explanation) -> None:
    for point in found.points:
        terminal.print_heading(f"{point.place}: {point.label}" if point.label else point.place)
        _print_run(point.findings, point.breakdown)
        terminal.print_facts([("Files", point.folder)])
    if found.points:
        print()
    else:
        _print_run(found.findings, found.breakdown)
    if found.efficiency_by_point:
        print_efficiency_by_point(found.efficiency_by_point)
    elif found.efficiency:
        terminal.print_facts(efficiency_facts(found.efficiency))
    terminal.print_facts([("Kernels", found.kernels)] if found.kernels else [])
    terminal.print_facts([("Command", found.ncu_command)] if found.ncu_command else [])
    terminal.print_facts([("Source", f"Imported from {found.source}")] if found.source else [])
    terminal.print_facts([("Server", found.server)] if found.server else [])
    terminal.print_facts(("" if number else "Not checked", caveat) for number, caveat in enumerate(found.caveats))
    terminal.print_answer(found.answer)


def _runs_in(path: Path) -> dict[str, list[Run]]:
    try:
        return find_runs(path)
    except PronyError:
        if is_profile(path):
            raise PronyError(f"{path} is a profile of kernels, not a run.", "prony report shows it.") from None
        raise


def main(arguments: list[str]) -> int:
    parser = Parser("explain", "RUN", "Says why a run was slow or may mislead, and how well it used the GPU.")
    parser.add_argument(
        "run",
        metavar="RUN",
        type=Path,
        help="The folder of a run, a sweep or a search, from Prony, AIPerf or prony import.",
    )
    parser.add_argument("-o", "--output", choices=("table", "json"), help="Output format. Default: table.")
    add_efficiency_flags(parser)
    options = parser.read(arguments)
    points = _runs_in(options.run)
    first, *others = (run for runs in points.values() for run in runs)
    found = explain_series(options.run, points) if others or is_series_folder(options.run) else explain(first)
    found = with_efficiency(found, options.run, points, overrides_of(options))
    if options.output == "json":
        terminal.print_json(found)
    else:
        _print(found)
    return 0
