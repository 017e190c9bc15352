"""`prony kube experiment`."""

import argparse
import asyncio
from pathlib import Path

import msgspec

from prony._arguments import note
from prony._commands.kube import connection
from prony._commands.kube.listing import print_objects
from prony._commands.kube.waiting import follow_object
from prony._commands.ncu import add_profiling_flags, conclude, profiling_of, split_command
from prony_common.errors import Interrupted, PronyError, UsageError
from prony_common.profiles import Profile
from prony_kube import names
from prony_kube.api import Api, ApiError
from prony_kube.experiments import MAX_NAME, Experiment, ExperimentSpec, ProfileStatus
from prony_kube.names import Json
from prony_kube.objects import dig
from prony_plan.validation import convert
from prony_plan.yaml_files import load_documents


def _options(arguments: list[str]) -> argparse.Namespace:
    purpose = (
        "Submits a CUDAExperiment, follows it, and shows its profile. With only a name, follows and shows that one."
    )
    parser = connection.cluster_parser("experiment", "NAME [--image IMAGE -- COMMAND] | -f FILE", purpose)
    add = parser.add_argument
    add("name", metavar="NAME", nargs="?", type=connection.object_name)
    add("--name", dest="named", type=connection.object_name, help=argparse.SUPPRESS)
    add("--file", "-f", metavar="FILE", type=Path, help="a CUDAExperiment; flags override it")
    add("--image", metavar="IMAGE", help="the workload's")
    add("--gpus", metavar="N", dest="gpuRequired", help="for each pod (1)")
    add("--replicas", metavar="N", help="of the execution (1)")
    add("--runtime-class", metavar="NAME", dest="runtimeClassName", help="such as nvidia")
    add("--no-profiling", action="store_true", help="go straight to the execution")
    add_profiling_flags(parser)
    add("--detach", "-d", action="store_true", help="submit it, and return")
    add("--dry-run", action="store_true", help="print the resource; needs no cluster")
    add("--output", "-o", choices=("table", "json"), help="table or json")
    own, command = split_command(arguments)
    options = parser.read(own)
    options.command = command
    options.name = options.name or options.named
    return options


def _resource(options: argparse.Namespace) -> Json:
    given: Json = {"spec": {"profilingEnabled": True}}
    if options.file:
        documents = load_documents(options.file, "Check the path after -f.")
        if [dig(each, "kind") for each in documents] != [names.EXPERIMENT.name] or not isinstance(
            dig(documents[0], "spec"), dict
        ):
            raise UsageError(f"{options.file} does not hold one CUDAExperiment.", "docs/ncu.md has an example.")
        given = documents[0]
    spec = given["spec"] | {
        key: value
        for key in ("image", "gpuRequired", "replicas", "runtimeClassName")
        if (value := getattr(options, key))
    }
    spec |= {"command": options.command, "arguments": []} if options.command else {}
    spec |= {"profilingEnabled": False} if options.no_profiling else {}
    checked = msgspec.to_builtins(convert(spec, ExperimentSpec, lambda place: f"spec.{place}".rstrip(".")))
    if profiling := spec.get("profiling", {}) | msgspec.to_builtins(profiling_of(options)):
        checked["profiling"] = profiling
    known = {field.encode_name for field in msgspec.structs.fields(ExperimentSpec)}
    if unknown := next((key for key in spec if key not in known), None):
        raise UsageError(
            f"spec.{unknown} is not a field of a CUDAExperiment.", "See kubectl explain cudaexperiment.spec."
        )
    if spec.get("profilingEnabled") and not spec.get("command"):
        raise UsageError("Profiling needs the program's command.", "Put it after --, or in spec.command.")
    metadata = {
        key: value for key in ("name", "namespace", "labels", "annotations") if (value := dig(given, f"metadata.{key}"))
    }
    metadata |= {key: value for key in ("name", "namespace") if (value := getattr(options, key))}
    if not 0 < len(str(metadata.get("name", ""))) <= MAX_NAME:
        raise UsageError(f"An experiment needs a name of up to {MAX_NAME} characters.", "Give it before the flags.")
    spec = {key: value for key, value in checked.items() if value != {}}
    return {"apiVersion": names.API_VERSION, "kind": names.EXPERIMENT.name, "metadata": metadata, "spec": spec}


async def _submit(api: Api, namespace: str, resource: Json) -> Json:
    """As kubectl apply would: an experiment that has this spec already is left as it is."""
    path = names.EXPERIMENT.path(namespace, resource["metadata"]["name"])
    if earlier := await api.get(path):
        return await api.call("PUT", path, earlier | {"spec": resource["spec"]}, fieldValidation="Strict")
    try:
        return await api.create(names.EXPERIMENT, namespace, resource)
    except ApiError as error:
        raise (
            connection.not_installed(names.EXPERIMENT.name)
            if error.status == 404 and "namespaces" not in error.cause
            else error
        ) from None


def _profile_in(status: ProfileStatus) -> Profile:
    metrics = {name: float(text) for name, text in status.metrics.items()}
    shared = {key: getattr(status, key) for key in ProfileStatus.__struct_fields__ if key != "metrics"}
    left_out = sum(kernel.launches for kernel in status.kernels if kernel.bound_type == "unknown")
    return Profile(
        **shared,
        complete=True,
        unclassified_launches=left_out,
        duration_us=metrics.pop("durationUs", None),
        metrics=metrics,
        problems=[],
    )


async def _follow(api: Api, item: Json, output: str | None) -> int:
    said = set[str]()
    generation = item["metadata"]["generation"]

    def is_over(now: Json) -> bool:
        status = msgspec.convert(now, Experiment).status
        if status.observed_generation < generation:
            return False
        over = status.phase in ("Completed", "Failed")
        for text in () if over else (f"{status.phase}.", *(each.message for each in status.conditions)):
            if text and text not in said:
                said.add(text)
                note(text)
        return over

    experiment = msgspec.convert(await follow_object(api, names.EXPERIMENT, item, is_over), Experiment)
    status = experiment.status
    own = experiment.metadata
    if status.profile_name and (
        found := await api.get(names.WORKLOAD_PROFILE.path(own.namespace, status.profile_name))
    ):
        await asyncio.to_thread(
            conclude, status.profile_name, _profile_in(msgspec.convert(found["status"], ProfileStatus)), output
        )
    if status.error:
        raise PronyError(status.error)
    note(f"The execution has completed. Its log: kubectl logs -n {own.namespace} job/{status.execution_job_name}")
    return 0


def experiment_command(arguments: list[str]) -> int:
    options = _options(arguments)
    resource = _resource(options) if options.file or options.image or options.command else None
    if not resource and (options.dry_run or not options.name):
        raise UsageError("No experiment is given.", "Give NAME --image IMAGE -- COMMAND, or -f FILE.")
    if options.dry_run:
        print_objects(resource, options.output or "yaml")
        return 0

    async def work(api: Api) -> int:
        namespace = dig(resource, "metadata.namespace") or options.namespace or api.namespace
        item = await (
            _submit(api, namespace, resource) if resource else api.get(names.EXPERIMENT.path(namespace, options.name))
        )
        if not item:
            raise PronyError(f"There is no experiment {options.name} in {namespace}.", "Submit one with --image or -f.")
        if options.detach:
            print(f"To follow it: prony kube experiment {item['metadata']['name']} -n {namespace}")
            return 0
        return await _follow(api, item, options.output)

    try:
        return connection.in_cluster(options, work)
    except KeyboardInterrupt:
        raise Interrupted("Detached; the experiment goes on.") from None
