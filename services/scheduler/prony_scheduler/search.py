"""Runs a search: trials at different loads, until the highest that meets the targets is known."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from prony_analysis import search
from prony_analysis.outcomes import outcome_of, search_outcome, trial_label
from prony_analysis.requests import read_requests
from prony_analysis.runs import Summary
from prony_analysis.search import HISTORY_FILE, Expected, Range, Search, Trial
from prony_analysis.servers import described_servers
from prony_analysis.sweeps import SeriesState
from prony_analysis.targets import ERRORS, Metric, Target
from prony_common.catalogue import PER_REQUEST
from prony_common.errors import Interrupted, PronyError, UsageError
from prony_common.files import file_names
from prony_common.outcomes import ended_as, outcome_of_error
from prony_common.plan import SECOND, Ceiling, Plan
from prony_plan.planner import Planned
from prony_plan.run import CheckedRun
from prony_plan.search import CheckedSearch
from prony_plan.settings.base import MAX_REQUESTS
from prony_scheduler.runner import Runner
from prony_scheduler.series import SeriesFolder
from prony_workload.arrivals import Schedule

TRIAL_S = 10
LATENCIES_IN_TRIAL = 8
LONGEST_FOR_COUNT_S = 60
SESSIONS_IN_SLOT = 3
MOST_SESSIONS_IN_SLOT = 10
LONGEST_FOR_SESSIONS_S = 900
FIRST_IN_FLIGHT = 8
HIGHEST_LOAD = {"rate": 1_000_000, "concurrency": 65_536}
ABORT_ERROR_SHARE = 0.25
SEEDS_TRIED = 25
SEEDS_SIMULATED = 11
COUNTED_ARRIVALS = 20_000
ONE_AT_A_TIME: dict[str, Any] = {
    **dict.fromkeys(["type", "smoothness", "rate", "sessions"]),
    **dict.fromkeys(["rate_ramp.duration", "concurrency_ramp.duration", "prefill_ramp.duration"]),
    "concurrency": 1,
    "requests": 12,
    "duration": 10,
    "grace_period": math.inf,
}


def _replicas_seen(summary: Summary, plan: Plan) -> int | None:
    """None if nothing says how many there are."""
    workers = [int(each["workers"]) for each in described_servers(summary) if "workers" in each]
    urls = len(plan.endpoint.urls)
    return max([urls, *workers]) if workers or urls > 1 else None


def session_length(slots: int, least_s: float, session_s: float | None, targets: list[Target]) -> dict[str, float]:
    """Contexts grow through a session, so a trial needs whole ones. `session_s` is how long they took at a lower load.

    A duration would leave the longest sessions unfinished. So a trial with `targets` on sessions has a count.
    """
    if targets:
        tails = [1 / share for target in targets if (share := target.metric.share_above)]
        for_tails = min(max(tails, default=0), MOST_SESSIONS_IN_SLOT * slots)
        for_time = slots * least_s / session_s if session_s else 0
        return {"sessions": math.ceil(max(SESSIONS_IN_SLOT * slots, for_tails, for_time))}
    if not session_s:
        return {"sessions": SESSIONS_IN_SLOT * slots, "duration": LONGEST_FOR_SESSIONS_S}
    return {"duration": round(max(least_s, min(SESSIONS_IN_SLOT * session_s, LONGEST_FOR_SESSIONS_S)), 1)}


class Searcher:
    """A subclass may replace `explore`, `next_load`, `length` and `conclude`. It reads `trials` and `range`."""

    def __init__(self, checked: CheckedSearch, runner: Runner) -> None:
        self._checked = checked
        self._runner = runner
        self._over = checked.search.over
        self._run_count = 0
        self.trials: list[Trial] = []
        self._idle_latency_s = 0.0
        self._session_seconds: dict[float, float] = {}  # the mean, by load
        self._limits_reuse = any(target.metric.tag == "achieved_reuse" for target in checked.targets)
        limits_waiting = any(target.metric.tag in search.WAITING_TAGS for target in checked.targets)
        self.range = Range(self._over, 1, 1, checked.search.max or HIGHEST_LOAD[self._over], limits_waiting)
        self._idle_trial: Trial | None = None
        self._replicas = checked.search.replicas
        self._prediction: Expected | None = None
        if checked.search.like:
            from prony_prediction.search_start import model_of

            self._model = model_of(checked)
        most_runs = self.range._replace(predicted=1 if checked.search.like else None).most_trials + 2
        state = SeriesState(entries=[HISTORY_FILE, *map(search.trial_folder, range(most_runs))])
        self._series = SeriesFolder(runner, checked.first, ["search", self._over], state, resume=False)

    def length(self, load: float) -> dict[str, float]:
        """While nothing has failed, half of the full length will do."""
        low, high = search.bracket(self.trials)
        is_near_prediction = self.range.predicted and len(self.trials) <= len(search.STEPS_FROM_PREDICTION)
        return self.trial_length(load, is_full=bool(high or is_near_prediction or (low and load == low.load)))

    def trial_length(self, load: float, is_full: bool) -> dict[str, float]:
        """In full, it is long enough for a steady state and for the percentiles."""
        asked = self._checked.phase
        if asked.duration or asked.requests or asked.sessions:
            return {}
        low = search.bracket(self.trials)[0]
        latency = low.latency_seconds if low else self._idle_latency_s
        rate = load if self._over == "rate" else load / max(latency, 1e-4)
        tails = [share for target in self._checked.targets if (share := target.metric.share_above)]
        needed = max([50, *(1 / share for share in tails)])
        seconds = max(TRIAL_S, LATENCIES_IN_TRIAL * latency)
        if is_full:
            seconds = max(seconds, min(LONGEST_FOR_COUNT_S, needed / rate))
        else:
            seconds /= 2
        length = {"duration": round(min(max(seconds, 5 / rate), MAX_REQUESTS / 2 / load), 1)}
        if self.range.counts_sessions:
            session_s = self._session_seconds.get(low.load) if low else None
            length = session_length(int(load), length["duration"], session_s, self._checked.session_targets)
        if asked.grace_period is None and "duration" in length:
            length["grace_period"] = max(30, 4 * latency)
        return length

    def _typical_seed(self, run: CheckedRun, planned: Planned) -> int:
        """Random arrivals would otherwise make a short trial's real rate differ from the asked one by a tenth."""
        plan = planned.plan
        phase = plan.phases[-1]
        seed = plan.workload.seed + SEEDS_TRIED * self._run_count
        count = phase.conversations or 0
        rate = phase.rate
        if not rate or not phase.smoothness or not 0 < count < COUNTED_ARRIVALS:
            return seed
        seconds = run.phases[-1].config.duration or count / rate

        def error(candidate: int) -> float:
            schedule = Schedule(rate, phase.smoothness, candidate, len(plan.phases) - 1)
            times = (seconds / 4, seconds, seconds)  # the end counts twice as much as the first quarter
            return sum(abs(schedule.count_until(round(time * SECOND)) - time * rate) for time in times)

        seeds = sorted(range(seed, seed + SEEDS_TRIED), key=error)
        if not (self.range.predicted and self._idle_trial):
            return seeds[0]
        from prony_prediction.search_start import usual_seed

        typical = [each % 2**63 for each in seeds[:SEEDS_SIMULATED]]
        return usual_seed(self._model, self._checked, planned, self._idle_trial, self._replicas, typical)

    def _stopping_early(self, plan: Plan, targets: list[Target]) -> Plan:
        """A trial is stopped as soon as it can no longer pass."""
        ceilings = [
            Ceiling(target.metric.tag, target.limit, target.metric.share_above)
            for target in targets
            if target.operator.startswith("<") and target.metric.tag in PER_REQUEST
        ]
        return replace(
            plan, ceilings=ceilings, abort_error_rate=max(ABORT_ERROR_SHARE, 2 * self._checked.max_error_rate)
        )

    def _note_sessions(self, plan: Plan) -> None:
        """Only the plan shows whether an input file has sessions."""
        has_sessions = plan.workload.multi_turn
        if not has_sessions and (self._checked.session_targets or self._limits_reuse):
            cause = "A target on sessions or on their reuse needs sessions of several requests."
            raise UsageError(cause, "Add --workload agent, --conversation-turn-mean 5, or an agent trace.")
        self.range = self.range._replace(counts_sessions=has_sessions and self._over == "concurrency")

    def _try(self, run: CheckedRun, load: float) -> Trial:
        planned = self._runner.plan(run)
        plan = planned.plan
        self._note_sessions(plan)
        if not load and plan.workload.multi_turn and (self.range.counts_sessions or self._limits_reuse):
            # The first requests of a session find an empty cache, so they say little of the others.
            run.targets = [target for target in run.targets if target.metric == ERRORS]
        run.draft = replace(run.draft, seed=self._typical_seed(run, planned) % 2**63)
        planned = self._runner.plan(run)
        planned = planned._replace(plan=self._stopping_early(planned.plan, run.targets))
        result = self._series.run(run, planned, search.trial_folder(self._run_count))
        summary = result.summary
        self._run_count += 1
        if self._runner.interrupted or result.outcome.status == "interrupted":
            raise Interrupted("The search was interrupted.")
        if summary["ledger"]["lost"]:
            raise PronyError(f"A trial is incomplete. {' '.join(summary['verdict_reasons'])}", "Run the search again.")
        requests = read_requests(Path(result.folder, file_names(run.export.prefix).records), [])
        trial = search.judge(load, summary, requests, run.targets, result.folder)
        self._replicas = self._replicas or _replicas_seen(summary, plan)
        if session_ms := Metric("session_duration").of(summary):
            self._session_seconds[load] = session_ms / 1000
        if not summary["ledger"]["succeeded"] and summary["error_summary"]:
            message = summary["error_summary"][0]["error_details"]["message"]
            trial.reason = f"every request failed: {message[:200].rstrip('.')}"
        self._runner.observer.trial_finished(self._run_count, trial_label(trial, self._over), trial)
        if trial.outcome != "passed":
            self._runner.await_server(run)
        return trial

    def warm_up(self, requests: int, seconds: float) -> bool:
        """Whether any request succeeded. Unlike the trial of an idle server, it judges no target."""
        load = ONE_AT_A_TIME | {"requests": requests, "duration": seconds}
        trial = self._try(self._checked.trial(load, is_probe=True), 0)
        self._idle_latency_s = trial.latency_seconds
        return trial.latency_seconds > 0

    def _try_idle_server(self) -> Trial | None:
        """The trial, if even one request at a time misses the targets."""
        has_warmup = any(phase.config.kind == "warmup" for phase in self._checked.first.phases)
        trial = self._try(self._checked.trial(ONE_AT_A_TIME, warm_up=not has_warmup, is_probe=True), 0)
        is_too_slow = trial.outcome == "failed" and not trial.reason.startswith(f"the {ERRORS.title}")
        if is_too_slow or not trial.latency_seconds:
            trial = self._try(self._checked.trial(ONE_AT_A_TIME, is_probe=True), 0)  # a dozen are easily unlucky
            if trial.outcome == "failed" or not trial.latency_seconds:
                return replace(trial, outcome="failed")
        self._idle_latency_s = trial.latency_seconds
        self._idle_trial = trial
        return None

    def _predicted_load(self) -> float | None:
        checked = self._checked
        if not checked.search.like or not self._idle_trial:
            return None
        from prony_prediction.search_start import expected_answer

        planned = self._runner.plan(checked.first)
        trial_s = max(TRIAL_S, LATENCIES_IN_TRIAL * self._idle_latency_s)
        found = expected_answer(self._model, checked, planned, self._idle_trial, self._replicas, trial_s)
        self._prediction = found
        if found.load:
            load = trial_label(replace(self._idle_trial, load=found.load), self._over)
            self._runner.observer.note(f"The model predicts {load}, so the search begins there.")
        else:
            self._runner.observer.note(f"The search does without the model: {found.why_not}.")
        return found.load

    def _first_range(self) -> Range:
        one_in_flight = 1 / self._idle_latency_s if self._over == "rate" else 1
        least = self._checked.search.min
        if not least:
            least = max(0.001, one_in_flight / 16) if self._over == "rate" else 1
            least = float(f"{min(least, self.range.most):.3g}")
        start = min(FIRST_IN_FLIGHT * one_in_flight, 1000)
        return self.range._replace(start=start, least=least, predicted=self._predicted_load())

    def next_load(self) -> float | None:
        return search.next_load(self.trials, self.range)

    def _save_progress(self) -> None:
        """For the dashboard, and for a search that is killed."""
        self._series.state.search = replace(self.conclude(stopped=True), outcome=None)
        self._series.save()

    def explore(self, is_warm: bool = False) -> None:
        self._save_progress()
        if not is_warm and (failed := self._try_idle_server()):
            self.trials.append(failed)
            return
        self.range = self._first_range()
        while (load := self.next_load()) is not None:
            amount = int(load) if self._over == "concurrency" else load
            self.trials.append(self._try(self._checked.trial({self._over: amount, **self.length(amount)}), amount))
            self._save_progress()

    def conclude(self, stopped: bool) -> Search:
        found = search.conclude(self.trials, self.range, self._checked.targets, str(self._series.root), stopped)
        found.prediction = self._prediction
        found.outcome = search_outcome(found)
        return found

    def _end_early(self, error: PronyError) -> PronyError:
        found = self.conclude(stopped=True)
        if isinstance(error, Interrupted) and (low := search.bracket(self.trials)[0]):
            error.fix = f"The highest load that passed was {trial_label(low, self._over)}."
        found.outcome = ended_as(found.outcome, outcome_of_error(error))
        with suppress(PronyError):  # the first error is the one to report
            self._series.finish(HISTORY_FILE, found, found.outcome)
        self._runner.observer.ended_early(found)
        return error

    def run(self) -> Search:
        try:
            self.explore()
        except KeyboardInterrupt:
            raise self._end_early(Interrupted("The search was interrupted.")) from None
        except PronyError as error:
            raise self._end_early(error) from None
        found = self.conclude(stopped=False)
        if self._checked.search.gpus:
            search.add_costs(found, self._checked.search.gpus, self._checked.search.gpu_hour_cost)
        self._series.finish(HISTORY_FILE, found, outcome_of(found))
        return found
