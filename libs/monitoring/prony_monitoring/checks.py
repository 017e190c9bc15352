"""One line of a host's check or a cluster's audit."""

from typing import Literal

from msgspec import Struct

Outcome = Literal["pass", "fail", "not-applicable", "manual"]


class Check(Struct):
    """`manual` is what a person must check, because Prony could not."""

    id: str
    title: str
    status: Outcome
    evidence: str
    fix: str = ""
    section: str = ""
