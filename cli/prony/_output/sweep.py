"""The screen that ends a sweep."""

from prony._output import terminal
from prony._output.cancelled import WAITED_IN_VAIN, waited_in_vain
from prony_analysis.costs import price
from prony_analysis.outcomes import outcome_of_point
from prony_analysis.sweeps import KEY_METRICS, OFFERED_RATE, Point, Sweep, describe, margin_key
from prony_analysis.targets import Metric, number
from prony_common.outcomes import Outcome

DROPPED_FIRST = ("latency p50", "ITL p50", "TTFT p50", "latency p99", "tokens/s/user")  # on a narrow screen


def _cell(metric: Metric, point: Point) -> str:
    value = metric.of(point.metrics)
    if value is None:
        return ""
    margin = point.margins.get(margin_key(metric))
    shown = price(value) if metric.unit == "$" else number(value)
    return shown if margin is None else f"{shown} ±{margin:.0%}"


def _marks(point: Point, sweep: Sweep) -> str:
    marks = ["requests cancelled"] if waited_in_vain(point.metrics) else []
    if point.label in sweep.knees:
        marks.append("knee")
    if point.verdict == "client-limited":
        marks.append(point.verdict)
    if (status := outcome_of_point(point).status) != "passed":
        marks.append(status)
    return ", ".join(marks)


def sweep_rows(sweep: Sweep) -> list[list[str]]:
    points = sweep.points
    columns = {title: metric for title, metric in KEY_METRICS.items() if any(metric.of(p.metrics) for p in points)}
    names = list(dict.fromkeys(name for point in points for name in point.parameters))
    titles = {name: "offered req/s" for name in names if OFFERED_RATE.fullmatch(name)}
    if titles:
        titles["req/s"] = "achieved req/s"
    rows = [[*(titles.get(title, title) for title in (*names, *columns)), ""]]
    for point in points:
        values = [point.parameters.get(name, "") for name in names]
        shown = [f"{value:g}" if isinstance(value, float) else str(value) for value in values]
        rows.append([*shown, *(_cell(metric, point) for metric in columns.values()), _marks(point, sweep)])
    return rows


def _narrowed(rows: list[list[str]]) -> list[list[str]]:
    for title in DROPPED_FIRST:
        if terminal.width_of(rows) > terminal.screen_width() and title in rows[0]:
            column = rows[0].index(title)
            rows = [row[:column] + row[column + 1 :] for row in rows]
    return rows


def _facts(sweep: Sweep, outcome: Outcome) -> list[tuple[str, str]]:
    units = "latencies in ms"
    if any(point.margins for point in sweep.points):
        units += f"; ± is a {sweep.confidence:.0%} confidence interval"
    if any(KEY_METRICS["cost/M tokens"].of(point.metrics) for point in sweep.points):
        units += "; the cost is of a million output tokens"
    facts = [("Units", units)]
    if len(sweep.points) > 1 and sweep.pareto_front:
        facts.append(("Pareto", "; ".join(outcome.answer.labels[label] for label in sweep.pareto_front)))
    if cancelled := [describe(point) or "a repeat" for point in sweep.points if waited_in_vain(point.metrics)]:
        facts.append(("Cancelled", f"At {'; '.join(cancelled)}: {WAITED_IN_VAIN}."))
    return [*facts, *terminal.check_facts(outcome.targets), *terminal.outcome_facts(outcome)]


def show_sweep(sweep: Sweep, outcome: Outcome, output: str | None) -> None:
    if output == "json":
        terminal.print_json(sweep)
    elif output == "junit":
        outcomes = {point.label or "repeats": outcome_of_point(point) for point in sweep.points}
        print(terminal.junit({label: [*own.checks, *own.targets] for label, own in outcomes.items()}))
    elif output == "markdown":
        print(terminal.markdown(outcome.answer.text, sweep_rows(sweep), _facts(sweep, outcome)), end="")
    else:
        print()
        terminal.print_table(_narrowed(sweep_rows(sweep)), text_columns=[-1])
        terminal.print_facts([*_facts(sweep, outcome), ("Files", f"{sweep.folder}/")])
        terminal.print_answer(outcome.answer.text)
