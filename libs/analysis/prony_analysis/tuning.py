"""A tuning: the settings of a server, what is known of each one's capacity, and which is the best."""

import math
from pathlib import Path
from typing import Literal

from msgspec import Struct

from prony_analysis.runs import newer_prony, read_json
from prony_common.checks import Check
from prony_common.files import SERIES_FILE
from prony_common.outcomes import Outcome

TUNING_FILE = "tuning.json"
TUNING_FORMAT = 1
SERVER_LOG = "server.log"


class Candidate(Struct, kw_only=True):
    """One value of each varied name. `folder` is within the tuning's, and `command` has its secrets masked.

    `measured`: it holds `capacity`, and not `fails_at`, which is None if the server's limit was not reached.
    `rough`: the same from a few short trials, in a tuning that has not ended. `dropped`: it does not hold `fails_at`,
    and another does. `missed`: no load meets the targets. `failed`: the server did not start or did not last.
    """

    values: dict[str, str]
    folder: str
    command: str
    gpus: float | None = None
    status: Literal["untried", "rough", "measured", "dropped", "missed", "failed"] = "untried"
    capacity: float | None = None
    fails_at: float | None = None
    confirmed: bool = False
    reason: str = ""
    warning: str = ""
    log_tail: list[str] = []
    server_seconds: float = 0
    output_tokens_per_second: float | None = None
    output_tokens_per_second_per_gpu: float | None = None
    cost_per_million_output_tokens: float | None = None
    cost_per_million_tokens: float | None = None
    targets: list[Check] = []
    failed_share: float | None = None

    @property
    def label(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.values.items())

    @property
    def has_result(self) -> bool:
        return self.status not in ("untried", "failed")

    @property
    def score(self) -> float:
        return (self.capacity or 0) / (self.gpus or 1)


class Tuning(Struct, kw_only=True):
    """`best` is one of `settings`, and None unless the tuning ran to its end. `tied` and `order` name folders."""

    format_version: int = TUNING_FORMAT
    outcome: Outcome | None = None
    sentence: str = ""
    best: Candidate | None = None
    tied: list[str] = []
    warnings: list[str] = []
    over: str
    targets: list[str]
    varied: dict[str, list[str]]
    full_grid: bool = False
    server_seconds: float = 0
    id: str = ""
    folder: str = ""
    fingerprint: str = ""
    finished: bool = False
    order: list[str] = []
    settings: list[Candidate]


def read_tuning(folder: Path) -> Tuning | None:
    """None if the folder holds none, or if a sweep or a search has used it since."""
    path = folder / TUNING_FILE
    if not path.is_file() or path.is_symlink() or (folder / SERIES_FILE).exists():
        return None
    tuning = read_json(path, Tuning)
    if tuning.format_version > TUNING_FORMAT:
        raise newer_prony(path)
    return tuning


def in_rising_order(values: list[str]) -> list[str] | None:
    """None unless all are numbers."""
    try:
        return sorted(values, key=float)
    except ValueError:
        return None


def best_of(settings: list[Candidate]) -> Candidate | None:
    measured = [each for each in settings if each.status == "measured"]
    return max(measured, key=lambda each: (each.score, each.confirmed), default=None)


def may_match(setting: Candidate, best: Candidate, over: str) -> bool:
    """Whether its interval reaches the best one's."""
    step = 1 if over == "concurrency" else 0
    return ((setting.fails_at or math.inf) - step) / (setting.gpus or 1) >= best.score


def tied_with(best: Candidate, tuning: Tuning) -> list[Candidate]:
    others = [each for each in tuning.settings if each.status == "measured" and each.folder != best.folder]
    return [each for each in others if may_match(each, best, tuning.over)]
