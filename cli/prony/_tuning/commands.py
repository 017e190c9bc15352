"""A user's command: split into arguments first, and filled with values after, so that no value is ever parsed."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import PurePath
from typing import NamedTuple

from prony_common.errors import UsageError
from prony_common.escapes import REDACTED
from prony_common.masking import Masker, is_secret

MAX_LENGTH = 100_000
SHORTEST_HIDDEN = 4
NAME = r"[A-Za-z_][\w.-]*"
PLACEHOLDER = re.compile(rf"\{{(?P<escaped>\{{{NAME}\}})\}}|(?<!\$)\{{(?P<name>{NAME})\}}")
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.S)
OPERATOR = re.compile(r"[|&;<>]+|[()]|(?<!\S)#")
EXPANSION = re.compile(r"\$[A-Za-z_{(]|`")
SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "ash", "fish")


class Command(NamedTuple):
    """`variables` are the leading NAME=value words."""

    variables: list[str]
    arguments: list[str]

    @property
    def environment(self) -> dict[str, str]:
        return {**os.environ, **dict(word.split("=", 1) for word in self.variables)}


def _refuse_shell_syntax(text: str, flag: str) -> None:
    """Its words are not shown, since one may be a secret."""
    unquoted = QUOTED.sub(lambda match: '"' if match[0][0] == '"' else "_", text)
    outside_single_quotes = QUOTED.sub(lambda match: re.sub(r"\\.", "_", match[0]) if match[0][0] == '"' else "_", text)
    if operator := OPERATOR.search(unquoted):
        fix = "Put the steps into a script, and pass the values to it. Quote the sign if it is part of an argument."
        raise UsageError(f"{flag} has {operator[0]}, but the command does not go through a shell.", fix)
    if EXPANSION.search(outside_single_quotes):
        fix = "Let your own shell expand it, with double quotes around the whole command. Or write \\$ for the sign."
        raise UsageError(f"{flag} has a $ or a backquote, but the command does not go through a shell.", fix)
    if re.search(r'\{\s*"', unquoted):
        fix = """Put single quotes around it, as in "server --config '{\\"size\\": {size}}'"."""
        raise UsageError(f"{flag} has JSON that would lose its double quotes.", fix)


def _script_of(arguments: list[str]) -> str:
    """What the command itself hands to a shell, as in sh -c SCRIPT."""
    shell = next((place for place, word in enumerate(arguments) if PurePath(word).name in SHELLS), len(arguments))
    pairs = zip(arguments[shell + 1 :], arguments[shell + 2 :], strict=False)
    return next((word for before, word in pairs if re.fullmatch(r"-[a-z]*c[a-z]*", before)), "")


def names_in(text: str) -> list[str]:
    return [match["name"] for match in PLACEHOLDER.finditer(text) if match["name"]]


def _filled(word: str, values: Mapping[str, str]) -> str:
    word = os.path.expanduser(word) if word.startswith("~/") else word  # noqa: PTH111
    return PLACEHOLDER.sub(lambda match: match["escaped"] or values[match["name"]], word)


class Template:
    def __init__(self, text: str, flag: str) -> None:
        self.flag = flag
        if len(text) > MAX_LENGTH or "\0" in text:
            raise UsageError(f"{flag} is over {MAX_LENGTH:,} characters, or is not text.", "Put it into a script.")
        text = re.sub(r"\\\r?\n", "", text)
        try:
            words = shlex.split(text)
        except ValueError as error:
            raise UsageError(f"{flag} cannot be split into arguments: {error}.", "Check its quotes.") from None
        _refuse_shell_syntax(text, flag)
        program = next((place for place, word in enumerate(words) if not ASSIGNMENT.match(word)), None)
        if program is None:
            raise UsageError(f"{flag} names no program.", "Give the whole command, in quotes.")
        self._variables = words[:program]
        self._arguments = words[program:]
        self.names = [name for word in words for name in names_in(word)]

    def fill(self, values: Mapping[str, str]) -> Command:
        """An argument that is only an empty value is left out, so that a switch can be varied."""
        for name in names_in(_script_of(self._arguments)):
            if values[name] and shlex.quote(values[name]) != values[name]:
                cause = f"{self.flag} puts {{{name}}} into a shell's script, which would act on a sign in its value."
                raise UsageError(cause, f"""Pass it as an argument: sh -c 'server "$1"' sh {{{name}}}""")
        arguments = [filled for word in self._arguments if (filled := _filled(word, values)) or not word]
        return Command([_filled(word, values) for word in self._variables], arguments)

    def check_program(self, values: Mapping[str, str], secrets: "CommandSecrets") -> None:
        command = self.fill(values)
        program = next(iter(command.arguments), "")
        if not shutil.which(program, path=command.environment.get("PATH")):
            cause = f"{self.flag}: there is no program {secrets.mask(program)!r} that can be run."
            raise UsageError(cause, "Check its name, PATH and permissions. A shell's own commands need a script.")


class CommandSecrets(Masker):
    """The secrets in the commands and in the environment that they inherit. A server often logs its own arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.in_commands: set[str] = set()
        for name, value in os.environ.items():
            if is_secret(name, value):
                super().hide(value)

    def hide(self, secret: str) -> str:
        self.in_commands.add(secret)
        return super().hide(secret)

    def _masked_word(self, word: str) -> str:
        """A value may have spaces, which in free text would end it."""
        name, equals, value = word.partition("=")
        if equals and re.fullmatch(r"[\w.-]+", name) and is_secret(name, value):
            return f"{name}={self.hide(value)}"
        return word

    def shown(self, command: Command) -> str:
        """As a shell would take it. This also learns its secrets."""
        words = self.value([self._masked_word(word) for word in (*command.variables, *command.arguments)])
        count = len(command.variables)
        variables = [word.partition("=") for word in words[:count]]
        assignments = [f"{name}={shlex.quote(value)}" for name, _, value in variables]
        return " ".join([*assignments, *map(shlex.quote, words[count:])])

    def every(self) -> set[str]:
        return {secret for secret in (*self.known, *self.in_commands) if len(secret) >= SHORTEST_HIDDEN} - {REDACTED}

    def mask(self, text: str) -> str:
        # A masker remembers every text, and a log has no end.
        masker = Masker()
        for secret in self.known:
            masker.hide(secret)
        text = masker.text(text)
        for secret in sorted(self.in_commands - {REDACTED}, key=len, reverse=True):
            if len(secret) >= SHORTEST_HIDDEN:  # also those that are too ordinary for the masker
                text = re.sub(rf"(?<![^\W\d]){re.escape(secret)}(?![^\W\d])", REDACTED, text)
        return text
