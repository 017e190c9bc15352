"""A search of logs, whoever carries it out: a line, its level, and what is asked."""

import re
from datetime import datetime
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

Level = Literal["debug", "info", "warning", "error"]
LEVELS: tuple[Level, ...] = ("debug", "info", "warning", "error")
Source = Literal["container", "kernel", "journal", "kubelet", "runtime"]
SOURCES: tuple[Source, ...] = get_args(Source)
MAX_LINES = 5000
LONGEST_LINE = 4000
_SAID = re.compile(
    r"(?:^|\"?(?i:level|severity|lvl)\"?[=:] ?\"?|\[)(?P<word>(?i:debug|trace|info|warn|err|fatal|crit|panic))"
    r"|\b(?P<loud>DEBUG|INFO|WARN|ERROR|FATAL|CRITICAL)|^(?P<klog>[IWEF])\d{4} "
)


class Line(Struct):
    time: datetime
    node: str
    source: str
    level: Level
    text: str
    pod: str = ""
    """NAMESPACE/POD/CONTAINER."""


class Search(Struct, kw_only=True, forbid_unknown_fields=True):
    """`text` is taken as it is, in any letter case. `level` is the least."""

    text: Annotated[str, Meta(max_length=1000)] = ""
    since: Annotated[datetime, Meta(tz=True)]
    until: Annotated[datetime, Meta(tz=True)]
    node: Annotated[str, Meta(pattern=r"^[a-z0-9.-]{0,253}\Z")] = ""
    namespace: Annotated[str, Meta(pattern=r"^[a-z0-9-]{0,63}\Z")] = ""
    level: Level = "debug"
    sources: list[Source] = []
    limit: Annotated[int, Meta(ge=1, le=MAX_LINES)] = 200

    def wants(self, source: str) -> bool:
        """A namespace has only containers."""
        return source in (self.sources or (["container"] if self.namespace else SOURCES))

    def admits(self, line: Line) -> bool:
        return (
            self.text.lower() in line.text.lower()
            and self.since <= line.time <= self.until
            and LEVELS.index(line.level) >= LEVELS.index(self.level)
            and self.wants(line.source)
        )


def level_of(text: str, priority: int | None = None) -> Level:
    """A program's own word counts before syslog's priority, which for most is the same on every line."""
    if found := _SAID.search(text[:200]):
        return {"d": LEVELS[0], "t": LEVELS[0], "i": LEVELS[1], "w": LEVELS[2]}.get(
            found[found.lastgroup or 0][0].lower(), "error"
        )
    return (
        "info"
        if priority is None
        else "error"
        if priority <= 3
        else "warning"
        if priority == 4
        else LEVELS[priority < 7]
    )


class Found(Struct):
    """`gaps` is what was not searched."""

    lines: list[Line]
    gaps: list[str]

    def newest(self, limit: int) -> "Found":
        return Found(sorted(self.lines, key=lambda line: line.time)[-limit:], self.gaps)
