"""GPU readings under AIPerf's names, and the energy that they add up to."""

from collections.abc import Iterator
from math import isnan
from typing import Any

import numpy as np
from msgspec.json import encode

from prony_analysis.timeline import Track, bracket
from prony_analysis.used_gpus import MAX_GPUS_IN_SUMMARY, sampled_gpus
from prony_common.catalogue import ENERGY
from prony_common.plan import SECOND
from prony_records.gpu_signals import Device
from prony_records.series import statistics_of
from prony_records.server_export import Figures, Period
from prony_records.signals import COUNTER

FEWEST_UPDATES = 3
# signal: its name on NVIDIA's and on AMD's GPUs, the unit, and the scale to that unit
FIELDS = {
    "power_w": ("power_usage", "power", "W", 1),
    "energy_j": ("energy_consumption", "energy_consumption", "MJ", 1e-6),
    "utilization": ("gpu_utilization", "gfx_activity", "%", 1),
    "memory_utilization": ("memory_utilization", "umc_activity", "%", 1),
    "sm_utilization": ("sm_utilization", "sm_utilization", "%", 1),
    "memory_used_gb": ("memory_used", "memory_used", "GB", 1),
    "temperature_c": ("temperature", "temperature", "°C", 1),
    "clock_mhz": ("sm_clock", "clock", "MHz", 1),
    "xid": ("xid_errors", "xid_errors", "count", 1),
    "power_violation_seconds": ("power_violation", "power_violation", "us", 1e6),
    "ecc_uncorrected": ("ecc_uncorrectable", "ecc_uncorrectable", "count", 1),
}


def _fields(track: Track) -> Iterator[tuple[str, str, str, Any]]:
    """Each signal that the GPU has, with its exported name, its unit and its values."""
    for signal, (nvidia, amd, unit, scale) in FIELDS.items():
        if signal in track.signals:
            name = nvidia if track.kind == "nvidia" else amd
            yield signal, f"{track.kind}_{name}", unit, track.values(signal) * scale


def readings_jsonl(devices: list[Device]) -> Iterator[bytes]:
    for track, index, uuid, model, host, _ in devices:
        gpu = {"gpu_index": index, "gpu_uuid": uuid, "gpu_model_name": model, "hostname": host, "platform": track.kind}
        columns = {name: values.tolist() for _, name, _, values in _fields(track)}
        for row, at in enumerate(track.time_ns):
            data = {name: values[row] for name, values in columns.items() if not isnan(values[row])}
            reading = gpu | {"timestamp_ns": at, "telemetry_source_url": track.source, "telemetry_data": data}
            yield encode(reading) + b"\n"


def by_endpoint(devices: list[Device], period: Period) -> Figures:
    endpoints: Figures = {}
    for track, index, uuid, model, host, is_divided in devices[:MAX_GPUS_IN_SUMMARY]:
        times = np.array(track.time_ns)
        metrics = {}
        around = bracket(times, *period)
        inside = (times >= period[0]) & (times <= period[1])
        for signal, name, unit, values in _fields(track):
            known = values[inside if inside.any() else around]
            if COUNTER.fullmatch(signal):
                metrics[name] = {"unit": unit, "avg": float(values[around][-1] - values[around][0])}
            elif found := statistics_of(known[~np.isnan(known)]):
                found["std"] *= (found["count"] / max(1, found["count"] - 1)) ** 0.5  # of a sample
                metrics[name] = {"unit": unit, **found}
        gpus = endpoints.setdefault(track.source.split("/")[2], {"gpus": {}})["gpus"]
        gpu = {"gpu_index": index, "gpu_name": model, "gpu_uuid": uuid, "platform": track.kind, "hostname": host}
        key = uuid if f"gpu_{index}" in gpus else f"gpu_{index}"
        gpus[key] = gpu | ({"mig": True} if is_divided else {}) | {"metrics": metrics}
    return endpoints


def joules(track: Track, period: Period) -> float | None:
    """From the energy counter if that was updated often enough in the period, or else from the power readings."""
    times = np.array(track.time_ns)
    start, end = period
    seconds = (times - start) / SECOND
    length = (end - start) / SECOND
    energy = track.values("energy_j")
    power = track.values("power_w")
    inside = (times >= start) & (times <= end)
    updates = np.flatnonzero(inside & (np.diff(energy, prepend=energy[:1]) > 0))
    if len(updates) >= FEWEST_UPDATES:
        first, last = updates[[0, -1]]
        if seconds[last] - seconds[first] > length / 2:
            return float((energy[last] - energy[first]) / (seconds[last] - seconds[first]) * length)
    known = ~np.isnan(power)
    if not known.any():
        return None
    if (known & inside).any():
        known &= inside
    return float(np.interp(np.linspace(0, length, 4 * len(times)), seconds[known], power[known]).mean() * length)


def _tokens_per_joule(devices: list[Device], periods: list[Period], summary: Figures) -> Figures:
    """Without the node's idle GPUs, which AIPerf's figures count."""
    idle = {gpu.gpu_uuid for gpu in sampled_gpus(summary) if gpu.was_busy is False}
    used = [joules(device.track, period) for device in devices if device.uuid not in idle for period in periods]
    outputs = summary.get("total_osl", {}).get("avg")
    if not outputs or not used or not all(used):
        return {}
    tag = "output_tokens_per_joule"
    return {tag: {"unit": ENERGY[tag].unit, "avg": outputs / sum(filter(None, used))}}


def energy_metrics(devices: list[Device], periods: list[Period], summary: Figures) -> Figures:
    metrics = _tokens_per_joule(devices, periods, summary)
    for platform in {device.track.kind for device in devices}:
        tracks = [device.track for device in devices if device.track.kind == platform]
        total = sum(joules(track, period) or 0 for track in tracks for period in periods)
        if not total or not summary["ledger"]["succeeded"]:
            continue
        inputs = summary.get("total_isl", {}).get("avg", 0)
        outputs = summary.get("total_osl", {}).get("avg", 0)
        ratios = {
            "average_gpu_power": (total, sum(end - start for start, end in periods) / SECOND),
            "total_gpu_energy": (total, 1),
            "energy_per_output_token": (1000 * total, outputs),
            "energy_per_total_token": (1000 * total, inputs + outputs),
            "energy_per_request": (total, summary["ledger"]["succeeded"]),
            "output_tokens_per_joule": (outputs, total),
        }
        for tag, (numerator, denominator) in ratios.items():
            if numerator and denominator:
                metrics[f"{platform}_{tag}"] = {"unit": ENERGY[tag].unit, "avg": numerator / denominator}
    return metrics
