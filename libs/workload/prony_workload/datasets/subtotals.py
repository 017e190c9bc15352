"""Rows that a spreadsheet or a GROUP BY ROLLUP adds to a table of token counts. They would count its traffic twice."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from prony_common.errors import UsageError
from prony_workload.datasets.account import Account
from prony_workload.datasets.logs import cleaned, counts_in
from prony_workload.datasets.names import CONTENT_FIELDS, by_meaning, plain_name
from prony_workload.datasets.tables import Block
from prony_workload.datasets.totals import A_MEAN

LABEL = re.compile(r"(?i)\W*((.*\s)?(grand ?|sub ?)?totals?\W*|(sub ?)?totals?(:| for | of ).*)")
LETTER = re.compile(r"(?![eE][-+]?\d)[^\W\d_]")  # but for an exponent's
FIGURES = ("requests", "count", "input_length", "output_length")
MOST_GROUPINGS = 32


def _labelled(block: Block) -> Iterator[int]:
    """Beside a label such as "March Total" there are only numbers and dates, or another label is missing."""
    for name, cells in block.columns.items():
        if "total" not in "".join(cell for cell in cells if isinstance(cell, str)).lower():
            continue
        others = [each for other, each in block.columns.items() if other != name and any(each)]
        for row, cell in enumerate(cells):
            if isinstance(cell, str) and LABEL.fullmatch(cell[:200]):
                beside = [each[row] for each in others]
                if None in beside or not any(LETTER.search(str(each)) for each in beside):
                    yield row


def _group_columns(block: Block, meanings: dict[str, list[str]]) -> list[list[Any]]:
    figures = {name for meaning in FIGURES for name in meanings.get(meaning, [])}
    times = {*meanings.get("date", []), *meanings.get("timestamp", [])}
    columns = {name: cleaned("", cells) for name, cells in block.columns.items() if name not in figures}
    return [
        [cell and str(cell) for cell in cells]
        for name, cells in columns.items()
        if name in times or any(isinstance(cell, str) and LETTER.search(cell) for cell in cells)
    ]


def _rolled_up(block: Block, meanings: dict[str, list[str]]) -> Iterator[int]:
    """Such a row leaves a label empty, and counts as many requests as the rows that agree with its other labels."""
    counters = [*meanings.get("requests", []), *meanings.get("count", [])]
    if not counters:
        return
    labels = list(zip(*_group_columns(block, meanings), strict=True))
    groupings = defaultdict[tuple[int, ...], list[int]](list)
    for row, own in enumerate(labels):
        if None in own:
            groupings[tuple(place for place, label in enumerate(own) if label is not None)].append(row)
    if not groupings:
        return
    input_name = meanings["input_length"][0]
    summed = counters[:1] if re.search(A_MEAN, plain_name(input_name)) else [counters[0], input_name]
    try:
        figures = [counts_in(block, name, block.columns[name]).tolist() for name in summed]
    except UsageError:  # whoever reads these columns says what is wrong with them
        return
    for places, rows in list(groupings.items())[:MOST_GROUPINGS]:
        groups = defaultdict[tuple[str, ...], list[int]](list)
        for row, own in enumerate(labels):
            if None not in own:
                groups[tuple(own[place] for place in places)].append(row)
        sums = {key: [sum(each[row] for row in group) for each in figures] for key, group in groups.items()}
        for row in rows:
            if sums.get(tuple(labels[row][place] for place in places)) == [each[row] for each in figures]:
                yield row


def without_subtotals(block: Block, account: Account) -> Block:
    meanings = by_meaning(block.columns)
    if "input_length" not in meanings or meanings.keys() & {*CONTENT_FIELDS, "question", "input", "hash_ids"}:
        return block
    sums = {*(_labelled(block) if block.kind == "csv" else ()), *_rolled_up(block, meanings)}
    if not sums or len(sums) == len(block):
        return block
    account.count("Left out, as a total of other rows", block.place(min(sums)), len(sums))
    return block.take([row for row in range(len(block)) if row not in sums])
