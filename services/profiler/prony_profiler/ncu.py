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

SECTIONS = ("SpeedOfLight", "LaunchStats", "Occupancy")
USUAL_PLACES = ("usr/local/cuda/bin/ncu", "opt/nvidia/nsight-compute/*/ncu", "usr/local/NVIDIA-Nsight-Compute*/ncu")
REPORT = "profile"
LOG = "ncu.log"
MAX_PROFILE_BYTES = 64 << 20
Echo = Callable[[str], object]


def find_ncu(given: str | None) -> str:
    usual = (str(path) for place in USUAL_PLACES for path in sorted(Path("/").glob(place), reverse=True))
    if found := shutil.which(given) if given else shutil.which("ncu") or next(usual, None):
        return found
    raise PronyError(f"{given} is not a program." if given else NCU_MISSING.message, NCU_MISSING.fix)


def profiling_arguments(how: Profiling, report: str, more_sections: tuple[str, ...] = ()) -> list[str]:
    """Every choice is named, since ncu's defaults differ between its versions."""
    chosen = {"--kernel-name": how.kernel and f"regex:{how.kernel}", "--launch-skip": how.launch_skip}
    chosen |= {"--launch-count": how.launch_count, "--clock-control": how.clock_control, "--target-processes": "all"}
    sections = [word for name in (*SECTIONS, *more_sections) for word in ("--section", name)]
    return [*sections, *(str(word) for flag in chosen.items() if flag[1] for word in flag), "-f", "-o", report]


def start(command: list[str], **options: object) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)  # type: ignore[call-overload,no-any-return]
    except OSError as error:
        raise PronyError(f"Cannot run {command[0]}: {error.strerror}.", NCU_MISSING.fix) from None


def import_report(ncu: str, report: Path, more: list[Problem] | None = None, echo: Echo = len) -> Profile:
    reader = Reader()
    more = list(more or [])
    command = [ncu, "--import", str(report.absolute()), "--page", "raw", "--csv", "--print-units", "base"]
    with start(command, env=os.environ | {"LC_ALL": "C"}, stdin=subprocess.DEVNULL) as process:
        assert process.stdout
        for line in text_lines(process.stdout):
            reader.feed(line)
            echo(line)
    if process.returncode:
        more.append(Problem("NcuFailed", f"ncu --import ended with status {process.returncode}.", "Run it by hand."))
    return reader.profile(more)


def conclude_run(ncu: str, folder: Path, status: int, more: list[Problem], echo: Echo = len) -> Profile:
    """From the log and the report that a run under ncu left in the folder."""
    reader = Reader()
    with (folder / LOG).open("rb") as log:
        for line in text_lines(log):
            reader.feed(line)
    logged = reader.profile()
    found = more + [each for each in logged.problems if each.reason not in ("Incomplete", NO_KERNEL.reason)]
    if status and not found:
        killed = " It was killed, perhaps for memory." * (status in (137, -9))
        found = [
            Problem("ProgramFailed", f"ncu or the program ended with status {status}.{killed}", "Read its output.")
        ]
    if reports := [path for path in sorted(folder.glob(f"{REPORT}.ncu-rep*")) if not path.is_symlink()]:
        return import_report(ncu, reports[0], found, echo)
    return msgspec.structs.replace(logged, problems=found, complete=False) if found else logged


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
    """As against a benchmark's folder or summary."""
    with suppress(OSError), path.open("rb") as file:
        return bool(
            re.search(
                rb'^NVR|^{[^{]*"boundType"|==PROF==|Kernel Name|, Context \d', file.read(1 << 20).replace(b"\0", b"")
            )
        )
    return (path / PROFILE_FILE).is_file()


def read_profile(path: Path, ncu: str | None = None) -> Profile:
    """Of a .ncu-rep, of a page that ncu printed, or as Prony stored it."""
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
