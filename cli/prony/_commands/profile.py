"""`prony profile`."""

from argparse import Namespace
from pathlib import Path

from prony import _command_line, _sweep_points
from prony._arguments import note
from prony._benchmark import Benchmark, check_place
from prony._config_file import Given, Request
from prony._rig import Result, Rig
from prony._search_flags import refuse_aiperf_search
from prony_analysis.targets import Target, parse_targets
from prony_common.errors import PronyError
from prony_scheduler import artifacts


def profile(options: Namespace, request: Request, targets: list[Target]) -> Result:
    check_place(options, request)
    benchmark = Benchmark(options, request)
    config = request.config
    folder = None
    benchmark.check_targets(targets)
    with Rig(options) as rig:
        plan = rig.prepare(benchmark)
        if not options.use_services:
            load = artifacts.load_words(plan.phases[-1])
            folder = Path(config.artifacts.dir or artifacts.default_folder(plan.endpoint, load))
            artifacts.claim_for_run(folder, plan, options.bus, config.max_error_rate, note)
        rig.open(folder)
        try:
            return rig.run(benchmark, plan)
        except PronyError as error:
            if folder and rig.place.forker:
                error.fix = f"{error.fix} What was recorded is kept; to get it: prony recover {folder}".lstrip()
            raise


def read_options(arguments: list[str], command: str = "profile") -> tuple[Namespace, Given, list[Target]]:
    refuse_aiperf_search(arguments)
    options = _command_line.parser(command, everything="--help-all" in arguments).read(arguments)
    return options, Given(options.config, _command_line.given_flags(options)), parse_targets(options.slo or [], "--slo")


def main(arguments: list[str]) -> int:
    options, given, targets = read_options(arguments)
    if _sweep_points.is_series(given):
        from prony._commands import sweep as _sweep

        return _sweep.carry_out(options, _sweep.Sweeper(options, given, targets))
    request = given.request()
    result = profile(options, request, targets)

    from prony._output.run import conclude

    status = conclude(result, options.output, request.config.max_error_rate, targets)
    return 130 if result.interrupted else status
