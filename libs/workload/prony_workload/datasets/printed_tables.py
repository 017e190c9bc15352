"""Tables as psql, MySQL and Markdown draw them."""

import re

from prony_common.errors import UsageError

TABLE_FRAME = re.compile(r"[+|: ]*---[-+|: ]*|\(\d+ rows?\)|\d+ rows? in set.*|Time: [\d.]+ ms.*")
PSQL_RULE = re.compile(r"-+(\+-+)+")
RECORD_TITLE = re.compile(r"-\[ RECORD 1 \][-+]*|\*+ 1\. row \*+")
AS_CSV = "Export the rows as CSV, as with psql --csv or mysql --batch."


def refuse_vertical(source: str, head: list[str]) -> None:
    if any(RECORD_TITLE.fullmatch(line.strip()) for line in head[:3]):
        raise UsageError(f"{source} has a line for each field, as a database prints it with \\x or \\G.", AS_CSV)


def goes_on(above: list[str], row: list[str]) -> bool:
    """psql ends a cell with + where its text has a line break, and leaves the other cells of the next line empty."""
    is_open = [cell.endswith("+") for cell in above]
    return any(is_open) and all(opened or not cell.strip() for opened, cell in zip(is_open, row, strict=False))
