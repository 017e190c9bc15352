"""The search for one setting of a tuning. It begins at what is known, and may end early."""

from prony_analysis import tuning_steps
from prony_analysis.outcomes import search_outcome, trial_label
from prony_analysis.search import Search
from prony_analysis.tuning_steps import Approach
from prony_plan.search import CheckedSearch
from prony_scheduler.runner import Runner
from prony_scheduler.search import Searcher

WARM_UP_REQUESTS = 4
WARM_UP_S = 1


class SettingSearcher(Searcher):
    def __init__(self, checked: CheckedSearch, runner: Runner, approach: Approach) -> None:
        super().__init__(checked, runner)
        self._approach = approach
        self._is_plain = approach == Approach()

    def next_load(self) -> float | None:
        if self._is_plain:
            return super().next_load()
        return tuning_steps.next_load(self.trials, self.range, self._approach)

    def length(self, load: float) -> dict[str, float]:
        if self._is_plain:
            return super().length(load)
        return self.trial_length(load, is_full=not tuning_steps.is_short(self.trials, self._approach, load))

    def explore(self, is_warm: bool = False) -> None:
        """Where a load is known, its trial will show if the server is too slow."""
        has_load = bool(self._approach.bar or self._approach.known)
        super().explore(is_warm or (has_load and self.warm_up(WARM_UP_REQUESTS, WARM_UP_S)))

    def conclude(self, stopped: bool) -> Search:
        found = super().conclude(stopped)
        if not stopped and tuning_steps.is_dropped(self.trials, self._approach):
            [trial] = self.trials
            found.sentence = (
                f"Below {trial_label(trial, found.over)}, where {trial.reason}. "
                "Another setting does better, so no lower load was tried."
            )
            found.outcome = search_outcome(found)
        return found
