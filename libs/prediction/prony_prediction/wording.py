"""A prediction in words. The terminal, the dashboard and the report only lay these out."""

from prony_analysis.targets import Metric, counted, number
from prony_analysis.words import Facts, Rows
from prony_prediction.prediction import Prediction
from prony_prediction.server_model import ASSUMED_CHUNK, LIMIT_TITLES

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
TESTED = (
    "time_to_first_token.p50",
    "time_to_first_token.p95",
    "inter_token_latency.p50",
    "request_latency.p50",
    "request_throughput.avg",
)


def errors_in_words(errors: dict[str, float]) -> str:
    return ", ".join(f"{Metric(*key.split('.')).title} {errors[key]:.0%}" for key in TESTED if key in errors)


def limit_in_words(name: str, value: int | None) -> str:
    unknown = f"unknown ({ASSUMED_CHUNK:,} assumed)" if name == "prefill_chunk" else "unknown"
    return f"{LIMIT_TITLES[name]} {f'{value:,}' if value else unknown}"


def heading(found: Prediction) -> str:
    replicas = counted(found.replicas, "replica")
    return f"Predicted, not measured: {found.model or 'the server'} on {replicas}, at {found.load}"


def with_range(found: Prediction, metric: Metric) -> str:
    if (value := metric.of(found.figures)) is None:
        return ""
    low, high = map(number, found.range.get(metric.tag, {}).get(metric.statistic, (value, value)))
    return number(value) if low == high else f"{number(value)} ({low}–{high})"


def figure_rows(found: Prediction) -> Rows:
    """The first has the titles."""
    rows = [
        [title, *(with_range(found, Metric(tag, statistic)) for statistic in STATISTICS)]
        for tag, title in ROWS.items()
        if tag in found.figures
    ]
    return [["Predicted", *STATISTICS.values()], *rows]


def cost(found: Prediction) -> str:
    parts = [f"{found.gpus:,g} GPU{'' if found.gpus == 1 else 's'}"] if found.gpus else []
    if found.cost_per_hour:
        parts.append(f"{found.cost_per_hour:,.2f} an hour")
    if per_million := Metric("cost_per_million_output_tokens").of(found.figures):
        parts.append(f"{number(per_million)} per million output tokens")
    return ", ".join(parts)


def totals(found: Prediction) -> Facts:
    rates = (f"{with_range(found, Metric(tag))} {unit}" for tag, unit in RATES.items() if tag in found.figures)
    limits = (limit_in_words(name, getattr(found.limits, name)) for name in LIMIT_TITLES)
    facts = [("Throughput", ", ".join(rates)), ("Limits", ", ".join(limits)), ("Cost", cost(found))]
    return [(label, text) for label, text in facts if text]


def tested(found: Prediction) -> Facts:
    errors = errors_in_words(found.trust.errors)
    return [
        ("Range", "In brackets. It should hold the measured value 8 times in 10."),
        *([("Tested", f"median errors on load that was not fitted: {errors}")] if errors else []),
    ]


def doubts(found: Prediction) -> Facts:
    poor = [("Warning", found.trust.poor_fit)] if found.trust.poor_fit else []
    return [
        *poor,
        *(("In the fit", text) for text in found.trust.fit_warnings),
        *(("Beyond data", text) for text in found.trust.beyond_data),
        *(("Note", text) for text in found.notes),
    ]
