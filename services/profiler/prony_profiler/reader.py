"""Reads what ncu prints, a line at a time: the details and raw pages, as CSV or text, among a program's own output."""

import csv
import re
from contextlib import suppress
from dataclasses import dataclass, field

from prony_common.profiles import Problem, Profile
from prony_profiler import problems
from prony_profiler.classify import Launch, Tally
from prony_profiler.metrics import DEVICE, DURATION, MEMORY, PERCENTAGES, SM, decimal_mark, key_of, value_of

_HEADER = re.compile(r'(?i)(?:^|[,;\t])[" ]*kernel[ _]name[" ]*([,;\t])')
_KERNEL = re.compile(r", (?:Context \d+, Stream \d+|Device \d+, CC [\d.]+, Invocations (\d+))")
_AFTER_THE_NAME = re.compile(r"( \([\d, ]{1,40}\)x\([\d, ]{1,40}\)|, \d{4}-\w{3}-\d\d [\d:]{8})$")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_ROW = re.compile(
    r"(?P<name>\S+(?: \S+)*?)\s+(?:(?P<unit>%|[nuµm]?s|[num]?second|block)\s+)?(?P<values>(?:[\d,.'’]+\s*){1,3})"
)


@dataclass
class _Open:
    """A launch whose metrics are still coming."""

    identity: object
    kernel: str
    times: int
    texts: dict[str, tuple[str, str]] = field(default_factory=dict)


class Reader:
    def __init__(self) -> None:
        self._tally = Tally()
        self._problems = list[Problem]()
        self._device = ""
        self._mark = "."
        self._launch: _Open | None = None
        self._earlier_keys = set[str]()
        self._columns: dict[str, int] = {}
        self._delimiter = ","
        self._metrics = list[tuple[int, str, str]]()
        self._awaits_units = self._in_table = self._ends_badly = self._has_pages = self._lost_a_row = False
        self._announced = self._connected = 0

    def _close(self) -> None:
        if not (launch := self._launch):
            return
        texts = launch.texts
        self._launch = None
        self._earlier_keys = set(texts)
        self._device = self._device or texts.get(DEVICE, ("", ""))[0][:100]
        texts.pop(DEVICE, None)
        # The separators follow the locale, and a percentage always shows which is the decimal one.
        told = (decimal_mark(text) for key, (text, _) in sorted(texts.items(), key=lambda e: e[0] not in PERCENTAGES))
        self._mark = next(filter(None, told), self._mark)
        values = {key: value_of(text, unit, decimal_mark(text) or self._mark) for key, (text, unit) in texts.items()}
        self._tally.add(Launch(launch.kernel, {k: v for k, v in values.items() if v is not None}, launch.times))

    def _open(self, identity: object, kernel: str, times: str | None) -> _Open:
        self._close()
        self._launch = _Open(
            identity, kernel.strip(), int(times) if times and times.isdecimal() and len(times) < 12 else 1
        )
        return self._launch

    def _message(self, line: str) -> None:
        self._announced += line.startswith('==PROF== Profiling "')
        self._connected += line.startswith("==PROF== Connected") - line.startswith("==PROF== Disconnected")
        found = None if line.startswith("==PROF==") and "signal" not in line else problems.problem_in(line)
        if found and all(found.reason != each.reason for each in self._problems):
            self._problems.append(found)

    def _cells(self, line: str) -> list[str]:
        with suppress(csv.Error):
            return next(csv.reader([line], delimiter=self._delimiter, skipinitialspace=True), [])
        return []

    def _header(self, line: str, delimiter: str) -> None:
        self._close()
        self._delimiter = delimiter
        self._has_pages = True
        self._earlier_keys = set()
        names = [name.strip().lower() for name in self._cells(line)]
        self._columns = {name if "__" in name else name.replace("_", " "): at for at, name in enumerate(names)}
        self._awaits_units = "metric name" not in self._columns

    def _row(self, line: str) -> bool:
        """Whether the line is a whole row."""
        columns = self._columns
        cells = self._cells(line)
        at_value = columns.get("metric value", columns.get("average"))
        last = max(columns.values()) if at_value is None else at_value
        cut_at_a_comma = len(cells) == last + 1 and line.endswith(f'"{self._delimiter}') and line[0] == '"'
        if len(cells) <= last or line.count('"') % 2 or cut_at_a_comma:
            return False

        def cell(name: str) -> str:
            return cells[columns[name]].strip() if columns.get(name, len(cells)) < len(cells) else ""

        if self._awaits_units and not cell("kernel name") and any(cells):
            found = ((at, key_of(name, cells[at]), cells[at]) for name, at in columns.items())
            self._metrics = [(at, key, unit) for at, key, unit in found if key]
            self._awaits_units = all(key not in PERCENTAGES and key != DURATION for _, key, _ in self._metrics)
        elif (cell("id") or cell("process id"))[:1].isdecimal():
            identity = [*map(cell, ("id", "process id", "kernel name", "block size", "grid size"))]
            launch = self._launch
            if not launch or at_value is None or launch.identity != identity:
                launch = self._open(identity, cell("kernel name"), cell("invocations"))
            if at_value is None:
                launch.texts = {key: (cells[at], unit) for at, key, unit in self._metrics}
            elif key := key_of(cell("metric name"), unit := cell("metric unit")):
                launch.texts.setdefault(key, (cells[at_value], unit))
        return True

    def _text(self, line: str) -> None:
        if line.startswith("---"):
            self._in_table = False
        elif not self._launch or len(line) > 400:
            return
        elif line.startswith("device__attribute_display_name"):
            self._launch.texts[DEVICE] = line.split(None, 1)[-1], ""
        elif row := _ROW.fullmatch(line):
            self._in_table = "__" not in row["name"]  # the raw page has no closing rule
            if key := key_of(row["name"], row["unit"] or ""):
                self._launch.texts.setdefault(key, (row["values"].split()[-1], row["unit"] or ""))

    def feed(self, raw: str) -> None:
        """One line, with its line end if it has one."""
        line = (_COLOUR.sub("", raw) if "\x1b" in raw else raw).strip("\ufeff \r\n")
        ended = raw.endswith("\n")
        if not line:
            return
        self._ends_badly = False
        if line.startswith("==") and re.match(r"==[A-Z]+==", line):
            self._message(line)
        elif (header := _HEADER.search(line) if not line.lstrip('"')[:1].isdecimal() else None) and re.search(
            r"(?i)process[ _]id", line
        ):
            self._header(line, header[1])
        elif self._columns and self._row(line):
            return
        elif kernel := _KERNEL.search(line):
            self._columns = {}
            self._has_pages = True
            self._open(None, _AFTER_THE_NAME.sub("", line[: kernel.start()]), kernel[1])
        elif self._columns:
            self._ends_badly = bool(re.match(r'"\d*("|$)|\d+' + self._delimiter, line))
            self._lost_a_row |= self._ends_badly and ended and line[0] == '"' and "metric name" not in self._columns
        elif ended or not self._launch or line.startswith("---"):
            self._text(line.strip())
        else:
            self._ends_badly = raw.startswith(" ") and (self._in_table or "__" in line or line.startswith("Section"))

    def _sign_of_a_cut(self) -> str:
        keys = set(self._launch.texts) if self._launch else set()
        launches = self._tally.whole.launches + (self._launch.times if self._launch else 0)
        is_details = self._launch and ("metric name" in self._columns or not self._columns)
        signs = {
            "its last line is cut": self._ends_badly,
            "a launch's row is broken": self._lost_a_row,
            "it ends inside a table": self._in_table,
            "its last launch lacks metrics": is_details
            and (
                not keys
                or keys < self._earlier_keys
                or ({MEMORY, DURATION} & keys and "l1Throughput" in keys and SM not in keys)
            ),
            f"{self._announced} launches were profiled, and {launches} are in it": launches < self._announced,
            "it has a header and no launch": self._has_pages and not launches,
            "the program had not ended": self._connected > 0 and not launches and not self._problems,
        }
        return next((sign for sign, shows in signs.items() if shows), "")

    @property
    def recognised(self) -> bool:
        return self._has_pages or bool(self._problems or self._announced or self._connected)

    def profile(self, more: list[Problem] | None = None) -> Profile:
        sign = self._sign_of_a_cut()
        found = self._problems + (more or [])
        self._close()
        found += [problems.cut_off(sign)] if sign else []
        found = found or ([] if self._tally.whole.launches else [problems.NO_KERNEL])
        return self._tally.profile(self._device, problems.ranked(found))
