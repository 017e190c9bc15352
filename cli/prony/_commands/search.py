"""`prony search`."""

import math
from argparse import Namespace
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from prony._arguments import note
from prony._benchmark import Benchmark, check_place
from prony._commands.profile import read_options
from prony._config import MAX_REQUESTS
from prony._config_file import Given
from prony._rig import Rig
from prony._series import Series, refuse_services
from prony._sweep_points import is_series
from prony_analysis import search
from prony_analysis.requests import read_requests
from prony_analysis.search import HISTORY_FILE, Range, Search, Trial
from prony_analysis.targets import ERRORS, Target, number
from prony_common.catalogue import PER_REQUEST
from prony_common.errors import Interrupted, PronyError, UsageError
from prony_common.files import file_names, pretty_json
from prony_common.plan import SECOND, Ceiling, Plan
from prony_scheduler import artifacts
from prony_workload.arrivals import Schedule

TRIAL_S = 10
LATENCIES_IN_TRIAL = 8
LONGEST_FOR_COUNT_S = 60
ALONE_S = 10
ALONE_REQUESTS = 12
FIRST_IN_FLIGHT = 8
MOST = {"rate": 1_000_000, "concurrency": 65_536}
ERROR_SHARE = 0.01
ABORT_ERROR_SHARE = 0.25
SEEDS_TRIED = 25
COUNTED_ARRIVALS = 20_000
SEARCH = "the search"


def _check(options: Namespace, given: Given, targets: list[Target]) -> None:
    refuse_services(options.use_services, "search")
    place = "rate" if options.over == "rate" else "concurrency"
    rival = next(
        (name for _, _, name in given.settings if name == ("--request-rate" if place == "rate" else "--concurrency")),
        None,
    )
    rival = rival or next(
        (name for key, _, name in given.settings if key.endswith(".rate") and place != "rate" and "cancel" not in key),
        None,
    )
    rising = next(
        (t for t in targets if t.operator[0] == ">" and not (t.metric.distributed or t.metric.unit == "ratio")), None
    )
    for wrong, cause, fix in (
        (not targets, "A search needs targets", "Add --slo 'ttft.p99<500ms,itl.p95<40ms'"),
        (is_series(given), "A search takes no lists or repeats", "Give one value for each, or use prony sweep"),
        (
            rival,
            f"{rival} is given, but the search is over the {options.over}",
            "Bound it with --min and --max, or change --over",
        ),
        (
            rising,
            f"{rising and rising.text} gets easier with more load",
            "Limit a latency, a user's speed or the error rate",
        ),
        (options.gpu_hour_cost and not options.gpus, "--gpu-hour-cost needs the number of GPUs", "Add --gpus N"),
        ((options.min or 0) > (options.max or math.inf), "--min is above --max", "Swap them"),
        (
            place != "rate" and (options.min or 1) % 1 + (options.max or 1) % 1,
            "A concurrency is a whole number",
            "Correct --min or --max",
        ),
    ):
        if wrong:
            raise UsageError(f"{cause}.", f"{fix}.")


class Searcher:
    def __init__(self, options: Namespace, given: Given, targets: list[Target]) -> None:
        _check(options, given, targets)
        self._options = options
        self._given = given
        self._over = options.over
        self._count = 0
        self._trials = list[Trial]()
        first = self._benchmark({self._over: 1})
        first.check_targets(targets)
        check_place(options, first.request)
        measured = [phase for phase in first.phases if phase.config.kind == "profiling"]
        if measured[1:] or first.export.level == "summary":
            raise UsageError(
                "A search needs one measured phase, and its records.", "Leave out the other phases and --export-level."
            )
        self._asked = measured[0].config
        self._own_length = bool(self._asked.duration or self._asked.requests or self._asked.sessions)
        allowed = first.config.max_error_rate if "max_error_rate" in first.request.names else ERROR_SHARE
        implied = (
            []
            if any(t.metric == ERRORS for t in targets)
            else [Target(f"error_rate<={100 * allowed:g}%", ERRORS, "<=", 100 * allowed)]
        )
        self._targets = [*targets, *implied]
        self.first = first
        self._alone_s = 0.0
        waits = any(target.metric.tag in search.WAITING_TAGS for target in targets)
        self._space: Range = Range(self._over, 1, 1, options.max or MOST[self._over], waits)

    def _benchmark(self, load: dict[str, Any], warmup: bool = False) -> Benchmark:
        overrides = [(f"profiling.{key}", value, SEARCH) for key, value in (load | {"fixed_schedule": False}).items()]
        if "rate" in load and any(
            value == "concurrency" and place.endswith(".type") for place, value, _ in self._given.settings
        ):
            overrides += [("profiling.type", "poisson", SEARCH), ("profiling.concurrency", None, SEARCH)]
        return Benchmark(self._options, self._given.request([*overrides, *[("warmup.requests", 1, SEARCH)] * warmup]))

    def _length(self, load: float) -> dict[str, float]:
        """Long enough for a steady state and for the percentiles. While nothing has failed, half of that will do."""
        low, high = search.bracket(self._trials)
        latency = low.latency_seconds if low else self._alone_s
        if self._own_length:
            return {}
        rate = load if self._over == "rate" else load / max(latency, 1e-4)
        needed = max([50, *(1 / share for target in self._targets if (share := target.metric.share_above))])
        seconds = max(TRIAL_S, LATENCIES_IN_TRIAL * latency)
        if high or (low and load == low.load):
            seconds = max(seconds, min(LONGEST_FOR_COUNT_S, needed / rate))
        else:
            seconds /= 2
        grace = {} if self._asked.grace_period is not None else {"grace_period": max(30, 4 * latency)}
        return {"duration": round(min(max(seconds, 5 / rate), MAX_REQUESTS / 2 / load), 1), **grace}

    def _typical_seed(self, benchmark: Benchmark, plan: Plan) -> int:
        """Random arrivals would otherwise make a short trial's real rate differ from its name by a tenth."""
        phase = plan.phases[-1]
        seed = plan.workload.seed + SEEDS_TRIED * self._count
        count = phase.conversations or 0
        if not phase.rate or not phase.smoothness or not 0 < count < COUNTED_ARRIVALS:
            return seed
        seconds = benchmark.phases[-1].config.duration or count / phase.rate
        rate = phase.rate

        def miss(candidate: int) -> float:
            schedule = Schedule(rate, phase.smoothness, candidate, len(plan.phases) - 1)
            return sum(
                abs(schedule.count_until(round(part * seconds * SECOND)) - part * seconds * rate)
                for part in (0.25, 1, 1)
            )

        return min(range(seed, seed + SEEDS_TRIED), key=miss)

    def _try(self, rig: Rig, benchmark: Benchmark, load: float) -> Trial:
        benchmark.draft = replace(
            benchmark.draft, seed=self._typical_seed(benchmark, rig.prepare(benchmark, reset=False)) % 2**63
        )
        ceilings = [
            Ceiling(target.metric.tag, target.limit, target.metric.share_above)
            for target in self._targets
            if target.operator[0] == "<" and target.metric.tag in PER_REQUEST
        ]
        allowed = max(target.limit for target in self._targets if target.metric == ERRORS) / 100
        plan = replace(rig.prepare(benchmark), ceilings=ceilings, abort_error_rate=max(ABORT_ERROR_SHARE, 2 * allowed))
        result = self._series.run(benchmark, plan, f"search_iter_{self._count:04d}")
        self._count += 1
        if result.interrupted:
            raise KeyboardInterrupt
        if result.summary["ledger"]["lost"]:
            raise PronyError(
                f"A trial is incomplete. {' '.join(result.summary['verdict_reasons'])}", "Run the search again."
            )
        requests = read_requests(Path(result.folder, file_names(plan.export.prefix).records), [])
        trial = search.judge(load, result.summary, requests, self._targets, result.folder)
        if not result.summary["ledger"]["succeeded"] and (errors := result.summary["error_summary"]):
            trial.reason = f"every request failed: {errors[0]['error_details']['message'][:200].rstrip('.')}"
        name = f"{number(load)} req/s" if load and self._over == "rate" else f"concurrency {number(load or 1)}"
        note(f"[{self._count}] {name}: {trial.outcome}, {trial.reason}")
        if trial.outcome != "passed":
            rig.await_server(benchmark)
        return trial

    def _explore(self, rig: Rig) -> None:
        paced = dict.fromkeys(
            ["type", "smoothness", "rate", "sessions", "rate_ramp.duration", "concurrency_ramp.duration"]
        )
        own_warmup = any(phase.config.kind == "warmup" for phase in self.first.phases)
        load = paced | {"concurrency": 1, "requests": ALONE_REQUESTS, "duration": ALONE_S, "grace_period": math.inf}
        alone = self._try(rig, self._benchmark(load, warmup=not own_warmup), 0)
        if not alone.latency_seconds or (
            alone.outcome == "failed" and not alone.reason.startswith(f"the {ERRORS.title}")
        ):
            alone = self._try(rig, self._benchmark(load), 0)  # a dozen requests are easily unlucky
            if alone.outcome == "failed" or not alone.latency_seconds:
                self._trials = [replace(alone, outcome="failed")]
                return
        self._alone_s = alone.latency_seconds
        unit = 1 / self._alone_s if self._over == "rate" else 1
        least = self._options.min or min(self._space.most, max(0.001, unit / 16) if self._over == "rate" else 1)
        self._space = self._space._replace(
            start=min(FIRST_IN_FLIGHT * unit, 1000), least=float(f"{least:.3g}") if not self._options.min else least
        )
        while (load_next := search.next_load(self._trials, self._space)) is not None:
            amount = int(load_next) if self._over == "concurrency" else load_next
            self._trials.append(self._try(rig, self._benchmark({self._over: amount, **self._length(amount)}), amount))

    def run(self, rig: Rig | None = None) -> Search:
        options = self._options
        with rig or Rig(options) as rig:
            endpoint = rig.prepare(self.first, reset=False).endpoint
            root = Path(self.first.config.artifacts.dir or artifacts.default_folder(endpoint, ["search", self._over]))
            entries = [HISTORY_FILE, *(f"search_iter_{number:04d}" for number in range(search.MOST_TRIALS + 2))]
            self._series = Series(rig, root, "", entries, resume=False)
            try:
                self._explore(rig)
            except KeyboardInterrupt:
                low = search.bracket(self._trials)[0]
                so_far = f" The highest {self._over} that passed was {number(low.load)}." if low else ""
                raise Interrupted(f"The search was interrupted.{so_far}") from None
        found = search.conclude(self._trials, self._space, self._targets, str(root))
        if options.gpus:
            search.add_costs(found, options.gpus, options.gpu_hour_cost)
        self._series.write("", {HISTORY_FILE: pretty_json(found)})
        return found


def show(found: Search) -> None:
    from prony._output import terminal

    rows = [[found.over, "served req/s", "tokens/s", "", ""]]
    for trial in sorted(found.trials, key=lambda trial: trial.load):
        metrics = map(number, (trial.requests_per_second, trial.output_tokens_per_second))
        rows.append([number(trial.load) if trial.load else "alone", *metrics, trial.outcome, trial.reason])
    facts = [("Targets", ", ".join(found.targets))]
    if per_gpu := found.output_tokens_per_second_per_gpu:
        facts.append(("Per GPU", f"{number(per_gpu)} output tokens/s"))
    if (cost := found.cost_per_million_output_tokens) and found.cost_per_million_tokens:
        facts.append(
            (
                "Cost",
                f"{cost:.3g} a million output tokens, or {found.cost_per_million_tokens:.3g} a million with the input",
            )
        )
    print()
    terminal.print_table(rows, text_columns=[3, 4])
    terminal.print_facts([*facts, ("Files", f"{found.folder}/")])
    terminal.print_answer(found.sentence)


def main(arguments: list[str]) -> int:
    options, given, targets = read_options(arguments, "search")
    found = Searcher(options, given, targets).run()

    from prony._output.terminal import GATE_FAILED, print_json

    (print_json if options.output == "json" else show)(found)
    return GATE_FAILED if found.answer is None else 0
