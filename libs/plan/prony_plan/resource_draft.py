"""From a file and flags to a resource that the cluster will take. Nothing here needs a cluster."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from prony_analysis.targets import parse_targets
from prony_common.errors import UsageError, nearest
from prony_kube.names import API_VERSION, BENCHMARK_JOB, BENCHMARK_SWEEP, Json
from prony_kube.resources import SWEEP_ONLY, SearchSpec, Spec, Upload
from prony_plan.canonical import AT_THE_TOP, camel, canonical
from prony_plan.checking import check
from prony_plan.flags import FlagValues
from prony_plan.host import Host
from prony_plan.loader import Benchmark, RawConfig, flag_settings, split_flags
from prony_plan.resource_secrets import strip_secrets
from prony_plan.run import CheckedRun
from prony_plan.schema import shared_fields
from prony_plan.search import CheckedSearch
from prony_plan.sweep_points import is_search, is_sweep
from prony_plan.uploads import stand_ins, take_along
from prony_plan.validation import convert

Deploy = Callable[[Json], dict[str, str]]
"""Changes how the spec is deployed, and returns the user's name for each key that it set."""

KINDS = {"BenchmarkJob": False, "AIPerfJob": False, "BenchmarkSweep": True, "AIPerfSweep": True}
API_VERSIONS = (API_VERSION, "aiperf.nvidia.com/v1alpha1")
CONFIG_KEYS = ("benchmark", "variables", "plot", *AT_THE_TOP)


class ResourceDraft(NamedTuple):
    kind: str
    metadata: Json
    spec: Spec
    first_run: CheckedRun
    uploads: dict[Path, Upload]
    notes: list[str]

    def resource(self) -> Json:
        spec = {
            key: value
            for key, value in msgspec.to_builtins(self.spec).items()
            if value != {} or key in ("benchmark", "search")
        }
        return {"apiVersion": API_VERSION, "kind": self.kind, "metadata": self.metadata, "spec": spec}


def unknown_keys(value: Any, kind: msgspec.inspect.Type, path: str) -> Iterator[tuple[str, list[str]]]:
    if isinstance(kind, msgspec.inspect.UnionType):
        yield from unknown_keys(value, kind.types[0], path)
    elif isinstance(kind, msgspec.inspect.StructType) and isinstance(value, dict):
        fields = {field.encode_name: field.type for field in kind.fields}
        for key, inner in value.items():
            if key in fields:
                yield from unknown_keys(inner, fields[key], f"{path}.{key}")
            else:
                yield f"{path}.{key}", list(fields)


def _parts(document: Any, file: str) -> tuple[str | None, Json, Json, Any]:
    """The kind, the metadata, how it is deployed, and the config."""
    if not isinstance(document, dict) or not {"kind", "apiVersion"} & document.keys():
        return None, {}, {}, document
    kind = document.get("kind")
    metadata = document.get("metadata") or {}
    spec = document.get("spec")
    if str(kind) not in KINDS or document.get("apiVersion") not in API_VERSIONS:
        raise UsageError(
            f"{file} is a {kind} of {document.get('apiVersion')}.",
            f"Give a BenchmarkJob or a BenchmarkSweep of {API_VERSION}.",
        )
    if not isinstance(spec, dict) or not isinstance(metadata, dict) or not spec.get("benchmark"):
        raise UsageError(f"{file} needs metadata, and a spec with a benchmark.", "prony kube init writes an example.")
    spec = {camel(key): value for key, value in spec.items() if value is not None}
    config = {key: spec.pop(key) for key in CONFIG_KEYS if key in spec}
    for path, known in unknown_keys(spec, msgspec.inspect.type_info(Spec), "spec"):
        raise UsageError(
            f"{file} has an unknown key, {path}.", nearest(path.rpartition(".")[2], known, "See docs/kubernetes.md.")
        )
    return (
        kind,
        {key: metadata[key] for key in ("name", "namespace", "labels", "annotations") if metadata.get(key)},
        spec,
        config,
    )


def _check_kind(kind: str | None, raw: RawConfig, flags_alone: RawConfig, file: str) -> None:
    """Flags may turn a file's BenchmarkJob into a sweep."""
    has_several_runs = is_search(raw) or is_sweep(raw)
    if not kind or KINDS[kind] == has_several_runs or is_search(flags_alone) or is_sweep(flags_alone):
        return
    if has_several_runs:
        raise UsageError(f"{file} is a {kind}, but has a sweep, search or repeats.", "Make it a BenchmarkSweep.")
    raise UsageError(f"{file} is a {kind}, but has no sweep, search or repeats.", "Add one, or make it a BenchmarkJob.")


def _check_search_flags(raw: RawConfig) -> None:
    given = {each.path for each in raw.settings if each.path.startswith("search.")}
    if given & {"search.like", "search.replicas"}:
        raise UsageError("A search in the cluster cannot begin at a model's prediction.", "Leave out --like.")
    if given and given.isdisjoint(["search.over", "search.enabled"]):
        cause = "--min and --max belong to a search."
        raise UsageError(cause, "Add --over rate or --over concurrency.")


def _check_url(benchmark: Json, spec: Spec) -> None:
    injected = any("ENDPOINT_URLS" in str(each.get("name")) for each in spec.pod_template.env)
    if not benchmark.get("endpoint", {}).get("urls") and not injected:
        cause = "A benchmark in the cluster needs the server's URL."
        raise UsageError(cause, "Add --url http://SERVICE.NAMESPACE.svc:8000.")


def _worker_count(runs: list[CheckedRun], spec: Spec) -> int:
    phases = [phase.config for run in runs for phase in run.phases]
    peak = max(phase.concurrency or phase.users or phase.rate or 1 for phase in phases)
    return runs[0].config.runtime.workers or math.ceil(peak / spec.connections_per_worker)


def draft_resource(document: Any, file: str, flags: FlagValues, deploy: Deploy, host: Host) -> ResourceDraft:
    """`document` is the content of `file`: a resource, a config or nothing."""
    kind, metadata, deployment, config = _parts(document, file)
    flags, launch, notes = split_flags(flags)
    if launch.bus or launch.remote_workers:
        cause = "In the cluster a benchmark has its own bus and workers."
        raise UsageError(cause, "Use --total-workers in place of --bus.")
    names = deploy(deployment) if isinstance(deployment.get("podTemplate", {}), dict) else {}
    spec = convert(deployment | {"benchmark": {}}, Spec, lambda path: names.get(path, f"spec.{path}"))
    if spec.image and "aiperf" in spec.image.rpartition("/")[2] and str(kind).startswith("AIPerf"):
        notes.append(f"The image {spec.image} is AIPerf's, so the chart's is used.")
        spec.image = None
    parse_targets(spec.fail_on, "spec.failOn", changes=True)
    spec.server.seen = None
    overrides = flag_settings(flags)
    raw = RawConfig(host, config, file, overrides)
    if file and config is None and not kind:
        raise UsageError(f"{file} holds no settings.", "Check the path after --config.")
    _check_search_flags(raw)
    _check_kind(kind, raw, RawConfig(host, overrides=overrides), file)
    checked = check(Benchmark(RawConfig(host, config, file, [*overrides, *stand_ins(raw.settings, spec)]), notes=notes))
    first = checked.runs[0]
    if any(run.config.endpoint.server_profiler.dir for run in checked.runs):
        cause = "--server-profiler-dir names a folder of the host, which a resource may not."
        raise UsageError(cause, "Leave it out, and read the traces with prony kernels.")
    is_job = isinstance(checked, CheckedRun)
    if is_job and (stray := next((key for key in SWEEP_ONLY if key in deployment), None)):
        raise UsageError(f"spec.{stray} belongs to a BenchmarkSweep.", "Leave it out.")

    settings = raw.unrendered() if raw.variables else raw.settings
    written = canonical([each for each in settings if each.path not in ("artifacts.dir", "runtime.ui")])
    spec.benchmark = written["benchmark"]
    strip_secrets(spec.benchmark, spec.pod_template)
    _check_url(spec.benchmark, spec)
    if raw.variables:  # the operator renders nothing, so it could not tell
        spec.benchmark["runtime"] = spec.benchmark.get("runtime", {}) | {"workers": _worker_count(checked.runs, spec)}
    uploads = take_along(spec.benchmark, spec)
    spec.uploads = list(uploads.values())
    spec.variables = raw.written_variables
    spec.slo = written.get("slo", [])
    spec.random_seed = first.config.random_seed if "randomSeed" in written else None
    spec.no_sweep_table = spec.no_sweep_table or not launch.sweep_table
    if not is_job:
        spec.sweep = written.get("sweep", {})
        spec.multi_run = written.get("multiRun", {})
    if isinstance(checked, CheckedSearch):
        spec.search = SearchSpec(**shared_fields(checked.search, SearchSpec))
    return ResourceDraft(
        (BENCHMARK_JOB if is_job else BENCHMARK_SWEEP).name, metadata, spec, first, uploads, first.notes
    )
