"""The screen of a prediction. It never looks like that of a run."""

from prony._output import terminal
from prony._output.fit import errors_in_words, limit_in_words
from prony._output.notes import note
from prony_analysis.targets import Metric, counted, number
from prony_prediction.prediction import Prediction
from prony_prediction.server_model import LIMIT_TITLES

STATISTICS = {"avg": "mean", "p50": "p50", "p95": "p95", "p99": "p99"}
ROWS = {
    "time_to_first_token": "TTFT (ms)",
    "inter_token_latency": "Inter-token latency (ms)",
    "request_latency": "Request latency (ms)",
    "output_token_throughput_per_user": "Tokens/s per user",
    "session_duration": "Finished sessions (ms)",
    "input_sequence_length": "Input tokens",
    "usage_prompt_cache_read_tokens": "  of them cached",
    "output_sequence_length": "Output tokens",
}
RATES = {"request_throughput": "req/s", "output_token_throughput": "output tokens/s", "goodput": "good req/s"}
COLUMNS = (
    Metric("request_throughput"),
    Metric("time_to_first_token", "p50"),
    Metric("time_to_first_token", "p95"),
    Metric("inter_token_latency", "p50"),
    Metric("request_latency", "p50"),
)


def _cell(found: Prediction, metric: Metric) -> str:
    if (value := metric.of(found.figures)) is None:
        return ""
    low, high = map(number, found.range.get(metric.tag, {}).get(metric.statistic, (value, value)))
    return number(value) if low == high else f"{number(value)} ({low}–{high})"


def _cost(found: Prediction) -> str:
    parts = [f"{found.gpus:,g} GPU{'' if found.gpus == 1 else 's'}"] if found.gpus else []
    if found.cost_per_hour:
        parts.append(f"{found.cost_per_hour:,.2f} an hour")
    if per_million := Metric("cost_per_million_output_tokens").of(found.figures):
        parts.append(f"{per_million:.3g} per million output tokens")
    return ", ".join(parts)


def _doubts(found: Prediction) -> list[tuple[str, str]]:
    poor = [("Warning", found.trust.poor_fit)] if found.trust.poor_fit else []
    return [
        *poor,
        *(("Beyond data", text) for text in found.trust.beyond_data),
        *(("Note", text) for text in found.notes),
    ]


def _tested(found: Prediction) -> list[tuple[str, str]]:
    errors = errors_in_words(found.trust.errors)
    return [
        ("Range", "In brackets. It should hold the measured value 8 times in 10."),
        *([("Tested", f"median errors on load that was not fitted: {errors}")] if errors else []),
    ]


def _show_one(found: Prediction) -> None:
    replicas = counted(found.replicas, "replica")
    terminal.print_heading(f"Predicted, not measured: {found.model or 'the server'} on {replicas}, at {found.load}")
    rows = [
        [title, *(_cell(found, Metric(tag, statistic)) for statistic in STATISTICS)]
        for tag, title in ROWS.items()
        if tag in found.figures
    ]
    terminal.print_table([["Predicted", *STATISTICS.values()], *rows])
    limits = (limit_in_words(name, getattr(found.limits, name)) for name in LIMIT_TITLES)
    facts = [
        (
            "Throughput",
            ", ".join(f"{_cell(found, Metric(tag))} {unit}" for tag, unit in RATES.items() if tag in found.figures),
        ),
        ("Limits", ", ".join(limits)),
        ("Cost", _cost(found)),
        *terminal.check_facts(found.targets),
    ]
    terminal.print_facts([*(fact for fact in facts if fact[1]), *_tested(found), *_doubts(found)])
    terminal.print_answer(" ".join(filter(None, [found.sentence, found.trust.caveat])))


def _show_points(points: list[Prediction]) -> None:
    terminal.print_heading(f"Predicted, not measured: {points[0].model or 'the server'}")
    titles = list(points[0].point)
    rows = [[*titles, "replicas", *(metric.title for metric in COLUMNS), ""]]
    for found in points:
        values = [str(found.point.get(title, "")) for title in titles]
        remark = found.sentence if found.targets else "overloaded" if found.overloaded else ""
        doubt = (
            "(do not rely on this)" if found.trust.caveat else "(beyond the data)" if found.trust.beyond_data else ""
        )
        remark = " ".join(filter(None, [remark, _cost(found), doubt]))
        rows.append([*values, f"{found.replicas:,}", *(_cell(found, metric) for metric in COLUMNS), remark])
    terminal.print_table(rows, text_columns=(-1,))
    doubts = dict.fromkeys(doubt for found in points for doubt in _doubts(found))
    terminal.print_facts([("Units", "req/s and ms"), *_tested(points[0]), *doubts])


def show_predictions(points: list[Prediction], output: str | None) -> None:
    first = points[0]
    if output != "json":
        _show_points(points) if first.point else _show_one(first)
        return
    documents = [found.document() for found in points]
    terminal.print_json({"predicted": True, "points": documents} if first.point else documents[0])
    unmet = [found.sentence for found in points if found.overloaded or found.exit_code]
    for text in dict.fromkeys([*(text for found in points for _, text in _doubts(found)), *unmet]):
        note(text)
