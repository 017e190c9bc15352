"""What this machine lets a process have: cores and file descriptors."""

import math
import os
import resource
from contextlib import suppress
from functools import cache
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


@cache
def _cpu_groups() -> list[Path]:
    """This process's control group and those above it, any of which may hold a quota."""
    groups: list[Path] = []
    for line in _read(Path("/proc/self/cgroup")).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own = CGROUPS / controllers / name.lstrip("/")
            groups += (group for group in (own, *own.parents) if group.is_relative_to(CGROUPS / controllers))
    return groups


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _cpu_groups():
        limit = _read(group / "cpu.max") or _read(group / "cpu.cfs_quota_us") + _read(group / "cpu.cfs_period_us")
        if (words := limit.split()) and words[0].isdigit():
            cores = min(cores, math.ceil(int(words[0]) / int(words[1])))
    return cores


def throttled_ns() -> int:
    """For how long a CPU quota has held this process's control group back."""
    longest = 0
    for group in _cpu_groups():
        stat = dict(line.split() for line in _read(group / "cpu.stat").splitlines())
        longest = max(longest, int(stat.get("throttled_usec", 0)) * 1000, int(stat.get("throttled_time", 0)))
    return longest


def cpu_wait_ns() -> int:
    """For how long this process was ready to run but had no core."""
    words = _read(Path("/proc/self/schedstat")).split()
    return int(words[1]) if words else 0


def raise_descriptor_limit() -> int:
    """Takes as many file descriptors as the system allows, and returns that number."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (hard, 1 << 20, 10240):  # macOS refuses its own hard limit
        with suppress(ValueError, OSError):
            if wanted > soft:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return wanted
    return soft
