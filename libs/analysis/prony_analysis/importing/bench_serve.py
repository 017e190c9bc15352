"""`vllm bench serve` and SGLang's `bench_serving`, which began as one script and still write nearly the same object."""

import math
from collections.abc import Sized
from contextlib import suppress
from datetime import datetime
from http import HTTPStatus

import msgspec
from msgspec import Struct

from prony_analysis import targets
from prony_analysis.importing.results import (
    GAPS,
    INPUT,
    ITL,
    LATENCY,
    OUTPUT,
    STATISTICS,
    TTFT,
    Count,
    Json,
    Request,
    Result,
    Seconds,
    Statistics,
    amount,
    failure,
    load,
    part,
    plain_values,
    positive,
    single,
    statistics,
    text,
)

VLLM = "vllm bench serve"
SGLANG = "sglang bench_serving"
# Their TPOT is Prony's inter-token latency, and their ITL is the gap between events.
LATENCIES = {"ttft": TTFT, "tpot": ITL, "itl": GAPS, "e2el": LATENCY, "e2e_latency": LATENCY}
ENDPOINT_TYPES = {
    **dict.fromkeys(["openai", "vllm", "lmdeploy", "sglang-oai"], "completions"),
    **dict.fromkeys(["openai-chat", "vllm-chat", "lmdeploy-chat", "sglang-oai-chat"], "chat"),
    "openai-embeddings": "embeddings",
    "openai-responses": "responses",
}
# `server_info` also holds the server's keys, so only these are taken.
SERVER_SETTINGS = (
    "version",
    "tp_size",
    "dp_size",
    "pp_size",
    "ep_size",
    "quantization",
    "kv_cache_dtype",
    "chunked_prefill_size",
    "max_running_requests",
    "disable_radix_cache",
    "attention_backend",
    "speculative_algorithm",
)
NOT_METADATA = ("date", "model_id", "request_rate", "endpoint_type", "dataset_name", "request_goodput:")
LEFT_OUT = {
    "request_goodput": "Goodput is left out: the file does not hold its limits.",
    "accept_length": "The acceptance length is left out: it is the server's own, and not of these requests alone.",
    "spec_decode_acceptance_length": "Speculative decoding is left out: those are the counters of the whole server.",
}
REASONS = {status.phrase: status.value for status in HTTPStatus if status >= HTTPStatus.BAD_REQUEST}


class _Run(Struct):
    completed: Count
    duration: Seconds | None
    failed: Count | None = None
    num_prompts: Count | None = None
    input_lens: list[Count | None] = []
    output_lens: list[Count | None] = []
    ttfts: list[Seconds | None] = []
    itls: list[list[Seconds] | None] = []
    latencies: list[Seconds | None] = []
    start_times: list[Seconds | None] = []
    errors: list[str | None] = []


def is_result(document: Json) -> bool:
    return {"completed", "duration"} <= document.keys() and any(name.startswith("total_input") for name in document)


def _request(run: _Run, number: int, empty_failed: bool) -> Request:
    start = run.start_times[number] if run.start_times else None
    error = (run.errors[number] if run.errors else "") or ""
    tokens = run.input_lens[number]
    if not run.ttfts:  # embeddings
        request = Request(start=start, last=run.latencies[number], input_tokens=tokens)
    else:
        first = run.ttfts[number]
        gaps = run.itls[number] or []
        last = None if first is None else first + math.fsum(gaps)
        request = Request(
            start=start, first=first, last=last, gaps=gaps, input_tokens=tokens, output_tokens=run.output_lens[number]
        )
    if error or (empty_failed and not request.last):
        why = failure(error, code=REASONS.get(error.partition(":")[0]))
        return Request(start=start or None, last=request.last or None, input_tokens=tokens, failure=why)
    return request


def _requests(run: _Run, notes: list[str]) -> list[Request]:
    if not run.input_lens:
        return []
    lists: list[Sized] = [run.output_lens, run.ttfts, run.itls] if run.ttfts or run.output_lens else [run.latencies]
    lists += [each for each in (run.errors, run.start_times) if each]
    if all(len(each) == len(run.input_lens) for each in lists):
        # A request with no message and no output may have failed, or not. The count of successes tells which.
        empty_failed = len(run.input_lens) - sum(map(bool, run.errors)) > run.completed
        requests = [_request(run, number, empty_failed) for number in range(len(run.input_lens))]
        if sum(not each.failure for each in requests) == run.completed:
            return requests
    notes.append("The single requests are left out: the file's lists do not add up to its count of requests.")
    return []


def _figures(document: Json, run: _Run) -> dict[str, Statistics]:
    figures = {
        tag: found
        for name, tag in LATENCIES.items()
        if (found := statistics({each: document.get(f"{each}_{name}_ms") for each in STATISTICS}))
    }
    for tag, name in ((INPUT, "total_input_tokens"), (OUTPUT, "total_output_tokens")):
        if run.completed and (total := positive(document.get(name))):
            figures[tag] = {"avg": total / run.completed, "sum": total}
    return figures | {"effective_concurrency": single(document.get("concurrency"))}


def _load(document: Json) -> Json:
    rate = document.get("request_rate")
    limit = document.get("max_concurrency")
    if rate == "trace":
        return load("", concurrency=limit) | {"type": "fixed_schedule"}
    if document.get("ramp_up_strategy"):
        ramp = plain_values(document, ["ramp_up_strategy", "ramp_up_start_rps", "ramp_up_end_rps"])
        return {"type": "ramp", "rate_ramp": ramp}
    if not positive(rate):
        return load("all at once" if "request_rate" in document else "", concurrency=limit)
    burstiness = amount(document.get("burstiness", 1))
    if burstiness in (1, None):  # Infinity, which is read as null, gives even gaps
        return load("poisson" if burstiness else "constant", rate, limit)
    return load("gamma", rate, limit) | {"smoothness": burstiness}


def _dataset(document: Json) -> Json:
    """SGLang long wrote the settings of every data set, whichever was used."""
    if not (name := text(document.get("dataset_name"))):
        return {}
    prefix = {"random": "random_", "image": "random_", "mmmu": "random_", "generated": "gsp_"}
    own = prefix.get(name.partition("-")[0], "sharegpt_")
    return {"dataset": name} | plain_values(document, [key for key in document if key.startswith(own)])


def _started(document: Json, seconds: float | None) -> float | None:
    """`date` is the local time at which the result was saved."""
    with suppress(ValueError, OverflowError, OSError):
        return datetime.strptime(text(document.get("date")), "%Y%m%d-%H%M%S").timestamp() - (seconds or 0)
    return None


def _leave_out_unstreamed(result: Result) -> None:
    """Without a stream, SGLang gives the whole latency as the time to the first token."""
    figures = result.figures
    median = figures.get(TTFT, {}).get("p50")
    is_whole_reply = median is not None and median == figures.get(LATENCY, {}).get("p50")
    if is_whole_reply and GAPS not in figures and figures.get(OUTPUT, {}).get("avg", 0) > 1:
        result.endpoint["streaming"] = False
        result.figures = {tag: each for tag, each in figures.items() if tag not in (TTFT, ITL)}
        for request in result.requests:
            request.first = request.gaps = None
    elif TTFT in figures:
        result.endpoint["streaming"] = True


def _leave_out_divided_gaps(result: Result, document: Json) -> None:
    """Against its own server, SGLang divides the gap before an event among the event's tokens."""
    interval = amount(part(document, "server_info").get("stream_interval")) or 1
    if text(document.get("backend")).startswith("sglang") and (document.get("accept_length") or interval > 1):
        result.figures.pop(GAPS, None)
        for request in result.requests:
            request.gaps = None
        result.notes.append(
            "SGLang's ITL is left out: events had several tokens, and it is not the gap between events."
        )


def _empty_replies(requests: list[Request]) -> list[str]:
    firsts = [each.first for each in requests if each.first is not None]
    if not (empty := firsts.count(0)):
        return []
    text = f"{empty:,} of {len(firsts):,} replies had no output. The tool gave them latencies of 0, so all are too low."
    if rest := len(firsts) - empty:
        text += f" The mean TTFT of the others is {targets.number(1000 * sum(firsts) / rest)} ms."
    return [text]


def read(document: Json) -> Result:
    run = msgspec.convert(document, _Run, strict=False)
    is_sglang = "total_output_tokens_retokenized" in document or "median_e2e_latency_ms" in document
    server = part(document, "server_info")
    backend = text(document.get("backend") or document.get("endpoint_type")).strip().lower()
    notes = [note for name, note in LEFT_OUT.items() if document.get(name)]
    metadata = [name for name, value in document.items() if isinstance(value, str) and name not in NOT_METADATA]
    result = Result(
        tool=SGLANG if is_sglang else VLLM,
        model=text(document.get("model_id") or server.get("served_model_name") or server.get("model_path")),
        load=_load(document),
        endpoint={"type": ENDPOINT_TYPES.get(backend, backend)} if backend else {},
        dataset=_dataset(document),
        settings={"server": plain_values(server, SERVER_SETTINGS), "metadata": plain_values(document, metadata)},
        started=_started(document, run.duration),
        seconds=positive(run.duration),
        succeeded=run.completed,
        failed=run.failed,
        figures=_figures(document, run),
        requests=_requests(run, notes),
        notes=notes,
    )
    sent = len(result.requests) or run.num_prompts
    if result.failed is None and sent is not None and sent >= run.completed:
        result.failed = sent - run.completed
    _leave_out_unstreamed(result)
    if is_sglang:
        _leave_out_divided_gaps(result, document)
    if result.requests:
        result.warnings = _empty_replies(result.requests)
        # Their own latencies may end with the stream, and Prony's end with the last output.
        result.figures = {"effective_concurrency": result.figures["effective_concurrency"]}
    elif run.completed and len(latencies := [each for each in run.latencies if each]) == run.completed:
        result.values[LATENCY] = [1000 * each for each in latencies]  # newer versions always save these
    elif LATENCY not in result.figures and run.completed:
        notes.append("The file has no request latency. vLLM saves it with --percentile-metrics ttft,tpot,itl,e2el.")
    return result
