"""Joins the server's traces to a run: the profiler reads them, and diagnosis then explains the run again."""

from collections.abc import Callable
from pathlib import Path

from prony_analysis.runs import load_run
from prony_common.files import file_names, kernel_profile_name, pretty_json, write_atomically
from prony_common.plan import Plan
from prony_diagnosis.explain import explain
from prony_profiler.traces.capture import Capture
from prony_profiler.traces.reduce import profile_of
from prony_scheduler import artifacts
from prony_scheduler.observer import RunResult
from prony_scheduler.session import JoinTraces


def watch_traces(traces: Path, limit_s: float, note: Callable[[str], None]) -> JoinTraces:
    capture = Capture(traces)

    def join(result: RunResult, plan: Plan) -> RunResult:
        note(f"Reading the server's traces in {traces}.")
        trace = capture.read(limit_s)
        folder = Path(result.folder)
        names = file_names(plan.export.prefix)
        path = folder / kernel_profile_name(names)
        with artifacts.writing_in(folder):
            path.parent.mkdir(exist_ok=True)
            write_atomically(path, pretty_json(profile_of(trace)))
        for text in (*trace.warnings, f"{trace.answer} For more: prony kernels {path.parent}"):
            note(text)
        if not result.breakdown:
            return result  # it was not explained before either
        return result._replace(findings=explain(load_run(folder / names.summary)).findings)

    return join
