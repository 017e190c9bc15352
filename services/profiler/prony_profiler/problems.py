"""What went wrong, from the lines that ncu begins with ==ERROR== or ==WARNING==."""

import re

from prony_common.errors import printable
from prony_common.masking import mask
from prony_common.profiles import Problem

NCU_MISSING = Problem(
    "NcuMissing",
    "Nsight Compute's ncu is not on PATH, nor under /usr/local/cuda or /opt/nvidia.",
    "Install it (conda-forge has nsight-compute), or name it with --ncu.",
)
NO_KERNEL = Problem(
    "NoKernel",
    "No kernel was profiled.",
    "Check that the program launches CUDA kernels, and that the kernel filter and --launch-skip do not exclude all.",
)
NO_PERMISSION = Problem(
    "NoCounterPermission",
    "ERR_NVGPUCTRPERM: this user may not read the GPU's performance counters.",
    "Run it as root (in a container, with SYS_ADMIN), or set the nvidia module's "
    "NVreg_RestrictProfilingToAdminUsers=0 and reload the driver.",
)
# Causes come before their effects. {} stands for ncu's own line.
_KNOWN = {
    r"ERR_NVGPUCTRPERM": NO_PERMISSION,
    r"driver resource was unavailable|ResourceUnavailable": Problem(
        "CountersBusy",
        "The GPU's counters are held by another tool, most often DCGM.",
        "Run dcgmi profile --pause, and --resume afterwards; or stop dcgm-exporter on that node meanwhile.",
    ),
    r"(?i)driver.*(not compatible|incompatible|mismatch|too old)|(insufficient|incompatible).*driver": Problem(
        "DriverMismatch",
        "This ncu does not work with the installed driver: {}",
        "Upgrade the NVIDIA driver, or use the Nsight Compute of the CUDA version that nvidia-smi shows.",
    ),
    r"connect to the CUDA driver|load the driver|Driver could not be loaded": Problem(
        "NoDriver",
        "ncu cannot reach a CUDA driver.",
        "Check that nvidia-smi works here, that a container has a GPU, and that no stub libcuda.so is on the path.",
    ),
    r"(?i)lock GPU clock": Problem("ClocksNotLocked", "{}", "Set the clock control to none; MIG allows no other."),
    r"does not exist or is not an executable": Problem("ProgramNotFound", "{}", "Correct the command."),
    r"Failed to load report file": Problem(
        "ReportUnreadable", "{} It is cut off, or from a newer ncu.", "Copy it again, or name a newer ncu with --ncu."
    ),
    r"application returned an error code|died due to signal": Problem(
        "ProgramFailed", "The program failed: {}", "Read its output, and make it work without ncu first."
    ),
    r"Received signal": Problem(
        "Interrupted", "The profiling was interrupted.", "Profile it again, and let it finish."
    ),
    r"No kernels were profiled": NO_KERNEL,
    r"^==ERROR==": Problem("NcuFailed", "ncu failed: {}", "See Nsight Compute's guide for that error."),
}
_RANKS = [problem.reason for problem in _KNOWN.values()]
_ROOT_CAUSES = _RANKS[: _RANKS.index("ProgramFailed")]
_EFFECTS = ("NcuFailed", "ProgramFailed", NO_KERNEL.reason)


def problem_in(line: str) -> Problem | None:
    line = line[:1000]
    for pattern, problem in _KNOWN.items():
        if re.search(pattern, line):
            quoted = printable(mask(line.split("==", 2)[-1].strip()))
            return Problem(problem.reason, problem.message.replace("{}", quoted), problem.fix)
    return None


def incomplete(sign: str) -> Problem:
    return Problem("Incomplete", f"The log is incomplete: {sign}.", "Export it again, or import the .ncu-rep.")


def ranked(problems: list[Problem]) -> list[Problem]:
    """The first problem of each kind, causes first. With a root cause among them, its effects are dropped."""
    by_reason = {problem.reason: problem for problem in reversed(problems)}
    if by_reason.keys() & _ROOT_CAUSES:
        by_reason = {reason: each for reason, each in by_reason.items() if reason not in _EFFECTS}
    return sorted(by_reason.values(), key=lambda each: [*_RANKS, each.reason].index(each.reason))
