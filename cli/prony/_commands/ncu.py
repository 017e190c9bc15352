"""`prony ncu`."""

import argparse
import re
import shutil
import signal
import sys
import tempfile
from datetime import datetime
from pathlib import Path

from prony._arguments import Parser, positive
from prony._output import terminal
from prony._output.ncu import print_comparison, print_profile
from prony._output.notes import note
from prony_common.errors import PronyError, UsageError
from prony_common.files import pretty_json, write_atomically
from prony_common.profiles import PROFILE_FILE, Problem, Profile
from prony_kube.experiments import Profiling
from prony_plan.validation import convert, one_of
from prony_profiler.compare import compare_profiles
from prony_profiler.ncu import LOG, REPORT, find_ncu, profile_of_run, profiling_arguments, read_profile, start
from prony_scheduler import artifacts

COMMANDS = {
    "run": ("[FLAG ...] -- COMMAND", "Profiles the CUDA kernels of a program and its child processes."),
    "import": ("FILE", "Reads a .ncu-rep, or ncu's details or raw page as CSV or text."),
    "compare": ("BASE NEW", "Compares two profiles, kernel by kernel."),
}
TOP = 15


def add_profiling_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--kernel", "-k", "--kernel-name", metavar="REGEX", help="Profile only the kernels whose name matches.")
    add("--launch-skip", "-s", metavar="N", help="Skip the first N matching launches. Default: 0.")
    add(
        "--launch-count",
        "-c",
        metavar="N",
        help="Profile at most N launches; ncu replays each about ten times. Default: all.",
    )
    add(
        "--clock-control",
        metavar="MODE",
        choices=("none", "base"),
        help="base locks the GPU's clocks, and none leaves them alone. Default: none.",
    )


def _flag_for(field: str) -> str:
    return "--" + re.sub("[A-Z]", r"-\g<0>", field).lower()


def profiling_of(options: argparse.Namespace) -> Profiling:
    fields = {
        "kernel": options.kernel and options.kernel.removeprefix("regex:"),
        "clockControl": options.clock_control,
        "launchSkip": options.launch_skip,
        "launchCount": options.launch_count,
    }
    return convert({key: value for key, value in fields.items() if value is not None}, Profiling, _flag_for)


def split_command(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The arguments before --, and the command after it."""
    position = arguments.index("--") if "--" in arguments else len(arguments)
    return arguments[:position], arguments[position + 1 :]


def show_profile(name: str, profile: Profile, output: str | None, top: int = TOP) -> int:
    """Returns the exit code."""
    if output == "json":
        terminal.print_json(profile)
    elif profile.launches:
        print_profile(name, profile, top)
    sys.stdout.flush()
    for problem in profile.problems:
        note(f"Error: {problem.message}")
        note(problem.fix)
    return int(not profile.complete)


def save_profile(profile: Profile, folder: Path) -> None:
    with artifacts.writing_in(folder):
        folder.mkdir(parents=True, exist_ok=True)
        artifacts.move_aside(folder, [PROFILE_FILE], note)
        write_atomically(folder / PROFILE_FILE, pretty_json(profile))
    note(f"Files: {folder}")


def add_save_flag(parser: argparse.ArgumentParser) -> None:
    purpose = "Keep it there as profile.json, for prony serve, compare and report."
    parser.add_argument("--artifact-dir", "--save", metavar="DIR", type=Path, help=purpose)


def _new_folder(given: Path | None, program: str) -> Path:
    if given:
        with artifacts.writing_in(given):
            given.mkdir(parents=True, exist_ok=True)
        artifacts.move_aside(
            given, [PROFILE_FILE, LOG, *(path.name for path in given.glob(f"{REPORT}.ncu-rep*"))], note
        )
        return given
    stem = f"ncu-{re.sub(r'[^A-Za-z0-9_.-]', '_', Path(program).name)[:40]}-{datetime.now():%m%d-%H%M%S}-"
    parent = Path("artifacts")
    with artifacts.writing_in(parent):
        parent.mkdir(exist_ok=True)
        return parent / Path(tempfile.mkdtemp(prefix=stem, dir=parent)).name


def _run(options: argparse.Namespace, command: list[str]) -> int:
    profiling = profiling_of(options)
    ncu = find_ncu(options.ncu)
    if not shutil.which(command[0]):
        raise PronyError(
            f"{command[0]} is not a program.", "Correct the command; a script needs its interpreter first."
        )
    folder = _new_folder(options.artifact_dir, command[0])
    stopped = list[Problem]()
    report = str(folder.absolute() / REPORT).replace("%", "%%")
    ncu_command = [ncu, *profiling_arguments(profiling, report, tuple(options.section)), *command]
    with artifacts.writing_in(folder), (folder / LOG).open("wb") as log, start(ncu_command, bufsize=0) as process:

        def stop(number: int, _: object) -> None:
            """ncu then ends the program, and writes what it has."""
            stopped.append(Problem("Interrupted", "The profiling was interrupted.", "Limit it with --launch-count."))
            process.send_signal(number)

        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, stop)
        assert process.stdout
        while chunk := process.stdout.read(1 << 16):
            log.write(chunk)
            sys.stderr.buffer.write(chunk)
            sys.stderr.flush()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    profile = profile_of_run(ncu, folder, process.returncode, stopped[:1])
    with artifacts.writing_in(folder):
        write_atomically(folder / PROFILE_FILE, pretty_json(profile))
    note(f"Files: {folder}")
    return show_profile(Path(command[0]).name, profile, options.output, options.top)


def compare(paths: list[Path], output: str | None, top: int = TOP, ncu: str | None = None) -> int:
    if len(paths) != 2 or output not in (None, "table", "json"):
        raise UsageError("Profiles are compared two at a time, as a table or as JSON.", "See prony ncu compare --help.")
    profiles = [read_profile(path, ncu) for path in paths]
    for path, profile in zip(paths, profiles, strict=True):
        if not profile.launches:
            raise PronyError(f"{path} has no launch.", " ".join(each.message for each in profile.problems))
    comparison = compare_profiles(*profiles)
    if output == "json":
        terminal.print_json(comparison)
    else:
        print_comparison(f"{paths[1]} against {paths[0]}", comparison, top)
    return 0


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help"):
        print("usage: prony ncu COMMAND [--help]\n")
        for name, (_, purpose) in COMMANDS.items():
            print(f"  {name:<9}{purpose}")
        return 0
    name = one_of(arguments[0], COMMANDS, "prony ncu's command")
    parser = Parser(f"ncu {name}", *COMMANDS[name])
    add = parser.add_argument
    add("-o", "--output", choices=("table", "json"), help="Output format. Default: table.")
    add("--top", metavar="N", type=positive, default=TOP, help=f"Number of kernels in the table. Default: {TOP}.")
    add("--ncu", metavar="PATH", help="The ncu program. Default: found on PATH, or in CUDA's usual folders.")
    if name == "run":
        add_profiling_flags(parser)
        add(
            "--section",
            metavar="NAME",
            action="append",
            default=[],
            help="Another ncu section to collect into the .ncu-rep; repeatable.",
        )
        add("--artifact-dir", metavar="DIR", type=Path, help="Output folder. Default: a new folder in artifacts.")
        flags, command = split_command(arguments[1:])
        if not command and not {"-h", "--help"} & {*flags}:
            # Before the flags are parsed, since a program with no -- before it would be reported as a bad flag.
            raise UsageError(
                "There is no program to profile.", "Put it after --, as in: prony ncu run -- python train.py"
            )
        return _run(parser.read(flags), command)
    add(
        "files",
        metavar="FILE",
        type=Path,
        nargs=2 if name == "compare" else 1,
        help="A .ncu-rep, ncu's CSV or text output, or a folder from prony ncu run.",
    )
    if name == "import":
        add_save_flag(parser)
    options = parser.read(arguments[1:])
    if name == "compare":
        return compare(options.files, options.output, options.top, options.ncu)
    path = options.files[0]
    profile = read_profile(path, options.ncu)
    if options.artifact_dir:
        save_profile(profile, options.artifact_dir)
    return show_profile(str(path), profile, options.output, options.top)
