"""Which of the GPUs that a run sampled belong to its server, and how many the server has."""

from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from prony_analysis.runs import Summary
from prony_analysis.servers import deployment_in_words, described_servers
from prony_analysis.targets import counted

MAX_GPUS_IN_SUMMARY = 128  # the summary must fit in one message
BUSY_PERCENT = 20
UTILIZATION = ("nvidia_gpu_utilization", "amd_gfx_activity", "gpu_utilization")
SIMULATED = "Mock GPU"


class SampledGpu(Struct):
    gpu_name: str | None = None
    gpu_uuid: str | None = None
    mig: bool = False
    metrics: dict[str, dict[str, Any]] = {}

    @property
    def was_busy(self) -> bool | None:
        """None if its utilization was not read."""
        figures = next((self.metrics[name] for name in UTILIZATION if name in self.metrics), {})
        highest = figures.get("max", figures.get("avg"))
        return highest >= BUSY_PERCENT if isinstance(highest, int | float) else None


class _Endpoint(Struct):
    gpus: dict[str, SampledGpu] = {}


class _Telemetry(Struct):
    endpoints: dict[str, _Endpoint] = {}


class _Stored(Struct):
    gpus: float
    source: str


class GpuCount(NamedTuple):
    gpus: float | None
    source: str
    """How it is known, or why it is not."""


def sampled_gpus(summary: Summary) -> list[SampledGpu]:
    try:
        telemetry = msgspec.convert(summary.get("telemetry_data"), _Telemetry)
    except msgspec.ValidationError:
        return []
    gpus = [gpu for endpoint in telemetry.endpoints.values() for gpu in endpoint.gpus.values()]
    return list({gpu.gpu_uuid or str(place): gpu for place, gpu in enumerate(gpus)}.values())


def used_gpus(summary: Summary) -> list[SampledGpu]:
    """An exporter reads every GPU of its node. Those that stayed idle under the load are not the server's."""
    return [gpu for gpu in sampled_gpus(summary) if gpu.was_busy is not False]


def gpus_of_a_replica(summary: Summary) -> int | None:
    """If the servers state their tensor parallelism, and agree."""
    sizes = {
        round(float(server["tensor_parallel"]) * float(server.get("pipeline_parallel", 1)))
        for server in described_servers(summary)
        if "tensor_parallel" in server
    }
    return sizes.pop() if len(sizes) == 1 else None


def _stated_count(summary: Summary) -> int | None:
    """Of the servers that were seen. A load balancer may hide more of them."""
    size = gpus_of_a_replica(summary)
    engines = [server for server in described_servers(summary) if "tensor_parallel" in server]
    return size and size * sum(round(float(server.get("data_parallel", 1))) for server in engines)


def _from_telemetry(summary: Summary) -> GpuCount:
    sampled = sampled_gpus(summary)
    used = used_gpus(summary)
    stated = _stated_count(summary)
    if not sampled:
        return GpuCount(stated, "by the server's parallelism" if stated else "no GPU was sampled")
    if len(sampled) >= MAX_GPUS_IN_SUMMARY:
        return GpuCount(None, f"the summary lists only {MAX_GPUS_IN_SUMMARY} of the sampled GPUs")
    if not used:
        return GpuCount(None, "no sampled GPU was busy during the run")
    if any(gpu.mig for gpu in used):
        return GpuCount(None, "the sampled GPUs are divided by MIG")
    if stated and stated != len(used):
        return GpuCount(None, f"the server says that it has {counted(stated, 'GPU')}, but {len(used)} were busy")
    if any(gpu.gpu_name == SIMULATED for gpu in used):
        return GpuCount(len(used), "simulated by the mock server")
    if stated:
        return GpuCount(stated, "by the server's parallelism")
    if len(sampled) == 1:
        return GpuCount(1, "the only one sampled")
    if any(gpu.was_busy is None for gpu in used):
        return GpuCount(None, "the telemetry does not say which GPUs were busy")
    return GpuCount(len(used), f"the busy ones of {len(sampled)} sampled")


def gpu_count(summary: Summary) -> GpuCount:
    try:
        stored = msgspec.convert(summary.get("server_gpus"), _Stored)
    except msgspec.ValidationError:
        stored = None
    if stored and 0 < stored.gpus < 1e9:
        return GpuCount(stored.gpus, stored.source)
    if (in_pods := int(deployment_in_words(summary).get("GPUs", 0))) > 0:
        return GpuCount(in_pods, "in the server's pods")
    return _from_telemetry(summary)
