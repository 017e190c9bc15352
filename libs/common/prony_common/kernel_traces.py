"""What a PyTorch profiler trace comes to, as `prony kernels -o json` has it. Public: fields are only added.

Times are microseconds. With several GPUs they are sums over the GPUs.
"""

import re
import shlex
from typing import Literal

from msgspec import Struct, field

from prony_common.kernel_names import split_name

TRACE_FORMAT = 1
KernelClass = Literal["gemm", "attention", "moe", "communication", "small", "other"]
CLASS_TITLES: dict[KernelClass, str] = {
    "gemm": "GEMM",
    "attention": "attention",
    "moe": "MoE",
    "communication": "communication",
    "small": "small kernels",
    "other": "other",
}
NOTABLE_SHARE = 0.25
NOTABLE_SKEW = 0.1
SERVER_COMMANDS = {"vllm": "vllm serve", "sglang": "python -m sglang.launch_server --model-path"}
SLOWS_THE_SERVER = "Profiling itself slows the server, most of all its CPU side, so the GPU waits more than without it."


class TracedKernel(Struct):
    name: str
    kernel_class: KernelClass = field(name="class")
    launches: int
    kernel_us: float
    share: float


class Times(Struct, kw_only=True):
    """`span_us` is `busy_us`, `copy_us`, `idle_us`, `no_requests_us` and `stray_us` together.

    `cpu_wait_us` is the part of `idle_us` in which the next kernel had not been launched; None with no launch records.
    `communication_wait_us` is the part of `busy_us` in which only communication ran.
    """

    launches: int
    kernel_us: float
    busy_us: float
    span_us: float
    copy_us: float
    idle_us: float
    no_requests_us: float
    stray_us: float
    cpu_wait_us: float | None
    communication_wait_us: float
    graph_launches: int
    classes: dict[KernelClass, float]

    def share(self, microseconds: float | None) -> float:
        """Of the time in which the server had work."""
        serving_us = self.busy_us + self.copy_us + self.idle_us
        return (microseconds or 0) / serving_us if serving_us else 0

    @property
    def compute_us(self) -> float:
        return self.busy_us - self.communication_wait_us


class Rank(Times, kw_only=True):
    name: str
    files: list[str]


class StepTimes(Struct):
    """Of the steps of one kind. `steps` is that of the rank with the most."""

    steps: int
    launches: int
    kernel_us: float
    idle_us: float
    classes: dict[KernelClass, float]


class Gap(Struct):
    """`at_us` counts from the rank's first kernel."""

    idle_us: float
    at_us: float
    rank: str
    before: str


class Skew(Struct):
    """`excess` is how much longer the slowest rank computes than the others' median."""

    slowest: str
    excess: float


class Trace(Times, kw_only=True):
    """`phases` has prefill, decode, mixed and unmarked, where they occur. `kernels` has the costliest first."""

    format_version: int = TRACE_FORMAT
    answer: str = ""
    device: str
    vendor: Literal["nvidia", "amd", ""]
    server: str
    phases: dict[str, StepTimes]
    gaps: list[Gap]
    ranks: list[Rank]
    skew: Skew | None
    warnings: list[str]
    kernels: list[TracedKernel]

    @property
    def waits_for_cpu(self) -> bool:
        return self.share(self.cpu_wait_us) >= NOTABLE_SHARE

    @property
    def waits_for_communication(self) -> bool:
        return self.share(self.communication_wait_us) >= NOTABLE_SHARE

    @property
    def straggler(self) -> Skew | None:
        return self.skew if self.skew and self.skew.excess >= NOTABLE_SKEW else None

    @property
    def costliest(self) -> TracedKernel | None:
        """Communication is left out: ncu replays a kernel, and one that waits for other ranks then hangs."""
        return next((each for each in self.kernels if each.kernel_class != "communication"), None)

    def ncu_command(self, model: str = "MODEL") -> str:
        """Empty for AMD, whose GPUs ncu cannot profile. ncu matches the function's own name."""
        if not self.costliest or self.vendor == "amd":
            return ""
        function = split_name(self.costliest.name)[0].rpartition("::")[2]
        pattern = "^" + re.sub(r"[^A-Za-z0-9_]", ".", function[:900]) + ("$" if len(function) <= 900 else "")
        server = SERVER_COMMANDS.get(self.server)
        program = f"{server} {shlex.quote(model)}" if server else "SERVER_COMMAND"
        return f"prony ncu run --kernel {shlex.quote(pattern)} --launch-count 20 -- {program}"
