"""The screen of a prediction. It never looks like that of a run."""

from prony._output import terminal
from prony._output.notes import note
from prony_analysis.targets import Metric
from prony_prediction.prediction import Prediction
from prony_prediction.wording import cost, doubts, figure_rows, heading, tested, totals, with_range

COLUMNS = (
    Metric("request_throughput"),
    Metric("time_to_first_token", "p50"),
    Metric("time_to_first_token", "p95"),
    Metric("inter_token_latency", "p50"),
    Metric("request_latency", "p50"),
)


def _show_one(found: Prediction) -> None:
    terminal.print_heading(heading(found))
    terminal.print_table(figure_rows(found))
    targets = (fact for fact in terminal.check_facts(found.targets) if fact[1])
    terminal.print_facts([*totals(found), *targets, *tested(found), *doubts(found)])
    terminal.print_answer(" ".join(filter(None, [found.sentence, found.trust.caveat])))


def _show_points(points: list[Prediction]) -> None:
    terminal.print_heading(f"Predicted, not measured: {points[0].model or 'the server'}")
    titles = list(points[0].point)
    columns = [*COLUMNS, *([Metric("goodput")] if "goodput" in points[0].figures else [])]
    rows = [[*titles, "replicas", *(metric.title for metric in columns), ""]]
    for found in points:
        values = [str(found.point.get(title, "")) for title in titles]
        remark = found.sentence if found.targets else "overloaded" if found.overloaded else ""
        doubt = (
            "(do not rely on this)" if found.trust.caveat else "(beyond the data)" if found.trust.beyond_data else ""
        )
        remark = " ".join(filter(None, [remark, cost(found), doubt]))
        rows.append([*values, f"{found.replicas:,}", *(with_range(found, metric) for metric in columns), remark])
    terminal.print_table(rows, text_columns=(-1,))
    all_doubts = dict.fromkeys(doubt for found in points for doubt in doubts(found))
    terminal.print_facts([("Units", "req/s and ms"), *tested(points[0]), *all_doubts])


def show_predictions(points: list[Prediction], output: str | None) -> None:
    first = points[0]
    if output != "json":
        _show_points(points) if first.point else _show_one(first)
        return
    documents = [found.document() for found in points]
    terminal.print_json({"predicted": True, "points": documents} if first.point else documents[0])
    unmet = [found.sentence for found in points if found.overloaded or found.exit_code]
    for text in dict.fromkeys([*(text for found in points for _, text in doubts(found)), *unmet]):
        note(text)
