"""Turns Prometheus text into changes since the last reading. A series' name and labels are parsed only once."""

import math
import re
import zlib
from array import array
from contextlib import suppress
from typing import NamedTuple

from msgspec import msgpack
from prometheus_client.parser import text_string_to_metric_families

from prony_common.credentials import REDACTED
from prony_common.errors import printable
from prony_common.masking import Masker
from prony_common.messages import SeriesName

MAX_SERIES = 20_000
MAX_NAME_CHARS = 4096
MAX_NAMES_BYTES = 500_000
SUFFIX = re.compile(r"_(bucket|sum|count|total|created)$")
OTHER_PAGE = re.compile(r"\s*+(?!#|$|[\w:]+\s*(\{|\s[-+.\d]|\sNaN))")  # it begins with no comment or sample
START_TIME = re.compile(r"(process_start_time_seconds|[\w:]+_created)(\{|$)")


class Unreadable(Exception):
    """A source gave no figures. `permanent` means that a retry would not help."""

    def __init__(self, reason: str, permanent: bool = False) -> None:
        super().__init__(reason)
        self.permanent = permanent


class Changes(NamedTuple):
    new_series: bytes
    changed: bytes
    values: bytes
    process_start: float | None


def _parse_values(text: str) -> dict[str, float]:
    """By a series' name and labels, as they are written."""
    values = {}
    for line in text.split("\n"):
        line = line.strip()
        if not line or line[0] == "#":
            continue
        line = line.partition(" # {")[0]  # drops an exemplar
        end = line.rfind("}") + 1 or len(line.split()[0])
        with suppress(ValueError, IndexError):
            value = float(line[end:].split()[0])
            if math.isfinite(value):
                values[line[:end]] = value
    return values


def _series_name(key: str, metadata: dict[tuple[str, str], str]) -> SeriesName | None:
    if len(key) > MAX_NAME_CHARS:
        return None
    try:
        [family] = text_string_to_metric_families(f"{key} 0")
        name, labels = family.samples[0][:2]
    except (ValueError, IndexError):
        return None
    if name.endswith("_created") or not re.fullmatch(r"[A-Za-z_:][\w:]*", name):
        return None
    declared = name if ("TYPE", name) in metadata else SUFFIX.sub("", name)
    kind = metadata.get(("TYPE", declared), "counter" if name.endswith("_total") else "unknown")
    if kind == "counter":
        group = name.removesuffix("_total")
    elif kind in ("histogram", "summary"):
        group = declared
    else:
        group = name
    return SeriesName(name, labels, group, kind, printable(metadata.get(("HELP", declared), "")[:300]))


class Differ:
    def __init__(self) -> None:
        self._ids: dict[str, int | None] = {}
        self._count = 0
        self._last: dict[str, float] = {}
        self._start_keys: list[str] = []
        self._masker = Masker()
        self._labels: dict[tuple[str, str], str] = {}
        self.names: set[str] = set()

    def _label(self, name: str, value: str) -> str:
        """Each secret gets its own number, so that series which differ only by one stay apart."""
        if (name, value) not in self._labels:
            masked = self._masker.value(value, name)
            self._labels[name, value] = printable(masked.replace(REDACTED, f"{REDACTED}{len(self._labels)}"))
        return self._labels[name, value]

    def _register(self, keys: list[str], text: str) -> bytes:
        if len(self._ids) + len(keys) > MAX_SERIES:
            raise Unreadable(f"it has over {MAX_SERIES:,} series", permanent=True)
        comments = re.findall(r"^#[ \t]+(HELP|TYPE)[ \t]+(\S+)[ \t]+(.*)", text, re.M)
        metadata = {(what, name): rest.strip() for what, name, rest in comments}
        parsed = {key: _series_name(key, metadata) for key in keys}
        names = {key: name for key, name in parsed.items() if name}
        for series in names.values():
            series.labels.update({name: self._label(name, value) for name, value in series.labels.items()})
        packed = zlib.compress(msgpack.encode(list(names.values())), 1)
        if len(packed) > MAX_NAMES_BYTES:
            raise Unreadable("its series have too many long labels", permanent=True)
        self._ids |= dict.fromkeys(keys) | {key: number for number, key in enumerate(names, self._count)}
        self._count += len(names)
        self._start_keys += filter(START_TIME.match, keys)
        self.names |= {name.name for name in names.values()}
        return packed

    def read(self, text: str) -> Changes:
        current = _parse_values(text)
        if self._count and self._last.keys().isdisjoint(current) and OTHER_PAGE.match(text):
            raise Unreadable("its answer is not Prometheus text")
        unseen = [key for key in current if key not in self._ids]
        new_series = self._register(unseen, text) if unseen else b""
        if not self._count and re.search(r"^[^#\s]", text, re.M):
            raise Unreadable("its answer is not Prometheus text", permanent=True)
        changes = dict(current.items() - self._last.items()) | dict.fromkeys(
            self._last.keys() - current.keys(), math.nan
        )
        numbered = {}
        for key, value in changes.items():
            series_id = self._ids[key]
            if series_id is not None:
                numbered[series_id] = value
        self._last = current
        start = min((current[key] for key in self._start_keys if key in current), default=None)
        return Changes(new_series, array("I", numbered).tobytes(), array("d", numbered.values()).tobytes(), start)
