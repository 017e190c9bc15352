"""Whether users can profile on this host, for `prony node check` and `prony cluster audit`."""

from prony_common.checks import Check
from prony_profiler.counter_access import check_counter_access
from prony_telemetry.node.hardware import profiling_settings
from prony_telemetry.node.health import has_nvidia
from prony_telemetry.node.host import Host

SETTINGS = {
    "ncu_on_path": ("ncu is on PATH", "Install Nsight Compute, and put it on every user's PATH."),
    "perf_event_paranoid": ("perf works without root", "sysctl kernel.perf_event_paranoid=1"),
    "kptr_restrict": ("perf can name the kernel's functions", "sysctl kernel.kptr_restrict=0"),
}


def profiling_checks(host: Host) -> dict[str, Check]:
    """By id."""
    settings = profiling_settings(host)
    nvidia = has_nvidia(host)
    if not nvidia:
        del settings["ncu_on_path"]
    checks = {}
    for name, (title, fix) in SETTINGS.items():
        if name in settings:
            ready, detail = settings[name]
            checks[name] = Check(title, "pass", detail) if ready else Check(title, "fail", detail, fix)
    if nvidia:
        driver_setting = settings.get("gpu_counters_open")
        checks["gpu_counters"] = check_counter_access(driver_setting[0] if driver_setting else None)
    return checks
