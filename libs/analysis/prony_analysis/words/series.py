"""The table of a sweep or a search."""

from typing import Literal

from msgspec import Struct

from prony_analysis.outcomes import outcome_of_point
from prony_analysis.search import Expected, Search, Trial
from prony_analysis.sweeps import KEY_METRICS, OFFERED_RATE, Point, Sweep, describe, margin_key, value_words
from prony_analysis.targets import Metric, counted, number
from prony_analysis.words import Facts, Rows
from prony_analysis.words.cancelled import WAITED_IN_VAIN, waited_in_vain

MOST_WARNINGS = 5


class Column(Struct):
    """A `setting` says which point a row is. `marks` are words such as "knee" and "missed", with commas between."""

    title: str
    kind: Literal["setting", "figure", "marks", "text"] = "figure"


class Row(Struct):
    """`id` is the folder of a point, a trial or a server's setting. `reason` says why a sweep's point did not pass."""

    id: str
    cells: list[str]
    reason: str = ""


class SeriesTable(Struct):
    """Each of the `facts` is a label and a text, and stands below the table."""

    title: str
    columns: list[Column]
    rows: list[Row]
    facts: Facts

    def lines(self) -> Rows:
        """The header, and then the rows."""
        return [[column.title for column in self.columns], *(row.cells for row in self.rows)]


def _cell(metric: Metric, point: Point) -> str:
    value = metric.of(point.metrics)
    if value is None:
        return ""
    margin = point.margins.get(margin_key(metric))
    shown = number(value)
    return shown if margin is None else f"{shown} ±{margin:.0%}"


def _marks(point: Point, sweep: Sweep) -> str:
    marks = ["requests cancelled"] if waited_in_vain(point.metrics) else []
    if point.label in sweep.knees:
        marks.append("knee")
    if point.label == sweep.best:
        marks.append("best")
    if point.verdict == "client-limited":
        marks.append(point.verdict)
    if (status := outcome_of_point(point).status) != "passed":
        marks.append(status)
    return ", ".join(marks)


def _sweep_facts(sweep: Sweep) -> Facts:
    points = sweep.points
    units = "latencies in ms"
    if any(point.margins for point in points):
        units += f"; ± is a {sweep.confidence:.0%} confidence interval"
    if any(KEY_METRICS["cost/M tokens"].of(point.metrics) for point in points):
        units += "; the cost is of a million output tokens"
    facts = [("Units", units)]
    names = {point.label: describe(point) for point in points}
    if len(points) > 1 and (front := [names[label] for label in sweep.pareto_front if label in names]):
        facts.append(("Pareto", "; ".join(front)))
    if cancelled := [describe(point) or "a repeat" for point in points if waited_in_vain(point.metrics)]:
        facts.append(("Cancelled", f"At {'; '.join(cancelled)}: {WAITED_IN_VAIN}."))
    warned = [f"At {describe(point)}: {text}" for point in points for text in point.warnings]
    facts += [("Warning", text) for text in warned[:MOST_WARNINGS]]
    if more := warned[MOST_WARNINGS:]:
        facts.append(("Warning", f"{len(more):,} more are shown with their runs."))
    if any(sweep.not_run):
        total = counted(len(points) + len(sweep.not_run), "point")
        facts.append(("Not run", f"{len(sweep.not_run):,} of {total}; the next is {sweep.not_run[0]}"))
    return facts


def sweep_table(sweep: Sweep) -> SeriesTable:
    points = sweep.points
    metrics = {title: metric for title, metric in KEY_METRICS.items() if any(metric.of(p.metrics) for p in points)}
    names = list(dict.fromkeys(name for point in points for name in point.parameters))
    titles = {name: "offered req/s" for name in names if OFFERED_RATE.fullmatch(name)}
    if titles:
        titles["req/s"] = "achieved req/s"
    columns = [Column(titles.get(name, name), "setting") for name in names]
    columns += [Column(titles.get(title, title)) for title in metrics]
    rows = []
    for point in points:
        settings = [value_words(point.parameters.get(name, "")) for name in names]
        figures = [_cell(metric, point) for metric in metrics.values()]
        outcome = outcome_of_point(point)
        reason = outcome.reason if outcome.status in ("missed", "failed") else ""
        rows.append(Row(point.label, [*settings, *figures, _marks(point, sweep)], reason))
    return SeriesTable("Points", [*columns, Column("", "marks")], rows, _sweep_facts(sweep))


def _beside_prediction(found: Search, prediction: Expected) -> str:
    if not prediction.load:
        return f"nothing, as {prediction.why_not}"
    predicted = number(prediction.load) + (" req/s" if found.over == "rate" else "")
    if found.limit == "stopped":
        return predicted
    if not found.answer:
        return f"{predicted}, which the trials did not confirm"
    if found.limit != "server":
        return f"{predicted}; measured: {number(found.answer)} or more"
    error = prediction.load / found.answer - 1
    return f"{predicted}; measured: {number(found.answer)} (the model is off by {error:+z.0%})"


def _search_facts(found: Search) -> Facts:
    facts = [("Targets", ", ".join(found.targets))]
    if any(trial.overloaded for trial in found.trials):
        facts.append(("Achieved", "Of an overloaded trial, while requests were both arriving and ending."))
    if found.prediction:
        facts.append(("Predicted", _beside_prediction(found, found.prediction)))
    if per_gpu := found.output_tokens_per_second_per_gpu:
        facts.append(("Per GPU", f"{number(per_gpu)} output tokens/s"))
    if found.cost_per_million_output_tokens and found.cost_per_million_tokens:
        output = f"{number(found.cost_per_million_output_tokens)} per million output tokens"
        total = f"{number(found.cost_per_million_tokens)} per million input and output tokens"
        facts.append(("Cost", f"{output}, or {total}"))
    return facts


def _trial_row(trial: Trial) -> Row:
    load = number(trial.load) if trial.load else "one at a time"
    achieved = map(number, (trial.requests_per_second, trial.output_tokens_per_second))
    return Row(trial.id, [load, *achieved, str(trial.number or ""), trial.outcome, trial.reason])


def search_table(found: Search) -> SeriesTable:
    load = "offered req/s" if found.over == "rate" else "concurrency"
    columns = [
        Column("sessions" if found.counts_sessions else load, "setting"),
        Column("achieved req/s"),
        Column("output tokens/s"),
        Column("trial"),
        Column("result", "marks"),
        Column("", "text"),
    ]
    rows = [_trial_row(trial) for trial in sorted(found.trials, key=lambda trial: trial.load)]
    return SeriesTable("Trials", columns, rows, _search_facts(found))
