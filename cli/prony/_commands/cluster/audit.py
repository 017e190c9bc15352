"""`prony cluster audit`."""

import argparse
import asyncio
import secrets
import shutil
import socket
from datetime import UTC, datetime, timedelta

from prony._commands.cluster.flags import add_log_store_flags, add_prometheus_flags
from prony._commands.cluster.sources import with_sources
from prony._commands.kube.connection import cluster_parser, object_name
from prony._commands.kube.waiting import follow_object
from prony._commands.node.profiling_checks import profiling_checks
from prony._output.checks import print_checklist
from prony._output.notes import note
from prony_cluster.audit.runner import audit
from prony_cluster.log_search import log_store
from prony_cluster.sources import Sources
from prony_common.checks import Check
from prony_common.errors import PronyError, UsageError
from prony_kube import names
from prony_kube.api import Api
from prony_kube.names import Json
from prony_kube.objects import dig, name_of
from prony_monitoring.checklist import Checklist
from prony_profiler.counter_access import TITLE, TRIVIAL_KERNEL
from prony_telemetry.node.health import has_nvidia
from prony_telemetry.node.host import Host
from prony_telemetry.slurm import read_slurm

PROFILE_LIMIT_S = 300
PROFILER_SELECTOR = "app.kubernetes.io/name=prony,app.kubernetes.io/component=profiler"


def _trivial_experiment(image: str, runtime_class: str | None) -> Json:
    spec = {
        "image": image,
        "profilingEnabled": True,
        "command": ["python3", "-c", TRIVIAL_KERNEL.read_text()],
        "profilingTimeoutSeconds": PROFILE_LIMIT_S,
        "env": [{"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute,utility"}],
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
    }
    if runtime_class:
        spec["runtimeClassName"] = runtime_class
    return spec


def _is_profiled(experiment: Json) -> bool:
    return bool(dig(experiment, "status.boundType") or dig(experiment, "status.error"))


async def _profile_in_a_pod(api: Api, namespace: str, runtime_class: str | None) -> Check:
    profilers = await api.list(names.DEPLOYMENT, None, labelSelector=PROFILER_SELECTOR)
    if not profilers:
        return Check(TITLE, "unknown", "The chart's profiler is not installed.")
    if len(profilers) > 1:  # any tenant can put the label on a Deployment, whose image would then be run
        return Check(TITLE, "unknown", f"There are several profilers: {', '.join(map(name_of, profilers))}.")
    spec = _trivial_experiment(dig(profilers[0], "spec.template.spec.containers")[0]["image"], runtime_class)
    name = f"audit-{secrets.token_hex(3)}"
    note(f"Profiling a trivial kernel in {namespace}.")
    experiment = await api.create(names.EXPERIMENT, namespace, {"metadata": {"name": name}, "spec": spec})
    try:
        status = (await follow_object(api, names.EXPERIMENT, experiment, _is_profiled))["status"]
        job = await api.get(names.JOB.path(namespace, f"{name}-profiling"))
    finally:
        await api.delete(names.EXPERIMENT.path(namespace, name))
    if status.get("boundType", "unknown") == "unknown":
        return Check(TITLE, "fail", status.get("error", "ncu gave no figures."))
    privilege = "with SYS_ADMIN" if "SYS_ADMIN" in str(job) else "with no SYS_ADMIN"
    return Check(TITLE, "pass", f"A pod in {namespace} profiled a trivial kernel, {privilege}.")


def _check_slurm() -> Check:
    now = datetime.now(UTC)
    try:
        slurm = read_slurm(now - timedelta(days=1), now)
    except PronyError as error:
        return Check("Slurm", "fail", error.cause)
    if slurm.not_checked:
        return Check("Slurm", "fail", " ".join(slurm.not_checked))
    return Check("Slurm", "pass", f"sacct lists {sum(each.jobs for each in slurm.history)} job(s) of the last day.")


async def _audit(sources: Sources, options: argparse.Namespace) -> Checklist:
    if options.profile_in and not sources.api:
        raise UsageError("--profile-in needs the Kubernetes API.", " ".join(sources.gaps))
    host = Host(socket.gethostname())
    # A laptop's settings say nothing about the cluster that it talks to.
    host_checks = profiling_checks(host) if has_nvidia(host) or not sources.api else {}
    if shutil.which("sinfo"):
        host_checks["slurm"] = await asyncio.to_thread(_check_slurm)
    pod_profiling = None
    if sources.api and options.profile_in:
        pod_profiling = await _profile_in_a_pod(sources.api, options.profile_in, options.runtime_class)
    checklist = await audit(sources, log_store(sources.api, vars(options)), host_checks, pod_profiling)
    for gap in sources.gaps:
        note(f"Not read: {gap}")
    return checklist


def audit_command(arguments: list[str]) -> int:
    purpose = "Checks the cluster's monitoring against a checklist. The exit code is 1 if an item fails."
    parser = cluster_parser("audit", "[FLAG ...]", purpose, group="cluster")
    add_prometheus_flags(parser)
    add = parser.add_argument
    add(
        "--profile-in",
        metavar="NAMESPACE",
        type=object_name,
        help="Test access to the GPU counters from a pod in this namespace. It uses one GPU for a minute.",
    )
    add("--runtime-class", metavar="NAME", help="RuntimeClass of that pod, such as nvidia.")
    add_log_store_flags(parser)
    add("-o", "--output", choices=("table", "json", "markdown", "md"), help="Output format. Default: table.")
    options = parser.read(arguments)
    checklist = with_sources(options, lambda sources: _audit(sources, options), needs="nothing")
    return print_checklist(checklist, options.output)
