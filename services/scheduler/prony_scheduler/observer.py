"""What a caller hears while its benchmark runs."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from prony_analysis.outcomes import outcome_of
from prony_analysis.runs import Summary
from prony_analysis.search import Search, Trial
from prony_analysis.sweeps import Sweep
from prony_common.events import RunProgress
from prony_common.findings import Finding
from prony_common.outcomes import Outcome
from prony_common.plan import Plan
from prony_common.stages import Stage


class RunResult(NamedTuple):
    summary: Summary
    folder: str
    findings: list[Finding]
    breakdown: Sequence[Stage] = ()

    @property
    def outcome(self) -> Outcome:
        return outcome_of(self.summary)


class Observer:
    """This one ignores everything. A caller overrides what it needs."""

    def note(self, text: str) -> None:
        """Something that the user should know."""

    def watching(self, plan: Plan) -> AbstractContextManager[Callable[[RunProgress], None]]:
        """Open while a run is in progress. It gives the function that takes the live metrics."""
        return nullcontext(lambda _: None)

    def point_finished(self, label: str, done: int, total: int, result: RunResult) -> None:
        """After each run of a sweep. `done` includes the runs that a resumed sweep already had."""

    def trial_finished(self, number: int, label: str, trial: Trial) -> None:
        """After each run of a search."""

    def ended_early(self, result: Sweep | Search) -> None:
        """What a sweep or a search had measured, before its error is raised."""

    def should_stop(self) -> bool:
        """Asked before each run, and during pauses."""
        return False
