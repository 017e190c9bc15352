"""`prony pod ROLE`."""

import os
import signal
import sys
from importlib import import_module

from prony_common.observe import configure_logs
from prony_plan.validation import one_of

TERMINATED = 128 + signal.SIGTERM
ROLES = {
    "scheduler": "platform.operate",
    "results-server": "results_server.main",
    "diagnosis": "platform.diagnose",
    "profiler": "platform.profile",
    "profiling-runner": "runner.main",
    "inventory": "inventory.main",
    "control-plane": "control_plane.main",
    "timing-manager": "services.keep_time",
    "records-manager": "services.keep_records",
    "results-sidecar": "sidecar.main",
    "worker-group-manager": "workers.main",
}


def main(arguments: list[str]) -> int:
    module, function = ROLES[one_of("".join(arguments[:1]), ROLES, "A pod's role")].split(".")
    # A container's first process has no default for it. Any status but 0 has the container started again.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(TERMINATED))
    configure_logs(sys.stderr, os.environ.get("PRONY_LOG_LEVEL", "info"))
    status: int | None = getattr(import_module(f"prony._launch.pod.{module}"), function)(*arguments[1:])
    return status or 0
