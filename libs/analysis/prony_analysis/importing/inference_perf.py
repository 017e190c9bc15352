"""inference-perf's report. It is a folder: the config, a summary, a file for each stage, and one of all requests."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from prony_analysis.importing.results import (
    INPUT,
    ITL,
    LATENCY,
    OUTPUT,
    TTFT,
    Count,
    Json,
    Request,
    Result,
    Seconds,
    Statistics,
    failure,
    load,
    part,
    plain_values,
    positive,
    statistics,
    text,
)
from prony_common.records import Failure

TOOL = "inference-perf"
FILE_NAME = re.compile(r"(?P<prefix>.*?)(?:summary|per_request|stage_(?P<stage>\d{1,9}))_lifecycle_metrics\b")
POOLED = "The file pools all stages, so its load is not known. The stage files have each load apart."
LATENESS = "credit_to_start_latency"
DATA_PARTS = ("input_distribution", "output_distribution", "shared_prefix")


class _Label(Struct):
    count: Count
    messages: list[Json] = []


class _Counted(Struct):
    count: Count
    by_label: dict[str, _Label] = {}


class _Summary(Struct):
    successes: _Counted
    failures: _Counted


class _Usage(Struct):
    completion_tokens: Count | None = None


class _Reply(Struct):
    output_tokens: Count | None = None
    server_usage: _Usage | None = None
    chunk_times: list[Seconds] | None = None
    output_token_times: list[Seconds] = []


class _Text(Struct):
    input_tokens: Count | None = None


class _Prompt(Struct):
    text: _Text = field(default_factory=_Text)


class _Info(_Reply):
    """The reply's fields were here until 0.4, in `response_info` in 0.5, and then in `response_metrics`."""

    input_tokens: Count | None = None
    request_metrics: _Prompt = field(default_factory=_Prompt)
    response_info: _Reply | None = None
    response_metrics: _Reply | None = None


class _Computed(Struct):
    time_to_first_token: Seconds | None = None
    input_tokens: Count | None = None
    output_tokens: Count | None = None


class _Error(Struct):
    error_type: str = ""
    error_msg: str = ""


class _Request(Struct):
    start_time: Seconds
    end_time: Seconds
    info: _Info | None = None
    computed_metrics: _Computed | None = None
    error: _Error | None = None


def is_summary(document: Json) -> bool:
    """The summaries of the server's Prometheus metrics have the same three keys, but no latencies of this name."""
    return "load_summary" in document and "latency" in part(document, "successes")


def is_requests(document: object) -> bool:
    first = part(document[0]) if isinstance(document, list) and document else {}
    return {"start_time", "end_time", "error"} <= first.keys()


def is_config(document: object) -> bool:
    return "stages" in part(document, "load") and "data" in part(document)


def _request(given: _Request) -> Request:
    info = given.info or _Info()
    computed = given.computed_metrics or _Computed()
    reply = info.response_metrics or info.response_info or info
    start = given.start_time
    request = Request(
        start=start,
        last=max(0, given.end_time - start),
        input_tokens=info.request_metrics.text.input_tokens or info.input_tokens or computed.input_tokens,
    )
    if given.error:
        request.failure = failure(given.error.error_msg, given.error.error_type)
        return request
    counted = reply.output_tokens if given.info else computed.output_tokens
    request.output_tokens = (reply.server_usage and reply.server_usage.completion_tokens) or counted
    request.first = computed.time_to_first_token
    # Until 0.4, every event was timed, also those without output. So only its first and last times are used.
    if times := reply.chunk_times or reply.output_token_times:
        request.first = max(0, times[0] - start)
        request.last = max(request.first, times[-1] - start)
    if reply.chunk_times:
        request.gaps = [max(0, later - earlier) for earlier, later in pairwise(reply.chunk_times)]
    return request


def read_requests(document: list[Any]) -> Result:
    given = sorted(msgspec.convert(document, list[_Request], strict=False), key=lambda each: each.start_time)
    failed = sum(each.error is not None for each in given)
    return Result(
        tool=TOOL,
        seconds=positive(max(each.end_time for each in given) - given[0].start_time),
        succeeded=len(given) - failed,
        failed=failed,
        requests=list(map(_request, given)),
        notes=[POOLED],
    )


def _figures(successes: Json) -> dict[str, Statistics]:
    latency = part(successes, "latency")
    figures = {
        TTFT: statistics(latency.get("time_to_first_token"), 1000),
        LATENCY: statistics(latency.get("request_latency"), 1000),
        INPUT: statistics(successes.get("prompt_tokens")) or statistics(successes.get("prompt_len")),
        OUTPUT: statistics(successes.get("output_tokens")) or statistics(successes.get("output_len")),
    }
    if "token_count_mismatches" in successes:  # from 0.5 on
        figures[ITL] = statistics(latency.get("time_per_output_token"), 1000)
    return figures


def _errors(failures: _Counted) -> list[tuple[Failure, int]]:
    return [
        (failure(text(each.messages[0].get("message")) if each.messages else "", label), each.count)
        for label, each in failures.by_label.items()
    ]


def read_summary(document: Json) -> Result:
    summary = msgspec.convert(document, _Summary, strict=False)
    successes = part(document, "successes")
    offered = part(document, "load_summary")
    rate = positive(part(successes, "throughput").get("requests_per_sec"))
    # A stage with a concurrency also has a rate, which only fills its queue.
    asked_rate = None if offered.get("concurrency") else offered.get("requested_rate")
    result = Result(
        tool=TOOL,
        load=load("", asked_rate, offered.get("concurrency")),
        seconds=summary.successes.count / rate if rate else None,
        succeeded=summary.successes.count,
        failed=summary.failures.count,
        errors=_errors(summary.failures),
        figures=_figures(successes),
    )
    # Both are the time from when a request was due to when it was sent. With a concurrency, all are due at once.
    if not offered.get("concurrency") and asked_rate:
        result.figures[LATENESS] = statistics(offered.get("schedule_delay"), 1000)
    elif "schedule_delay" in offered:
        result.notes.append("schedule_delay is left out: without one rate, it need not be the client's lateness.")
    if result.figures[TTFT]:
        result.endpoint["streaming"] = True
        if ITL not in result.figures:
            result.notes.append("The time per output token is left out: inference-perf before 0.5 divided by events.")
        result.notes.append("inference-perf's inter-token latency is left out: it is not the gap between outputs.")
    if not result.load:
        result.notes.append(POOLED)
    return result


def configure(result: Result, config: Json, path: Path) -> None:
    """The results themselves name neither the model nor the data."""
    server = part(config, "server")
    api = part(config, "api")
    data = part(config, "data")
    result.files.append(path)
    result.model = text(server.get("model_name"))
    result.endpoint |= plain_values({"type": {"completion": "completions"}.get(text(api.get("type")), api.get("type"))})
    result.endpoint |= plain_values(api, ["streaming"])
    if url := text(server.get("base_url")):
        result.endpoint["urls"] = [url]
    result.dataset = plain_values({"dataset": data.get("type"), "file": data.get("path")})
    result.dataset |= {name: plain_values(part(data, name)) for name in DATA_PARTS if part(data, name)}
    if "rate" in result.load and (kind := part(config, "load").get("type")) in ("constant", "poisson"):
        result.load["type"] = kind


def _stage(result: Result) -> int | None:
    named = FILE_NAME.match(result.files[0].name)
    return int(named["stage"]) if named and named["stage"] else None


def _share_out(every: Result, runs: list[Result]) -> bool:
    """The requests do not name their stage. Stages run one after the other, so the counts tell them apart."""
    shares = []
    taken = 0
    for run in runs:
        shares.append(every.requests[taken : (taken := taken + run.succeeded + (run.failed or 0))])
    counts = [sum(not each.failure for each in share) for share in shares]
    if taken != len(every.requests) or counts != [run.succeeded for run in runs]:
        return False
    for run, share in zip(runs, shares, strict=True):
        run.requests = share
        run.files += every.files
        if any(each.first is not None for each in share):
            run.figures = {tag: figure for tag, figure in run.figures.items() if tag == LATENESS}
            run.notes = [POOLED] if POOLED in run.notes else []
    return True


def joined(report: list[Result]) -> list[Result]:
    """Of the files of one report. Its summary only repeats its stages, and its requests become their records."""
    every = next((each for each in report if each.requests), None)
    stages = sorted((each for each in report if _stage(each) is not None), key=lambda each: _stage(each) or 0)
    runs = stages or [each for each in report if not each.requests]
    if every and not _share_out(every, runs):
        return [*runs, every]
    return runs
