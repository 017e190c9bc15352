"""Rules over the server's own trace, which a run has if it was given --server-profiler-dir."""

from collections.abc import Iterator

from prony_analysis.run_traces import stored_trace, trace_of
from prony_analysis.runs import Run
from prony_analysis.targets import number
from prony_common.errors import PronyError
from prony_common.findings import Finding
from prony_common.kernel_names import label
from prony_common.kernel_traces import SLOWS_THE_SERVER
from prony_diagnosis.evidence import Evidence, finding

WAITS_FOR_CPU = "gpu-waits-for-cpu"
WAITS_FOR_COMMUNICATION = "gpu-waits-for-communication"
SLOW_RANK = "slow-rank"
NO_GRAPHS = {"vllm": "--enforce-eager", "sglang": "--disable-cuda-graph"}
# The profiler's own cost can leave the GPU waiting for a lesser share.
FIRM_CPU_WAIT = 0.5


def waits_for_cpu(evidence: Evidence) -> Finding | None:
    trace = trace_of(evidence.run)
    if not trace or not trace.waits_for_cpu:
        return None
    share = trace.share(trace.cpu_wait_us)
    in_graphs = trace.graph_launches / max(1, trace.launches)
    step = "Give the server faster or more CPU cores, or larger batches."
    if not trace.graph_launches and "decode" in trace.phases:
        flag = f" (leave out {NO_GRAPHS[trace.server]})" if trace.server in NO_GRAPHS else ""
        step = f"Let the server use CUDA graphs{flag}. If it cannot, give it faster CPU cores, or larger batches."
    return finding(
        WAITS_FOR_CPU,
        "The GPU waits for the CPU",
        f"In the server's trace, the GPU was idle for {share:.0%} of the time because its next kernel had not been "
        f"launched. {in_graphs:.0%} of the kernels ran in graphs. {SLOWS_THE_SERVER}",
        step,
        rank=(0.6, 0.85),
        strength=share,
        firm=share >= FIRM_CPU_WAIT,
    )


def waits_for_communication(evidence: Evidence) -> Finding | None:
    trace = trace_of(evidence.run)
    if not trace or not trace.waits_for_communication:
        return None
    share = trace.share(trace.communication_wait_us)
    return finding(
        WAITS_FOR_COMMUNICATION,
        "The GPU waits for communication",
        f"In the server's trace, only communication ran for {share:.0%} of the time. "
        "That includes waiting for the other ranks.",
        "Split the model over fewer GPUs and add replicas, or check the links between the GPUs.",
        rank=(0.55, 0.8),
        strength=share,
    )


def slow_rank(evidence: Evidence) -> Finding | None:
    trace = trace_of(evidence.run)
    if not trace or not (slow := trace.straggler) or not trace.communication_wait_us:
        return None
    return finding(
        SLOW_RANK,
        "One GPU holds the others back",
        f"In the server's trace, {slow.slowest} computed {slow.excess:.0%} longer than the other ranks' median.",
        "Check that GPU's clocks and temperature, and whether experts, layers or requests are spread evenly.",
        rank=(0.55, 0.85),
        strength=2 * slow.excess,
    )


def in_words(run: Run) -> str:
    """The trace's answer, and its costliest kernel."""
    trace = trace_of(run)
    if not trace or not (kernel := trace.costliest):
        return trace.answer if trace else ""
    but = " besides communication" if kernel is not trace.kernels[0] else ""
    time = f"{number(kernel.kernel_us / 1000)} ms, or {kernel.share:.0%}"
    no_ncu = " Nsight Compute cannot profile AMD's GPUs; rocprof-compute can." if trace.vendor == "amd" else ""
    return f"{trace.answer} The costliest kernel{but} is {label(kernel.name)}: {time}.{no_ncu}"


def ncu_command(run: Run) -> str:
    trace = trace_of(run)
    return trace.ncu_command(*run.models[:1]) if trace else ""


def caveats(run: Run) -> Iterator[str]:
    was_profiled = run.config.get("endpoint", {}).get("server_profiler")
    if was_profiled:
        yield "The server's profiler was on, and profiling itself slows the server. Measure speed in a run without it."
    try:
        if trace := stored_trace(run):
            yield from trace.warnings
        elif was_profiled:
            yield "The run has no trace of GPU work. It needs --server-profiler-dir, and a server on a GPU."
    except PronyError as error:
        yield f"The server's trace is not used. {error.cause}"


RULES = [waits_for_cpu, waits_for_communication, slow_rank]
