"""Output in kubectl's forms."""

from prony_common.errors import printable
from prony_common.files import pretty_json

AT_THE_RIGHT = ("WORKERS", "PROGRESS", "THROUGHPUT", "LATENCY", "SIZE")
MINUTE = 60
HOUR = 3600
DAY = 86400


def print_objects(value: object, form: str) -> None:
    import yaml

    text = pretty_json(value).decode() if form == "json" else yaml.safe_dump(value, sort_keys=False)
    print(text, end="")


def print_columns(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        columns = zip(row, widths, rows[0], strict=True)
        cells = [cell.rjust(width) if head in AT_THE_RIGHT else cell.ljust(width) for cell, width, head in columns]
        print(printable("  ".join(cells)).rstrip())


def age(seconds: float) -> str:
    if seconds >= 2 * DAY:
        return f"{seconds // DAY:.0f}d"
    if seconds >= 2 * HOUR:
        return f"{seconds // HOUR:.0f}h"
    if seconds >= MINUTE:
        return f"{seconds // MINUTE:.0f}m"
    return f"{max(0, seconds):.0f}s"
