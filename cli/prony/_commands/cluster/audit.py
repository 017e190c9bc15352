"""`prony cluster audit`."""

import argparse
import asyncio
import secrets
import shutil
import socket
from datetime import UTC, datetime, timedelta

from prony._arguments import note
from prony._commands.cluster.checks import print_checks, profiling_checks
from prony._commands.cluster.cluster import fleet_parser, with_sources
from prony._commands.cluster.logs import add_store_flags
from prony._commands.kube.connection import object_name
from prony._commands.kube.waiting import follow_object
from prony_cluster.audit.runner import audit
from prony_cluster.log_search import log_store
from prony_cluster.sources import Sources
from prony_common.errors import PronyError, UsageError
from prony_kube import names
from prony_kube.api import Api
from prony_kube.objects import dig, name_of
from prony_monitoring.checks import Check, Outcome
from prony_profiler.proof import KEY, TITLE, TRIVIAL_KERNEL
from prony_telemetry.node.health import has_nvidia
from prony_telemetry.node.host import Host
from prony_telemetry.slurm import read_slurm

PROFILE_LIMIT_S = 300
PROFILER = "app.kubernetes.io/name=prony,app.kubernetes.io/component=profiler"


async def _prove_in_a_pod(api: Api, options: argparse.Namespace) -> Check:
    def concluded(status: Outcome, evidence: str) -> Check:
        return Check(KEY, TITLE, status, evidence, section="pod")

    if not (profilers := await api.list(names.DEPLOYMENT, None, labelSelector=PROFILER)):
        return concluded("manual", "The chart's profiler is not installed.")
    if profilers[1:]:  # any tenant can put the label on a Deployment, whose image would then be run
        return concluded("manual", f"There are several profilers: {', '.join(map(name_of, profilers))}.")
    spec = {"image": dig(profilers[0], "spec.template.spec.containers")[0]["image"], "profilingEnabled": True}
    spec |= {"command": ["python3", "-c", TRIVIAL_KERNEL.read_text()], "profilingTimeoutSeconds": PROFILE_LIMIT_S}
    spec |= {
        "env": [{"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute,utility"}],
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
    }
    spec |= {"runtimeClassName": options.runtime_class} if options.runtime_class else {}
    name = f"audit-{secrets.token_hex(3)}"
    place = options.profile_in
    note(f"Profiling a trivial kernel in {place}.")
    item = await api.create(names.EXPERIMENT, place, {"metadata": {"name": name}, "spec": spec})
    try:
        status = (
            await follow_object(
                api, names.EXPERIMENT, item, lambda now: bool(dig(now, "status.boundType") or dig(now, "status.error"))
            )
        )["status"]
        job = await api.get(names.JOB.path(place, f"{name}-profiling"))
    finally:
        await api.delete(names.EXPERIMENT.path(place, name))
    if status.get("boundType", "unknown") == "unknown":
        return concluded("fail", status.get("error", "ncu gave no figures."))
    return concluded(
        "pass", f"A pod in {place} profiled a trivial kernel, with {'' if 'SYS_ADMIN' in str(job) else 'no '}SYS_ADMIN."
    )


def _slurm_here() -> dict[str, Check]:
    if not shutil.which("sinfo"):
        return {}
    try:
        slurm = read_slurm((now := datetime.now(UTC)) - timedelta(days=1), now)
    except PronyError as error:
        return {"slurm": Check("slurm", "", "fail", error.cause)}
    said = (
        " ".join(slurm.not_checked) or f"sacct lists {sum(each.jobs for each in slurm.history)} job(s) of the last day."
    )
    return {"slurm": Check("slurm", "", "fail" if slurm.not_checked else "pass", said)}


def audit_command(arguments: list[str]) -> int:
    parser = fleet_parser(
        "audit", "[FLAG ...]", "Checks the cluster's monitoring, line by line. Exits with 1 if a line fails."
    )
    add = parser.add_argument
    add(
        "--profile-in",
        metavar="NAMESPACE",
        type=object_name,
        help="prove counter access there, with one GPU for a minute",
    )
    add("--runtime-class", metavar="NAME", help="of that pod, such as nvidia")
    add_store_flags(parser)
    add("-o", "--output", choices=("table", "json", "markdown", "md"), help="table, json or markdown")
    options = parser.read(arguments)

    async def work(sources: Sources) -> list[Check]:
        if options.profile_in and not sources.api:
            raise UsageError("--profile-in needs the Kubernetes API.", " ".join(sources.gaps))
        host = Host(socket.gethostname())
        # A laptop's settings say nothing about a cluster.
        own = {each.id: each for each in profiling_checks(host)} if has_nvidia(host) or not sources.api else {}
        own |= await asyncio.to_thread(_slurm_here)
        counters = await _prove_in_a_pod(sources.api, options) if sources.api and options.profile_in else own.get(KEY)
        checks = await audit(sources, log_store(sources.api, vars(options)), own, counters)
        for gap in sources.gaps:
            note(f"Not read: {gap}")
        return checks

    return print_checks(with_sources(options, work, needs="nothing"), options.output)
