"""Runs a sweep: each point, with its repeats."""

from contextlib import suppress

from prony_analysis import aggregates, sweeps
from prony_analysis.outcomes import judged_point, outcome_of, sweep_outcome, whole_runs
from prony_analysis.runs import Run, Summary, load_run
from prony_analysis.workloads import workload_of
from prony_common.errors import Interrupted, PronyError
from prony_common.files import SWEEP_FILE, file_names
from prony_common.outcomes import ended_as, outcome_of_error
from prony_plan.run import CheckedRun
from prony_plan.sweep import CheckedSweep, Repeat
from prony_scheduler.runner import Runner
from prony_scheduler.series import SeriesFolder
from prony_scheduler.sweep_files import aggregate_files

THRESHOLDS = {"ci_width": 0.1, "cv": 0.05, "distribution": 0.05}
RESUME = "Run the same command to resume it."


class Sweeper:
    def __init__(self, checked: CheckedSweep, runner: Runner) -> None:
        self._checked = checked
        self._runner = runner
        self._launch = checked.benchmark.launch
        self._summaries: list[dict[str, Summary]] = [{} for _ in checked.points]
        """For each point, by the runs' folders."""
        self._load = next((axis.title for axis in checked.axes if axis.is_load), None)
        titles = [axis.title.rpartition(".")[2] for axis in checked.axes[:3]]
        tops = [checked.folder_of(Repeat(point, 0)).partition("/")[0] for point in range(len(checked.points))]
        state = sweeps.SeriesState(
            fingerprint=checked.fingerprint(),
            entries=list(dict.fromkeys([SWEEP_FILE, "aggregate", "sweep_aggregate", *tops])),
            points={point.label: point.shown for point in checked.points},
            load=self._load,
            targets=[target.text for target in checked.runs[0].targets],
            max_error_rate=checked.runs[0].config.max_error_rate,
            confidence=checked.repeats.confidence_level,
        )
        words = ["sweep", *titles] if titles else ["repeats"]
        self._series = SeriesFolder(runner, checked.runs[0], words, state, self._launch.resume)

    @property
    def _done(self) -> int:
        return sum(map(len, self._summaries))

    def _has_same_input(self, stored: Run, run: CheckedRun) -> bool:
        """The settings are the same, but a file may have been edited since."""
        if not run.options.has_input_file and not run.draft.system_prompt:
            return True
        now = Run(stored.folder, {"input_config": self._runner.plan(run).plan.input_config}, stored.names)
        before = workload_of(stored).contents
        return all(content.is_same(before[name]) for name, content in workload_of(now).contents.items())

    def _take_up_earlier_runs(self) -> None:
        for repeat in sorted(self._checked.order()):
            folder = self._checked.folder_of(repeat)
            run = self._checked.runs[repeat.point]
            if folder in self._series.state.done:
                with suppress(PronyError):  # what is gone or damaged is run again
                    stored = load_run(self._series.root / folder / file_names(run.export.prefix).summary)
                    if self._has_same_input(stored, run):
                        self._summaries[repeat.point][folder] = stored.summary
        self._series.state.done = [folder for summaries in self._summaries for folder in summaries]
        if self._done:
            progress = f"{self._done} of its {self._checked.run_count} runs are done"
            self._runner.observer.note(
                f"Resuming the sweep in {self._series.root}: {progress}. --no-resume starts it again."
            )

    def _has_converged(self, point: int) -> bool:
        metric = self._checked.converging
        repeats = self._checked.repeats
        if not metric:
            return False
        runs = whole_runs(self._summaries[point])
        values = [value for summary in runs.values() if (value := metric.of(summary))]
        if len(values) < repeats.convergence.min_runs:
            return False
        mode = repeats.convergence.mode
        threshold = repeats.convergence.threshold or THRESHOLDS[mode]
        if mode == "distribution":
            name = file_names(self._checked.runs[point].export.prefix).records
            return aggregates.alike([self._series.root / folder / name for folder in runs], metric.tag, threshold)
        spread = aggregates.spread(values, repeats.confidence_level)
        width = spread["cv"] if mode == "cv" else (spread["ci_high"] - spread["ci_low"]) / spread["mean"]
        return bool(width < threshold)

    def _cool_down(self, last: Repeat, following: Repeat) -> None:
        between_points = self._checked.sweep.cooldown_seconds if last.point != following.point else 0
        between_repeats = self._checked.repeats.cooldown_seconds if last.number != following.number else 0
        self._runner.pause(max(between_points, between_repeats))

    def _run_one(self, repeat: Repeat, is_warm: bool) -> bool:
        """Whether the run is whole."""
        folder = self._checked.folder_of(repeat)
        run = self._checked.run_of(repeat, is_warm)
        result = self._series.run(run, self._runner.plan(run), folder)
        if result.outcome.status == "interrupted":
            raise Interrupted(f"The sweep was interrupted during the run {folder}.")
        self._summaries[repeat.point][folder] = result.summary
        if all(check.passed for check in result.outcome.checks):
            self._series.state.done.append(folder)
        self._series.save()
        label = self._checked.points[repeat.point].label or folder
        self._runner.observer.point_finished(label, self._done, self._checked.run_count, result)
        if self._runner.interrupted:
            raise Interrupted(f"The sweep was interrupted after the run {folder}.")
        if not result.summary["ledger"]["succeeded"]:
            self._runner.await_server(run)
        return result.outcome.is_whole

    def _run_all(self) -> None:
        self._take_up_earlier_runs()
        last = None
        failures = 0
        for repeat in self._checked.order():
            earlier = self._summaries[repeat.point]
            if self._checked.folder_of(repeat) in earlier or self._has_converged(repeat.point):
                continue
            if self._launch.max_failed_runs and failures >= self._launch.max_failed_runs:
                raise PronyError(f"{failures} of its runs failed, so spec.failurePolicy ended the sweep.")
            if last:
                self._cool_down(last, repeat)
            # The first run after resuming needs its warm-up, whichever repeat it is.
            if not self._run_one(repeat, is_warm=bool(last and earlier and repeat.number)):
                failures += 1
            last = repeat

    def _conclude(self) -> sweeps.Sweep:
        """Of the points that have runs."""
        checked = self._checked
        confidence = checked.repeats.confidence_level
        points = []
        not_run = []
        for asked, run, summaries in zip(checked.points, checked.runs, self._summaries, strict=True):
            if summaries:
                runs = [(str(self._series.root / folder), summary) for folder, summary in summaries.items()]
                limit = run.config.max_error_rate
                points.append(judged_point(asked.label, asked.shown, runs, run.targets, confidence, limit))
            else:
                not_run.append(asked.shown)
        sweep = sweeps.conclude(str(self._series.root), points, self._load, not_run)
        sweep.confidence = confidence
        sweep.outcome = sweep_outcome(sweep, self._load)
        return sweep

    def _end_early(self, error: PronyError) -> PronyError:
        sweep = self._conclude()
        sweep.outcome = ended_as(sweep.outcome, outcome_of_error(error))
        with suppress(PronyError):  # the first error is the one to report
            self._series.finish(SWEEP_FILE, sweep, sweep.outcome)
        self._runner.observer.ended_early(sweep)
        if not self._launch.id:  # a pod or a submission has no command to repeat
            error.fix = f"{error.fix} {RESUME}".lstrip()
        return error

    def run(self) -> sweeps.Sweep:
        try:
            self._run_all()
            sweep = self._conclude()
            for folder, files in aggregate_files(self._checked, self._summaries, sweep).items():
                self._series.write(folder, files)
        except KeyboardInterrupt:
            raise self._end_early(Interrupted("The sweep was interrupted.")) from None
        except PronyError as error:
            raise self._end_early(error) from None
        self._series.finish(SWEEP_FILE, sweep, outcome_of(sweep))
        self._series.state.finished = True
        self._series.save()
        return sweep
