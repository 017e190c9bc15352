"""Markdown in which other people's text stays text."""

import re
from collections.abc import Sequence

from prony_common.errors import printable


def markdown_text(text: str) -> str:
    """Also keeps it from mentioning people, or becoming a link."""
    escaped = re.sub(r"[\\`*\[\]|~$!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return re.sub(
        r"[&<>@#]|:(?=//)|(?<=www)\.", lambda match: f"&#{ord(match[0])};" + "&#8203;" * (match[0] in "@#:."), escaped
    )


def readable(text: str) -> str:
    """For a file that is as often read plain: what needs escaping goes in a code span, where little does."""
    if markdown_text(text) == text:
        return text
    return "`" + printable(text).replace("`", "'").replace("\\|", "\\ |").replace("|", "\\|") + "`"


def markdown_table(rows: Sequence[Sequence[str]], numeric: bool = True) -> str:
    """The first row is the header."""
    lines = [f"| {' | '.join(map(markdown_text if numeric else readable, row))} |" for row in rows]
    lines[1:1] = ["|:--" + ("|--:" if numeric else "|:--") * (len(rows[0]) - 1) + "|"] if rows else []
    return "\n".join(lines)
