"""The command line of a benchmark: a parser made from the planning library's flags."""

import argparse
import re
from collections.abc import Iterable
from typing import Any

from prony._aiperf_search import suggesting_a_search
from prony._arguments import Parser
from prony_common.errors import UsageError
from prony_plan.aiperf import LACKING_FLAGS
from prony_plan.flags import FlagValues, flag_groups, flags_of
from prony_plan.loader import Benchmark, benchmark_from_flags
from prony_plan.schema import CHOICES, default_of
from prony_plan.settings.base import Flag

PURPOSES = {
    "profile": ("--url URL [FLAG ...]", "Loads an LLM server and reports its latency and throughput."),
    "sweep": ("--url URL --concurrency 1,8,64 [FLAG ...]", "Runs a benchmark at each point of a list or a grid."),
    "search": ("--url URL --slo TARGETS [FLAG ...]", "Finds the highest load that meets the targets."),
}
OUTPUTS = ("table", "json", "markdown", "junit")


def help_of(flag: Flag) -> str:
    """The choices and the default come from the config's types."""
    sentences = [flag.help]
    if flag.path in CHOICES:
        sentences.append(f"Choices: {', '.join(CHOICES[flag.path])}.")
    default = default_of(flag.path)
    if default and not flag.is_switch and "Default:" not in flag.help:
        shown = " ".join(map(str, default)) if isinstance(default, list) else default
        sentences.append(f"Default: {shown}.")
    return " ".join(sentences)


def add_flag(group: argparse._ActionsContainer, flag: Flag, shown: bool = True) -> None:
    how: dict[str, Any] = {"metavar": flag.value}
    if flag.is_switch:
        how = {"action": "store_const", "const": flag.value}
    elif flag.repeats:
        how |= {"action": "extend", "nargs": "*" if flag.value_is_optional else "+"}
    elif flag.value_is_optional:
        how |= {"nargs": "?", "const": True}
    text = help_of(flag).replace("%", "%%") if shown and flag.help else argparse.SUPPRESS
    group.add_argument(*flag.spellings.split(), dest=flag.name, help=text, **how)


def add_benchmark_flags(parser: Parser, command: str, show_all: bool, outputs: tuple[str, ...] = OUTPUTS) -> None:
    parser.refused = set(LACKING_FLAGS)
    parser.add_argument("--help-all", action="help", help="Show every flag.")
    for title, flags in flag_groups(command).items():
        group = parser.add_argument_group(title)
        for flag in flags:
            add_flag(group, flag, show_all or flag.common)
        if title == "results":
            text = f"How the result is printed. Choices: {', '.join(outputs)}."
            group.add_argument("-o", "--output", metavar="FORM", choices=outputs, help=text)


def given_flags(parsed: argparse.Namespace, flags: Iterable[Flag]) -> FlagValues:
    values = {flag: getattr(parsed, flag.name) for flag in flags}
    return {flag: value for flag, value in values.items() if value is not None}


def refuse_pasted_flags(arguments: list[str]) -> None:
    """What an editor or a web page made of a command would be taken for more values of the flag before it."""
    for before, word in zip(["", *arguments], arguments, strict=False):
        if before == "--system-prompt":
            continue
        if match := re.fullmatch(r"-?[‐-―−][-‐-―−]?([a-zA-Z][\w‐-―-]*)(=.*)?", word):
            raise UsageError(f"{word.partition('=')[0]} begins with a long dash.", f"Type it again: --{match[1]}.")
        if re.fullmatch(r"\s+(--\w[\w-]*)?|\\", word):
            raise UsageError("A backslash does not end its line.", "Remove the backslash, or the space after it.")
        if word.startswith(("‘", "“")):
            raise UsageError("A value begins with a curly quote.", "Type it again with ' or \".")


def _with_model_flag(arguments: list[str]) -> list[str]:
    """Earlier releases of AIPerf take the model as the first word, with no flag."""
    has_flag = any(word.partition("=")[0] in ("-m", "--model", "--model-names") for word in arguments)
    is_model = arguments and re.fullmatch(r"\w[\w.-]*/[\w.-]+", arguments[0]) and not has_flag
    if is_model and not arguments[0].endswith((".yaml", ".yml", ".json", ".jsonl", ".csv", ".txt", "/v1")):
        return ["--model", *arguments]
    return arguments


def read_benchmark(command: str, arguments: list[str]) -> tuple[Benchmark, str | None]:
    """Also the form of output that was asked for."""
    refuse_pasted_flags(arguments)
    parser = Parser(command, *PURPOSES[command])
    add_benchmark_flags(parser, command, "--help-all" in arguments)
    parsed = parser.read(_with_model_flag(arguments))
    with suggesting_a_search(arguments):
        return benchmark_from_flags(command, given_flags(parsed, flags_of(command))), parsed.output
