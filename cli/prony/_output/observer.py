"""What a benchmark prints on standard error while it runs."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Self

from prony._output.notes import note
from prony._output.progress import progress_display
from prony_analysis.search import Search, Trial
from prony_analysis.sweeps import KEY_METRICS, Sweep
from prony_analysis.words.cancelled import WAITED_IN_VAIN, waited_in_vain
from prony_common.events import RunProgress
from prony_common.plan import Plan
from prony_plan.checking import Checked
from prony_scheduler.observer import Observer, RunResult

IN_A_LINE = [KEY_METRICS[title] for title in ("req/s", "tokens/s", "TTFT p99", "latency p99", "failed %")]


def _line(result: RunResult) -> str:
    parts = []
    for metric in IN_A_LINE:
        if value := metric.of(result.summary):
            parts.append(metric.show(value) if "/sec" in metric.unit else f"{metric.title} {metric.show(value)}")
    if result.summary["verdict"] != "valid":
        parts.append(result.summary["verdict"])
    line = ", ".join(dict.fromkeys([*parts, *(finding.id for finding in result.findings[:1])]))
    return f"{line}; {WAITED_IN_VAIN}" if waited_in_vain(result.summary) else line


class TerminalObserver(Observer):
    def __init__(self, ui: str | None, sweep_lines: bool = True, remote_workers: bool = False) -> None:
        self._ui = ui
        self._sweep_lines = sweep_lines
        self._remote_workers = remote_workers
        self.partial_result: Sweep | Search | None = None

    def ended_early(self, result: Sweep | Search) -> None:
        self.partial_result = result

    @classmethod
    def of(cls, checked: Checked) -> Self:
        launch = checked.benchmark.launch
        return cls(checked.runs[0].config.runtime.ui, launch.sweep_table, launch.remote_workers)

    def note(self, text: str) -> None:
        note(text)

    def watching(self, plan: Plan) -> AbstractContextManager[Callable[[RunProgress], None]]:
        if self._remote_workers:
            command = "prony service worker-group-manager --bus URL"
            note(f"The run {plan.run} is waiting for {plan.workers} worker(s). They are started with: {command}")
        return progress_display(self._ui)

    def point_finished(self, label: str, done: int, total: int, result: RunResult) -> None:
        if self._sweep_lines:
            note(f"[{done}/{total}] {label}: {_line(result)}")

    def trial_finished(self, number: int, label: str, trial: Trial) -> None:
        note(f"[{number}] {label}: {trial.outcome}, {trial.reason}")
