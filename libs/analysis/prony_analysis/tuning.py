"""Tuning: which setting of a server is tried next, at which loads, and which is the best.

A setting's capacity lies between the highest load that passed and the lowest that failed. Only the first setting needs
a search from nothing. Each later one is first tried just below the best capacity so far, and dropped if it fails
there. Then it is tried where the best one failed, and only if it passes there too is its search finished.
"""

import math
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct

from prony_analysis import search
from prony_analysis.runs import newer_prony, read_json
from prony_analysis.search import PRECISION, Range, Search, Trial, bracket
from prony_common.checks import Check
from prony_common.files import SERIES_FILE
from prony_common.outcomes import Outcome

TUNING_FILE = "tuning.json"
TUNING_FORMAT = 1
SERVER_LOG = "server.log"
GROWTH = 2
TRIALS_WITH_SLOW_GROWTH = 4


class Candidate(Struct, kw_only=True):
    """One value of each varied name. `folder` is within the tuning's, and `command` has its secrets masked.

    `measured`: it holds `capacity`, and not `fails_at`, which is None if the server's limit was not reached.
    `dropped`: it does not hold `fails_at`, and no lower load was tried. `missed`: no load meets the targets.
    `failed`: the server did not start or did not last.
    """

    values: dict[str, str]
    folder: str
    command: str
    gpus: float | None = None
    status: Literal["untried", "measured", "dropped", "missed", "failed"] = "untried"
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
    def is_done(self) -> bool:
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


def tied_with(best: Candidate, tuning: Tuning) -> list[Candidate]:
    """Those whose interval reaches the best one's."""

    def highest_score(setting: Candidate) -> float:
        if setting.fails_at is None:
            return math.inf
        step = 1 if tuning.over == "concurrency" else 0
        return (setting.fails_at - step) / (setting.gpus or 1)

    others = [each for each in tuning.settings if each.status == "measured" and each.folder != best.folder]
    return [each for each in others if highest_score(each) >= best.score]


def next_setting(tuning: Tuning) -> Candidate | None:
    """The sooner the best is found, the more are dropped. So: the highest values, the middle, then near the best."""
    axes = {name: in_rising_order(values) or values for name, values in tuning.varied.items()}

    def place(setting: Candidate) -> list[float]:
        return [values.index(setting.values[name]) for name, values in axes.items()]

    untried = [each for each in tuning.settings if each.status == "untried"]
    best = best_of(tuning.settings)
    goal: list[float] = [len(values) - 1 for values in axes.values()]
    if best and sum(each.is_done for each in tuning.settings) > 1:
        goal = place(best)
    elif len(untried) < len(tuning.settings):
        goal = [highest / 2 for highest in goal]
    return min(untried, key=lambda each: math.dist(place(each), goal), default=None)


class Bar(NamedTuple):
    """The best interval so far, for as many GPUs as the next setting has."""

    capacity: float
    fails_at: float | None


def bar_for(setting: Candidate, tuning: Tuning) -> Bar | None:
    best = best_of(tuning.settings)
    if tuning.full_grid or not best or not best.capacity:
        return None
    scale = (setting.gpus or 1) / (best.gpus or 1)
    return Bar(best.capacity * scale, best.fails_at and best.fails_at * scale)


def is_dropped(trials: list[Trial]) -> bool:
    """Of a search that began at a bar."""
    return len(trials) == 1 and trials[0].load > 0 and trials[0].outcome == "failed"


def next_load(trials: list[Trial], space: Range, bar: Bar) -> float | None:
    """None when the setting is known to be worse than the best, or no better, or when its search is over."""
    is_whole = space.over == "concurrency"
    if not trials:
        # A step lower, because a setting as good as the best would often fail at the best one's very limit.
        load = bar.capacity / PRECISION
        return space.rounded(min(round(load), math.floor(bar.capacity)) if is_whole else load)
    if is_dropped(trials):
        return None
    low, high = bracket(trials)
    if low and bar.fails_at:
        beyond = space.rounded(math.floor(bar.fails_at) if is_whole else bar.fails_at)
        if len(trials) == 1 and beyond > low.load:
            return beyond
        if len(trials) == 2 and high and high.load == beyond and low.load < bar.capacity:
            return None
    usual = search.next_load(trials, space)
    if usual and low and not high and len(trials) < TRIALS_WITH_SLOW_GROWTH:
        return min(usual, space.rounded(GROWTH * low.load))  # neighbouring settings are seldom far apart
    return usual


def take_search(setting: Candidate, found: Search, had_bar: bool) -> None:
    low, high = bracket(found.trials)
    if low:
        setting.status = "measured"
    elif high and high.outcome == "client":
        setting.status = "failed"  # nothing is known of the server
    else:
        setting.status = "dropped" if had_bar and is_dropped(found.trials) else "missed"
    setting.capacity = found.answer
    setting.confirmed = found.confirmed
    if high and high.outcome == "failed":
        setting.fails_at = high.load or None
    if high:
        setting.reason = f"at {high.load:g}, {high.reason}" if high.load else f"even one at a time, {high.reason}"
    else:
        setting.reason = "--max was reached" if found.limit == "max" else "throughput has stopped rising"
    if deciding := low or high:
        setting.targets = deciding.targets
        setting.failed_share = deciding.failed_share
    setting.output_tokens_per_second = found.output_tokens_per_second
    setting.output_tokens_per_second_per_gpu = found.output_tokens_per_second_per_gpu
    setting.cost_per_million_output_tokens = found.cost_per_million_output_tokens
    setting.cost_per_million_tokens = found.cost_per_million_tokens
