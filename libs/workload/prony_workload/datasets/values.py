"""Counts and times as people and spreadsheets write them. An ambiguous value is an error."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prony_common.plan import SECOND
from prony_workload.datasets.packed import NO_TIME
from prony_workload.datasets.tables import Block

Integers = NDArray[np.int64]

MAX_TOKENS = 10_000_000
NANOSECONDS_IN = {"ns": 1, "us": 1000, "ms": 10**6, "s": SECOND, "d": 86_400 * SECOND}
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
GROUPED = re.compile(r"[1-9]\d{0,2}([, '’.])\d{3}(\1\d{3})*")  # 1,234 or 1 234 567
GROUPED_BY_POINTS = re.compile(r"[0-9]{1,3}(\.[0-9]{3})*")  # 972 or 1.204
NUMERIC_DATE = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d\d)\b(.*)")  # 13/03/2024 10:00
LIKE_A_DATE = re.compile(r"\d\s*[-:/]\s*\d|[^\W\d_]{3}|\d\.\d\d?\.\d")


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


def _numbers(block: Block, name: str, cells: Sequence[Any], whole: bool) -> NDArray[np.float64]:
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
            cause = f"{name} is {str(cell)[:40]!r}, which is not a number"
            raise block.error(row, cause, "Correct that value.") from None
        except AmbiguousNumber as error:
            fix = "Write it without a thousands separator, and with a point as the decimal mark."
            raise block.error(row, f"{name}: {error}", fix) from None
    return values


def _refuse(block: Block, wrong: NDArray[np.bool_], name: str, cells: Sequence[Any], expected: str) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        raise block.error(row, f"{name} is {cells[row]!r}, but must be {expected}", "Correct that value.")


def counts(block: Block, name: str, cells: Sequence[Any]) -> Integers:
    """-1 where a cell is empty."""
    values = _numbers(block, name, cells, whole=True)
    wrong = ~np.isnan(values) & ((values < 0) | (values > MAX_TOKENS) | (values != np.floor(values)))
    _refuse(block, wrong, name, cells, f"a whole number from 0 to {MAX_TOKENS:,}")
    return np.nan_to_num(values, nan=-1).astype(np.int64)


def durations(block: Block, name: str, cells: Sequence[Any], unit: str | None) -> Integers:
    values = _numbers(block, name, cells, whole=False)
    if unit is None and not np.isnan(values).all():
        row = int(np.isnan(values).argmin())
        cause = f"{name} is a number whose unit is not known"
        raise block.error(row, cause, "Pass --timestamp-unit s, ms, us, ns or d.")
    out_of_order = (np.diff(values) < 0).any()
    if out_of_order and all(isinstance(cell, str) and GROUPED_BY_POINTS.fullmatch(cell.strip()) for cell in cells):
        as_thousands = np.array([cell.replace(".", "") for cell in cells], np.float64)
        if (np.diff(as_thousands) >= 0).all():  # they are in order only if the points mark thousands
            row = int((as_thousands != values).argmax())
            cause = f"{name}: {cells[row]!r} may have a thousands separator or a decimal mark"
            raise block.error(row, cause, "Write it without a thousands separator.")
    values *= NANOSECONDS_IN[unit or "ns"]
    _refuse(block, (values < 0) | (values > 9e18), name, cells, f"a time in {unit}, from 0 up to about 285 years")
    return np.where(np.isnan(values), NO_TIME, np.nan_to_num(values).round().astype(np.int64))


def _moment(text: str) -> int:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        from dateutil.parser import parse

        moment = parse(text, default=datetime(2000, 1, 1))
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1) * 1000


def _moment_of(year: str, month: str, day: str, time_of_day: str) -> int:
    """NO_TIME if there is no such date."""
    if int(month) > 12:
        return NO_TIME
    if len(year) == 2:
        year = f"20{year}"
    try:
        return _moment(f"{year}-{month:0>2}-{day:0>2}{time_of_day}")
    except ValueError:
        return NO_TIME


def _month_first_and_day_first(cell: Any) -> tuple[int, int]:
    """A cell's time, read in both ways. A way that gives no valid date gives NO_TIME."""
    text = " ".join(unicodedata.normalize("NFKC", str(cell or "")).split())
    date = NUMERIC_DATE.fullmatch(text)
    if not date:
        moment = _moment(text) if text else NO_TIME
        return moment, moment
    first, separator, second, year, time_of_day = date.groups()
    # Dates with dots always have the day first.
    month_first = NO_TIME if separator == "." else _moment_of(year, first, second, time_of_day)
    day_first = _moment_of(year, second, first, time_of_day)
    if month_first == day_first == NO_TIME:
        raise ValueError(text)
    return month_first, day_first


def times(block: Block, name: str, cells: Sequence[Any], unit: str | None) -> tuple[Integers, Integers]:
    """Nanoseconds, read with the month first and with the day first. A time with no zone is taken as UTC."""
    example = next((cell for cell in cells if cell is not None), None)
    if not isinstance(example, str) or not LIKE_A_DATE.search(example):
        values = durations(block, name, cells, unit)
        return values, values
    if all(isinstance(cell, str) and cell[4:5] == "-" for cell in cells):  # ISO 8601, which numpy reads quickly
        with warnings.catch_warnings(), suppress(ValueError):
            warnings.simplefilter("ignore")  # numpy warns about time zones, but does apply them
            values = np.array(cells, "datetime64[ns]").view(np.int64)
            return values, values
    both = np.empty((len(cells), 2), np.int64)
    for row, cell in enumerate(cells):
        try:
            both[row] = _month_first_and_day_first(cell)
        except (ValueError, OverflowError):
            cause = f"{name} is {str(cell)[:40]!r}, which is not a time"
            raise block.error(row, cause, "Write it like 2024-05-31 18:15:46.68.") from None
    return both[:, 0], both[:, 1]
