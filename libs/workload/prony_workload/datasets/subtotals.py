"""Rows that a spreadsheet or a GROUP BY ROLLUP adds to a table of token counts. They would count its traffic twice."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from prony_common.errors import UsageError
from prony_workload.datasets.account import Account
from prony_workload.datasets.logs import cleaned, counts_in
from prony_workload.datasets.names import CONTENT_FIELDS, by_meaning, plain_name
from prony_workload.datasets.tables import TOTAL, Block
from prony_workload.datasets.totals import A_MEAN
from prony_workload.datasets.values import Integers

LABEL = re.compile(r"(?i)\W*((.*\s)?(grand ?|sub ?)?totals?\W*|(sub ?)?totals?(:| for | of ).*|(all|overall|sum)\W*)")
LETTER = re.compile(r"(?![eE][-+]?\d)[^\W\d_]")  # but for an exponent's
FIGURES = ("requests", "count", "input_length", "output_length")
MOST_GROUPINGS = 32


def _count_column(meanings: dict[str, list[str]]) -> list[str]:
    return [*meanings.get("requests", []), *meanings.get("count", [])][:1]


def _summed(block: Block, meanings: dict[str, list[str]]) -> Integers | None:
    """For each row, the figures that a sum would add up: its count of requests, and its input unless that is a mean."""
    names = _count_column(meanings)
    names += [name for name in meanings["input_length"][:1] if not re.search(A_MEAN, plain_name(name))]
    with suppress(UsageError):  # whoever reads these columns says what is wrong with them
        columns = [counts_in(block, name, block.columns[name]).clip(0) for name in names]
        return np.column_stack(columns) if columns else None
    return None


def _labelled(block: Block, meanings: dict[str, list[str]], account: Account) -> Iterator[int]:
    """A product may have such a name too. So the row must sum all others, or those up to the next of its kind."""
    is_labelled = np.zeros(len(block), bool)
    for cells in block.columns.values():
        if re.search("total|all|sum", "".join(cell for cell in cells if isinstance(cell, str)).lower()):
            is_labelled |= [isinstance(cell, str) and bool(LABEL.fullmatch(cell[:200])) for cell in cells]
    if not is_labelled.any() or (figures := _summed(block, meanings)) is None:
        return
    rows = np.flatnonzero(is_labelled).tolist()
    whole = figures[~is_labelled].sum(axis=0)
    fewest = 1 if _count_column(meanings) else 2
    for before, row, after in zip([-1, *rows], rows, [*rows[1:], len(block)], strict=False):
        groups = (figures[before + 1 : row], figures[row + 1 : after])
        sums = [group.sum(axis=0) for group in groups if len(group) >= fewest]
        sums += [whole] if len(block) - len(rows) >= fewest else []
        if any((each == figures[row]).all() for each in sums):
            yield row
        elif any(TOTAL.fullmatch(str(cells[row])[:200]) for cells in block.columns.values()):
            account.count("Sent, though it is named like a total, as it does not sum other rows", block.place(row))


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
    if not _count_column(meanings):
        return
    labels = list(zip(*_group_columns(block, meanings), strict=True))
    groupings = defaultdict[tuple[int, ...], list[int]](list)
    for row, own in enumerate(labels):
        if None in own:
            groupings[tuple(place for place, label in enumerate(own) if label is not None)].append(row)
    if not groupings or (figures := _summed(block, meanings)) is None:
        return
    for places, rows in list(groupings.items())[:MOST_GROUPINGS]:
        groups = defaultdict[tuple[str, ...], list[int]](list)
        for row, own in enumerate(labels):
            if None not in own:
                groups[tuple(own[place] for place in places)].append(row)
        sums = {key: figures[group].sum(axis=0).tolist() for key, group in groups.items()}
        yield from (row for row in rows if sums.get(tuple(labels[row][x] for x in places)) == figures[row].tolist())


def without_subtotals(block: Block, account: Account) -> Block:
    meanings = by_meaning(block.columns)
    if "input_length" not in meanings or meanings.keys() & {*CONTENT_FIELDS, "question", "input", "hash_ids"}:
        return block
    sums = {*(_labelled(block, meanings, account) if block.kind == "csv" else ()), *_rolled_up(block, meanings)}
    if not sums or len(sums) == len(block):
        return block
    account.count("Left out, as a total of other rows", block.place(min(sums)), len(sums))
    return block.take([row for row in range(len(block)) if row not in sums])
