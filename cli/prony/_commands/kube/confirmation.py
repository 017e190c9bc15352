"""Asks before something is deleted."""

import argparse

from prony._arguments import Parser
from prony._commands.kube.connection import is_interactive


def add_force_flag(parser: Parser) -> None:
    parser.add_argument("--force", "-f", action="store_true", help="Do not ask for confirmation.")


def confirmed(question: str, options: argparse.Namespace) -> bool:
    """As with kubectl, a script is not asked."""
    if options.force or not is_interactive():
        return True
    try:
        return input(f"{question} [y/N] ").lower() in ("y", "yes")
    except EOFError:
        return False
