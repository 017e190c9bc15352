"""Markdown in which other people's text stays text."""

import re
from collections.abc import Sequence

from prony_common.errors import printable


def _as_entity(match: re.Match[str]) -> str:
    entity = f"&#{ord(match[0])};"
    # A zero-width space stops GitHub from making a mention, an issue reference or a link.
    return f"{entity}&#8203;" if match[0] in "@#:." else entity


def markdown_text(text: str) -> str:
    """Escapes markup, mentions and links."""
    escaped = re.sub(r"[\\`*\[\]|~$!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return re.sub(r"[&<>@#]|:(?=//)|(?<=www)\.", _as_entity, escaped)


def text_or_code(text: str) -> str:
    """Puts text that would need escaping in a code span, which is easier to read in an unrendered file."""
    if markdown_text(text) == text:
        return text
    return "`" + printable(text).replace("`", "'").replace("\\|", "\\ |").replace("|", "\\|") + "`"


def markdown_table(rows: Sequence[Sequence[str]], numeric: bool = True) -> str:
    """The first row is the header."""
    if not rows:
        return ""
    escape = markdown_text if numeric else text_or_code
    alignment = "|--:" if numeric else "|:--"
    header, *body = (f"| {' | '.join(map(escape, row))} |" for row in rows)
    return "\n".join([header, "|:--" + alignment * (len(rows[0]) - 1) + "|", *body])
