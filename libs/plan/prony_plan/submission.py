"""A config that another service sent over the bus. It may read only what the scheduler was told to offer."""

import os
from pathlib import Path
from typing import Any

from msgspec import Struct

from prony_common.errors import UsageError
from prony_plan.checking import Checked, check
from prony_plan.host import Host
from prony_plan.loader import benchmark_from_document
from prony_plan.settings.launch import Launch
from prony_plan.yaml_files import check_size


class Offer(Struct):
    folders: list[str] = []
    variables: list[str] = []
    """Names of environment variables."""
    hub: bool = False

    def host(self) -> Host:
        environment = {name: os.environ[name] for name in self.variables if name in os.environ}
        return Host(environment, tuple(map(Path, self.folders)), self.hub)


class Submission(Struct):
    id: str
    config: dict[str, Any]
    offer: Offer
    bus: str
    results_dir: str


def check_submission(submission: Submission) -> Checked:
    check_size([submission.config], "The config")
    launch = Launch(bus=submission.bus, use_services=True, id=submission.id, results_dir=submission.results_dir)
    benchmark = benchmark_from_document(submission.config, launch, submission.offer.host())
    benchmark.command = "submit"
    checked = check(benchmark)
    if not all(run.options.first_given("endpoint.urls") for run in checked.runs):
        raise UsageError("A submitted benchmark needs the server's URL.", 'Add "url": "http://HOST:8000".')
    launch.wait_for_workers = checked.runs[0].config.runtime.workers
    return checked
