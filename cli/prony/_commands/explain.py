"""`prony explain`."""

from pathlib import Path

from prony._arguments import Parser
from prony._output import terminal
from prony._output.run import finding_facts
from prony_analysis.runs import only_run
from prony_diagnosis.explain import explain


def main(arguments: list[str]) -> int:
    parser = Parser("explain", "RUN", "Says why a run was slow, or why its figures may mislead.")
    parser.add_argument("run", metavar="RUN", type=Path, help="A run's folder, from Prony or AIPerf.")
    parser.add_argument("-o", "--output", choices=("table", "json"), help="Output format. Default: table.")
    options = parser.read(arguments)
    found = explain(only_run(options.run))
    if options.output == "json":
        terminal.print_json(found)
        return 0
    for rank, finding in enumerate(found.findings, start=1):
        terminal.print_facts(finding_facts(finding, f"Finding {rank}"))
        print()
    terminal.print_facts(("" if number else "Not checked", caveat) for number, caveat in enumerate(found.caveats))
    terminal.print_answer(found.answer)
    return 0
