"""Checks that the GPU's performance counters can be read, by profiling a trivial kernel."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from prony_common.checks import Check
from prony_common.errors import PronyError
from prony_common.profiles import Profile
from prony_kube.experiments import Profiling
from prony_profiler.ncu import LOG, REPORT, find_ncu, profile_of_run, profiling_arguments

TRIVIAL_KERNEL = Path(__file__).with_name("trivial_kernel.py")
LIMIT_S = 120
TITLE = "GPU counters can be read without root"


def _profile_trivial_kernel() -> Profile:
    ncu = find_ncu(None)
    with tempfile.TemporaryDirectory() as folder, Path(folder, LOG).open("wb") as log:
        command = [ncu, *profiling_arguments(Profiling(), f"{folder}/{REPORT}"), sys.executable, str(TRIVIAL_KERNEL)]
        exit_code = subprocess.run(command, stdout=log, stderr=log, timeout=LIMIT_S).returncode
        return profile_of_run(ncu, Path(folder), exit_code, [])


def check_counter_access(driver_allows_all: bool | None) -> Check:
    """Root can always read the counters, so as root it passes only if the driver lets everyone read them."""
    try:
        profile = _profile_trivial_kernel()
    except PronyError as error:
        return Check(TITLE, "fail", error.cause, error.fix)
    except (OSError, subprocess.TimeoutExpired):
        return Check(TITLE, "fail", f"ncu did not profile a trivial kernel in {LIMIT_S} s.", "Run prony node xid.")
    if profile.problems:
        return Check(TITLE, "fail", profile.problems[0].message, profile.problems[0].fix)
    if profile.bound_type == "unknown":
        return Check(TITLE, "fail", profile.reason)
    if os.geteuid() == 0 and not driver_allows_all:
        detail = "ncu profiled a trivial kernel, but as root."
        fix = "Set NVreg_RestrictProfilingToAdminUsers=0 and reload the driver, or try it as another user."
        return Check(TITLE, "unknown" if driver_allows_all is None else "fail", detail, fix)
    return Check(TITLE, "pass", "ncu profiled a trivial kernel.")
