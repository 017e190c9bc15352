"""What a run's records show of single requests."""

from typing import Any

import numpy as np

from prony_analysis.charts import MOST_TRACKS
from prony_analysis.requests import BLOCKS, Requests, read_requests, recorded_count
from prony_analysis.runs import Run
from prony_analysis.targets import counted
from prony_analysis.words import Rows
from prony_analysis.words.tables import known, without_empty_columns

SLOWEST = 20
TAGS = (
    "time_to_first_token",
    "inter_token_latency",
    "request_latency",
    "input_sequence_length",
    "output_sequence_length",
)
COLUMNS = {
    "Latency, ms": "request_latency",
    "TTFT, ms": "time_to_first_token",
    "ITL, ms": "inter_token_latency",
    "Input tokens": "input_sequence_length",
    "Output tokens": "output_sequence_length",
}


def records_notes(run: Run, requests: Requests | None) -> list[str]:
    """What the charts of a run leave out."""
    sampled = bool(requests and not requests.whole)
    tracks = {"servers": len(run.timeline.servers), "GPUs": len(run.timeline.gpus)}
    notes = {
        "The run has no records, so single requests cannot be drawn.": not requests,
        "The file does not say when each request was sent.": bool(requests and not requests.timed),
        "The charts show stretches from all over the run; the figures are of every request.": sampled,
        "The slowest requests are the slowest of those stretches.": sampled and not keeps_slowest(run),
    }
    for kind, count in tracks.items():
        notes[f"{MOST_TRACKS} of the {count:,} {kind} are drawn; {run.names.timeline} has all."] = count > MOST_TRACKS
    return [text for text, holds in notes.items() if holds]


def _slowest_of(requests: Requests) -> list[dict[str, Any]]:
    until_end = 1000 * (requests.end - requests.start)
    until_end[until_end <= 0] = np.nan  # its end was not recorded
    latencies = np.where(requests.ok, requests.metrics["request_latency"], until_end)
    slowest = []
    for place in np.argsort(-latencies)[:SLOWEST]:  # an unknown latency is last
        request: dict[str, Any] = {tag: float(values[place]) for tag, values in requests.metrics.items()}
        request["request_latency"] = float(latencies[place])
        if requests.timed:
            request["start_seconds"] = float(requests.start[place])
        request_id, error = requests.labels[place] if requests.labels else ("", "")
        request |= {key: text for key, text in (("x_request_id", request_id), ("error", error)) if text}
        slowest.append(request)
    return slowest


def keeps_slowest(run: Run) -> bool:
    """Prony's summaries list them."""
    return isinstance(run.summary.get("slowest_requests"), list)


def requests_to_draw(run: Run, budget_bytes: int, blocks: int = BLOCKS) -> Requests | None:
    with_labels = not keeps_slowest(run)
    return read_requests(run.records_path, TAGS, budget_bytes, blocks, with_labels=with_labels, may_be_cut=True)


def slowest_requests(run: Run, requests: Requests | None) -> list[dict[str, Any]]:
    if keeps_slowest(run):
        return [each for each in run.summary["slowest_requests"] if isinstance(each, dict)][:SLOWEST]
    return _slowest_of(requests) if requests else []


def slowest_rows(slowest: list[dict[str, Any]]) -> Rows:
    """Without the columns that no request has."""
    rows = [["X-Request-ID", "Sent at, s", *COLUMNS, "Error"]]
    for each in slowest:
        start = each.get("start_seconds")
        sent = f"{start:,.2f}" if isinstance(start, int | float) else ""
        figures = (known(each.get(tag)) for tag in COLUMNS.values())
        rows.append([str(each.get("x_request_id", "")), sent, *figures, str(each.get("error", ""))])
    return without_empty_columns(rows)


def slowest_note(run: Run, requests: Requests | None, shown: int) -> str:
    """Of how many they are the slowest, and where the rest are."""
    among = counted(recorded_count(run), "request")
    if requests and not keeps_slowest(run) and len(requests) != recorded_count(run):
        among = f"the {counted(len(requests), 'request')} that were read"
    rest = f" The others are in {run.names.records}." if requests and len(requests) > shown else ""
    return f"The {shown:,} slowest of {among}.{rest}"
