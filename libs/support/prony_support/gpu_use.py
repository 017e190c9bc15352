"""How a pod asks for GPUs. Some shared GPUs look whole in the pod's spec, and only the node's labels show it."""

from typing import NamedTuple

from prony_kube.names import Json
from prony_kube.objects import GPU, dig, format_quantity, requests_of

NODE_FACTS = {
    "GPU product": ("nvidia.com/gpu.product", "amd.com/gpu.product-name", "cloud.google.com/gke-accelerator"),
    "driver": ("nvidia.com/cuda.driver-version.full", "amd.com/gpu.driver-version"),
    "GPU memory (MiB)": ("nvidia.com/gpu.memory",),
    "MIG strategy": ("nvidia.com/mig.strategy",),
    "MIG configuration": ("nvidia.com/mig.config",),
    "sharing strategy": ("nvidia.com/gpu.sharing-strategy",),
    "replicas of each GPU": ("nvidia.com/gpu.replicas",),
    "GPU count": ("nvidia.com/gpu.count",),
    "CUDA": ("nvidia.com/cuda.runtime-version.full",),
}


class GpuUse(NamedTuple):
    kind: str
    """none, whole, MIG, time-sliced, MPS or fractional."""
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.kind} ({self.detail})" if self.detail else self.kind


def node_facts(node: Json) -> dict[str, str]:
    labels = dig(node, "metadata.labels", {})
    facts = {name: next(filter(None, map(labels.get, keys)), "") for name, keys in NODE_FACTS.items()}
    if not facts["driver"]:  # older labels split the version
        parts = (labels.get(f"nvidia.com/cuda.driver.{part}") for part in ("major", "minor", "rev"))
        facts["driver"] = ".".join(str(part) for part in parts if part)
    return {name: str(value) for name, value in facts.items() if value}


def gpu_use(pod: Json, node: Json) -> GpuUse:
    annotations = dig(pod, "metadata.annotations", {})
    facts = node_facts(node)
    count = annotations.get("gpu-fraction-num-devices")
    devices = f", on each of {count} devices" if count else ""
    if fraction := annotations.get("gpu-fraction"):
        return GpuUse("fractional", f"gpu-fraction {fraction}{devices}")
    if memory := annotations.get("gpu-memory"):
        return GpuUse("fractional", f"gpu-memory {memory} MiB{devices}")
    requested = {name: amount for name, amount in requests_of(dig(pod, "spec", {})).items() if GPU.fullmatch(name)}
    detail = ", ".join(f"{format_quantity(name, amount)} × {name}" for name, amount in sorted(requested.items()))
    product = facts.get("GPU product", "")
    strategy = facts.get("sharing strategy", "none")
    if profile := annotations.get("runai-mig-device"):
        return GpuUse("MIG", f"runai-mig-device {profile}")
    if not requested:
        return GpuUse("none")
    if any("/mig-" in name for name in requested):
        return GpuUse("MIG", detail)
    if "-MIG-" in product:
        return GpuUse("MIG", f"{detail}, each a {product.partition('-MIG-')[2]} slice")
    if strategy != "none" or product.endswith("-SHARED") or any(name.endswith(".shared") for name in requested):
        return GpuUse("MPS" if strategy == "mps" else "time-sliced", detail)
    return GpuUse("whole", detail)
