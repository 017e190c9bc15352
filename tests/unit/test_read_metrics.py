"""The Prometheus text of each kind of server and GPU exporter."""

import sys
from types import SimpleNamespace

import pytest

from prony_common.messages import Scrape
from prony_common.plan import SECOND, Source
from prony_records import server_export
from prony_records.gpu_signals import gpu_devices
from prony_records.samples import Readings
from prony_records.server_signals import server_tracks
from prony_telemetry import local_gpus
from prony_telemetry.exposition import Differ
from support.fixtures import DATA

GB_PER_MIB = 2**20 / 1e9


def readings_of(*texts):
    """One reading each second."""
    readings = Readings(Source(["http://host/metrics"]))
    differ = Differ()
    for number, text in enumerate(texts):
        readings.add(Scrape(0, readings.url, "sampler", number, number * SECOND, 1, None, *differ.read(text)))
    return readings


def read(*names):
    return readings_of(*((DATA / "metrics" / f"{name}.prom").read_text() for name in names))


def latest(track):
    return {signal: values[-1] for signal, values in track.signals.items()}


@pytest.mark.parametrize(
    ("name", "kind", "signals"),
    [
        ("vllm-ray", "vllm", {"waiting": 7, "kv_usage": 0.75}),
        ("sglang", "sglang", {"running": 12, "waiting": 5, "kv_usage": 0.31, "cache_hit_rate": 0.4}),
        ("tensorrt-llm", "tensorrt-llm", {"running": 9, "kv_usage": 0.55, "cache_hit_rate": 0.2}),
        ("tgi", "tgi", {"running": 16, "waiting": 7}),
        ("llama-cpp", "llama.cpp", {"running": 4, "waiting": 11}),
        ("triton", "triton", {"running": 8, "waiting": 2, "kv_usage": 0.3}),
        ("dynamo", "dynamo", {"running": 14, "waiting": 6}),
        ("nim", "nim", {"running": 3, "kv_usage": 0.125}),
    ],
)
def test_each_server_is_recognised_and_gives_its_signals(name, kind, signals):
    [track] = server_tracks(read(name))
    assert (track.kind, latest(track)) == (kind, signals)


def test_each_of_vllms_engines_counts_from_the_first_reading():
    first, second = server_tracks(read("vllm-before", "vllm-after"))
    assert latest(first) == {
        "running": 6,
        "kv_usage": 0.625,
        "generated_tokens": 750,
        "ttft_count": 8,
        "ttft_seconds": 1.5,
    }
    assert (second.name, latest(second)) == ("host engine 1", {"running": 2})


def test_a_histogram_is_exported_with_what_it_gained():
    metrics = server_export.metrics_of(read("vllm-before", "vllm-after"))
    [series] = server_export.statistics(metrics, (0, SECOND), None)["vllm:time_to_first_token_seconds"]["series"]
    assert series["buckets"] == {"0.1": 4, "0.5": 8, "+Inf": 8}
    assert [series["stats"][name] for name in ("avg", "p50_estimate", "p75_estimate")] == pytest.approx(
        [1.5 / 8, 0.1, 0.3]
    )


def test_a_gpu_counts_once_however_many_mig_instances_or_pods_it_has():
    divided, shared = gpu_devices(read("dcgm"))
    assert (divided.number, divided.uuid, divided.model, divided.host) == (0, "GPU-aaaa", "NVIDIA A30", "gpu-1")
    assert (divided.is_divided, shared.is_divided) == (True, False)
    assert latest(divided.track) == pytest.approx(
        {"power_w": 120.5, "memory_used_gb": 10_000 * GB_PER_MIB, "temperature_c": 58}
    )
    assert latest(shared.track) == pytest.approx(
        {"power_w": 64.25, "memory_used_gb": 5000 * GB_PER_MIB, "temperature_c": None}  # DCGM's mark for "unknown"
    )


@pytest.mark.parametrize(
    ("name", "kind", "number", "signals"),
    [
        ("amd", "amd", 3, {"power_w": 415, "utilization": 87, "clock_mhz": 1700}),
        ("triton", "nvidia", 0, {"power_w": 210.5, "utilization": 50}),
    ],
)
def test_other_sources_of_gpu_metrics(name, kind, number, signals):
    [device] = gpu_devices(read(name))
    assert (device.track.kind, device.number, latest(device.track)) == (kind, number, signals)


def test_amds_library_reads_like_its_exporter(monkeypatch):
    library = SimpleNamespace(
        amdsmi_init=lambda: None,
        amdsmi_get_processor_handles=lambda: ["handle"],
        amdsmi_get_gpu_device_uuid=lambda _: "1234-abcd",
        amdsmi_get_power_info=lambda _: {"current_socket_power": "N/A", "average_socket_power": 180},
        amdsmi_get_gpu_activity=lambda _: {"gfx_activity": 70, "umc_activity": 20},
    )
    monkeypatch.setitem(sys.modules, "amdsmi", library)
    text = local_gpus.read_local_gpus("amdsmi")
    local_gpus.open_library.cache_clear()
    [device] = gpu_devices(readings_of(text))
    assert device.uuid == "1234-abcd"
    assert latest(device.track) == {"power_w": 180, "utilization": 70, "memory_utilization": 20}
