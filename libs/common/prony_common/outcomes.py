"""How a run, a sweep or a search ended. It is decided once and stored; everything else only shows it. Public."""

from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from prony_common.checks import Check
from prony_common.errors import PronyError, printable

OutcomeStatus = Literal["passed", "missed", "failed", "interrupted"]
EXIT_CODES: dict[OutcomeStatus, int] = {"passed": 0, "missed": 3, "failed": 1, "interrupted": 130}
DEFAULT_MAX_ERROR_RATE = 0.05
FEW_ERRORS = "few requests fail"
MAX_TEXT = 2000
MAX_ITEMS = 100


class Axis(Struct):
    """A setting that the answer is about, with the values that were run. `name` is its key in a point's parameters."""

    name: str
    label: str
    unit: str = ""
    is_load: bool = False
    values: list[Any] = []


class Answer(Struct):
    """`value` is a run's throughput, the load at a sweep's only knee, or the highest load that passed a search.

    `labels` has the words for each point or trial, by its id. `chosen` holds the ids that the text is about.
    """

    text: str = ""
    value: float | None = None
    unit: str = ""
    axes: list[Axis] = []
    labels: dict[str, str] = {}
    chosen: list[str] = []


class Outcome(Struct, kw_only=True):
    """`passed`: it ran to its end and met every limit. `missed`: it ran to its end, but a target was missed or too many
    requests failed. `failed`: it could not run, is incomplete, or no request succeeded. `interrupted`: it was stopped.

    `reason` says why it did not pass. `failed_share` is of the requests that ended, from 0 to 1; null if none did.
    `checks` apply to every benchmark, and `targets` are the user's own. With `targets_unknown`, the result stored no
    outcome and no targets, so it may have missed some.
    """

    status: OutcomeStatus
    exit_code: int
    reason: str = ""
    failed_share: float | None = None
    checks: list[Check] = []
    targets: list[Check] = []
    answer: Answer = field(default_factory=Answer)
    targets_unknown: bool = False

    @property
    def is_whole(self) -> bool:
        return self.status in ("passed", "missed")


def has_too_many_errors(outcome: Outcome | None) -> bool:
    return any(check.name == FEW_ERRORS and check.status == "fail" for check in outcome.checks) if outcome else False


def outcome_of_exit(exit_code: int, reason: str = "") -> Outcome:
    """For a benchmark that has no results to go by."""
    by_code = {code: status for status, code in EXIT_CODES.items()}
    return Outcome(status=by_code.get(exit_code, "failed"), exit_code=exit_code, reason=reason)


def outcome_of_error(error: PronyError) -> Outcome:
    return outcome_of_exit(error.exit_status, str(error))


def ended_as(measured: Outcome | None, ending: Outcome) -> Outcome:
    """What was measured so far, with the status and the reason of what ended the benchmark."""
    return replace(measured or ending, status=ending.status, exit_code=ending.exit_code, reason=ending.reason)


def outline(outcome: Outcome) -> Outcome:
    """A copy of bounded size, for a resource, a list or a message. It lacks the axes' values and most labels."""

    def text(words: str, most: int = 200) -> str:
        return printable(words[:most])

    def checks(given: list[Check]) -> list[Check]:
        return [
            Check(text(each.name), each.status, text(each.detail, 500), value=each.value, unit=text(each.unit))
            for each in given[:MAX_ITEMS]
        ]

    answer = outcome.answer
    chosen = answer.chosen[:MAX_ITEMS]
    short_answer = Answer(
        text(answer.text, MAX_TEXT),
        answer.value,
        text(answer.unit),
        [Axis(text(each.name), text(each.label), text(each.unit), each.is_load) for each in answer.axes[:MAX_ITEMS]],
        {text(key): text(answer.labels[key]) for key in chosen if key in answer.labels},
        [text(key) for key in chosen],
    )
    return replace(
        outcome,
        reason=text(outcome.reason, MAX_TEXT),
        checks=checks(outcome.checks),
        targets=checks(outcome.targets),
        answer=short_answer,
    )
