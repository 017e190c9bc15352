"""Reads what ncu prints, a line at a time: the details and raw pages, as CSV or text, among a program's own output."""

import csv
import re
from contextlib import suppress
from dataclasses import dataclass, field

from prony_common.profiles import Problem, Profile
from prony_profiler import problems
from prony_profiler.classify import Launch, ProfileBuilder
from prony_profiler.metrics import DEVICE, DURATION, MEMORY, PERCENTAGES, SM, decimal_mark, key_of, value_of

_HEADER = re.compile(r'(?i)(?:^|[,;\t])[" ]*kernel[ _]name[" ]*([,;\t])')
_KERNEL = re.compile(r", (?:Context \d+, Stream \d+|Device \d+, CC [\d.]+, Invocations (\d+))")
_AFTER_THE_NAME = re.compile(r"( \([\d, ]{1,40}\)x\([\d, ]{1,40}\)|, \d{4}-\w{3}-\d\d [\d:]{8})$")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_ROW = re.compile(
    r"(?P<name>\S+(?: \S+)*?)\s+(?:(?P<unit>%|[nuµm]?s|[num]?second|block)\s+)?(?P<values>(?:[\d,.'’]+\s*){1,3})"
)


@dataclass
class _PendingLaunch:
    """A launch whose metrics are still coming."""

    identity: object
    kernel: str
    count: int
    texts: dict[str, tuple[str, str]] = field(default_factory=dict)


def _header_delimiter(line: str) -> str | None:
    """None unless the line is the header of a CSV page."""
    if line.lstrip('"')[:1].isdecimal():
        return None
    header = _HEADER.search(line)
    return header[1] if header and re.search(r"(?i)process[ _]id", line) else None


class Reader:
    def __init__(self) -> None:
        self._builder = ProfileBuilder()
        self._problems = list[Problem]()
        self._device = ""
        self._decimal_mark = "."
        self._launch: _PendingLaunch | None = None
        self._previous_keys = set[str]()
        self._columns: dict[str, int] = {}
        self._delimiter = ","
        self._metrics = list[tuple[int, str, str]]()
        self._awaits_units = False
        self._in_table = False
        self._last_line_is_cut = False
        self._has_pages = False
        self._has_broken_row = False
        self._announced = 0
        self._connected = 0

    def _finish_launch(self) -> None:
        launch = self._launch
        if not launch:
            return
        texts = launch.texts
        self._launch = None
        self._previous_keys = set(texts)
        device, _ = texts.pop(DEVICE, ("", ""))
        self._device = self._device or device[:100]
        # The separators follow the locale. A percentage always shows the decimal mark, so those are tried first.
        marks = (decimal_mark(texts[key][0]) for key in sorted(texts, key=lambda key: key not in PERCENTAGES))
        self._decimal_mark = next(filter(None, marks), self._decimal_mark)
        values = {}
        for key, (text, unit) in texts.items():
            value = value_of(text, unit, decimal_mark(text) or self._decimal_mark)
            if value is not None:
                values[key] = value
        self._builder.add(Launch(launch.kernel, values, launch.count))

    def _start_launch(self, identity: object, kernel: str, invocations: str | None) -> _PendingLaunch:
        self._finish_launch()
        count = int(invocations) if invocations and invocations.isdecimal() and len(invocations) < 12 else 1
        self._launch = _PendingLaunch(identity, kernel.strip(), count)
        return self._launch

    def _message(self, line: str) -> None:
        if line.startswith('==PROF== Profiling "'):
            self._announced += 1
        elif line.startswith("==PROF== Connected"):
            self._connected += 1
        elif line.startswith("==PROF== Disconnected"):
            self._connected -= 1
        if line.startswith("==PROF==") and "signal" not in line:
            return
        problem = problems.problem_in(line)
        if problem and all(problem.reason != each.reason for each in self._problems):
            self._problems.append(problem)

    def _cells(self, line: str) -> list[str]:
        with suppress(csv.Error):
            return next(csv.reader([line], delimiter=self._delimiter, skipinitialspace=True), [])
        return []

    def _header(self, line: str, delimiter: str) -> None:
        self._finish_launch()
        self._delimiter = delimiter
        self._has_pages = True
        self._previous_keys = set()
        names = [name.strip().lower() for name in self._cells(line)]
        self._columns = {name if "__" in name else name.replace("_", " "): at for at, name in enumerate(names)}
        self._awaits_units = "metric name" not in self._columns

    def _row(self, line: str) -> bool:
        """Whether the line is a whole row."""
        columns = self._columns
        cells = self._cells(line)
        value_column = columns.get("metric value", columns.get("average"))
        last = max(columns.values()) if value_column is None else value_column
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
            if not launch or value_column is None or launch.identity != identity:
                launch = self._start_launch(identity, cell("kernel name"), cell("invocations"))
            if value_column is None:
                launch.texts = {key: (cells[at], unit) for at, key, unit in self._metrics}
            elif key := key_of(cell("metric name"), cell("metric unit")):
                launch.texts.setdefault(key, (cells[value_column], cell("metric unit")))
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

    def _note_broken_row(self, line: str, has_newline: bool) -> None:
        """A line that begins like a row, but is not a whole one. Any other line is the program's own output."""
        self._last_line_is_cut = bool(re.match(r'"\d*("|$)|\d+' + self._delimiter, line))
        if self._last_line_is_cut and has_newline and line[0] == '"' and "metric name" not in self._columns:
            self._has_broken_row = True

    def feed(self, raw: str) -> None:
        """One line, with its line end if it has one."""
        line = (_COLOUR.sub("", raw) if "\x1b" in raw else raw).strip("\ufeff \r\n")
        has_newline = raw.endswith("\n")
        if not line:
            return
        self._last_line_is_cut = False
        if line.startswith("==") and re.match(r"==[A-Z]+==", line):
            self._message(line)
        elif delimiter := _header_delimiter(line):
            self._header(line, delimiter)
        elif self._columns and self._row(line):
            return
        elif kernel := _KERNEL.search(line):
            self._columns = {}
            self._has_pages = True
            self._start_launch(None, _AFTER_THE_NAME.sub("", line[: kernel.start()]), kernel[1])
        elif self._columns:
            self._note_broken_row(line, has_newline)
        elif has_newline or not self._launch or line.startswith("---"):
            self._text(line.strip())
        else:
            looks_like_ncu = self._in_table or "__" in line or line.startswith("Section")
            self._last_line_is_cut = raw.startswith(" ") and looks_like_ncu

    def _last_launch_lacks_metrics(self) -> bool:
        """Only a details page spreads a launch over several lines."""
        if not self._launch or (self._columns and "metric name" not in self._columns):
            return False
        keys = set(self._launch.texts)
        # The compute throughput is printed after these others.
        stops_before_compute = bool({MEMORY, DURATION} & keys) and "l1Throughput" in keys and SM not in keys
        return not keys or keys < self._previous_keys or stops_before_compute

    def _sign_of_truncation(self) -> str:
        launches = self._builder.total.launches + (self._launch.count if self._launch else 0)
        signs = {
            "its last line is cut": self._last_line_is_cut,
            "a launch's row is broken": self._has_broken_row,
            "it ends inside a table": self._in_table,
            "its last launch lacks metrics": self._last_launch_lacks_metrics(),
            f"{self._announced} launches were profiled, and {launches} are in it": launches < self._announced,
            "it has a header and no launch": self._has_pages and not launches,
            "the program had not ended": self._connected > 0 and not launches and not self._problems,
        }
        return next((sign for sign, applies in signs.items() if applies), "")

    @property
    def recognised(self) -> bool:
        return self._has_pages or bool(self._problems or self._announced or self._connected)

    def profile(self, other_problems: list[Problem] | None = None) -> Profile:
        sign = self._sign_of_truncation()
        self._finish_launch()
        found = self._problems + (other_problems or [])
        if sign:
            found.append(problems.incomplete(sign))
        if not found and not self._builder.total.launches:
            found.append(problems.NO_KERNEL)
        return self._builder.profile(self._device, problems.ranked(found))
