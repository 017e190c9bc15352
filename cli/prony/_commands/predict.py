"""`prony predict`."""

import argparse
from pathlib import Path

from prony._arguments import Parser
from prony._benchmark_flags import add_flag, given_flags, refuse_pasted_flags
from prony._limit_flags import add_limit_flags, limits_of, size_from
from prony_common.errors import UsageError
from prony_plan.flags import flag_groups, flags_of
from prony_plan.loader import benchmark_from_flags
from prony_plan.settings.base import Flag
from prony_prediction.server_model import load_model

DESCRIPTION = """Predicts what a run would measure, from a model that prony fit wrote. It needs no server.

  with a load            the figures of that load
  with --slo             the highest load that meets the targets
  with a load and --slo  the replicas that it needs, and their cost"""
SHOWN_GROUPS = ("load", "prompts", "files", "agents")
OWN_HELP = {
    "--slo": "Targets such as 'ttft.p99<500ms,itl.p95<40ms'. The exit code is 3 if they cannot be met.",
    "--over": "The kind of load whose capacity is predicted.",
    "--gpus": "The GPUs of each replica.",
    "--gpu-hour-cost": "One GPU's price per hour, to give the cost.",
    "--goodput": "",
    "--config": "",
}
OTHER_DEFAULTS = {
    "--request-count": "Number of requests. Default: every row of the input file, or enough for a steady state.",
    "--osl": "Tokens in a reply. Default: the usual number in the fitted runs.",
}


def _add_flags(parser: Parser, show_all: bool) -> list[Flag]:
    """All of profile's are taken, so that its command lines and config files work."""
    flags = [*flags_of("profile")]
    flags += [flag for flag in flags_of("search") if flag.name in OWN_HELP and flag not in flags]
    question = parser.add_argument_group("targets and cost")
    groups = {title: parser.add_argument_group(title) for title in SHOWN_GROUPS}
    titles = {flag: title for title, own in flag_groups("profile").items() for flag in own}
    for flag in flags:
        if flag.name in OWN_HELP:
            add_flag(question, flag._replace(help=OWN_HELP[flag.name] or flag.help))
        else:
            is_shown = titles[flag] in groups and (show_all or flag.common) and not flag.path.startswith("warmup")
            described = flag._replace(help=OTHER_DEFAULTS.get(flag.name, flag.help))
            add_flag(groups.get(titles[flag], question), described, is_shown)
    return flags


def _read(arguments: list[str]) -> tuple[argparse.Namespace, list[Flag]]:
    refuse_pasted_flags(arguments)
    parser = Parser("predict", "MODEL [FLAG ...]", DESCRIPTION)
    parser.add_argument("model_file", nargs="?", type=Path, metavar="MODEL", help="The file that prony fit wrote.")
    parser.add_argument("--help-all", action="help", help="Show every flag.")
    parser.add_argument("-o", "--output", metavar="FORM", choices=("table", "json"), help="Choices: table, json.")
    server = parser.add_argument_group("server")
    add_limit_flags(server, "the model's", "The number of replicas. Default: as in the fit, or as many as --slo needs.")
    server.add_argument(
        "--prefix-cache-tokens",
        type=size_from(0),
        metavar="N",
        help="The size of one replica's prefix cache; 0 turns it off. Default: --kv-tokens.",
    )
    server.add_argument(
        "--routing",
        choices=("round-robin", "least-busy"),
        default="round-robin",
        metavar="NAME",
        help="How a request's replica is picked: round-robin or least-busy. Default: round-robin.",
    )
    flags = _add_flags(parser, "--help-all" in arguments)
    parsed = parser.read(arguments)
    if not parsed.model_file:
        raise UsageError("No model is given.", "Put its file before the flags. prony fit --save FILE writes one.")
    return parsed, flags


def main(arguments: list[str]) -> int:
    parsed, flags = _read(arguments)
    given = given_flags(parsed, flags)
    benchmark = benchmark_from_flags("predict", given)
    if launching := [flag.name for flag in given if flag.path.startswith("launch.") and flag.name != "--config"]:
        benchmark.notes.append(f"These have no effect on a prediction: {', '.join(launching)}.")

    from prony._output.prediction import show_predictions
    from prony_prediction.prediction import predict
    from prony_prediction.question import model_file, questions_of
    from prony_prediction.traffic import Deployment

    model = load_model(model_file(parsed.model_file))
    routing = parsed.routing.replace("-", "_")
    replicas = parsed.replicas or model.replicas
    deployment = Deployment(model, replicas, limits_of(parsed), routing, parsed.prefix_cache_tokens)
    found = [predict(deployment, question, bool(parsed.replicas)) for question in questions_of(benchmark, model)]
    show_predictions(found, parsed.output)
    return max(each.exit_code for each in found)
