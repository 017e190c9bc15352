"""Proves that the GPU's counters can be read, by profiling a trivial kernel."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from prony_common.errors import PronyError
from prony_kube.experiments import Profiling
from prony_monitoring.checks import Check
from prony_profiler.ncu import LOG, REPORT, conclude_run, find_ncu, profiling_arguments

TRIVIAL_KERNEL = Path(__file__).with_name("trivial_kernel.py")
LIMIT_S = 120
KEY = "gpu_counters"
TITLE = "GPU counters can be read without root"


def prove_counters(driver_allows_all: bool | None) -> Check:
    """Root can always read them, so for root the driver's setting must say that others can too."""
    try:
        ncu = find_ncu(None)
        with tempfile.TemporaryDirectory() as folder, Path(folder, LOG).open("wb") as log:
            command = [
                ncu,
                *profiling_arguments(Profiling(), f"{folder}/{REPORT}"),
                sys.executable,
                str(TRIVIAL_KERNEL),
            ]
            status = subprocess.run(command, stdout=log, stderr=log, timeout=LIMIT_S).returncode
            profile = conclude_run(ncu, Path(folder), status, [])
    except PronyError as error:
        return Check(KEY, TITLE, "fail", error.cause, error.fix)
    except (OSError, subprocess.TimeoutExpired):
        return Check(KEY, TITLE, "fail", f"ncu did not profile a trivial kernel in {LIMIT_S} s.", "Run prony node xid.")
    if profile.problems or profile.bound_type == "unknown":
        problem = next(iter(profile.problems), None)
        return Check(KEY, TITLE, "fail", problem.message if problem else profile.reason, problem.fix if problem else "")
    if os.geteuid() == 0 and not driver_allows_all:
        fix = "Set NVreg_RestrictProfilingToAdminUsers=0 and reload the driver; or try it as another user."
        return Check(
            KEY,
            TITLE,
            "manual" if driver_allows_all is None else "fail",
            "ncu profiled a trivial kernel, but as root.",
            fix,
        )
    return Check(KEY, TITLE, "pass", "ncu profiled a trivial kernel.")
