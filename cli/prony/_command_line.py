"""Reads a benchmark's command line, and writes it back without its secrets."""

import argparse
import re
import shlex
from typing import Any

from prony._arguments import LOG_LEVELS, Parser, positive
from prony._flags import FLAGS, GROUPS, Flag
from prony._search_flags import add_search_flags
from prony_common.credentials import REDACTED
from prony_common.errors import UsageError
from prony_plan.values import listed

SECRET_PATHS = (
    "sweep.parameters",
    "sweep.runs",
    "endpoint.api_key",
    "endpoint.headers",
    "endpoint.extra",
    "server_metrics.urls",
    "gpu_telemetry.urls",
)

# AIPerf's flags that tune only its own processes, with whether each takes a value.
INTERNAL = {
    **dict.fromkeys(["--record-processors", "--record-processor-service-count", "--stats-interval"], True),
    **dict.fromkeys(["--zmq-host", "--zmq-ipc-path"], True),
    **dict.fromkeys(["--zmq-dual-bind", "--tokenizer-trust-remote-code"], False),
}
LACKING = re.compile(
    r"--(accuracy|agentic|api-(host|port)|audio|auto-plot|cache-bust|dataset-filter|export-(http|outputs)|"
    r"gen-ai|hf-|image|mlflow|network-latency|open-loop|otel|plot|prompt-corpus|"
    r"random-corpus|request-content|request-rate-series|scenario|show-trace|synthesis|trajectory|transport|"
    r"url-strategy|video|wandb)"
)


PURPOSES = {
    "profile": ("--url URL [FLAG ...]", "Loads an LLM server and reports its latency and throughput."),
    "sweep": ("--url URL --concurrency 1,8,64 [FLAG ...]", "Runs a benchmark at each point of a list or a grid."),
    "search": ("--url URL --slo TARGETS [FLAG ...]", "Finds the highest load that meets the targets."),
}


def add_flag(group: argparse._ActionsContainer, flag: Flag, shown: bool = True) -> None:
    options: dict[str, Any] = {"action": "store_const", "const": flag.value}
    if isinstance(flag.value, str):
        repeats = {"action": "extend", "nargs": "*" if "[" in flag.value else "+"} if "…" in flag.value else {}
        options = {"metavar": flag.value, **repeats}
    group.add_argument(
        *flag.spellings.split(), dest=flag.name, help=flag.help if shown else argparse.SUPPRESS, **options
    )


def parser(command: str = "profile", everything: bool = False, begun: Parser | None = None) -> Parser:
    """`begun` is a parser that has flags of its own, to which these are added."""

    def rare(text: str) -> str:
        return text if everything else argparse.SUPPRESS

    parser = begun or Parser(command, *PURPOSES[command])
    parser.set_defaults(command=command)
    parser.lacking = LACKING
    parser.add_argument("--help-all", action="help", help="show every flag")
    first = parser.add_argument_group("targets")
    first.add_argument(
        "--slo",
        metavar="TARGETS",
        action="append",
        help="such as 'ttft.p99<500ms,itl.p95<40ms'; exit with 3 if not met",
    )
    if command == "search":
        add_search_flags(first)
    groups = {title: parser.add_argument_group(title) for title in GROUPS if (command, title) != ("search", "sweeps")}
    for title, group in groups.items():
        for flag in GROUPS[title]:
            add_flag(group, flag, everything or flag.everyday)
    formats: tuple[str, ...] = ("table", "json") if command == "search" else ("table", "json", "markdown", "junit")
    formats += ("yaml",) * bool(begun)
    groups["results"].add_argument("-o", "--output", metavar="FORM", choices=formats, help=", ".join(formats))
    if "sweeps" in groups:
        groups["sweeps"].add_argument("--no-resume", action="store_true", help=rare("begin an interrupted sweep anew"))
        groups["sweeps"].add_argument("--no-sweep-table", action="store_true", help=rare("no line after each run"))
    add = groups["running"].add_argument
    add("--config", "-f", metavar="FILE", help="YAML; flags override it")
    add("--bus", metavar="URL", help=rare("join this NATS server rather than start one"))
    add("--wait-for-workers", metavar="N", type=positive, help=rare("start no workers; wait for N to join over --bus"))
    add("--use-services", action="store_true", help=rare("leave the whole run to the services on --bus"))
    add(
        "--log-level",
        metavar="LEVEL",
        type=_log_level,
        choices=LOG_LEVELS,
        default="info",
        help=rare("of logs/prony.log"),
    )
    add(
        "--verbose",
        "-v",
        "--extra-verbose",
        "-vv",
        dest="log_level",
        action="store_const",
        const="debug",
        help=rare("debug"),
    )
    for name, takes_value in INTERNAL.items():
        add(
            name,
            dest=name,
            nargs=None if takes_value else "?",
            const=None if takes_value else True,
            help=argparse.SUPPRESS,
        )
    return parser


def _log_level(text: str) -> str:
    return {"trace": "debug", "notice": "info", "success": "info", "critical": "error"}.get(text.lower(), text.lower())


def given_flags(parsed: argparse.Namespace) -> dict[Flag, Any]:
    given: dict[Flag, Any] = {}
    for flag in FLAGS:
        if (value := getattr(parsed, flag.name, None)) is not None:
            if rival := next((other for other in given if other.path == flag.path), None):
                raise UsageError(f"{rival.name} and {flag.name} contradict each other.", "Pass one of them.")
            given[flag] = value
    return given


def public_command(options: argparse.Namespace, urls: list[str]) -> str:
    """The command line, without anything that may be secret."""
    words = ["prony", options.command]
    for flag, value in given_flags(options).items():
        shown = urls if flag.path == "endpoint.urls" else REDACTED if flag.path in SECRET_PATHS else value
        words += [flag.name] if isinstance(value, bool) else [flag.name, *listed(shown)]
    return shlex.join(words)
