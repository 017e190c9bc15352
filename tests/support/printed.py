"""Reads what a command printed, so that it can be looked for in the API, a page or a report."""

import re
from typing import NamedTuple

LABEL_WIDTH = 12


class Printed(NamedTuple):
    """`rows` are of every table, with the headers. `sentences` are the lines that have no label."""

    rows: list[list[str]]
    facts: list[tuple[str, str]]
    sentences: list[str]


def _facts(lines):
    """A line with no label goes on from the one before, and gets its label."""
    label = ""
    for line in lines:
        label = line[:LABEL_WIDTH].strip() or label
        yield label, line[LABEL_WIDTH:].strip()


def read_printed(text):
    printed = Printed([], [], [])
    for block in filter(str.strip, re.split(r"\n *\n", text)):
        lines = block.strip("\n").splitlines()
        if len(lines) > 1 and lines[1].startswith("─"):
            printed.rows.extend(re.split(r" {2,}", line.strip()) for line in (lines[0], *lines[2:]))
        elif any(line.startswith("Outcome ") for line in lines):
            printed.facts.extend(_facts(lines))
        else:
            printed.sentences.extend(lines)
    return printed


def plain(text):
    return " ".join(text.split()).casefold()


def row_key(cells):
    """The figures in their order, and the words in any: a page shows marks such as "knee" further left."""
    cells = [plain(cell) for cell in cells]
    figures = [cell for cell in cells if re.search(r"\d", cell)]
    words = [word for cell in cells if cell not in figures for word in cell.replace(",", " ").split()]
    return figures, sorted(words)
