"""Live figures on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prony._output.notes import note
from prony_common.events import RunProgress

SIMPLE_EVERY_S = 2


def _figures(now: RunProgress) -> str:
    figures = [f"{now.succeeded:,} ok", *([f"{now.failed:,} failed"] if now.failed else [])]
    if now.succeeded:
        figures += [f"{now.requests_per_second:,.1f} req/s", f"{now.output_tokens_per_second:,.0f} tok/s"]
    medians = {"TTFT": now.time_to_first_token_p50_ms, "ITL": now.inter_token_latency_p50_ms}
    return "  ".join(figures + [f"{name} {value:,.1f} ms" for name, value in medians.items() if value is not None])


@contextmanager
def progress_display(ui: str | None) -> Iterator[Callable[[RunProgress], None]]:
    if ui == "none" or (ui is None and not sys.stderr.isatty()):
        yield lambda _: None
    elif ui == "simple" or not sys.stderr.isatty():
        shown: set[tuple[str, float]] = set()

        def print_line(now: RunProgress) -> None:
            if (moment := (now.phase, now.elapsed_seconds // SIMPLE_EVERY_S)) not in shown:
                shown.add(moment)
                note(f"{now.phase} {now.fraction_done:4.0%}  {now.elapsed_seconds:.0f} s  {_figures(now)}")

        yield print_line
    else:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
        from rich.table import Column

        figures = TextColumn("{task.fields[figures]}", table_column=Column(no_wrap=True))
        columns = "{task.description}", BarColumn(bar_width=20), TaskProgressColumn(), figures
        with Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
            task = bar.add_task("starting", total=1, figures="")
            yield lambda now: bar.update(
                task, description=now.phase, completed=now.fraction_done, figures=_figures(now), refresh=True
            )
