"""Checks as `prony node check`, `prony cluster audit` and the dashboard's API write them. Public."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from prony_common.checks import Check, CheckStatus

Checklist = Mapping[str, Mapping[str, Check]]
"""By section, and then by id."""
RowStatus = Literal["pass", "fail", "not-applicable", "manual"]
ROW_STATUSES: dict[CheckStatus, RowStatus] = {
    "pass": "pass",
    "fail": "fail",
    "skip": "not-applicable",
    "unknown": "manual",
}
STATUS_TITLES: dict[RowStatus, str] = {"pass": "Pass", "fail": "Fail", "not-applicable": "N/A", "manual": "Not checked"}


class ChecklistRow(Struct):
    """`manual` is what Prony could not check, and the evidence says why."""

    id: str
    title: str
    status: RowStatus
    evidence: str
    fix: str = ""
    section: str = ""


def checklist_rows(checklist: Checklist) -> list[ChecklistRow]:
    return [
        ChecklistRow(check_id, check.name, ROW_STATUSES[check.status], check.detail, check.fix, section)
        for section, checks in checklist.items()
        for check_id, check in checks.items()
    ]
