"""`prony explain`."""

from pathlib import Path

from prony._arguments import Parser, amount, positive
from prony._output import terminal
from prony._output.efficiency import print_efficiency, print_efficiency_by_point
from prony._output.run import breakdown_facts, finding_facts
from prony_analysis.explanation import Explanation
from prony_analysis.runs import find_runs
from prony_common.findings import Finding
from prony_common.stages import Stage
from prony_diagnosis.efficiency.explained import with_efficiency
from prony_diagnosis.efficiency.hardware import Given
from prony_diagnosis.explain import explain
from prony_diagnosis.series import explain_series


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
        print_efficiency(found.efficiency)
    terminal.print_facts([("Kernels", found.kernels)] if found.kernels else [])
    terminal.print_facts([("Command", found.ncu_command)] if found.ncu_command else [])
    terminal.print_facts([("Source", f"Imported from {found.source}")] if found.source else [])
    terminal.print_facts([("Server", found.server)] if found.server else [])
    terminal.print_facts(("" if number else "Not checked", caveat) for number, caveat in enumerate(found.caveats))
    terminal.print_answer(found.answer)


def main(arguments: list[str]) -> int:
    parser = Parser("explain", "RUN", "Says why a run was slow or may mislead, and how well it used the GPU.")
    parser.add_argument(
        "run",
        metavar="RUN",
        type=Path,
        help="The folder of a run, a sweep or a search, from Prony, AIPerf or prony import.",
    )
    parser.add_argument("-o", "--output", choices=("table", "json"), help="Output format. Default: table.")
    add = parser.add_argument_group("how well the GPU is used").add_argument
    add(
        "--model-config",
        metavar="FILE",
        help="The model's config.json, its folder, or its name on Hugging Face. Default: by the run's model.",
    )
    add("--gpu", metavar="NAME", help="Such as 'H100 SXM' or A10G. Default: from the run's GPU telemetry.")
    add("--gpus", metavar="N", type=amount, help="The GPUs of all replicas. Default: what the run shows, or 1.")
    add("--replicas", metavar="N", type=positive, help="Copies of the model. Default: what the run shows, or 1.")
    add("--gpu-hour-cost", metavar="PRICE", type=amount, help="One GPU's price per hour, to report the cost of tokens.")
    options = parser.read(arguments)
    points = find_runs(options.run)
    first, *others = (run for runs in points.values() for run in runs)
    found = explain_series(options.run, points) if others else explain(first)
    given = Given(options.model_config, options.gpu, options.gpus, options.replicas, options.gpu_hour_cost)
    found = with_efficiency(found, options.run, points, given)
    if options.output == "json":
        terminal.print_json(found)
    else:
        _print(found)
    return 0
