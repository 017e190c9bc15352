"""A file's times. Their unit and their form are decided once for the whole file, and a doubtful guess is refused."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prony_common.errors import UsageError
from prony_common.plan import SECOND
from prony_workload.datasets import dates, doubts, values
from prony_workload.datasets.account import Account, quoted
from prony_workload.datasets.dates import DAY, HOUR, LEAP_YEAR, LIKE_A_DATE, MINUTE
from prony_workload.datasets.names import plain_name, unit_in, unit_named
from prony_workload.datasets.packed import NO_TIME
from prony_workload.datasets.tables import Block
from prony_workload.datasets.values import NANOSECONDS_IN, Integers

SIZES = NANOSECONDS_IN | {"min": MINUTE, "h": HOUR}
UNIX_SECONDS = (1.2e9, 2.5e9)  # the years 2008 to 2049
DECADE_S = 3653 * 86_400
WITH_A_UNIT = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([^\W\d_]+)\s*")
ROUNDED_BY_A_SPREADSHEET = re.compile(r"\s*\d([.,]\d{1,7})?[Ee]\+?\d\d\s*")
FORMS = {0: "dates", HOUR: "minutes and seconds", DAY: "times of day", LEAP_YEAR: "dates without a year"}
GIVE_THE_UNIT = "Pass --timestamp-unit s, ms, us, ns or d. To send the rows without times, pass --ignore-trace-delays."
WRITE_IN_FULL = "Write times like 2024-05-31T18:15:46.68Z."


def first_of(cells: Sequence[Any]) -> Any:
    return next((cell for cell in cells if cell is not None), None)


def unix_unit(number: float) -> str | None:
    """The unit in which this number is a date of our time."""
    low, high = UNIX_SECONDS
    return next((unit for unit in ("s", "ms", "us", "ns") if low <= number * SIZES[unit] / SECOND < high), None)


def _has_a_unit(cell: Any) -> bool:
    return isinstance(cell, str) and bool((match := WITH_A_UNIT.fullmatch(cell)) and unit_named(match[2]))


def _is_rounded(cell: Any) -> bool:
    return isinstance(cell, str) and bool(ROUNDED_BY_A_SPREADSHEET.fullmatch(cell))


def _with_own_units(block: Block, name: str) -> NDArray[np.float64]:
    """Nanoseconds, from cells such as 1.5s."""
    found = np.full(len(block), np.nan)
    for row, cell in enumerate(block.columns[name]):
        match = WITH_A_UNIT.fullmatch(str(cell))
        if match and (unit := unit_named(match[2])):
            found[row] = float(match[1]) * SIZES[unit]
        elif str(cell) == "0":
            found[row] = 0
        elif cell is not None:
            raise block.error(row, f"{name} is {quoted(cell)}, while others have a unit", "Give each a unit.")
    return found


def _whole(block: Block, name: str, nanoseconds: NDArray[np.float64]) -> Integers:
    wrong = (nanoseconds < 0) | (nanoseconds > 9e18)
    values.refuse(block, wrong, name, block.columns[name], "a time from 0 up to about 285 years")
    return np.where(np.isnan(nanoseconds), NO_TIME, np.nan_to_num(nanoseconds).round().astype(np.int64))


class Delays:
    """Reads a column of pauses, a block at a time."""

    def __init__(self, given_unit: str | None, account: Account) -> None:
        self._given_unit = given_unit
        self._account = account
        self._assumed_ms = bytearray()
        self._unit_error: UsageError | None = None

    def read(self, block: Block, is_stated: bool = False) -> Integers:
        """`is_stated` says that the format, and so its unit, is beyond doubt."""
        cells = block.columns["delay"]
        if any(map(_has_a_unit, cells[:100])):
            return _whole(block, "delay", _with_own_units(block, "delay"))
        origin = block.origins.get("delay", "delay")
        numbers = values.numbers(block, "delay", cells, whole=False)
        values.refuse_points_for_thousands(block, "delay", numbers)
        unit = unit_in(origin) or self._given_unit
        if not unit:
            row = int(np.isnan(numbers).argmin())
            unknown = block.error(row, f"{origin} is a number whose unit is not known", GIVE_THE_UNIT)
            if not plain_name(origin).endswith("delay"):
                raise unknown
            if not is_stated and (numbers > 0).any():
                self._assumed_ms += numbers[numbers > 0].tobytes()
                self._unit_error = self._unit_error or unknown
        self._account.time_unit = self._account.time_unit or f"in {unit or 'ms'}"
        return _whole(block, "delay", numbers * SIZES[unit or "ms"])

    def finish(self) -> None:
        pauses = np.frombuffer(self._assumed_ms, np.float64)
        if not self._unit_error or pauses.max() >= doubts.INSTANT_MS:
            return
        if doubts.short_pauses_are_hardly_ms(pauses):
            raise UsageError(f"{self._unit_error.cause} In ms, every pause would be under 0.1 s.", GIVE_THE_UNIT)
        remark = "In ms, the file's delays are under 0.1 s. If they are seconds, pass --timestamp-unit s."
        self._account.remarks.append(remark)


class Times:
    """Collects a column of times, a block at a time."""

    def __init__(self, given_unit: str | None, account: Account, name: str = "timestamp") -> None:
        self._given_unit = given_unit
        self._account = account
        self._name = name
        self._unit: str | None = None
        self._are_dates: bool | None = None
        self._period: int | None = None
        self._zones: set[str] = set()
        self._month_first = bytearray()
        self._day_first = bytearray()
        self._source = ""
        # Only the whole file shows whether these are errors, so they are kept until the end.
        self._missing_error: UsageError | None = None
        self._date_order_error: UsageError | None = None
        self._unit_error: UsageError | None = None
        self._assumes_ms = False
        self._is_aiperfs = False
        self._has_blocks = False

    def add(self, block: Block, usual_unit: str | None, is_stated: bool = False, is_log: bool = False) -> None:
        """`usual_unit` is the format's. `is_stated` says that the format is beyond doubt."""
        self._source = block.source
        has_own_names = all(name in (field, "text_input") for field, name in block.origins.items())
        self._is_aiperfs = block.kind in ("json", "jsonl") and has_own_names and not is_log  # its times are in ms
        self._has_blocks |= "hash_ids" in block.columns
        example = first_of(block.columns.get(self._name, ()))
        if example is not None and self._are_dates is None:
            self._are_dates = bool(LIKE_A_DATE.search(str(example)[:100])) and not _has_a_unit(example)
            self._are_dates &= not isinstance(example, float)
        if example is None:
            month_first = day_first = np.full(len(block), NO_TIME)
        elif self._are_dates:
            month_first, day_first = self._dates(block)
            self._refuse_placeholders(block, np.maximum(month_first, day_first))
        else:
            month_first = day_first = self._numbers(block, usual_unit, is_stated)
        self._month_first += month_first.tobytes()
        self._day_first += day_first.tobytes()
        differs = month_first != day_first
        if not self._date_order_error and differs.any():
            row = int(differs.argmax())
            cause = f"{block.columns[self._name][row]!r} may have the day or the month first"
            self._date_order_error = block.error(row, cause, "Write dates as year-month-day.")
        missing = np.maximum(month_first, day_first) == NO_TIME
        if "session_id" in block.columns:
            missing &= np.array([session is None for session in block.columns["session_id"]], bool)
        if not self._missing_error and missing.any():
            cause = f"it has no {self._name}, though other rows do"
            self._missing_error = block.error(int(missing.argmax()), cause, f"Add a {self._name} to that row.")

    def _refuse_placeholders(self, block: Block, times: Integers) -> None:
        """Databases write 1970-01-01 or 2099-12-31 for a time that is not known. The replay would last for decades."""
        seconds = times / SECOND
        is_modern = (seconds >= UNIX_SECONDS[0]) & (seconds < UNIX_SECONDS[1])
        if is_modern.any():
            strays = ~is_modern & (times != NO_TIME) & (abs(seconds - np.median(seconds[is_modern])) > DECADE_S)
            values.refuse(block, strays, self._name, block.columns[self._name], "within ten years of the other dates")

    def _numbers(self, block: Block, usual_unit: str | None, is_stated: bool) -> Integers:
        name = self._name
        cells = block.columns[name]
        if any(map(_has_a_unit, cells[:100])):
            self._account.time_unit = "in the units that they name"
            return _whole(block, name, _with_own_units(block, name))
        numbers = values.numbers(block, name, cells, whole=False)
        values.refuse_points_for_thousands(block, name, numbers)
        if np.isnan(numbers).all():
            return _whole(block, name, numbers)
        self._unit = self._unit or self._choose_unit(block, numbers, usual_unit, is_stated)
        nanoseconds = numbers * SIZES[self._unit]
        if self._account.time_unit == f"Unix time in {self._unit}":
            if all(_is_rounded(cell) for cell in cells if cell is not None):
                cause = f"{name} is {first_of(cells)}, which has lost the digits that tell the times apart"
                raise block.error(
                    0, cause, "Format the column as a whole number in the spreadsheet, and save it again."
                )
            strays = (nanoseconds < UNIX_SECONDS[0] * SECOND / 2) | (nanoseconds > UNIX_SECONDS[1] * SECOND * 2)
            values.refuse(block, strays, name, cells, f"a Unix time in {self._unit}, as the first is")
        return _whole(block, name, nanoseconds)

    def _choose_unit(self, block: Block, numbers: NDArray[np.float64], usual: str | None, is_stated: bool) -> str:
        origin = block.origins.get(self._name, self._name)
        row = int(np.isnan(numbers).argmin())
        named = unit_in(origin)
        by_size = unix_unit(numbers[row])
        unit = self._given_unit or named or by_size
        if not self._given_unit and named and by_size not in (None, named):
            raise block.error(row, f"{origin} is named for {named}, but holds Unix times in {by_size}", GIVE_THE_UNIT)
        if not unit:
            unknown = block.error(row, f"{origin} is a number whose unit is not known", GIVE_THE_UNIT)
            is_sure = is_stated or self._has_blocks or numbers[row] < 1e11
            is_usual = plain_name(origin.rpartition(".")[2]) == "timestamp" and is_sure
            if not usual or not is_usual:
                raise unknown
            unit = usual
            self._assumes_ms = unit == "ms"
            if self._assumes_ms and not is_stated:
                self._unit_error = unknown
        self._account.time_unit = f"Unix time in {unit}" if unit == by_size else f"in {unit}"
        return unit

    def _iso_dates(self, cells: Sequence[Any]) -> Integers | None:
        """numpy reads those without an offset quickly."""
        if not all(isinstance(cell, str) and cell[4:5] == "-" for cell in cells):
            return None
        text = "".join(cells)
        if "+" in text or text.count("-") != 2 * len(cells):
            return None
        with warnings.catch_warnings(), suppress(ValueError):
            warnings.simplefilter("ignore")  # it warns about a Z
            found = np.array(cells, "datetime64[ns]").view(np.int64)
            self._zones.add("UTC" if text.count("Z") == len(cells) else dates.NO_ZONE)
            return found
        return None

    def _dates(self, block: Block) -> tuple[Integers, Integers]:
        cells = block.columns[self._name]
        if not self._period and (found := self._iso_dates(cells)) is not None:
            self._period = 0
            return found, found
        both = np.full((len(cells), 2), NO_TIME)
        for row, cell in enumerate(cells):
            if cell is None:
                continue
            said = f"{self._name} is {quoted(cell)}"
            try:
                moment = dates.moment_in(str(cell), self._given_unit == "s" or self._period == HOUR)
                both[row] = moment[:2]
            except dates.HoursOrMinutes:
                fix = "For minutes and seconds, pass --timestamp-unit s. Otherwise add the seconds, as in 15:46:00."
                raise block.error(row, f"{said}, which may be hours or minutes", fix) from None
            except (ValueError, OverflowError):
                raise block.error(row, f"{said}, which is not a time", WRITE_IN_FULL) from None
            if self._period not in (None, moment.period):
                raise block.error(row, f"{said}, but those above are {FORMS[self._period or 0]}", WRITE_IN_FULL)
            self._period = moment.period
            if moment.zone not in self._zones:
                self._zones.add(moment.zone)
                if not dates.zones_are_comparable(self._zones):
                    cause = f"{said}, whose time zone cannot be compared with that of the rows above"
                    raise block.error(row, cause, "Give each time its offset, as in 2024-05-31T18:15:46-07:00.")
        return both[:, 0], both[:, 1]

    def finish(self) -> Integers:
        """Nanoseconds, or NO_TIME, for each row."""
        month_first = np.frombuffer(self._month_first, np.int64)
        day_first = np.frombuffer(self._day_first, np.int64)
        given = np.maximum(month_first, day_first) != NO_TIME
        if not given.any():
            return month_first
        if self._missing_error:
            raise self._missing_error
        readings = [times for times in (month_first, day_first) if (times[given] != NO_TIME).all()]
        # Only the gaps matter, so dates that give the same gaps either way are not ambiguous.
        if self._date_order_error and (not readings or np.ptp(readings[0][given] - readings[-1][given])):
            raise self._date_order_error
        times = readings[0]
        if self._are_dates:
            self._account.time_unit = FORMS[self._period or 0]
            times[given] = self._unwrapped(times[given], self._period or 0)
            self._check_dates(times[given])
        elif self._assumes_ms:
            self._check_ms(times[given])
        return times

    def _check_ms(self, times: Integers) -> None:
        """The unit is only the format's."""
        in_ms = (times - times.min()) / SIZES["ms"]
        is_doubtful = doubts.times_are_hardly_ms(in_ms, self._has_blocks, self._is_aiperfs)
        span = f"{in_ms.max() / 1000:,g} s"
        if is_doubtful and self._unit_error:
            raise UsageError(
                f"{self._unit_error.cause} In ms, all the rows would be sent within {span}.", GIVE_THE_UNIT
            )
        if doubts.is_brief(in_ms, self._has_blocks) and (is_doubtful or self._unit_error):
            remark = f"In ms, the file's times span only {span}. If they are seconds, pass --timestamp-unit s."
            self._account.remarks.append(remark)

    def _unwrapped(self, times: Integers, period: int) -> Integers:
        """Times that begin again at 0, such as at midnight, go on counting."""
        if not period or np.ptp(times) <= period // 2 or (np.diff(times) >= 0).all():
            return times
        steps = (np.diff(times) + period // 2) % period - period // 2  # the nearer way round
        unwrapped = times[0] + period + np.concatenate([[0], steps.cumsum()])
        if np.ptp(unwrapped) > period // 2 and (steps < 0).any():
            cause = f"{self._source} has {FORMS[period]} that are out of order, so their gaps are not known."
            raise UsageError(cause, WRITE_IN_FULL)
        self._account.time_unit = f"{FORMS[period]}, which begin again at 0 within the file"
        return np.asarray(unwrapped)

    def _check_dates(self, times: Integers) -> None:
        steps = np.diff(times)
        back = np.flatnonzero(steps < -MINUTE)
        if self._zones == {dates.NO_ZONE} and not self._period and len(back) == 1 and len(times) > 1:
            before = int(times[back[0]])
            is_sunday_night = (before // DAY + 4) % 7 == 0 and HOUR <= before % DAY < 4 * HOUR
            if is_sunday_night and -HOUR <= steps[back[0]] < -HOUR // 2:
                cause = f"The times in {self._source} go back by nearly an hour, as at the end of summer time."
                raise UsageError(cause, "Give each time its offset, as in 2024-11-03T01:59:58-07:00.")
        if not (times % MINUTE).any() and (steps == 0).any():
            self._account.remarks.append("The file's times have no seconds, so rows with equal times are sent at once.")


def times_in(block: Block, name: str, unit: str | None) -> Integers:
    times = Times(unit, Account(), name)
    times.add(block, None)
    return times.finish()
