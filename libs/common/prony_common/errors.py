"""Errors that a user can act on. Each names the cause and the fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class PronyError(Exception):
    exit_status = 1

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.cause} {self.fix}".rstrip()


class UsageError(PronyError):
    """The command line or the config file is wrong."""

    exit_status = 2


class NotOffered(UsageError):
    """A submitted config asks for a file or a variable of the service's host that the service does not offer."""


class Interrupted(PronyError):
    exit_status = 130


def nearest(word: str, choices: Iterable[str], otherwise: str) -> str:
    """A fix for a mistyped name."""
    matches = get_close_matches(word, list(choices), n=1)
    return f"Did you mean {matches[0]}?" if matches else otherwise


def _stand_in(character: str) -> str:
    return " " if character.isspace() else "\ufffd"


def printable(text: str) -> str:
    """Keeps someone else's text from steering a terminal."""
    return "".join(each if each.isprintable() else _stand_in(each) for each in text)
