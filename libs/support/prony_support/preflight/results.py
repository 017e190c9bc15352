"""How a preflight check states its result."""

from collections.abc import Iterable

from prony_common.checks import Check, CheckStatus
from prony_common.errors import printable
from prony_common.masking import mask


def _lines(texts: Iterable[str]) -> str:
    return "\n".join(printable(mask(text)) for text in texts if text)


def result(status: CheckStatus, summary: str, *fixes: str, details: Iterable[str] = ()) -> Check:
    """`detail` has the summary on its first line, then a line for each detail. `fix` has a line for each fix.

    All of it may quote the cluster, so it is masked. The runner gives the check its name.
    """
    return Check("", status, _lines([summary, *details]), _lines(fixes))
