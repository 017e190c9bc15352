"""The requests that submit and cancel a benchmark, and their answers. Public: fields are only added."""

from typing import Literal

from msgspec import Struct

BenchmarkKind = Literal["run", "sweep", "search"]


class Accepted(Struct):
    """The benchmark's events come on prony.v1.events.NAMESPACE.ID.>. `ahead` counts those that run before it."""

    id: str
    kind: BenchmarkKind
    namespace: str
    ahead: int


class Cancel(Struct):
    id: str


class Cancelling(Struct):
    """Its last event follows, with the status `interrupted` unless it ends by itself first."""

    id: str
    was_running: bool
