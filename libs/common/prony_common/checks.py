"""One thing that was checked: a target, a gate, a host's setting or a step of a preflight."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import force_setattr

CheckStatus = Literal["pass", "fail", "warn", "info", "skip", "unknown"]


class Check(Struct, frozen=True):
    """`skip` means that the check does not apply, and `unknown` that it could not be made. Only `pass` is `passed`.

    For a target, `value` is what was measured, in `unit`.
    """

    name: str
    status: CheckStatus
    detail: str
    fix: str = ""
    value: float | None = None
    unit: str = ""
    passed: bool = False

    def __post_init__(self) -> None:
        force_setattr(self, "passed", self.status == "pass")


def pass_or_fail(holds: bool) -> CheckStatus:
    return "pass" if holds else "fail"
