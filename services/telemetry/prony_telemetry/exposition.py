"""Turns Prometheus text into changes since the last reading. A series' name and labels are parsed only once."""

import math
import re
import zlib
from array import array
from contextlib import suppress
from typing import NamedTuple

from msgspec import msgpack
from prometheus_client.parser import text_string_to_metric_families

from prony_common.messages import SeriesName

MAX_SERIES = 20_000
MAX_NAME_CHARS = 4096
MAX_NAMES_BYTES = 500_000
SUFFIX = re.compile(r"_(bucket|sum|count|total|created)$")


class Unreadable(Exception):
    """A source gave no figures. With `for_good`, it is no use asking again."""

    def __init__(self, reason: str, for_good: bool = False) -> None:
        super().__init__(reason)
        self.for_good = for_good


class Changes(NamedTuple):
    new_series: bytes
    changed: bytes
    values: bytes


def _lines(text: str) -> dict[str, float]:
    found = {}
    for line in text.split("\n"):
        if (line := line.strip()) and line[0] != "#":
            line = line.partition(" # {")[0]  # an exemplar
            end = line.rfind("}") + 1 or len(line.split()[0])
            with suppress(ValueError, IndexError):
                if math.isfinite(value := float(line[end:].split()[0])):
                    found[line[:end]] = value
    return found


def _series_name(key: str, described: dict[tuple[str, str], str]) -> SeriesName | None:
    try:
        [family] = text_string_to_metric_families(f"{key} 0") if len(key) <= MAX_NAME_CHARS else []
        name, labels = family.samples[0][:2]
    except (ValueError, IndexError):
        return None
    declared = name if ("TYPE", name) in described else SUFFIX.sub("", name)
    kind = described.get(("TYPE", declared), "counter" if name.endswith("_total") else "unknown")
    if name.endswith("_created") or not re.fullmatch(r"[A-Za-z_:][\w:]*", name):
        return None
    group = name.removesuffix("_total") if kind == "counter" else declared if kind in ("histogram", "summary") else name
    return SeriesName(name, labels, group, kind, described.get(("HELP", declared), "")[:300])


class Differ:
    def __init__(self) -> None:
        self._numbers: dict[str, int | None] = {}
        self._count = 0
        self._last: dict[str, float] = {}

    def _number(self, keys: list[str], text: str) -> bytes:
        if len(self._numbers) + len(keys) > MAX_SERIES:
            raise Unreadable(f"it has over {MAX_SERIES:,} series", for_good=True)
        comments = re.findall(r"^#[ \t]+(HELP|TYPE)[ \t]+(\S+)[ \t]+(.*)", text, re.M)
        described = {(what, name): rest.strip() for what, name, rest in comments}
        names = {key: name for key in keys if (name := _series_name(key, described))}
        packed = zlib.compress(msgpack.encode(list(names.values())), 1)
        if len(packed) > MAX_NAMES_BYTES:
            raise Unreadable("its series have too many long labels", for_good=True)
        self._numbers |= dict.fromkeys(keys) | {key: number for number, key in enumerate(names, self._count)}
        self._count += len(names)
        return packed

    def read(self, text: str) -> Changes:
        now = _lines(text)
        unseen = [key for key in now if key not in self._numbers]
        new_series = self._number(unseen, text) if unseen else b""
        if not self._count and re.search(r"^[^#\s]", text, re.M):
            raise Unreadable("its answer is not Prometheus text", for_good=True)
        changes = dict(now.items() - self._last.items()) | dict.fromkeys(self._last.keys() - now.keys(), math.nan)
        numbered = {number: value for key, value in changes.items() if (number := self._numbers[key]) is not None}
        self._last = now
        return Changes(new_series, array("I", numbered).tobytes(), array("d", numbered.values()).tobytes())
