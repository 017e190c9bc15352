"""`prony ncu`."""

import argparse
import re
import shutil
import signal
import sys
import tempfile
from datetime import datetime
from pathlib import Path

from prony._arguments import Parser, note, positive
from prony._output import terminal
from prony._output.ncu import print_comparison, print_profile
from prony_common.errors import PronyError, UsageError
from prony_common.files import pretty_json, write_atomically
from prony_common.profiles import PROFILE_FILE, Problem, Profile
from prony_kube.experiments import Profiling
from prony_plan.validation import convert, one_of
from prony_profiler.compare import compare_profiles
from prony_profiler.ncu import LOG, REPORT, conclude_run, find_ncu, profiling_arguments, read_profile, start
from prony_scheduler import artifacts

COMMANDS = {
    "run": ("[FLAG ...] -- COMMAND", "Profiles a program's CUDA kernels, and its children's, with Nsight Compute."),
    "import": ("FILE", "Reads a .ncu-rep, or ncu's details or raw page as CSV or text."),
    "compare": ("BASE NEW", "Compares two profiles, kernel by kernel."),
}
TOP = 15


def add_profiling_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--kernel", "-k", "--kernel-name", metavar="REGEX", help="only the kernels whose name has this")
    add("--launch-skip", "-s", metavar="N", help="pass over this many matching launches")
    add("--launch-count", "-c", metavar="N", help="profile at most this many; each is replayed about ten times")
    add("--clock-control", metavar="MODE", choices=("none", "base"), help="none (default), or base to lock the clocks")


def profiling_of(options: argparse.Namespace) -> Profiling:
    given = {"kernel": options.kernel and options.kernel.removeprefix("regex:"), "clockControl": options.clock_control}
    given |= {"launchSkip": options.launch_skip, "launchCount": options.launch_count}
    named = {key: value for key, value in given.items() if value is not None}
    return convert(named, Profiling, lambda place: "--" + re.sub("[A-Z]", r"-\g<0>", place).lower())


def split_command(arguments: list[str]) -> tuple[list[str], list[str]]:
    at = arguments.index("--") if "--" in arguments else len(arguments)
    return arguments[:at], arguments[at + 1 :]


def conclude(name: str, profile: Profile, output: str | None, top: int = TOP) -> int:
    if output == "json":
        terminal.print_json(profile)
    elif profile.launches:
        print_profile(name, profile, top)
    sys.stdout.flush()
    for problem in profile.problems:
        note(f"Error: {problem.message}")
        note(problem.fix)
    return int(not profile.complete)


def _new_folder(given: Path | None, program: str) -> Path:
    if given:
        with artifacts.writing_in(given):
            given.mkdir(parents=True, exist_ok=True)
        artifacts.move_aside(
            given, [PROFILE_FILE, LOG, *(path.name for path in given.glob(f"{REPORT}.ncu-rep*"))], note
        )
        return given
    stem = f"ncu-{re.sub(r'[^A-Za-z0-9_.-]', '_', Path(program).name)[:40]}-{datetime.now():%m%d-%H%M%S}-"
    with artifacts.writing_in(parent := Path("artifacts")):
        parent.mkdir(exist_ok=True)
        return parent / Path(tempfile.mkdtemp(prefix=stem, dir=parent)).name


def _run(options: argparse.Namespace, command: list[str]) -> int:
    if not command:
        raise UsageError("There is no program to profile.", "Put it after --, as in: prony ncu run -- python train.py")
    how = profiling_of(options)
    ncu = find_ncu(options.ncu)
    if not shutil.which(command[0]):
        raise PronyError(
            f"{command[0]} is not a program.", "Correct the command; a script needs its interpreter first."
        )
    folder = _new_folder(options.artifact_dir, command[0])
    stopped = list[Problem]()
    report = str(folder.absolute() / REPORT).replace("%", "%%")
    line = [ncu, *profiling_arguments(how, report, tuple(options.section)), *command]
    with artifacts.writing_in(folder), (folder / LOG).open("wb") as log, start(line, bufsize=0) as process:

        def stop(number: int, _: object) -> None:
            """ncu then ends the program, and writes what it has."""
            stopped.append(Problem("Interrupted", "The profiling was interrupted.", "Limit it with --launch-count."))
            process.send_signal(number)

        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, stop)
        while process.stdout and (chunk := process.stdout.read(1 << 16)):
            log.write(chunk)
            sys.stderr.buffer.write(chunk)
            sys.stderr.flush()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    profile = conclude_run(ncu, folder, process.returncode, stopped[:1])
    with artifacts.writing_in(folder):
        write_atomically(folder / PROFILE_FILE, pretty_json(profile))
    note(f"Files: {folder}")
    return conclude(Path(command[0]).name, profile, options.output, options.top)


def compare(paths: list[Path], output: str | None, top: int = TOP, ncu: str | None = None) -> int:
    if len(paths) != 2 or output not in (None, "table", "json"):
        raise UsageError("Profiles are compared two at a time, as a table or as JSON.", "See prony ncu compare --help.")
    profiles = [read_profile(path, ncu) for path in paths]
    for path, profile in zip(paths, profiles, strict=True):
        if not profile.launches:
            raise PronyError(f"{path} has no launch.", " ".join(each.message for each in profile.problems))
    comparison = compare_profiles(*profiles)
    terminal.print_json(comparison) if output == "json" else print_comparison(
        f"{paths[1]} against {paths[0]}", comparison, top
    )
    return 0


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help"):
        print(
            "usage: prony ncu COMMAND [--help]\n",
            *(f"  {name:<9}{text}" for name, (_, text) in COMMANDS.items()),
            sep="\n",
        )
        return 0
    name = one_of(arguments[0], COMMANDS, "prony ncu's command")
    add = (parser := Parser(f"ncu {name}", *COMMANDS[name])).add_argument
    add("-o", "--output", choices=("table", "json"), help="table or json")
    add("--top", metavar="N", type=positive, default=TOP, help=f"kernels in the table ({TOP})")
    add("--ncu", metavar="PATH", help="default: on PATH, or in CUDA's usual places")
    if name == "run":
        add_profiling_flags(parser)
        add("--section", metavar="NAME", action="append", default=[], help="one more of ncu's, for the .ncu-rep")
        add("--artifact-dir", metavar="DIR", type=Path, help="default: a new folder in artifacts")
        own, command = split_command(arguments[1:])
        return _run(parser.read(own if command or {"-h", "--help"} & {*own} else []), command)
    add("files", metavar="FILE", type=Path, nargs=2 if name == "compare" else 1, help="or what prony ncu run wrote")
    options = parser.read(arguments[1:])
    if name == "compare":
        return compare(options.files, options.output, options.top, options.ncu)
    return conclude(str(options.files[0]), read_profile(options.files[0], options.ncu), options.output, options.top)
