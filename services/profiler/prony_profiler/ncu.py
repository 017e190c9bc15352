"""Running ncu, and turning a file or a finished run into a profile."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec

from prony_common.errors import PronyError, UsageError
from prony_common.files import text_lines
from prony_common.profiles import PROFILE_FILE, PROFILE_FORMAT, Problem, Profile
from prony_kube.experiments import Profiling
from prony_profiler.problems import NCU_MISSING, NO_KERNEL
from prony_profiler.reader import Reader
from prony_profiler.traces.recording import is_trace

SECTIONS = ("SpeedOfLight", "LaunchStats", "Occupancy")
INSTALL_PATTERNS = ("usr/local/cuda/bin/ncu", "opt/nvidia/nsight-compute/*/ncu", "usr/local/NVIDIA-Nsight-Compute*/ncu")
REPORT = "profile"
LOG = "ncu.log"
MAX_PROFILE_BYTES = 64 << 20
Echo = Callable[[str], object]


def _no_echo(_line: str) -> None:
    pass


def find_ncu(given: str | None) -> str:
    if given:
        if path := shutil.which(given):
            return path
        raise PronyError(f"{given} is not a program.", NCU_MISSING.fix)
    installed = (str(path) for pattern in INSTALL_PATTERNS for path in sorted(Path("/").glob(pattern), reverse=True))
    if path := shutil.which("ncu") or next(installed, None):
        return path
    raise PronyError(NCU_MISSING.message, NCU_MISSING.fix)


def profiling_arguments(profiling: Profiling, report: str, more_sections: tuple[str, ...] = ()) -> list[str]:
    """Every choice is explicit, since ncu's defaults differ between its versions."""
    arguments = []
    for section in (*SECTIONS, *more_sections):
        arguments += ["--section", section]
    if profiling.kernel:
        arguments += ["--kernel-name", f"regex:{profiling.kernel}"]
    if profiling.launch_skip:
        arguments += ["--launch-skip", str(profiling.launch_skip)]
    if profiling.launch_count:
        arguments += ["--launch-count", str(profiling.launch_count)]
    return [*arguments, "--clock-control", profiling.clock_control, "--target-processes", "all", "-f", "-o", report]


def start(command: list[str], **options: object) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)  # type: ignore[call-overload,no-any-return]
    except OSError as error:
        raise PronyError(f"Cannot run {command[0]}: {error.strerror}.", NCU_MISSING.fix) from None


def import_report(ncu: str, report: Path, problems: list[Problem] | None = None, echo: Echo = _no_echo) -> Profile:
    reader = Reader()
    problems = list(problems or [])
    command = [ncu, "--import", str(report.absolute()), "--page", "raw", "--csv", "--print-units", "base"]
    with start(command, env=os.environ | {"LC_ALL": "C"}, stdin=subprocess.DEVNULL) as process:
        assert process.stdout
        for line in text_lines(process.stdout):
            reader.feed(line)
            echo(line)
    if process.returncode:
        message = f"ncu --import ended with exit code {process.returncode}."
        problems.append(Problem("NcuFailed", message, "Run it yourself to see the error."))
    return reader.profile(problems)


def profile_of_run(ncu: str, folder: Path, exit_code: int, problems: list[Problem], echo: Echo = _no_echo) -> Profile:
    """Reads the log and the report that a run under ncu left in the folder."""
    reader = Reader()
    with (folder / LOG).open("rb") as log:
        for line in text_lines(log):
            reader.feed(line)
    logged = reader.profile()
    problems = problems + [each for each in logged.problems if each.reason not in ("Incomplete", NO_KERNEL.reason)]
    if exit_code and not problems:
        message = f"ncu or the program ended with exit code {exit_code}."
        if exit_code in (137, -9):
            message += " It was killed, perhaps because it ran out of memory."
        problems = [Problem("ProgramFailed", message, "Read its output.")]
    reports = [path for path in sorted(folder.glob(f"{REPORT}.ncu-rep*")) if not path.is_symlink()]
    if reports:
        return import_report(ncu, reports[0], problems, echo)
    return msgspec.structs.replace(logged, problems=problems, complete=False) if problems else logged


def _stored(path: Path, file: IO[bytes]) -> Profile:
    try:
        profile = msgspec.json.decode(file.read(MAX_PROFILE_BYTES), type=Profile)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(
            f"{path} is not a profile: {error}.", "Give what prony ncu wrote, or ncu's own output."
        ) from None
    if profile.format_version > PROFILE_FORMAT:
        raise UsageError(f"{path} is from a newer Prony.", "Upgrade Prony to read it.")
    return profile


def is_profile(path: Path) -> bool:
    """Tells a kernel profile from a benchmark's folder or summary."""
    if is_trace(path):
        return True
    with suppress(OSError), path.open("rb") as file:
        head = file.read(1 << 20).replace(b"\0", b"")
        return bool(re.search(rb'^NVR|^{[^{]*"boundType"|==PROF==|Kernel Name|, Context \d', head))
    return (path / PROFILE_FILE).is_file()


def read_profile(path: Path, ncu: str | None = None) -> Profile:
    """Reads a .ncu-rep, a page that ncu printed, a PyTorch trace, or a profile.json."""
    if is_trace(path):
        from prony_profiler.traces.reduce import profile_of, read_traces

        return profile_of(read_traces([path]))
    path = path / PROFILE_FILE if path.is_dir() else path
    reader = Reader()
    try:
        with path.open("rb") as file:
            head = file.peek(200)[:200]
            if head.startswith(b"NVR\0") or path.suffix.lower().startswith(".ncu-rep"):
                return import_report(find_ncu(ncu), path)
            if head.startswith(b"{") and b'"boundType"' in head:
                return _stored(path, file)
            for line in text_lines(file):
                reader.feed(line)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    if not reader.recognised:
        raise UsageError(
            f"{path} holds nothing that ncu prints.", "Give a .ncu-rep, or its details or raw page as CSV or text."
        )
    return reader.profile()
