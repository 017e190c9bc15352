"""`prony tune`."""

import sys
from typing import Any

from prony._arguments import Parser
from prony._benchmark_flags import OUTPUTS, add_flag, given_flags, refuse_pasted_flags
from prony._tuning.request import GPUS, READY_TIMEOUT_S, SETTLE_S, Request
from prony_common.errors import UsageError
from prony_common.import_shortcuts import import_without, importing
from prony_plan.aiperf import LACKING_FLAGS
from prony_plan.flags import flag_groups
from prony_plan.settings.base import Flag, common

USAGE = "--serve 'COMMAND {port} {NAME}' --vary NAME=A,B --slo TARGETS [FLAG ...]"
PURPOSE = "Starts a server with each setting, finds the highest load that meets the targets, and names the best."
OWN_FLAGS: dict[str, dict[str, Any]] = {
    "serve": {"metavar": "COMMAND", "help": "Starts the server in the foreground. {port} is a free port."},
    "vary": {
        "metavar": "NAME=A,B…",
        "action": "extend",
        "nargs": "+",
        "help": "The values of {NAME} in the command. Several names make a grid.",
    },
    "set": {
        "metavar": "COMMAND",
        "action": "append",
        "help": "In place of --serve: changes the server at --url, and returns. Several run in order.",
    },
    "reset": {"metavar": "COMMAND", "action": "append", "help": "Runs at the end, however the tuning ends."},
    "gpus": {"metavar": "N", "help": "The number of the server's GPUs. With a varied name, the best is per GPU."},
    "full_grid": {"action": "store_const", "const": True, "help": "Drop no setting early, and search each in full."},
    "ready_timeout": {"metavar": "S", "help": f"How long a server may take to answer. Default: {READY_TIMEOUT_S}."},
    "settle": {"metavar": "S", "help": f"How long to wait for a restart after --set. Default: {SETTLE_S}."},
}
NO_RESUME = common("--no-resume", "launch.resume", False, "Start an interrupted tuning again from the beginning.")


def _search_flags() -> dict[str, list[Flag]]:
    groups = flag_groups("search")
    groups["running"] = [NO_RESUME, *groups["running"]]
    return {title: [flag for flag in flags if flag != GPUS] for title, flags in groups.items()}


def _by_name(words: list[str]) -> dict[str, str]:
    varied = {}
    for word in words:
        name, equals, values = word.partition("=")
        if not equals or name.strip() in varied:
            raise UsageError("--vary takes NAME=A,B,… with each name once.", "Leave no space between the values.")
        varied[name.strip()] = values
    return varied


def _read(arguments: list[str]) -> tuple[Request, str | None]:
    refuse_pasted_flags(arguments)
    parser = Parser("tune", USAGE, PURPOSE)
    parser.refused = set(LACKING_FLAGS)
    parser.add_argument("--help-all", action="help", help="Show every flag.")
    group = parser.add_argument_group("tuning")
    for key, how in OWN_FLAGS.items():
        group.add_argument(f"--{key.replace('_', '-')}", **how)
    text = f"How the result is printed. Choices: {', '.join(OUTPUTS)}."
    group.add_argument("-o", "--output", metavar="FORM", choices=OUTPUTS, help=text)
    groups = _search_flags()
    for title, flags in groups.items():
        group = parser.add_argument_group(title)
        for flag in flags:
            add_flag(group, flag, flag.common or "--help-all" in arguments)
    parsed = parser.read(arguments)
    own = {key: value for key in OWN_FLAGS if (value := getattr(parsed, key)) is not None}
    if "vary" in own:
        own["vary"] = _by_name(own["vary"])
    return Request(own, given_flags(parsed, (flag for flags in groups.values() for flag in flags))), parsed.output


def main(arguments: list[str]) -> int:
    request, output = _read(arguments)
    tuning = request.new_tuning()

    with importing():
        import_without("structlog", "rich")
        from prony._output.notes import note
        from prony._tuning.folder import TuningFolder
        from prony._tuning.tuner import Tuner

    with TuningFolder(tuning) as folder:
        folder.claim(request.launch.resume)
        error = Tuner(request, folder).run()

    from prony._output.tuning import show_tuning

    assert tuning.outcome
    if not error or output in ("json", "junit") or any(each.status != "untried" for each in tuning.settings):
        show_tuning(tuning, tuning.outcome, output)
        sys.stdout.flush()
    if error:
        raise error
    # Whoever keeps the output in a file should still see why the exit code is not 0.
    if tuning.outcome.reason and (output not in (None, "table") or not sys.stdout.isatty()):
        note(tuning.outcome.reason)
    return tuning.outcome.exit_code
