"""The result files of a run that another tool measured."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from prony_analysis.importing.results import (
    GAPS,
    INPUT,
    ITL,
    LARGEST,
    LATENCY,
    OUTPUT,
    SMALLEST,
    TTFT,
    UNEXPLAINED,
    Request,
    Result,
    Statistics,
)
from prony_analysis.sources import Source
from prony_analysis.targets import counted
from prony_common.catalogue import METRICS
from prony_common.errors import printable
from prony_common.files import SUMMARY_FORMAT, file_names, pretty_json
from prony_common.masking import Masker
from prony_common.plan import SECOND
from prony_common.records import Failure
from prony_records.export import Files, Summary, summary_csv
from prony_records.occupancy import occupancy
from prony_records.series import SpooledValues, statistics_of
from prony_records.summary import AIPERF_SCHEMA_VERSION

LONGEST_TEXT = 300
MOST_ERROR_GROUPS = 100
MOST_SETTINGS = 100


def _metrics(request: Request) -> dict[str, Any]:
    """By the formulas of `metrics.measure`, as far as the file has their terms."""
    if request.failure or request.cancelled:
        return {}
    first, last, tokens = request.first, request.last, request.output_tokens
    found: dict[str, Any] = {INPUT: request.input_tokens, OUTPUT: tokens}
    if last is not None:
        found[LATENCY] = 1000 * last
        if tokens is not None and last >= SMALLEST:
            found["e2e_output_token_throughput"] = tokens / last
    if first is not None:
        found[TTFT] = 1000 * first
    if first is not None and last is not None:
        decoding = max(0, last - first)
        found["decode_duration"] = 1000 * decoding
        if decoding >= SMALLEST and tokens and tokens > 1:
            found[ITL] = 1000 * decoding / (tokens - 1)
            found["output_token_throughput_per_user"] = (tokens - 1) / decoding
    if request.gaps:
        found["time_to_second_token"] = 1000 * request.gaps[0]
        found[GAPS] = [1000 * gap for gap in request.gaps]
    return {tag: value for tag, value in found.items() if value is not None}


def _occupancies(requests: list[Request]) -> dict[str, Statistics]:
    rows = [(each.start, each.first, each.last) for each in requests if not each.failure and not each.cancelled]
    start, first, last = np.array(rows, np.float64).reshape(-1, 3).T
    period = min(each.start or 0 for each in requests), max((each.start or 0) + (each.last or 0) for each in requests)
    spans = {
        "effective_concurrency": (start, start + last),
        "effective_prefill_concurrency": (start, start + first),
        "effective_decode_concurrency": (start + first, start + last),
    }
    found = {}
    for tag, times in spans.items():
        if rows and period[1] > period[0] and not np.isnan(times).any():
            with tempfile.TemporaryDirectory() as scratch:
                opens, closes = (SpooledValues(Path(scratch, name)) for name in ("opens", "closes"))
                opens.add(times[0])
                closes.add(times[1])
                found[tag] = occupancy(opens, closes, period, Path(scratch))
    return found


def _distributions(measured: list[dict[str, Any]], given: dict[str, list[float]]) -> dict[str, Statistics]:
    columns = dict(given)
    for metrics in measured:
        for tag, value in metrics.items():
            columns.setdefault(tag, []).extend(value if tag == GAPS else [value])
    return {tag: statistics_of(np.array(values, np.float64)) for tag, values in columns.items()}


def _totals(result: Result, figures: dict[str, Statistics]) -> dict[str, float]:
    succeeded = result.succeeded
    found: dict[str, float] = {"request_count": succeeded}
    if result.failed:
        found["error_request_count"] = result.failed
    if result.failed is not None and (ended := succeeded + result.failed):
        found |= {"completed_request_count": ended, "request_error_rate": 100 * result.failed / ended}
    if not succeeded:
        return found
    for total, tag in (("total_isl", INPUT), ("total_osl", OUTPUT)):
        if "avg" in figures.get(tag, {}):
            found[total] = round(figures[tag].get("sum", figures[tag]["avg"] * succeeded))
    if seconds := result.seconds:
        rates = {"request_throughput": "request_count", "input_token_throughput": "total_isl"}
        rates["output_token_throughput"] = "total_osl"
        found |= {rate: found[total] / seconds for rate, total in rates.items() if total in found}
        found["benchmark_duration"] = seconds
    return found


def _figures(result: Result, measured: list[dict[str, Any]], is_timed: bool) -> dict[str, dict[str, Any]]:
    stated = {tag: each for tag, each in result.figures.items() if each and result.succeeded}
    figures = _distributions([] if result.is_sample else measured, result.values) | stated
    figures = {tag: {"avg": float(value)} for tag, value in _totals(result, figures).items()} | figures
    if is_timed:
        figures |= _occupancies(result.requests)
    sides = [figures.get(f"{side}_token_throughput") for side in ("input", "output")]
    if all(sides):
        figures["total_token_throughput"] = {"avg": sum(each["avg"] for each in sides if each)}
    return {
        tag: {"unit": METRICS[tag].unit, **each}
        for tag, each in figures.items()
        if max(each.values()) <= 1000 * LARGEST
    }


def _short(value: Any) -> Any:
    """A copy of bounded size, whose texts can be printed and encoded."""
    if isinstance(value, dict):
        return {_short(name): _short(each) for name, each in list(value.items())[:MOST_SETTINGS]}
    if isinstance(value, list):
        return [_short(each) for each in value[:MOST_SETTINGS]]
    if isinstance(value, int) and abs(value) > LARGEST:
        return str(value)[:LONGEST_TEXT]
    return printable(value[:LONGEST_TEXT]) if isinstance(value, str) else value


class _Failures:
    """Each failure in safe words. Those that differ only in their numbers are counted together."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._safe: dict[Failure, Failure] = {}

    def safe(self, failure: Failure) -> Failure:
        if failure not in self._safe:
            kind, message = (_short(self._masker.text(printable(each))) for each in (failure.type, failure.message))
            self._safe[failure] = Failure(type=kind, message=message, code=failure.code)
        return self._safe[failure]

    def summary(self, result: Result) -> list[dict[str, Any]]:
        own = [] if result.is_sample else [(each.failure, 1) for each in result.requests if each.failure]
        firsts: dict[object, Failure] = {}
        counts = Counter[Failure]()
        for given, count in own or result.errors:
            failure = self.safe(given)
            counts[firsts.setdefault((failure.type, failure.code, re.sub(r"\d+", "", failure.message)), failure)] += (
                count
            )
        if (rest := (result.failed or 0) - counts.total()) > 0:
            counts[UNEXPLAINED] += rest
        groups = counts.most_common(MOST_ERROR_GROUPS)
        return [{"error_details": msgspec.to_builtins(failure), "count": count} for failure, count in groups]


def _records(
    requests: list[Request], measured: list[dict[str, Any]], is_timed: bool, failures: _Failures
) -> Iterator[bytes]:
    for number, (request, metrics) in enumerate(zip(requests, measured, strict=True)):
        start = round((request.start or 0) * SECOND)
        metadata = {
            "session_num": number,
            "request_start_ns": start if is_timed else None,
            "request_end_ns": start + round(min(request.last or 0, 4e9) * SECOND) if is_timed else None,
            "benchmark_phase": "profiling",
            "was_cancelled": request.cancelled,
        }
        cells = {tag: {"value": value, "unit": METRICS[tag].unit} for tag, value in metrics.items()}
        error = {"error": failures.safe(request.failure)} if request.failure else {}
        yield msgspec.json.encode({"metadata": metadata, "metrics": cells, **error}) + b"\n"


def _source(result: Result, is_timed: bool) -> Source:
    source = Source(
        tool=result.tool,
        version=result.version,
        files=list(map(str, result.files)),
        place=result.place,
        notes=list(result.notes),
    )
    with suppress(OSError, ValueError, OverflowError):
        source.saved = datetime.fromtimestamp(result.files[0].stat().st_mtime, UTC).isoformat()
    if result.requests:
        source.records = "timed" if is_timed else "sample" if result.is_sample else "untimed"
    if source.records == "sample":
        source.notes.append(f"The records are a sample of {counted(len(result.requests), 'request')}.")
    if not result.started:
        source.notes.append("The file has no date, so the time at which it was saved stands for it.")
    if result.failed is None:
        source.notes.append("The file does not say how many requests failed.")
    return source


def _config(result: Result) -> dict[str, Any]:
    return {
        "models": {"items": [{"name": result.model}] if result.model else []},
        "endpoint": result.endpoint,
        "datasets": [result.dataset] if result.dataset else [],
        "phases": [{"name": "profiling", "kind": "profiling", **result.load}] if result.load else [],
        **{name: each for name, each in result.settings.items() if each},
    }


def _times(result: Result, figures: dict[str, dict[str, Any]]) -> dict[str, str]:
    if result.started:
        seconds = figures.get("benchmark_duration", {}).get("avg", 0)
        moments = {"start_time": result.started, "end_time": result.started + seconds}
        with suppress(OSError, ValueError, OverflowError):
            times = {name: datetime.fromtimestamp(moment).isoformat() for name, moment in moments.items()}
            return times | {"utc_offset": f"{datetime.fromtimestamp(result.started).astimezone():%z}"}
    return {}


def _encodable(value: Any) -> Any:
    """JSON can spell halves of characters, which no encoder takes."""
    if isinstance(value, dict):
        return {name: _encodable(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_encodable, value))
    return printable(value[: 100 * LONGEST_TEXT]) if isinstance(value, str) else value


def imported_files(result: Result) -> tuple[Summary, Files]:
    """The summary, and all files in the order in which to write them. There is no outcome, verdict or ledger."""
    requests = result.requests
    is_timed = bool(requests) and not result.is_sample and all(each.start is not None for each in requests)
    requests = sorted(requests, key=lambda each: each.start or 0) if all(each.start for each in requests) else requests
    measured = list(map(_metrics, requests))
    figures = _figures(result, measured, is_timed)
    config = _encodable(_config(result))
    masker = Masker()
    masker.learn(config)
    failures = _Failures(masker)
    summary = {
        "schema_version": AIPERF_SCHEMA_VERSION,
        "prony_format_version": SUMMARY_FORMAT,
        "benchmark_id": sha256(repr((sorted(figures.items()), result.started, result.load)).encode()).hexdigest()[:12],
        "source": _short(msgspec.to_builtins(_source(result, is_timed))),
        "warnings": result.warnings,
        **figures,
        "input_config": _short(masker.value(config)),
        "error_summary": failures.summary(result),
        **_times(result, figures),
    }
    names = file_names()
    files = {names.records: b"".join(_records(requests, measured, is_timed, failures))} if requests else {}
    return summary, files | {names.table: summary_csv(summary).encode(), names.summary: pretty_json(summary)}
