"""The search for one setting of a tuning. With a bar to beat, it begins there and may end early."""

from prony_analysis import tuning
from prony_analysis.outcomes import search_outcome, trial_label
from prony_analysis.search import Search
from prony_analysis.tuning import Bar
from prony_plan.search import CheckedSearch
from prony_scheduler.runner import Runner
from prony_scheduler.search import ONE_AT_A_TIME, Searcher

WARM_UP = ONE_AT_A_TIME | {"requests": 4}


class SettingSearcher(Searcher):
    def __init__(self, checked: CheckedSearch, runner: Runner, bar: Bar | None) -> None:
        super().__init__(checked, runner)
        self._bar = bar

    def _warm_up(self) -> bool:
        """Whether any request succeeded. The trial at the bar will show if the server is too slow."""
        trial = self._try(self._checked.trial(WARM_UP, is_probe=True), 0)
        self._idle_latency_s = trial.latency_seconds
        return trial.latency_seconds > 0

    def _explore(self) -> None:
        if not self._bar or not self._warm_up():
            self._bar = None
            super()._explore()
            return
        self._range = self._first_range()
        while (load := tuning.next_load(self._trials, self._range, self._bar)) is not None:
            amount = int(load) if self._over == "concurrency" else load
            # The second is where the best setting only just failed. It needs the full length, which a repeat has.
            is_close = len(self._trials) == 1 and self._bar.fails_at
            length = self._length(self._trials[0].load if is_close else amount)
            self._trials.append(self._try(self._checked.trial({self._over: amount, **length}), amount))

    def _conclude(self, stopped: bool) -> Search:
        found = super()._conclude(stopped)
        if self._bar and not stopped and tuning.is_dropped(self._trials):
            [trial] = self._trials
            found.sentence = (
                f"Below {trial_label(trial, self._over)}, where {trial.reason}. "
                "Another setting does better, so no lower load was tried."
            )
            found.outcome = search_outcome(found)
        return found
