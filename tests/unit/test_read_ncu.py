"""Whole pages as Nsight Compute prints them, with the program's own output, rules and scaled units."""

import pytest

from prony_profiler.ncu import read_profile
from support.fixtures import DATA

# launches, µs, compute %, memory %, class, device
PAGES = {
    "details.csv": (2, 2000, 10, 68, "memory-bound", ""),
    "raw.csv": (2, 40, 4, 8, "latency-bound", "NVIDIA A30"),
    "raw-durations-only.csv": (1, 75.5, None, None, "unknown", ""),
    "details.txt": (1, 250, 20, 30, "latency-bound", ""),
    "details-older.txt": (1, 2250, 76, 72, "balanced", ""),
    "raw.txt": (1, 4000, 90, 35, "compute-bound", "NVIDIA A30"),
}


@pytest.mark.parametrize(("name", "expected"), PAGES.items())
def test_each_page_gives_its_figures(name, expected):
    profile = read_profile(DATA / "ncu" / name)
    compute = profile.metrics.get("smThroughput")
    memory = profile.metrics.get("memoryThroughput")
    assert (profile.launches, profile.duration_us, compute, memory, profile.bound_type, profile.device) == expected
    assert profile.complete


def test_the_occupancy_section_names_what_limits_a_kernel():
    [kernel] = read_profile(DATA / "ncu" / "details.txt").kernels
    assert (kernel.name, kernel.occupancy_limiter) == ("void press<64>(float *)", "registers")
    assert "fewer registers" in kernel.next_step


def test_a_small_grid_is_seen_in_the_waves():
    [kernel] = read_profile(DATA / "ncu" / "raw.csv").kernels
    assert "25%" in kernel.next_step


def test_a_refusal_is_a_problem_and_not_an_empty_profile():
    profile = read_profile(DATA / "ncu" / "no-permission.txt")
    assert (profile.complete, profile.launches) == (False, 0)
    assert "RestrictProfilingToAdminUsers=0" in profile.problems[0].fix
