"""From a file and flags to a resource that the cluster will take. Nothing here needs a cluster."""

import math
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from prony import _command_line
from prony._benchmark import Benchmark
from prony._commands.kube.canonical import AT_THE_TOP, camel, canonical
from prony._commands.kube.deploy_flags import apply_deploy_flags
from prony._commands.kube.secrets import strip_secrets
from prony._commands.kube.uploads import stand_ins, take_along
from prony._commands.search import Searcher
from prony._commands.sweep import Sweeper
from prony._config_file import Given, Request
from prony._flags import Flag
from prony._spec import options_of
from prony._sweep_points import is_series
from prony_analysis.targets import parse_targets
from prony_common.errors import UsageError, nearest
from prony_kube.names import API_VERSION, BENCHMARK_JOB, BENCHMARK_SWEEP, Json
from prony_kube.resources import SWEEP_ONLY, SearchSpec, Spec, Upload
from prony_plan.validation import convert

KINDS = {"BenchmarkJob": False, "AIPerfJob": False, "BenchmarkSweep": True, "AIPerfSweep": True}
API_VERSIONS = (API_VERSION, "aiperf.nvidia.com/v1alpha1")
CONFIG_KEYS = ("benchmark", "variables", "plot", *AT_THE_TOP)


class Draft(NamedTuple):
    kind: str
    metadata: Json
    spec: Spec
    request: Request
    """Of the first run, as the user gave it."""
    uploads: dict[Path, Upload]
    notes: list[str]

    def resource(self) -> Json:
        spec = {
            key: value
            for key, value in msgspec.to_builtins(self.spec).items()
            if value != {} or key in ("benchmark", "search")
        }
        return {"apiVersion": API_VERSION, "kind": self.kind, "metadata": self.metadata, "spec": spec}


def _unknown_keys(value: Any, kind: msgspec.inspect.Type, place: str) -> Iterator[tuple[str, list[str]]]:
    if isinstance(kind, msgspec.inspect.UnionType):
        yield from _unknown_keys(value, kind.types[0], place)
    elif isinstance(kind, msgspec.inspect.StructType) and isinstance(value, dict):
        fields = {field.encode_name: field.type for field in kind.fields}
        for key, inner in value.items():
            yield from (
                _unknown_keys(inner, fields[key], f"{place}.{key}")
                if key in fields
                else [(f"{place}.{key}", [*fields])]
            )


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
    for place, known in _unknown_keys(spec, msgspec.inspect.type_info(Spec), "spec"):
        raise UsageError(
            f"{file} has an unknown key, {place}.", nearest(place.rpartition(".")[2], known, "See docs/kubernetes.md.")
        )
    return (
        kind,
        {key: metadata[key] for key in ("name", "namespace", "labels", "annotations") if metadata.get(key)},
        spec,
        config,
    )


def _checked(given: Given, spec: Spec) -> list[Benchmark]:
    """Each run, as the controller pod will check it."""
    options = options_of(spec, 1)
    targets = parse_targets(spec.slo, "--slo")
    if spec.search:
        return [Searcher(options, given, targets).first]
    if is_series(given):
        return Sweeper(options, given, targets).benchmarks
    (benchmark := Benchmark(options, given.request())).check_targets(targets)
    return [benchmark]


def _deployment(options: Namespace, given: Json) -> Spec:
    called = apply_deploy_flags(options, given) if isinstance(given.get("podTemplate", {}), dict) else {}
    given |= {"slo": options.slo} if options.slo else {}
    given |= {"skipEndpointCheck": True} if options.skip_endpoint_check else {}
    bounds = {camel(key): value for key in SearchSpec.__struct_fields__ if (value := getattr(options, key))}
    if bounds and not options.over and "search" not in given:
        raise UsageError(
            "--min, --max, --gpus and --gpu-hour-cost belong to a search.", "Add --over rate or --over concurrency."
        )
    given |= {"search": given.get("search", {}) | bounds} if bounds else {}
    return convert(given | {"benchmark": {}}, Spec, lambda place: called.get(place, f"spec.{place}"))


def draft_of(options: Namespace, document: Any, file: str | None, more_flags: dict[Flag, Any]) -> Draft:
    """`document` is the file's, with its variables expanded."""
    kind, metadata, deployment, config = _parts(document, file or "")
    spec = _deployment(options, deployment)
    flags = _command_line.given_flags(options) | more_flags
    notes = []
    if spec.image and "aiperf" in spec.image.rpartition("/")[2] and str(kind).startswith("AIPerf"):
        notes.append(f"The image {spec.image} is AIPerf's, so the chart's is used.")
        spec.image = None
    given = Given(file, flags, config)
    is_sweep = bool(spec.search) or is_series(given)
    if kind and KINDS[kind] != is_sweep and not (is_sweep and is_series(Given(None, flags))) and not options.over:
        other = "Make it a BenchmarkSweep." if is_sweep else "Add one, or make it a BenchmarkJob."
        raise UsageError(f"{file} is a {kind}, but has {'a' if is_sweep else 'no'} sweep, search or repeats.", other)
    if not is_sweep and (stray := next((key for key in SWEEP_ONLY if key in deployment), None)):
        raise UsageError(f"spec.{stray} belongs to a BenchmarkSweep.", "Leave it out.")
    elsewhere = stand_ins(given, spec) | {Flag("--artifact-dir", "artifacts.dir", "DIR"): tempfile.gettempdir()}
    runs = _checked(Given(file, flags | elsewhere, config), spec)
    request = runs[0].request
    request.config.artifacts.dir = next(
        (value for place, value, _ in given.settings[::-1] if place == "artifacts.dir"), None
    )

    settings = given.unrendered() if given.variables else given.settings
    written = canonical([each for each in settings if each[0] not in ("artifacts.dir", "runtime.ui")])
    strip_secrets(benchmark := written["benchmark"], spec.pod_template)
    if not benchmark.get("endpoint", {}).get("urls") and not any(
        "ENDPOINT_URLS" in str(each.get("name")) for each in spec.pod_template.env
    ):
        raise UsageError(
            "A benchmark in the cluster needs the server's URL.", "Add --url http://SERVICE.NAMESPACE.svc:8000."
        )
    if given.variables:  # the operator renders nothing, so it could not tell
        peak = max(
            each.config.concurrency or each.config.users or each.config.rate or 1 for run in runs for each in run.phases
        )
        workers = request.config.runtime.workers or math.ceil(peak / spec.connections_per_worker)
        benchmark["runtime"] = benchmark.get("runtime", {}) | {"workers": workers}
    uploads = take_along(benchmark, spec)
    spec = msgspec.structs.replace(
        spec,
        benchmark=benchmark,
        variables=given.variables,
        uploads=[*uploads.values()],
        random_seed=request.config.random_seed if "randomSeed" in written else None,
        sweep=written.get("sweep", {}) if is_sweep else {},
        multi_run=written.get("multiRun", {}) if is_sweep else {},
        no_sweep_table=spec.no_sweep_table or options.no_sweep_table,
    )
    return Draft(
        (BENCHMARK_SWEEP if is_sweep else BENCHMARK_JOB).name,
        metadata,
        spec,
        request,
        uploads,
        [*notes, *runs[0].notes],
    )
