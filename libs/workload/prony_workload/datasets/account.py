"""How an input file was read, in words: which columns mean what, and what was left out."""

import shlex
from dataclasses import dataclass, field

from prony_common.masking import mask

MAX_NAMES = 2000
LONGEST_SECRET = 400
NAMES_SHOWN = 60
MEANINGS = {"answer": "the answer (for its length)", "context": "more text", "gap": "the gap before it"}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def listed(names: list[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(name[:60] for name in names[:NAMES_SHOWN]) + more


def quoted(value: object, length: int = 40) -> str:
    """For a message. A log may hold keys."""
    return repr(mask(str(value)[: length + LONGEST_SECRET])[:length])


def flag_for(meaning: str, column: str) -> str:
    return "--input-columns " + shlex.quote(f"{meaning}={column[:200]}")


def _prefixes(name: str) -> list[str]:
    """a, a.b and a.b.c for a.b.c."""
    parts = name.split(".", 8)
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]


@dataclass
class Account:
    layout: str = ""
    time_unit: str | None = None
    used: dict[str, str] = field(default_factory=dict)
    """From a column's name to Prony's field. A nested column's name has dots."""
    remarks: list[str] = field(default_factory=list)
    is_a_mix: bool = False
    """Whether the rows are lengths with their counts, whose order means nothing."""
    _seen: dict[str, None] = field(default_factory=dict)
    _counts: dict[str, tuple[int, str, str]] = field(default_factory=dict)

    def see(self, name: str) -> None:
        if len(self._seen) < MAX_NAMES:
            self._seen[name] = None

    def count(self, what: str, place: str, number: int = 1, noun: str = "row") -> None:
        """Adds to a note that says how often something happened, and where it did first."""
        before, first, _ = self._counts.get(what, (0, place, noun))
        self._counts[what] = before + number, first, noun

    def unused(self) -> list[str]:
        """An object of which nothing was used is named as a whole."""
        touched = {prefix for name in self.used for prefix in _prefixes(name)}
        read_whole = {name for name, meaning in self.used.items() if meaning not in ("turns", "conversations")}
        names = []
        for name in self._seen:
            prefixes = _prefixes(name)
            if name not in touched and read_whole.isdisjoint(prefixes):
                shortest = next(prefix for prefix in prefixes if prefix not in touched)
                names.append(shortest if shortest in self._seen else name)
        return list(dict.fromkeys(names))

    def notes(self) -> list[str]:
        counts = [
            f"{what}: {counted(number, noun)}, {'at' if number == 1 else 'the first at'} {place}."
            for what, (number, place, noun) in self._counts.items()
        ]
        return [*counts, *dict.fromkeys(self.remarks)]

    def line(self, format_name: str) -> str:
        columns = []
        places = {name: number for number, name in enumerate(self._seen)}
        for name, meaning in sorted(self.used.items(), key=lambda each: places.get(each[0], MAX_NAMES)):
            words = MEANINGS.get(meaning, meaning.replace("_", " "))
            columns.append(name if name == meaning and meaning not in MEANINGS else f"{name} as {words}")
        parts = [f"{format_name} ({self.layout})" + (f", using {listed(columns)}" if columns else "")]
        if self.time_unit:
            parts.append(f"times are {self.time_unit}")
        unused = self.unused()
        parts.append(f"not used: {listed(unused)}" if unused else "no column is unused")
        return "; ".join(parts)
