"""Maps the metric names of each kind of server and GPU exporter to Prony's own names, which are called signals."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from prony_analysis.timeline import Track
from prony_common.messages import SeriesName
from prony_records.samples import Readings, accumulated
from prony_records.series import Floats

Names = dict[str, str]
"""For each signal, the metrics that can give it, separated by spaces. The first that is present is used.

A metric is written NAME, NAME/VALUE if one of its labels must have that value, or NAME*FACTOR to scale it.
"""


def _timed(signal: str, names: str) -> Names:
    """The two signals that come from a histogram of durations."""
    parts = {"seconds": "sum", "count": "count"}
    return {f"{signal}_{part}": " ".join(f"{name}_{end}" for name in names.split()) for part, end in parts.items()}


_COMMON = {
    "prompt_tokens": "prompt_tokens_total",
    "generated_tokens": "generation_tokens_total",
    **_timed("ttft", "time_to_first_token_seconds"),
    **_timed("itl", "inter_token_latency_seconds time_per_output_token_seconds"),
    **_timed("queue", "request_queue_time_seconds queue_time_seconds"),
}
_VLLM = _COMMON | {
    "waiting": "num_requests_waiting",
    "running": "num_requests_running",
    "paused": "num_requests_swapped",
    "kv_usage": "kv_cache_usage_perc gpu_cache_usage_perc",
    "preemptions": "num_preemptions_total",
    "cache_hits": "prefix_cache_hits_total gpu_prefix_cache_hits_total",
    "cache_queries": "prefix_cache_queries_total gpu_prefix_cache_queries_total",
    "cache_hit_rate": "gpu_prefix_cache_hit_rate",
}
# Each kind has a pattern for its metrics' prefix, and the names that follow the prefix.
SERVERS: dict[str, tuple[str, Names]] = {
    "vllm": ("(ray_)?vllm[:_]", _VLLM),
    "sglang": (
        "sglang[:_]",
        _COMMON
        | {
            "waiting": "num_queue_reqs",
            "running": "num_running_reqs",
            "paused": "num_retracted_reqs",
            "kv_usage": "token_usage",
            "preemptions": "num_retracted_requests_total",
            "cache_hits": "cached_tokens_total",
            "cache_queries": "prompt_tokens_total",
            "cache_hit_rate": "cache_hit_rate",
        },
    ),
    "tensorrt-llm": (
        "trtllm[:_]",
        _VLLM
        | {"paused": "num_paused_requests", "kv_usage": "kv_cache_utilization", "cache_hit_rate": "kv_cache_hit_rate"},
    ),
    "tgi": (
        "tgi_",
        {
            "waiting": "queue_size",
            "running": "batch_current_size",
            "prompt_tokens": "request_input_length_sum",
            "generated_tokens": "request_generated_tokens_sum",
            **_timed("itl", "request_mean_time_per_token_duration"),
            **_timed("queue", "request_queue_duration"),
        },
    ),
    "llama.cpp": (
        "llamacpp[:_]",
        {
            "waiting": "requests_deferred",
            "running": "requests_processing",
            "kv_usage": "kv_cache_usage_ratio",
            "prompt_tokens": "prompt_tokens_total",
            "generated_tokens": "tokens_predicted_total",
            "itl_seconds": "tokens_predicted_seconds_total",
            "itl_count": "tokens_predicted_total",
        },
    ),
    "triton": (
        "nv_(trt_llm|inference)_",
        {
            "waiting": "request_metrics/waiting pending_request_count",
            "running": "request_metrics/scheduled",
            "kv_usage": "kv_cache_block_metrics/fraction",
            "queue_seconds": "queue_duration_us*1e-6",
            "queue_count": "request_success",
        },
    ),
    "dynamo": (
        "dynamo_(frontend|component)_",
        _COMMON
        | {
            "waiting": "queued_requests",
            "running": "active_requests inflight_requests",
            "kv_usage": "gpu_cache_usage_percent kvstats_gpu_cache_usage_percent",
            "prompt_tokens": "input_sequence_tokens_sum",
            "generated_tokens": "output_tokens_total output_sequence_tokens_sum",
            "cache_hits": "cached_tokens_sum",
            "cache_queries": "input_sequence_tokens_sum",
        },
    ),
    "nim": ("", _VLLM),
}
GPUS: dict[str, tuple[str, Names]] = {
    "nvidia": (
        "DCGM_FI_(DEV_)?|nv_",
        {
            "power_w": "POWER_USAGE gpu_power_usage",
            "power_limit_w": "ENFORCED_POWER_LIMIT POWER_MGMT_LIMIT gpu_power_limit",
            "energy_j": "TOTAL_ENERGY_CONSUMPTION*1e-3 energy_consumption",
            "utilization": "GPU_UTIL GPU_UTIL_RATIO*100 PROF_GR_ENGINE_ACTIVE*100 gpu_utilization*100",
            "memory_utilization": "MEM_COPY_UTIL",
            "sm_utilization": "PROF_SM_ACTIVE*100",
            "memory_used_gb": "FB_USED*0.001048576 gpu_memory_used_bytes*1e-9",
            "temperature_c": "GPU_TEMP",
            "clock_mhz": "SM_CLOCK",
            "clock_reasons": "CLOCKS_EVENT_REASONS CLOCK_THROTTLE_REASONS",
            "power_violation_seconds": "POWER_VIOLATION*1e-9",
            "thermal_violation_seconds": "THERMAL_VIOLATION*1e-9",
            "xid": "XID_ERRORS XID_ERROR",
            "ecc_corrected": "ECC_SBE_VOL_TOTAL CORRECTABLE_REMAPPED_ROWS",
            "ecc_uncorrected": "ECC_DBE_VOL_TOTAL UNCORRECTABLE_REMAPPED_ROWS",
        },
    ),
    "amd": (
        "(amd_)?gpu_",
        {
            "power_w": "power_usage package_power average_package_power",
            "energy_j": "energy_consumed*1e-6",
            "utilization": "gfx_activity usage",
            "memory_utilization": "umc_activity",
            "memory_used_gb": "used_vram*0.001048576",
            "temperature_c": "junction_temperature edge_temperature",
            "clock_mhz": "clock/system",
            "ecc_corrected": "ecc_correct_total",
            "ecc_uncorrected": "ecc_uncorrect_total",
        },
    ),
}
COUNTER = re.compile(r"preemptions|cache_hits|cache_queries|energy_j|ecc_.*|.*_(tokens|seconds|count)")
ADDED_UP = ("waiting", "running", "paused", "memory_used_gb")
ENGINE_LABELS = ("engine", "dp_rank")
INSTANCE_LABELS = ("gpu_i_id", "gpu_partition_id")
# DCGM reports a missing value as one of these in a 32-bit field, and as a huge number in a 64-bit field.
DCGM_BLANKS = (0x7FFFFFF0, 0x7FFFFFF1, 0x7FFFFFF2, 0x7FFFFFF3)
DCGM_LARGE_BLANK = 2**47


class Device(NamedTuple):
    track: Track
    number: int
    uuid: str
    model: str
    host: str


def _label(series: SeriesName, *names: str) -> str:
    labels = {name.lower(): value for name, value in series.labels.items()}
    return next((labels[name] for name in names if labels.get(name)), "")


def _signals(
    readings: Readings, members: dict[str, list[int]], names: Names, gpu: bool
) -> Iterator[tuple[str, Floats]]:
    for signal, choices in names.items():
        for choice in choices.split():
            selector, _, scale = choice.partition("*")
            name, _, label = selector.partition("/")
            found = [n for n in members.get(name, []) if not label or label in readings.series[n].labels.values()]
            if not found:
                continue
            columns = np.array([readings.column(number) for number in found])
            if gpu:
                columns[np.isin(columns, DCGM_BLANKS)] = np.nan
                if name.isupper():  # DCGM's own fields
                    columns[columns >= DCGM_LARGE_BLANK] = np.nan
                columns = _once_per_instance(columns, [readings.series[number] for number in found])
            yield signal, _combined(signal, columns, gpu) * float(scale or 1)
            break


def _once_per_instance(columns: Floats, series: list[SeriesName]) -> Floats:
    """An exporter repeats the values of a GPU, or of one of its MIG instances, for each pod that shares it."""
    instances = np.array([_label(each, *INSTANCE_LABELS) for each in series])
    return np.array([np.fmax.reduce(columns[instances == instance]) for instance in np.unique(instances)])


def _combined(signal: str, columns: Floats, gpu: bool) -> Floats:
    """One signal from several series. Most of a GPU's values repeat for each MIG instance, so they are not summed."""
    is_counter = COUNTER.fullmatch(signal)
    if is_counter and gpu:
        # A GPU's counter has run since boot, so one that is missing from the first readings did not start from 0.
        merged = np.fmax.reduce(columns)
        first_known = np.isnan(merged).argmin()
        merged[:first_known] = merged[first_known]
        return accumulated(merged)
    if is_counter:
        columns = np.array(list(map(accumulated, columns)))
    if is_counter or signal in ADDED_UP:
        return np.where(np.isnan(columns).all(axis=0), np.nan, np.nansum(columns, axis=0))
    return np.asarray(np.fmax.reduce(columns))


def _track(name: str, kind: str, readings: Readings, signals: dict[str, Floats]) -> Track:
    lists = {signal: np.where(np.isnan(values), None, values).tolist() for signal, values in signals.items()}  # type: ignore[call-overload]
    return Track(name, kind, readings.url, readings.times.tolist(), lists)


def _grouped(readings: Readings, prefix: str, *labels: str) -> dict[str, dict[str, list[int]]]:
    """The numbers of the series with this prefix: by the first of `labels` that they have, and then by name."""
    groups: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, series in enumerate(readings.series):
        if match := re.match(prefix, series.name):
            groups[_label(series, *labels)][series.name[match.end() :]].append(number)
    return groups


def server_tracks(readings: Readings) -> list[Track]:
    """One track for each engine, of the first kind of server whose metrics are present."""
    host = readings.url.split("/")[2]
    for kind, (prefix, names) in SERVERS.items():
        groups = _grouped(readings, prefix, *ENGINE_LABELS)
        found = {engine: dict(_signals(readings, members, names, gpu=False)) for engine, members in groups.items()}
        engines = {engine: signals for engine, signals in found.items() if signals}
        tracks = []
        for engine, signals in engines.items():
            if kind == "dynamo" and {"running", "waiting"} <= signals.keys():  # its active requests include the queue
                signals["running"] = (signals["running"] - signals["waiting"]).clip(0)
            name = f"{host} engine {engine}" if engine and len(engines) > 1 else host
            tracks.append(_track(name, kind, readings, signals))
        if tracks:
            return tracks
    return []


def gpu_devices(readings: Readings) -> Iterator[Device]:
    for platform, (prefix, names) in GPUS.items():
        groups = _grouped(readings, prefix, "uuid", "gpu_uuid", "gpu_id", "gpu")
        groups.pop("", None)
        for position, (key, members) in enumerate(groups.items()):
            if signals := dict(_signals(readings, members, names, gpu=True)):
                first = readings.series[next(iter(members.values()))[0]]
                number = _label(first, "gpu", "gpu_id")
                host = _label(first, "hostname")
                index = int(number) if re.fullmatch(r"[0-9]{1,4}", number) else position
                track = _track(f"GPU {index} on {host or readings.url.split('/')[2]}", platform, readings, signals)
                uuid = _label(first, "uuid", "gpu_uuid") or f"{readings.url}#{key}"
                yield Device(track, index, uuid, _label(first, "modelname", "card_model"), host)
