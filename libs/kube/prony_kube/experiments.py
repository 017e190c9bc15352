"""CUDAExperiment and WorkloadProfile. Their CRDs are generated from these types."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from prony_common.profiles import Bound, Kernel
from prony_kube.names import GROUP, Json
from prony_kube.resources import Camel, Condition, Metadata, StartupIssue, Texts, meaning

EXPERIMENT_LABEL, REVISION_LABEL, BOUND_LABEL = (f"{GROUP}/{key}" for key in ("experiment", "revision", "bound-type"))
SUMMARY_KEY = "summary.json"
MAX_NAME = 53  # its Jobs' names become labels
Count = Annotated[int, Meta(ge=0, le=10**9)]
Unused = Annotated[Any, meaning("Accepted, and not acted on.")]


class Profiling(Camel):
    """Which launches ncu profiles, and how."""

    kernel: Annotated[str, meaning("A regular expression for the kernels' names.", max_length=1000)] = ""
    launch_skip: Count = 0
    launch_count: Annotated[Count, meaning("0 is all. Each launch is replayed about ten times.")] = 0
    clock_control: Annotated[Literal["none", "base"], meaning("base locks the GPU's clocks meanwhile.")] = "none"


class ExperimentSpec(Camel):
    image: Annotated[str, Meta(min_length=1, max_length=512)]
    command: Annotated[list[str], meaning("Profiling needs it, since ncu must start the program.")] = []
    arguments: list[str] = []
    replicas: Annotated[int, meaning("Of the execution. Profiling takes one.", ge=1, le=10_000)] = 1
    gpu_required: Annotated[int, meaning("GPUs for each pod.", ge=0, le=1024)] = 1
    number_of_gpus: Annotated[int, meaning("Overrides gpuRequired.", ge=0, le=1024)] = field(
        default=0, name="numberOfGPUs"
    )
    runtime_class_name: str | None = None
    profiling_enabled: bool = False
    profiling: Profiling = field(default_factory=Profiling)
    profiling_timeout_seconds: Annotated[int, meaning("With the wait for a GPU.", ge=1, le=10**9)] = 6 * 3600
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = None
    image_pull_secrets: list[Texts] = []
    env: list[Json] = []
    resources: Annotated[dict[str, Json], meaning("The workload's requests and limits, beside its GPUs.")] = {}
    run_as_user: Annotated[int, meaning("The image's own by default.", ge=1)] | None = None
    node_selector: Texts = {}
    tolerations: list[Json] = []
    minimum_compute_capability: Unused = None
    minimum_memory: Unused = None
    priority: Unused = None
    distributed: Unused = None
    number_of_nodes: Unused = None
    max_latency: Unused = None
    network_bandwidth_requirement: Unused = None

    @property
    def gpus(self) -> int:
        return self.number_of_gpus or self.gpu_required


class ExperimentStatus(Camel):
    phase: Annotated[str, meaning("Pending, Profiling, Executing; then Completed or Failed.")] = ""
    observed_generation: int = 0
    revision: Annotated[str, meaning("Of the spec and the attempt. Children of any other are removed.")] = ""
    attempts: int = 0
    bound_type: str | None = None
    profile_name: str | None = None
    execution_job_name: str | None = None
    announced: Annotated[bool, meaning("Whether profile.completed was handed to the bus.")] = False
    startup_issue: StartupIssue | None = None
    error: str | None = None
    conditions: list[Condition] = []

    def holds(self, condition: str) -> bool:
        return any(each.type == condition and each.status == "True" for each in self.conditions)


class Experiment(Camel):
    metadata: Metadata
    spec: ExperimentSpec
    status: ExperimentStatus = field(default_factory=ExperimentStatus)


class ProfileSpec(Camel):
    workload_image: str
    source_cuda_experiment: str
    command: list[str] = []
    arguments: list[str] = []


class ProfileStatus(Camel):
    bound_type: Bound
    reason: str
    launches: int
    metrics: Annotated[Texts, meaning("Percentages of the peak, weighted by time; and durationUs.")]
    shares: dict[str, float]
    device: str
    kernel_count: int
    kernels: Annotated[list[Kernel], meaning("The 50 that take the most time.")]
