"""What this machine lets a process have: cores, its turn on them, and file descriptors."""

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


def give_way() -> None:
    """For a process whose work can wait: where it shares a core with a worker, the worker goes first."""
    with suppress(OSError, AttributeError):
        os.nice(5)
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def wake_promptly() -> None:
    """Asks for short time slices, with which Linux 6.12 and later let a waking process cut in. It gets no more CPU."""
    if sys.platform == "linux" and (call := SCHED_SETATTR.get(os.uname().machine)):
        attributes = struct.pack("IIQiIQQQ", 48, os.SCHED_OTHER, 0, os.nice(0), 0, SLICE_NS, 0, 0)
        ctypes.CDLL(None).syscall(call, 0, attributes, 0)
