"""`prony fit`."""

import argparse
from pathlib import Path

from prony._arguments import Parser
from prony._benchmark_flags import add_flag, given_flags, refuse_pasted_flags
from prony._limit_flags import add_limit_flags, limits_of
from prony_common.errors import PronyError, UsageError
from prony_common.import_shortcuts import import_without, importing
from prony_plan.flags import FlagValues, flag_groups, flags_of
from prony_plan.loader import benchmark_from_flags
from prony_plan.settings.base import Flag
from prony_prediction.design import DEFAULT_SECONDS, MODEL_FILE
from prony_prediction.server_model import save_model

DESCRIPTION = """Makes a model of a server for prony predict: from results that exist, or from a load of its own.

That load takes under three minutes, and fills the server. Do not send it to one that has other users."""
OWN_HELP = {
    "--benchmark-duration": f"The time for all loads together. Default: {DEFAULT_SECONDS}.",
    "--isl": "The usual prompt of your traffic, in tokens. Default: what suits the server's speed.",
    "--osl": "Its usual reply.",
    "--artifact-dir": "Where the runs and the model are written. Default: artifacts/MODEL-TYPE-fit.",
}
OTHER_PATHS = ("tokenizer.name", "tokenizer.revision", "server_metrics.", "gpu_telemetry.", "runtime.", "launch.config")


def _read(arguments: list[str]) -> tuple[argparse.Namespace, FlagValues]:
    refuse_pasted_flags(arguments)
    parser = Parser("fit", "(FOLDER ... | --url URL) [--save FILE] [FLAG ...]", DESCRIPTION)
    parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER", help="Runs, sweeps or imported results.")
    parser.add_argument("--help-all", action="help", help="Show every flag.")
    parser.add_argument("--save", type=Path, metavar="FILE", help="Write the model to this file.")
    parser.add_argument("-o", "--output", metavar="FORM", choices=("table", "json"), help="Choices: table, json.")
    add_limit_flags(
        parser.add_argument_group("limits"),
        "what the server or the data says",
        "How many replicas served the load. Default: what the server says, or 1.",
    )
    flags: list[Flag] = [*flag_groups("profile")["server"]]
    flags += [flag for flag in flags_of("profile") if flag.name in OWN_HELP or flag.path.startswith(OTHER_PATHS)]
    group = parser.add_argument_group("with --url")
    for flag in flags:
        is_shown = "--help-all" in arguments or (flag.common and flag.name != "--no-streaming")
        add_flag(group, flag._replace(help=OWN_HELP.get(flag.name, flag.help)), is_shown)
    parsed = parser.read(arguments)
    given = given_flags(parsed, flags)
    if parsed.folders and given:
        name = next(iter(given)).name
        raise UsageError(f"{name} is for a fit that sends its own load.", f"Give either folders or {name}.")
    if not parsed.folders and not {"--url", "--config"} & {flag.name for flag in given}:
        raise UsageError("There is nothing to fit.", "Give result folders, or a server with --url.")
    return parsed, given


def _check_can_save(path: Path) -> None:
    """Before the load, not after it."""
    from prony_scheduler.artifacts import check_writable, writing_in

    if path.is_dir():
        raise UsageError(f"--save: {path} is a folder.", f"Name a file, such as {path / 'model.json'}.")
    check_writable(path.parent)
    with writing_in(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)


def _send_load(parsed: argparse.Namespace, given: FlagValues) -> Path:
    from prony_prediction.designed_runs import CheckedFit

    checked = CheckedFit(benchmark_from_flags("fit", given))
    with importing():
        import_without("structlog", "rich")
        from prony._launch.local import session_here
        from prony._output.observer import TerminalObserver
        from prony_scheduler.designed_load import run_designed_load

    with session_here(checked.first) as session:
        observer = TerminalObserver.of(checked.first)
        return run_designed_load(checked, session, observer, parsed.replicas, parsed.max_batch)


def main(arguments: list[str]) -> int:
    parsed, given = _read(arguments)
    if parsed.save:
        _check_can_save(parsed.save)
    own_folder = None if parsed.folders else _send_load(parsed, given)

    from prony._output.fit import show_model
    from prony_analysis.runs import find_runs
    from prony_prediction.fitting import fit

    runs = [run for folder in parsed.folders or [own_folder] for runs in find_runs(folder).values() for run in runs]
    try:
        model = fit(runs, limits_of(parsed), replicas=parsed.replicas)
    except PronyError as error:
        error.fix += f" The runs are in {own_folder}." if own_folder else ""
        raise
    files = [path for path in (own_folder and own_folder / MODEL_FILE, parsed.save) if path]
    for path in files:
        save_model(model, path)
    show_model(model, files[-1] if files else None, own_folder, parsed.output)
    return 0
