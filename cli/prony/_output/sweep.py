"""The screen that ends a sweep, and its exit status."""

from prony._arguments import note
from prony._rig import Result
from prony_analysis.runs import Summary
from prony_analysis.sweeps import Point, Sweep, describe
from prony_analysis.targets import Metric, number
from prony_common.checks import Check

COLUMNS = {
    "req/s": Metric("request_throughput"),
    "tokens/s": Metric("output_token_throughput"),
    "a user": Metric("output_token_throughput_per_user"),
    "TTFT p50": Metric("time_to_first_token", "p50"),
    "TTFT p99": Metric("time_to_first_token", "p99"),
    "ITL p50": Metric("inter_token_latency", "p50"),
    "latency p50": Metric("request_latency", "p50"),
    "latency p99": Metric("request_latency", "p99"),
    "failed %": Metric("request_error_rate"),
}
LEAST_NEEDED = ("latency p50", "ITL p50", "TTFT p50", "latency p99")  # these go first on a narrow screen


def one_line(result: Result) -> str:
    summary = result.summary
    metrics = [COLUMNS[name] for name in ("req/s", "tokens/s", "TTFT p99", "latency p99", "failed %")]
    shown = [("" if "/sec" in f.unit else f"{f.title} ") + f.show(value) for f in metrics if (value := f.of(summary))]
    verdict = [summary["verdict"]] * (summary["verdict"] != "valid")
    return ", ".join([*shown, *verdict, *(finding.id for finding in result.findings[:1])])


def _cell(metric: Metric, point: Point, runs: list[Summary], confidence: float) -> str:
    if (value := metric.of(point.metrics)) is None:
        return ""
    values = [found for run in runs if run["is_complete"] and (found := metric.of(run)) is not None]
    if len(values) < 2 or not value:
        return number(value)
    from prony_analysis.aggregates import spread

    return f"{number(value)} ±{spread(values, confidence)['ci_high'] / value - 1:.0%}"


def _rows(sweep: Sweep, runs: list[list[Summary]], confidence: float) -> list[list[str]]:
    columns = {title: metric for title, metric in COLUMNS.items() if any(metric.of(p.metrics) for p in sweep.points)}
    rows = [[*sweep.points[0].parameters, *columns, ""]]
    for point, own in zip(sweep.points, runs, strict=True):
        marks = ["knee"] * (point.label in sweep.knees) + [point.verdict] * (point.verdict != "valid")
        marks += ["missed"] * any(not check.passed for check in point.checks)
        values = [f"{value:g}" if isinstance(value, float) else str(value) for value in point.parameters.values()]
        rows.append(
            [*values, *(_cell(metric, point, own, confidence) for metric in columns.values()), ", ".join(marks)]
        )
    return rows


def conclude(
    sweep: Sweep, runs: list[list[Summary]], limits: list[float], confidence: float, output: str | None
) -> int:
    from prony._output import terminal
    from prony._output.run import health

    suites: dict[str, list[Check]] = {}
    for point, own, limit in zip(sweep.points, runs, limits, strict=True):
        whole, errors = zip(*(health(summary, limit) for summary in own), strict=True)
        suites[point.label or "repeats"] = [
            *(min(checks, key=lambda c: c.passed) for checks in (whole, errors)),
            *point.checks,
        ]
    by_label = {point.label: point for point in sweep.points}
    facts = [
        (
            "Units",
            "latencies in ms; a user's speed in tokens/s"
            + (f"; ± is a {confidence:.0%} interval" if runs[0][1:] else ""),
        )
    ]
    facts += [("Pareto", "; ".join(describe(by_label[label]) for label in sweep.pareto_front))] * bool(
        sweep.points[1:] and sweep.pareto_front
    )
    failures = [
        ("Missed", f"{label}: {check.detail}")
        for label, checks in suites.items()
        for check in checks
        if not check.passed
    ]
    if output == "json":
        terminal.print_json(sweep)
    elif output == "junit":
        print(terminal.junit(suites))
    elif output == "markdown":
        print(terminal.markdown(sweep.answer, _rows(sweep, runs, confidence), [*facts, *failures]), end="")
    else:
        print()
        rows = _rows(sweep, runs, confidence)
        for title in LEAST_NEEDED:
            if terminal.width_of(rows) > terminal.screen_width() and title in rows[0]:
                rows = [[cell for cell, head in zip(row, rows[0], strict=True) if head != title] for row in rows]
        terminal.print_table(rows, text_columns=[-1])
        terminal.print_facts([*facts, *failures[:8], ("Files", f"{sweep.folder}/")])
        terminal.print_answer(sweep.answer)
    if output in ("json", "junit") and failures:
        note(failures[0][1])
    return 1 if not all(checks[0].passed for checks in suites.values()) else terminal.GATE_FAILED if failures else 0
