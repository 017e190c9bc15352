"""`prony recover`."""

from pathlib import Path

import uvloop

from prony._arguments import Parser
from prony._launch.local import LocalBus
from prony._launch.recovery import recover_from_bus
from prony._output.result import show
from prony_analysis.runs import Summary
from prony_common.errors import PronyError
from prony_common.outcomes import EXIT_CODES
from prony_scheduler import artifacts
from prony_scheduler.observer import RunResult


def _recover(folder: Path, bus_url: str | None) -> Summary:
    unfinished = artifacts.read_unfinished(folder)
    with LocalBus(bus_url or unfinished.bus) as bus:
        if bus.in_memory:
            raise PronyError("Reading a run's log needs nats-server.", "Put it on PATH.")
        artifacts.lock(folder)
        summary = uvloop.run(recover_from_bus(bus, unfinished.plan, folder))
    artifacts.discard_work(folder)
    return summary


def main(arguments: list[str]) -> int:
    parser = Parser("recover", "DIR", "Builds the results of a run that was cut off, from the log in its folder.")
    parser.add_argument("folder", metavar="DIR", type=Path, help="The run's artifact folder.")
    parser.add_argument("--bus", metavar="URL", help="The new address of the run's --bus, if it has moved.")
    parser.add_argument("-o", "--output", choices=("table", "json"), help="json prints only the summary.")
    options = parser.read(arguments)
    outcome = show(RunResult(_recover(options.folder, options.bus), str(options.folder), []), options.output)
    # A shell would take 130 to mean that this command itself was interrupted.
    return EXIT_CODES["failed"] if outcome.status == "interrupted" else outcome.exit_code
