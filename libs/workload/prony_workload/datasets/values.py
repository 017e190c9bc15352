"""Numbers as people and spreadsheets write them. An ambiguous value is an error."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prony_common.plan import SECOND
from prony_workload.datasets.account import quoted
from prony_workload.datasets.tables import Block

Integers = NDArray[np.int64]

MAX_TOKENS = 10_000_000
NANOSECONDS_IN = {"ns": 1, "us": 1000, "ms": 10**6, "s": SECOND, "d": 86_400 * SECOND}
GROUPED = re.compile(r"[1-9]\d{0,2}([, '’.])\d{3}(\1\d{3})*")  # 1,234 or 1 234 567
GROUPED_BY_POINTS = re.compile(r"[0-9]{1,3}(\.[0-9]{3})*")  # 972 or 1.204
SHORTENED = re.compile(r"(\d+(?:\.\d+|,\d\d?)?) ?([kKM])")  # 1.5k


class AmbiguousNumber(Exception):
    pass


def _number(cell: Any, whole: bool) -> float:
    """A separator before exactly three digits marks thousands in a count. In a time, a comma there is ambiguous."""
    if isinstance(cell, bool):
        raise TypeError(cell)
    if not isinstance(cell, str):
        return float(cell)
    text = unicodedata.normalize("NFKC", cell).strip()
    if text.lower().lstrip("+-") == "nan":
        raise ValueError(text)
    if whole and (short := SHORTENED.fullmatch(text)):
        return float(short[1].replace(",", ".") + ("e6" if short[2] == "M" else "e3"))
    if grouped := GROUPED.fullmatch(text):
        separator, further_groups = grouped.groups()
        may_be_decimal = text.endswith(".000") if whole else separator == ","
        if may_be_decimal and not further_groups:
            raise AmbiguousNumber(f"{cell!r} may have a thousands separator or a decimal mark")
        if whole or further_groups or separator != ".":
            return float(text.replace(separator, ""))
    if "," in text and "." in text:  # the first of them marks thousands
        text = text.replace(min(",.", key=text.index), "")
    return float(text.replace(",", ".").replace(" ", "") or "nan")


def _are_plain_numbers(cells: Sequence[Any], whole: bool) -> bool:
    """Whether numpy can convert the whole column at once."""
    kinds = set(map(type, cells))
    if kinds != {str}:
        return kinds <= {int, float, type(None)}
    text = "".join(cells)
    if not whole:  # in a count, a point may mark thousands
        text = text.replace(".", "")
    return text.isdecimal()


def numbers(block: Block, name: str, cells: Sequence[Any], whole: bool) -> NDArray[np.float64]:
    """NaN where a cell is empty."""
    if _are_plain_numbers(cells, whole):
        with suppress(ValueError, OverflowError):
            return np.array(cells, np.float64)
    values = np.full(len(cells), np.nan)
    for row, cell in enumerate(cells):
        if cell is None:
            continue
        try:
            values[row] = _number(cell, whole)
        except (ValueError, TypeError, OverflowError):
            cause = f"{name} is {quoted(cell)}, which is not a number"
            raise block.error(row, cause, "Correct that value.") from None
        except AmbiguousNumber as error:
            fix = "Write it without a thousands separator, and with a point as the decimal mark."
            raise block.error(row, f"{name}: {error}", fix) from None
    return values


def refuse(block: Block, wrong: NDArray[np.bool_], name: str, cells: Sequence[Any], expected: str) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        raise block.error(row, f"{name} is {cells[row]!r}, but must be {expected}", "Correct that value.")


def counts(block: Block, name: str, most: int = MAX_TOKENS) -> Integers:
    """-1 where a cell is empty."""
    if name not in block.columns:
        return np.full(len(block), -1)
    cells = block.columns[name]
    values = numbers(block, name, cells, whole=True)
    wrong = ~np.isnan(values) & ((values < 0) | (values > most) | (values != np.floor(values)))
    refuse(block, wrong, name, cells, f"a whole number from 0 to {most:,}")
    return np.nan_to_num(values, nan=-1).astype(np.int64)


def refuse_points_for_thousands(block: Block, name: str, values: NDArray[np.float64]) -> None:
    """A time such as 1.500 has a decimal point, unless the table suggests that its points mark thousands."""
    cells = block.columns[name]
    if block.kind != "csv" or not all(cell is None or GROUPED_BY_POINTS.fullmatch(cell.strip()) for cell in cells):
        return
    as_thousands = np.array([(cell or "nan").replace(".", "") for cell in cells], np.float64)
    differs = as_thousands > values
    only_then_in_order = (np.diff(values) < 0).any() and (np.diff(as_thousands) >= 0).all()
    lengths = (cell for side in ("input_length", "output_length") for cell in block.columns.get(side, ()) if cell)
    if differs.any() and (only_then_in_order or any("." in x and GROUPED.fullmatch(x) for x in map(str, lengths))):
        row = int(differs.argmax())
        cause = f"{name}: {cells[row]!r} may have a thousands separator or a decimal mark"
        raise block.error(row, cause, "Write the file's numbers without thousands separators.")
