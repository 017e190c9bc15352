"""What `prony profile`, `prony sweep` and `prony search` share."""

from prony._benchmark_flags import read_benchmark
from prony_plan.checking import check


def run_and_show(command: str, arguments: list[str]) -> int:
    benchmark, output = read_benchmark(command, arguments)
    checked = check(benchmark)

    # Bad usage is refused before the slow imports, and the tables' library is not loaded before the load.
    from prony._launch.local import run_here
    from prony._output.observer import TerminalObserver

    result = run_here(checked, TerminalObserver.of(checked))

    from prony._output.result import show

    return show(result, output).exit_code
