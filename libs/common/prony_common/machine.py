"""What this machine gives a process: cores, scheduling priority and file descriptors."""

import ctypes
import math
import os
import resource
import struct
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
SLICE_NS = 300_000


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
            groups.extend(group for group in (own, *own.parents) if group.is_relative_to(CGROUPS / controllers))
    return groups


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _cpu_groups():
        limit = _read(group / "cpu.max")
        if not limit:  # cgroup v1
            limit = _read(group / "cpu.cfs_quota_us") + _read(group / "cpu.cfs_period_us")
        words = limit.split()
        if words and words[0].isdigit():  # no quota is "max" or -1
            cores = min(cores, math.ceil(int(words[0]) / int(words[1])))
    return cores


def throttled_ns() -> int:
    """How long a CPU quota has throttled this process's control group."""
    longest = 0
    for group in _cpu_groups():
        stat = dict(line.split() for line in _read(group / "cpu.stat").splitlines())
        longest = max(longest, int(stat.get("throttled_usec", 0)) * 1000, int(stat.get("throttled_time", 0)))
    return longest


def cpu_wait_ns() -> int:
    """How long this process has been ready to run while no core was free."""
    words = _read(Path("/proc/self/schedstat")).split()
    return int(words[1]) if words else 0


def raise_descriptor_limit() -> int:
    """Raises the limit on open files as far as the system allows, and returns the new limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (hard, 1 << 20, 10240):  # macOS refuses its own hard limit
        with suppress(ValueError, OSError):
            if wanted > soft:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return wanted
    return soft


def give_way() -> None:
    """Lowers this process's priority, so that a worker on the same core runs first."""
    with suppress(OSError, AttributeError):
        os.nice(5)
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def wake_promptly() -> None:
    """Asks for short time slices. From Linux 6.12 the process then runs sooner after it wakes, but gets no more CPU."""
    system_call = SCHED_SETATTR.get(os.uname().machine)
    if sys.platform == "linux" and system_call:
        # struct sched_attr: size, policy, flags, nice, priority, runtime, deadline, period
        attributes = struct.pack("IIQiIQQQ", 48, os.SCHED_OTHER, 0, os.nice(0), 0, SLICE_NS, 0, 0)
        ctypes.CDLL(None).syscall(system_call, 0, attributes, 0)
