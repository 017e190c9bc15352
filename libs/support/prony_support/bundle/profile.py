"""A support profile says which components, queries and values a bundle collects."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

PROFILES_FOLDER = Path(__file__).with_name("profiles")
FileName = Annotated[str, Meta(pattern=r"^\w[\w.:-]{0,99}\Z")]


class Component(Struct, forbid_unknown_fields=True):
    """An empty `namespace` means any, and `.` means the command's own."""

    name: FileName
    selector: Annotated[str, Meta(min_length=1)]
    namespace: Annotated[str, Meta(pattern=r"^(\.|[a-z0-9-]{0,63})\Z")] = ""
    tail: Annotated[int, Meta(ge=1, le=100_000)] = 2000


class TracedValue(Struct, forbid_unknown_fields=True):
    """A value that a page fails to show. It is looked for under `pod_keys`, and under any key that matches its name."""

    name: str
    pod_keys: list[str] = []

    def matches(self, key: str) -> bool:
        return all(word in key.lower() for word in re.findall(r"[a-z0-9]+", self.name.lower()))


class SupportProfile(Struct, forbid_unknown_fields=True):
    version: Annotated[int, Meta(ge=1, le=1)] = 1
    description: str = ""
    components: Annotated[list[Component], Meta(max_length=100)] = []
    queries: Annotated[dict[FileName, str], Meta(max_length=100)] = {}
    values: list[TracedValue] = []
