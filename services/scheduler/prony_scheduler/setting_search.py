"""The search for one setting of a tuning. It begins at what is known, and may end early."""

from prony_analysis import tuning_steps
from prony_analysis.outcomes import search_outcome, trial_label
from prony_analysis.search import Search, Trial
from prony_analysis.tuning_steps import Approach
from prony_plan.search import CheckedSearch
from prony_scheduler.runner import Runner
from prony_scheduler.search import ONE_AT_A_TIME, Searcher

WARM_UP = ONE_AT_A_TIME | {"requests": 4}


class SettingSearcher(Searcher):
    def __init__(self, checked: CheckedSearch, runner: Runner, approach: Approach) -> None:
        super().__init__(checked, runner)
        self._approach = approach

    def _warm_up(self) -> bool:
        """Whether any request succeeded. The first real trial will show if the server is too slow."""
        trial = self._try(self._checked.trial(WARM_UP, is_probe=True), 0)
        self._idle_latency_s = trial.latency_seconds
        return trial.latency_seconds > 0

    def _own_length(self, load: float) -> dict[str, float]:
        """A search takes the full length once a trial has failed, so it is shown such trials or none."""
        trials = self._trials
        self._trials = [trial for trial in trials if trial.outcome == "passed"]
        if not tuning_steps.is_short(trials, self._approach, load):
            self._trials.append(Trial(load=load * tuning_steps.GROWTH, outcome="failed", reason=""))
        try:
            return self._length(load)
        finally:
            self._trials = trials

    def _explore(self) -> None:
        approach = self._approach
        if approach == Approach():
            super()._explore()
            return
        is_warm = (approach.bar or approach.known) and self._warm_up()
        if not is_warm and (failed := self._try_idle_server()):
            self._trials.append(failed)
            return
        self._range = self._first_range()
        while (load := tuning_steps.next_load(self._trials, self._range, approach)) is not None:
            amount = int(load) if self._over == "concurrency" else load
            self._trials.append(
                self._try(self._checked.trial({self._over: amount, **self._own_length(amount)}), amount)
            )

    def _conclude(self, stopped: bool) -> Search:
        found = super()._conclude(stopped)
        if not stopped and tuning_steps.is_dropped(self._trials, self._approach):
            [trial] = self._trials
            found.sentence = (
                f"Below {trial_label(trial, self._over)}, where {trial.reason}. "
                "Another setting does better, so no lower load was tried."
            )
            found.outcome = search_outcome(found)
        return found
