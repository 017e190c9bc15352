"""What every section uses: the kinds of numbers, and the description of a flag."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct

MAX_REQUESTS = 100_000_000
Count = Annotated[int, Meta(ge=1, le=MAX_REQUESTS)]
Seconds = Annotated[float, Meta(gt=0, le=366 * 86400)]
Seed = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Amount = Annotated[float, Meta(ge=0, le=10_000_000)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Tokens = Annotated[int, Meta(ge=0, le=10_000_000)]
Share = Annotated[float, Meta(ge=0, le=1)]
Rate = Annotated[float, Meta(ge=0.0001, le=10_000_000)]
Offset = Annotated[float, Meta(ge=0, le=9e12)]


class Section(Struct, omit_defaults=True):
    """Add new fields at the end: a stored sweep is recognised by a digest of its sections, in this order."""


class Flag(NamedTuple):
    spellings: str
    path: str
    """The setting that it sets, such as endpoint.timeout."""
    value: str | bool
    """What a switch sets, or the value's name in the help. With … it may be repeated, and in [] it may be left out."""
    help: str = ""
    parse: Callable[[Any], Any] | None = None
    common: bool = False
    """Whether --help shows it. --help-all shows the others too."""

    @property
    def name(self) -> str:
        return self.spellings.split()[0]

    @property
    def is_switch(self) -> bool:
        return isinstance(self.value, bool)

    @property
    def repeats(self) -> bool:
        return "…" in str(self.value)

    @property
    def value_is_optional(self) -> bool:
        return "[" in str(self.value)


def common(spellings: str, path: str, value: str | bool, help: str, parse: Callable[[Any], Any] | None = None) -> Flag:
    return Flag(spellings, path, value, help, parse, common=True)
