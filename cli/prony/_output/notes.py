"""Messages on standard error."""

import sys

from prony_common.errors import printable


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)
