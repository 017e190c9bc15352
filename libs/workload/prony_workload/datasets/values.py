"""Counts and times as people and spreadsheets write them. What is ambiguous is refused."""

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
GROUPED = re.compile(r"[1-9]\d{0,2}([, '’.])\d{3}(\1\d{3})*")
POINTED = re.compile(r"[0-9]{1,3}(\.[0-9]{3})*")
NUMERIC_DATE = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d\d)\b(.*)")


def _number(cell: Any, whole: bool) -> float:
    """A separator before exactly three digits marks thousands in a count, and is ambiguous in a time."""
    if not isinstance(cell, str):
        return float(cell)
    text = unicodedata.normalize("NFKC", cell).strip()
    if text.lower().lstrip("+-") == "nan":
        raise ValueError(text)
    if grouped := GROUPED.fullmatch(text):
        if not grouped[2] and (text.endswith(".000") if whole else grouped[1] == ","):
            raise ArithmeticError(f"{cell!r} may have a thousands separator or a decimal mark")
        if whole or grouped[2] or grouped[1] != ".":
            return float(text.replace(grouped[1], ""))
    if "," in text and "." in text:
        text = text.replace(min(",.", key=text.index), "")
    return float(text.replace(",", ".").replace(" ", "") or "nan")


def _numbers(block: Block, name: str, cells: Sequence[Any], whole: bool) -> NDArray[np.float64]:
    """NaN where a cell is empty."""
    kinds = set(map(type, cells))
    if kinds <= {int, float, type(None)} or (kinds == {str} and "".join(cells).replace(".", "." * whole).isdecimal()):
        with suppress(ValueError, OverflowError):
            return np.array(cells, np.float64)
    values = np.full(len(cells), np.nan)
    for row, cell in enumerate(cells):
        try:
            values[row] = np.nan if cell is None else _number(None if isinstance(cell, bool) else cell, whole)
        except (ValueError, TypeError, OverflowError):
            raise block.error(
                row, f"{name} is {str(cell)[:40]!r}, which is not a number", "Correct that value."
            ) from None
        except ArithmeticError as error:
            raise block.error(
                row, f"{name}: {error}", "Write it with no separator, and a decimal point if any."
            ) from None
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
        raise block.error(
            row, f"{name} is a number whose unit is not known", "Pass --timestamp-unit s, ms, us, ns or d."
        )
    if (np.diff(values) < 0).any() and all(isinstance(cell, str) and POINTED.fullmatch(cell.strip()) for cell in cells):
        as_thousands = np.array([cell.replace(".", "") for cell in cells], np.float64)
        if (np.diff(as_thousands) >= 0).all():  # they are in order only if the points part thousands
            row = int((as_thousands != values).argmax())
            cause = f"{name}: {cells[row]!r} may have a thousands separator or a decimal mark"
            raise block.error(row, cause, "Write it with no separator.")
    values *= NANOSECONDS_IN[unit or "ns"]
    _refuse(block, (values < 0) | (values > 9e18), name, cells, f"a time from 0 on, in {unit}")
    return np.where(np.isnan(values), NO_TIME, np.nan_to_num(values).round().astype(np.int64))


def _moment(text: str) -> int:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        from dateutil.parser import parse

        moment = parse(text, default=datetime(2000, 1, 1))
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1) * 1000


def _readings(cell: Any) -> list[int]:
    """With the month first and with the day first. A reading that is no date is NO_TIME."""
    text = " ".join(unicodedata.normalize("NFKC", str(cell or "")).split())
    if not (date := NUMERIC_DATE.fullmatch(text)):
        return [_moment(text) if text else NO_TIME] * 2
    readings = [NO_TIME, NO_TIME]
    for number, (month, day) in enumerate([(date[1], date[3]), (date[3], date[1])]):
        if int(month) <= 12 and (number or date[2] != "."):  # dots go with the day first everywhere
            with suppress(ValueError):
                readings[number] = _moment(
                    f"{date[4]:0>4}-{month:0>2}-{day:0>2}{date[5]}".replace("00", "20", len(date[4]) == 2)
                )
    if max(readings) == NO_TIME:
        raise ValueError(text)
    return readings


def times(block: Block, name: str, cells: Sequence[Any], unit: str | None) -> tuple[Integers, Integers]:
    """Nanoseconds, read with the month first and with the day first. A time with no zone is taken as UTC."""
    example = next((cell for cell in cells if cell is not None), None)
    if not isinstance(example, str) or not re.search(r"\d\s*[-:/]\s*\d|[^\W\d_]{3}|\d\.\d\d?\.\d", example):
        return (values := durations(block, name, cells, unit)), values
    if all(isinstance(cell, str) and cell[4:5] == "-" for cell in cells):
        with warnings.catch_warnings(), suppress(ValueError):
            warnings.simplefilter("ignore")  # about zones, which it does apply
            return (values := np.array(cells, "datetime64[ns]").view(np.int64)), values
    both = np.empty((len(cells), 2), np.int64)
    for row, cell in enumerate(cells):
        try:
            both[row] = _readings(cell)
        except (ValueError, OverflowError):
            raise block.error(
                row, f"{name} is {str(cell)[:40]!r}, which is not a time", "Write it like 2024-05-31 18:15:46.68."
            ) from None
    return both[:, 0], both[:, 1]
