"""Result folders that are made up, in the shape that AIPerf and Prony both write."""

import json

import numpy as np

ORIGIN_NS = 1_700_000_000 * 10**9


def _statistics(values):
    percentiles = {f"p{percent}": float(np.percentile(values, percent)) for percent in (50, 90, 95, 99)}
    return {"unit": "ms", "avg": float(values.mean()), "min": float(values.min()), **percentiles}


def store_run(folder, seed=0, count=400, slowness=1.0, concurrency=4, timeline=None, **summary):
    dice = np.random.default_rng(seed)
    first, gap = (typical * slowness * dice.lognormal(0, 0.05, count) for typical in (100, 10))
    columns = {"time_to_first_token": first, "inter_token_latency": gap, "request_latency": first + 19 * gap}
    columns |= {"input_sequence_length": np.full(count, 50.0), "output_sequence_length": np.full(count, 20.0)}
    latency = columns["request_latency"]
    starts, rate = (
        ORIGIN_NS + (1e6 * latency.cumsum() / concurrency).astype(np.int64),
        1000 * concurrency / latency.mean(),
    )
    lines = [
        {
            "metadata": {"request_start_ns": int(start), "request_end_ns": int(start) + int(1e6 * latency[number])},
            "metrics": {tag: {"value": float(values[number])} for tag, values in columns.items()},
        }
        for number, start in enumerate(starts)
    ]
    figures = {"request_count": count, "request_throughput": rate, "output_token_throughput": 20 * rate}
    config = {"models": {"items": [{"name": "m"}]}, "phases": [{"type": "concurrency", "concurrency": concurrency}]}
    whole = {tag: _statistics(values) for tag, values in columns.items()} | {
        tag: {"avg": v} for tag, v in figures.items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "profile_export_aiperf.json").write_text(json.dumps(whole | {"input_config": config} | summary))
    (folder / "profile_export.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    if timeline:
        (folder / "profile_export_timeline.json").write_text(json.dumps(timeline))
    return folder


def record(session, turn, start_ms, end_ms, agent=0, error=None, **metadata):
    """One line of a run with sessions, as Prony writes it."""
    about = {"session_num": session, "turn_index": turn, "agent_index": agent, "phase_index": 0}
    about |= {"x_request_id": f"request-{session}-{turn}", "x_correlation_id": f"agent-{session}-{agent}"}
    about |= {"request_start_ns": ORIGIN_NS + start_ms * 10**6, "request_end_ns": ORIGIN_NS + end_ms * 10**6}
    figures = {"time_to_first_token": 5, "request_latency": end_ms - start_ms, "input_sequence_length": 100 + turn}
    metrics = {} if error else {tag: {"value": value} for tag, value in figures.items()}
    return {"metadata": about | metadata, "metrics": metrics, "error": error and {"message": error}}


def store_records(folder, records, **summary):
    store_run(folder, count=len(records), **summary)
    (folder / "profile_export.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    return folder


def deployed(*pods, image="vllm:1"):
    """A summary's `deployment`, with each pod on a node of its own."""
    listed = [{"name": name, "namespace": "team", "node": f"node-of-{name}"} for name in pods]
    group = {"image": image, "arguments": [], "replicas": len(pods), "pods": listed}
    return {"replicas": len(pods), "gpus": None, "watched": True, "groups": [group]}


def sampled(servers=(), gpus=()):
    """Each track gives its signals' twelve values, or one value for all twelve."""
    times = [ORIGIN_NS + second * 10**9 for second in range(12)]

    def track(number, signals, kind):
        values = {name: each if isinstance(each, list) else [each] * 12 for name, each in signals.items()}
        return {"name": f"part {number}", "kind": kind, "source": "here", "time_ns": times, "signals": values}

    return {
        "format_version": 1,
        "start_ns": times[0] + 1,
        "end_ns": times[-1] - 1,
        "servers": [track(number, signals, "vllm") for number, signals in enumerate(servers)],
        "gpus": [track(number, signals, "nvidia") for number, signals in enumerate(gpus)],
    }
