"""`prony sweep`, and `prony profile` with lists or repeats."""

import hashlib
import secrets
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.json import encode
from msgspec.structs import replace

from prony._arguments import note
from prony._benchmark import Benchmark, check_place
from prony._commands.profile import read_options
from prony._config_file import Given
from prony._output import sweep as _sweep_screen
from prony._rig import Rig
from prony._series import Series, refuse_services
from prony._sweep_points import SweepPoint, is_series, load_title, series_config, sweep_points
from prony_analysis import sweeps
from prony_analysis.runs import Summary, load_run
from prony_analysis.targets import ERRORS, Target, parse_metric
from prony_common.errors import Interrupted, PronyError, UsageError
from prony_common.files import file_names
from prony_plan.validation import one_of
from prony_scheduler import artifacts

THRESHOLDS = {"ci_width": 0.1, "cv": 0.05, "distribution": 0.05}
RESUME = "Run the same command to go on from there."


def _succeeded(summary: Summary) -> bool:
    return bool(summary["is_complete"] and summary["ledger"]["succeeded"])


class Sweeper:
    """Making one checks every point."""

    def __init__(self, options: Namespace, given: Given, targets: list[Target]) -> None:
        refuse_services(options.use_services, "sweep")
        self._options = options
        self._given = given
        self._targets = targets
        config = series_config(given)
        self._sweep = config.sweep
        self._repeats = config.multi_run
        convergence = config.multi_run.convergence
        self._by_point = (
            one_of(self._sweep.iteration_order, ["repeated", "independent"], "The sweep's order") != "repeated"
        )
        one_of(convergence.mode, THRESHOLDS, "The convergence mode")
        self._settling = convergence.metric and parse_metric(
            f"{convergence.metric}.{convergence.stat}", "--convergence-metric"
        )
        if self._settling and self._repeats.num_runs < 2:
            raise UsageError("--convergence-metric needs repeats.", "Add --repeats N for the most that may be run.")
        self._points, self._axes = sweep_points(given, config)
        self.benchmarks = [Benchmark(options, given.request(point.overrides)) for point in self._points]
        for benchmark in self.benchmarks:
            benchmark.check_targets(targets)
        check_place(options, first := self.benchmarks[0].request)
        seeds = (first.config.dataset.random_seed, first.config.random_seed, secrets.randbits(48))
        self._seed = next(seed for seed in seeds if seed is not None)
        self.runs: list[dict[str, Summary]] = [{} for _ in self._points]

    def _place(self, point: SweepPoint, trial: int) -> str:
        if self._repeats.num_runs == 1:
            return point.label
        repeat = f"profile_runs/{'trial' if point.label else 'run'}_{trial + 1:04d}"
        return "/".join(filter(None, (point.label, repeat) if self._by_point else (repeat, point.label)))

    def _order(self) -> Iterator[tuple[int, int]]:
        pairs = [(number, trial) for number in range(len(self._points)) for trial in range(self._repeats.num_runs)]
        return (
            pair
            for pair in sorted(pairs, key=lambda pair: pair if self._by_point else pair[::-1])
            if not self._settled(pair[0])
        )

    def _settled(self, number: int) -> bool:
        convergence = self._repeats.convergence
        metric = self._settling
        runs = {place: summary for place, summary in self.runs[number].items() if _succeeded(summary)}
        values = [value for summary in runs.values() if metric and (value := metric.of(summary))]
        if not metric or len(values) < convergence.min_runs:
            return False
        from prony_analysis.aggregates import alike, spread

        threshold = convergence.threshold or THRESHOLDS[convergence.mode]
        found = spread(values, self._repeats.confidence_level)
        if convergence.mode == "distribution":
            name = file_names(self.benchmarks[number].export.prefix).records
            return alike([self._series.root / place / name for place in runs], metric.tag, threshold)
        return bool(
            (found["cv"] if convergence.mode == "cv" else (found["ci_high"] - found["ci_low"]) / found["mean"])
            < threshold
        )

    def _benchmark(self, number: int, trial: int) -> Benchmark:
        benchmark = Benchmark(self._options, self._given.request(self._points[number].overrides))
        repeats = self._repeats
        same = repeats.set_consistent_seed if repeats.vary_seed_per_trial is None else not repeats.vary_seed_per_trial
        swept = any(place.endswith("random_seed") for place, _, _ in self._points[number].overrides)
        seed = benchmark.draft.seed if swept else self._seed + (0 if self._sweep.same_seed else number)
        benchmark.draft = replace(benchmark.draft, seed=(seed + (0 if same else trial * len(self._points))) % 2**63)
        if self.runs[number] and repeats.disable_warmup_after_first and trial and not self._just_resumed:
            benchmark.phases = [phase for phase in benchmark.phases if phase.config.kind != "warmup"]
        if (
            benchmark.request.first_given("dataset.path", "dataset.records", "dataset.dataset")
            and not benchmark.config.endpoint.reset_kv_cache.enabled
        ):
            benchmark.remember(
                "Every run sends the same file, so a prompt cache may favour later ones; see --reset-kv-cache."
            )
        return benchmark

    def _fingerprint(self) -> str:
        asked = [
            (
                each.endpoint,
                each.config.dataset,
                each.config.random_seed,
                each.config.tokenizer,
                each.config.slos,
                each.export,
                [phase.config for phase in each.phases],
            )
            for each in self.benchmarks
        ]
        return hashlib.sha256(
            encode([asked, [point.label for point in self._points], self._repeats, self._by_point])
        ).hexdigest()

    def _open(self, rig: Rig) -> None:
        first = self.benchmarks[0]
        endpoint = rig.prepare(first, reset=False).endpoint
        words = ["sweep", *(axis.title.rpartition(".")[2] for axis in self._axes[:3])] if self._axes else ["repeats"]
        root = Path(first.config.artifacts.dir or artifacts.default_folder(endpoint, words))
        entries = ["aggregate", "sweep_aggregate", *(self._place(point, 0).partition("/")[0] for point in self._points)]
        self._series = Series(rig, root, self._fingerprint(), list(dict.fromkeys(entries)), not self._options.no_resume)
        for number, point in enumerate(self._points):
            for place in (self._place(point, trial) for trial in range(self._repeats.num_runs)):
                with suppress(PronyError):  # what is gone or damaged is run again
                    if place in self._series.state.done:
                        name = file_names(self.benchmarks[number].export.prefix).summary
                        self.runs[number][place] = load_run(root / place / name).summary
        if done := sum(map(len, self.runs)):
            note(f"Going on with the sweep in {root}, which has {done} runs. --no-resume starts it anew.")
        self._just_resumed = done > 0

    def _run_all(self, rig: Rig) -> None:
        last = None
        total = self.planned_runs
        for number, trial in self._order():
            if (place := self._place(point := self._points[number], trial)) in self.runs[number]:
                continue
            if last:
                pauses = (
                    self._sweep.cooldown_seconds * (last[0] != number),
                    self._repeats.cooldown_seconds * (last[1] != trial),
                )
                rig.pause(max(pauses))
            benchmark = self._benchmark(number, trial)
            last = (number, trial)
            result = self._series.run(benchmark, rig.prepare(benchmark), place)
            if result.summary["was_cancelled"]:
                raise Interrupted(f"The sweep was interrupted at {place}.")
            if not result.summary["ledger"]["succeeded"]:
                rig.await_server(benchmark)
            self.runs[number][place] = result.summary
            self._just_resumed = False
            few_errors = (ERRORS.of(result.summary) or 0) <= 100 * benchmark.config.max_error_rate
            self._series.state.done += [place] if _succeeded(result.summary) and few_errors else []
            self._series.save()
            if not self._options.no_sweep_table:
                note(f"[{sum(map(len, self.runs))}/{total}] {point.label or place}: {_sweep_screen.one_line(result)}")
            if result.interrupted:
                raise Interrupted(f"The sweep was interrupted after {place}.")

    def run(self, rig: Rig | None = None) -> sweeps.Sweep:
        with rig or Rig(self._options) as rig:
            self._open(rig)
            try:
                self._run_all(rig)
            except KeyboardInterrupt:
                raise Interrupted("The sweep was interrupted.", RESUME) from None
            except PronyError as error:
                error.fix = f"{error.fix} {RESUME}".lstrip()
                raise
        root = self._series.root
        points = []
        for point, runs in zip(self._points, self.runs, strict=True):
            kept = {place: summary for place, summary in runs.items() if _succeeded(summary)} or runs
            points.append(
                sweeps.point_of(
                    point.label, point.shown, {str(root / place): each for place, each in kept.items()}, self._targets
                )
            )
        sweep = sweeps.conclude(str(root), points, load_title(self._axes))
        self._write_aggregates(sweep)
        self._series.state.finished = True
        self._series.save()
        return sweep

    def _counts(self, runs: dict[str, Summary]) -> dict[str, Any]:
        failed = [
            {"label": place, "error": " ".join(summary["verdict_reasons"]) or "No request succeeded."}
            for place, summary in runs.items()
            if not _succeeded(summary)
        ]
        return {"num_profile_runs": len(runs), "num_successful_runs": len(runs) - len(failed), "failed_runs": failed}

    def _write_aggregates(self, sweep: sweeps.Sweep) -> None:
        from prony_analysis import aggregates

        repeats = self._repeats
        confidence = self._repeats.confidence_level
        combined = []
        order = {"sweep_mode": self._sweep.iteration_order, "confidence_level": confidence}
        apart = self._by_point and repeats.num_runs > 1
        for point, runs in zip(self._points, self.runs, strict=True):
            if good := list(filter(_succeeded, runs.values())):
                combined.append((point.parameters, good))
            labels = {
                "run_labels": [f"run_{number + 1:04d}" for number in range(len(runs))],
                "variation_values": point.parameters,
            }
            metadata = {
                "aggregation_type": "confidence",
                **self._counts(runs),
                **order,
                **labels,
                "cooldown_seconds": repeats.cooldown_seconds,
            }
            files = aggregates.repeats_files(aggregates.over_repeats(good, confidence), metadata)
            self._series.write(f"{point.label}/aggregate".lstrip("/") if apart else f"aggregate/{point.label}", files)
        if self._axes:
            swept = [
                {"name": name, "values": axis.values}
                for name, axis in zip(self._points[0].parameters, self._axes, strict=True)
            ]
            metadata = {
                "sweep_parameters": swept,
                "num_combinations": len(self._points),
                **order,
                "num_trials_per_value": repeats.num_runs,
            }
            counts = self._counts({place: summary for runs in self.runs for place, summary in runs.items()})
            answers = {"knees": sweep.knees, "pareto_front": sweep.pareto_front, "answer": sweep.answer}
            files = aggregates.sweep_files(
                combined, confidence, {"aggregation_type": "sweep", **counts, "metadata": metadata, **answers}
            )
            self._series.write(
                "sweep_aggregate" if apart or repeats.num_runs == 1 else "aggregate/sweep_aggregate", files
            )

    @property
    def planned_runs(self) -> int:
        return len(self._points) * self._repeats.num_runs

    @property
    def confidence(self) -> float:
        return self._repeats.confidence_level


def sweeper_for(arguments: list[str]) -> tuple[Namespace, Sweeper]:
    options, given, targets = read_options(arguments, "sweep")
    if not is_series(given):
        raise UsageError("There is nothing to sweep.", "Give a list, such as --concurrency 1,8,64 or --vary NAME=A,B.")
    return options, Sweeper(options, given, targets)


def carry_out(options: Namespace, sweeper: Sweeper) -> int:
    sweep = sweeper.run()
    limits = [benchmark.config.max_error_rate for benchmark in sweeper.benchmarks]
    runs = [list(each.values()) for each in sweeper.runs]
    return _sweep_screen.conclude(sweep, runs, limits, sweeper.confidence, options.output)


def main(arguments: list[str]) -> int:
    return carry_out(*sweeper_for(arguments))
