"""Command-line parsing whose errors name the cause and the fix."""

import argparse
import re
from datetime import datetime
from importlib import import_module
from typing import NoReturn

from prony_common.errors import UsageError, nearest

LOG_LEVELS = ("debug", "info", "warning", "error")
# kubectl's users put these before the command too.
GLOBAL_FLAGS = ("-n", "--namespace", "--context", "--kube-context", "--kubeconfig")


class _Help(argparse.RawDescriptionHelpFormatter):
    """Shows a flag's first spelling only."""

    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=36, width=110)

    def _format_action_invocation(self, action: argparse.Action) -> str:
        if not action.option_strings:
            return super()._format_action_invocation(action)
        return action.option_strings[0] + ("" if action.nargs == 0 else f" {self._format_args(action, 'VALUE')}")

    def _format_args(self, action: argparse.Action, default_metavar: str) -> str:
        return self._metavar_formatter(action, default_metavar)(1)[0]


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, usage: str, description: str) -> None:
        super().__init__(
            f"prony {command}", f"prony {command} {usage}", description, formatter_class=_Help, allow_abbrev=False
        )
        self.refused: set[str] = set()
        """Flags that are parsed only to be refused later, with a better message."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message.removeprefix('argument ')}.", f"See {self.prog} --help.")

    def _no_such_flags(self, unknown: list[str], arguments: list[str]) -> UsageError:
        known = self._option_string_actions.keys() - self.refused
        cause = f"{self.prog} has no flag {', '.join(unknown)}."
        fixes = [nearest(unknown[0], known, f"See {self.prog} --help.")]
        if unknown[1:] and fixes[0].endswith("?"):
            fixes = [f"{fixes[0][:-1]} for {unknown[0]}?"]
        flags = (word.partition("=")[0] for word in arguments)
        if lacking := dict.fromkeys(flag for flag in flags if flag in self.refused):
            fixes.append(f"Also leave out {', '.join(lacking)}, which Prony lacks.")
        return UsageError(cause, " ".join(fixes))

    def read(self, arguments: list[str]) -> argparse.Namespace:
        parsed, rest = self.parse_known_args(arguments)
        if unknown := list(dict.fromkeys(word.partition("=")[0] for word in rest if word.startswith("-"))):
            raise self._no_such_flags(unknown, arguments)
        if rest:  # not shown, since it may be half of an unquoted secret
            raise UsageError("A value has no flag before it.", "Add its flag, or quote a value that has spaces.")
        return parsed


def port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"expected a port from 0 to 65535, not {text!r}")
    return int(text)


def positive(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= 10_000:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 to 10,000, not {text!r}")
    return int(text)


def amount(text: str) -> float:
    if not re.fullmatch(r"\d{1,9}(\.\d*)?|\.\d+", text) or not float(text):
        raise argparse.ArgumentTypeError(f"expected a number above 0, not {text!r}")
    return float(text)


def moment(text: str) -> datetime:
    """One with no zone is local."""
    from dateutil.parser import isoparse

    try:
        return isoparse(re.sub(r" ?UTC$", "Z", text.strip())).astimezone()
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(f"expected a time like 2026-03-24T14:00Z, not {text!r}") from None


def dispatch(
    group: str, package: str, commands: dict[str, tuple[str, str]], arguments: list[str], hint: str = ""
) -> int:
    """`commands` gives each one's module, which has a function NAME_command, and its purpose."""
    at = 0
    while at < len(arguments) and arguments[at].partition("=")[0] in GLOBAL_FLAGS:
        at += 1 if "=" in arguments[at] else 2
    command, *rest = (arguments[at : at + 1] + arguments[:at] + arguments[at + 1 :]) or ["--help"]
    if command in ("-h", "--help"):
        width = max(12, *(len(name) + 2 for name in commands))
        listing = "\n".join(f"  {name:<{width}}{purpose}" for name, (_, purpose) in commands.items())
        print(f"usage: prony {group} COMMAND [--help]\n\n{listing}\n\n{hint}".rstrip())
        return 0
    if command not in commands:
        raise UsageError(
            f"There is no command {group} {command}.", nearest(command, commands, f"See prony {group} --help.")
        )
    module = import_module(f"{package}.{commands[command][0]}")
    status: int = getattr(module, f"{command.replace('-', '_')}_command")(rest)
    return status
