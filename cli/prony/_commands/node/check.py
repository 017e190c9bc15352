"""`prony node check`."""

from prony._arguments import Parser
from prony._commands.node.host_flags import add_host_flags, host_from
from prony._commands.node.profiling_checks import profiling_checks
from prony._output.checks import print_checklist
from prony_telemetry.node.health import active_test, check_host


def check_command(arguments: list[str]) -> int:
    purpose = "Checks this host's GPUs, kernel log, links and profiling settings. The exit code is 1 if a check fails."
    parser = Parser("node check", "[FLAG ...]", purpose)
    add = parser.add_argument
    add(
        "--active",
        metavar="LEVEL",
        type=int,
        nargs="?",
        const=1,
        choices=range(1, 5),
        help="Also test the GPUs under load with dcgmi diag, at a level from 1 to 4. Default level: 1.",
    )
    add("--no-profiling", action="store_true", help="Skip the checks of whether users can profile.")
    add("-o", "--output", choices=("table", "json", "markdown"), help="Output format. Default: table.")
    add_host_flags(parser)
    options = parser.read(arguments)
    host = host_from(options)
    checks = check_host(host)
    if not options.no_profiling:
        checks |= profiling_checks(host)
    if options.active:
        checks["active_test"] = active_test(host, options.active)
    return print_checklist({"": checks}, options.output)
