"""Which GPUs served a run, how many, and in how many replicas."""

from typing import NamedTuple

from prony_analysis.efficiency import Hardware
from prony_analysis.servers import deployment_in_words
from prony_analysis.targets import counted, number
from prony_analysis.used_gpus import SIMULATED, gpu_count, gpus_of_a_replica, sampled_gpus, used_gpus
from prony_diagnosis.efficiency.fields import NoFigure
from prony_diagnosis.efficiency.peaks import Gpu, gpus_named
from prony_diagnosis.evidence import Evidence


class Overrides(NamedTuple):
    """What the user says. It comes before anything that the run shows."""

    model_config: str | None = None
    gpu: str | None = None
    gpus: float | None = None
    replicas: int | None = None
    gpu_hour_cost: float | None = None


def _sampled_name(evidence: Evidence) -> str:
    summary = evidence.run.summary
    used = used_gpus(summary)
    names = sorted({gpu.gpu_name or "" for gpu in used})
    if not sampled_gpus(summary):
        raise NoFigure("The run does not say which GPU served it. Give --gpu.")
    if not used:
        raise NoFigure("No sampled GPU was busy during the run, so they may not be the server's. Give --gpu.")
    if SIMULATED in names:
        raise NoFigure("The run's GPUs are simulated by the mock server, and have no peaks.")
    if any(gpu.mig for gpu in used):
        raise NoFigure("The run's GPUs are divided by MIG, and a slice has only a part of a GPU's peaks.")
    if "" in names:
        raise NoFigure("The run's telemetry does not name its GPUs. Give --gpu.")
    if len({gpus_named(name)[0] for name in names}) > 1:
        raise NoFigure(f"The busy GPUs are of several kinds: {', '.join(names)[:200]}. Give --gpu and --gpus.")
    return names[0]


def gpu_of(evidence: Evidence, given: Overrides, assumptions: list[str]) -> Gpu:
    name = given.gpu or _sampled_name(evidence)
    gpu, *others = gpus_named(name)
    if others:
        choices = " or ".join(f"'{each.name}'" for each in others)
        assumptions.append(f"{name} is taken to be the {gpu.name}. If it is not, give --gpu {choices}.")
    return gpu


def _count(evidence: Evidence, given: Overrides, assumptions: list[str]) -> tuple[float, str]:
    """The number of GPUs, and how it is known."""
    if given.gpus:
        return given.gpus, "as given"
    count = gpu_count(evidence.run.summary)
    if count.gpus:
        return count.gpus, count.source
    if sampled_gpus(evidence.run.summary):
        raise NoFigure(f"The number of GPUs is not known: {count.source}. Give --gpus.")
    if (seen := _replicas_seen(evidence)) > 1:
        raise NoFigure(f"The run saw {seen} servers, but not their GPUs. Give --gpus.")
    replicas = given.replicas or 1
    holder = "The server" if replicas == 1 else "Each replica"
    assumptions.append(f"{holder} is taken to have one GPU. If it has more, give --gpus.")
    return replicas, "assumed"


def _replicas_seen(evidence: Evidence) -> int:
    servers = evidence.servers
    urls = evidence.run.config.get("endpoint", {}).get("urls")
    counts = [
        len(servers.engines),
        len(servers.routed),
        servers.amount("workers") or 0,
        servers.amount("data_parallel") or 0,
        len(set(map(str, urls))) if isinstance(urls, list) else 0,
    ]
    return round(max(counts)) or int(deployment_in_words(evidence.run.summary).get("pods", 0))


def _replicas(evidence: Evidence, given: Overrides, gpus: float, assumptions: list[str]) -> int:
    """Each replica reads all the weights in each step, whereas the GPUs of one replica share them."""
    size = gpus_of_a_replica(evidence.run.summary)
    if given.replicas:
        replicas = given.replicas
    elif size and gpus % size == 0:
        return round(gpus / size)
    else:
        pods = int(deployment_in_words(evidence.run.summary).get("pods", 0))
        replicas = max(1, pods, _replicas_seen(evidence))
        if gpus > 1:
            held = "one copy" if replicas == 1 else f"{replicas} copies"
            assumptions.append(f"The {gpus:g} GPUs are taken to hold {held} of the model. If not, give --replicas.")
    if gpus % replicas:
        raise NoFigure(
            f"{gpus:g} GPU(s) cannot be divided among {counted(replicas, 'replica')}. "
            "--gpus counts the whole GPUs of all replicas, and --replicas the copies of the model."
        )
    return replicas


def hardware_of(evidence: Evidence, given: Overrides, gpu: Gpu, assumptions: list[str]) -> Hardware:
    gpus, source = _count(evidence, given, assumptions)
    replicas = _replicas(evidence, given, gpus, assumptions)
    layout = f" in {replicas} replicas" if replicas > 1 else ""
    peaks = f"{number(gpu.gb_per_second)} GB/s and {number(gpu.bf16)} TFLOPS in 16 bits"
    return Hardware(
        gpu=gpu.name,
        gpus=gpus,
        replicas=replicas,
        memory_gb=gpu.memory_gb,
        gb_per_second=gpu.gb_per_second,
        bf16_tflops=gpu.bf16,
        text=f"{gpus:g} × {gpu.name} ({source}){layout}, {'each ' if gpus > 1 else ''}with {peaks}.",
    )
