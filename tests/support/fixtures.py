"""The made-up files in tests/data, and ways to give them to Prony without starting a process of its own."""

import io
import json
import shlex
from contextlib import redirect_stdout
from unittest.mock import patch

from prony._main import _dispatch
from support.processes import ROOT

DATA = ROOT / "tests" / "data"


def output_of(line, *more, exit_code=0):
    """Runs a `prony` command in this process, whose logging it must leave as it is."""
    with redirect_stdout(io.StringIO()) as output, patch("prony_common.observe.configure_logs"):
        assert _dispatch([*shlex.split(line), *map(str, more)]) == exit_code
    return output.getvalue()


def json_of(line, *more, exit_code=0):
    return json.loads(output_of(line, *more, "-o", "json", exit_code=exit_code))


def add_program(folder, name, outputs):
    """A stand-in for a program. `outputs` has the file that it prints for each shell pattern of its arguments."""
    cases = "".join(f"{pattern}) exec /bin/cat {shlex.quote(str(path))};;\n" for pattern, path in outputs.items())
    program = folder / name
    program.write_text(f'#!/bin/sh\ncase "$*" in\n{cases}esac\nexit 1\n')
    program.chmod(0o755)
