"""A log search and its result, the same for a log store, the Kubernetes API and a node agent."""

import re
from datetime import datetime
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

Level = Literal["debug", "info", "warning", "error"]
LEVELS: tuple[Level, ...] = ("debug", "info", "warning", "error")
Source = Literal["container", "kernel", "journal", "kubelet", "runtime"]
SOURCES: tuple[Source, ...] = get_args(Source)
UNITS: dict[Source, tuple[str, ...]] = {
    "kubelet": ("kubelet", "k3s", "k3s-agent", "rke2-server", "rke2-agent"),
    "runtime": ("containerd", "crio", "docker"),
}
MAX_LINES = 5000
LONGEST_LINE = 4000
_LEVEL_BY_INITIAL: dict[str, Level] = {"d": "debug", "t": "debug", "i": "info", "w": "warning"}
_STATED_LEVEL = re.compile(
    r"(?:^|\"?(?i:level|severity|lvl)\"?[=:] ?\"?|\[)(?P<word>(?i:debug|trace(?!back)|info|warn|err|fatal|crit|panic))"
    r"|\b(?P<loud>DEBUG|INFO|WARN|ERROR|FATAL|CRITICAL)|^(?P<klog>[IWEF])\d{4} "
)
# Colours, and the other sequences that steer a terminal. Syslog writes the escape character as #033.
_CONTROL = re.compile(r"(?:\x1b|#033)\[[0-?]*[@-~]")
_EXCEPTION = r"(?:[\w.]*(?:Error|Exception)(?::|$)|Traceback \(most recent call last\))"
# After the prefixes that torchrun, vLLM and Ray give a child's lines.
_BEGINS_WITH_AN_EXCEPTION = re.compile(rf"(?:\[\w+\d\]: ?|\([^()]*pid=[^()]*\) ?)*{_EXCEPTION}")
_CRASH = re.compile(
    rf"\s{_EXCEPTION}|\b(?:CUDA|HIP|NCCL|cuDNN) (?:error|failure|out of memory)|\bCUBLAS_STATUS_(?!SUCCESS)"
    r"|Segmentation fault|\(core dumped\)|terminate called|Fatal Python error|' panicked at "
)
_PYTHON_WARNING = re.compile(r"\wWarning: ")


def without_colours(text: str) -> str:
    return _CONTROL.sub("", text)


class LogLine(Struct):
    time: datetime
    node: str
    source: str
    level: Level
    text: str
    pod: str = ""
    """NAMESPACE/POD/CONTAINER."""

    def __post_init__(self) -> None:
        self.text = without_colours(self.text)


class LogQuery(Struct, kw_only=True, forbid_unknown_fields=True):
    """`text` is matched literally, ignoring case. `level` is the lowest level to show."""

    text: Annotated[str, Meta(max_length=1000)] = ""
    since: Annotated[datetime, Meta(tz=True)]
    until: Annotated[datetime, Meta(tz=True)]
    node: Annotated[str, Meta(pattern=r"^[a-z0-9.-]{0,253}\Z")] = ""
    namespace: Annotated[str, Meta(pattern=r"^[a-z0-9-]{0,63}\Z")] = ""
    level: Level = "debug"
    sources: list[Source] = []
    limit: Annotated[int, Meta(ge=1, le=MAX_LINES)] = 200

    def includes(self, source: str) -> bool:
        if self.sources:
            return source in self.sources
        if self.namespace:
            return source == "container"
        return source in SOURCES

    def matches(self, line: LogLine) -> bool:
        return (
            self.text.lower() in line.text.lower()
            and self.since <= line.time <= self.until
            and LEVELS.index(line.level) >= LEVELS.index(self.level)
            and self.includes(line.source)
        )


def level_of(text: str, priority: int | None = None) -> Level:
    """Prefers the level that the text states, since most programs log every line at one syslog priority.

    A program that crashes states none. Its exception comes first, as the message may have words like NCCL_DEBUG=INFO.
    """
    start = without_colours(text[:200]).rstrip()
    if _BEGINS_WITH_AN_EXCEPTION.match(start):
        return "error"
    if stated := _STATED_LEVEL.search(start):
        initial = stated[stated.lastgroup or 0][0].lower()
        return _LEVEL_BY_INITIAL.get(initial, "error")
    if _CRASH.search(start):
        return "error"
    if _PYTHON_WARNING.search(start):
        return "warning"
    if priority is None:
        return "info"
    if priority <= 3:
        return "error"
    if priority == 4:
        return "warning"
    return "info" if priority < 7 else "debug"


def source_of(unit: str, transport: str) -> Source:
    """Of an entry in the journal."""
    if transport == "kernel":
        return "kernel"
    return next((source for source, units in UNITS.items() if unit.removesuffix(".service") in units), "journal")


class LogResult(Struct):
    """`gaps` is what was not searched."""

    lines: list[LogLine]
    gaps: list[str]

    def newest(self, limit: int) -> "LogResult":
        return LogResult(sorted(self.lines, key=lambda line: line.time)[-limit:], self.gaps)
