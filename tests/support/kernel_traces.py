"""Made-up PyTorch traces, whose answers are known. Times are microseconds."""

import gzip
import json
from itertools import count

ORIGIN = 4_909_914_679_764.25
GEMM = "nvjet_tst_64x8_64x16_4x1_v_bz_TNT"
ATTENTION = "void flash::flash_fwd_kernel<Traits<128>, true>(flash::Params)"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
PREFILL = "execute_context_1(512)_generation_0(0)"
DECODE = "execute_context_0(0)_generation_8(8)"
_correlations = count(1)


def span(cat, name, start, length, pid=0, **args):
    return {
        "ph": "X",
        "cat": cat,
        "name": name,
        "pid": pid,
        "tid": 7,
        "ts": ORIGIN + start,
        "dur": length,
        "args": args,
    }


def mark(name, start, length):
    return [span("user_annotation", name, start, length, pid=99)]


def kernel(name, start, length, launched=None, call="cudaLaunchKernel"):
    """With the call that launched it, which returned at `launched`."""
    correlation = next(_correlations)
    events = [span("kernel", name, start, length, correlation=correlation)]
    if launched is not None:
        events.append(span("cuda_runtime", call, launched - 1, 1, pid=99, correlation=correlation))
    return events


def step(name, start, kernels=10, length=100, every=100):
    """Each kernel is launched just as it starts."""
    launches = (kernel(GEMM, at, length, at) for at in range(start + 1, start + 1 + kernels * every, every))
    return mark(name, start, kernels * every) + [event for pair in launches for event in pair]


def write(path, events, **header):
    document = {"schemaVersion": 1, "deviceProperties": [{"name": "NVIDIA H100"}], **header, "traceEvents": events}
    data = json.dumps(document).encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path
