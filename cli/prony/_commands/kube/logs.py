"""`prony kube logs`."""

import argparse
import asyncio
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from prony._commands.kube import connection
from prony._commands.kube.waiting import until
from prony._output.notes import note
from prony_common.errors import UsageError, nearest, printable
from prony_kube.api import Api, ApiError, raise_if_log_removed
from prony_kube.names import POD, Json
from prony_kube.resources import Resource
from prony_kube.transfer import CHUNK
from prony_scheduler import artifacts

# AIPerf's names for containers, and the container that does their work here.
ALIASES = {
    **dict.fromkeys(["dataset-manager", "gpu-telemetry-manager", "server-metrics-manager"], "control-plane"),
    "api": "results-sidecar",
    "event-bus-proxy": "nats",
}


def _containers(pod: Json, wanted: str | None) -> list[str]:
    present = [each["name"] for key in ("initContainers", "containers") for each in pod["spec"].get(key, [])]
    if wanted is None:
        return present
    name = wanted if wanted in present else ALIASES.get(wanted)
    return [each for each in present if each == name]


async def _lines(api: Api, pod: Json, container: str, options: argparse.Namespace) -> AsyncIterator[str]:
    path = POD.path(pod["metadata"]["namespace"], pod["metadata"]["name"], "log")
    query = {"container": container}
    if options.tail >= 0:
        query["tailLines"] = options.tail
    if options.follow:
        query["follow"] = "true"
    async with api.open("GET", path, query, read_timeout_s=None if options.follow else 60) as response:
        if response.status == 204:
            raise ApiError(response.status, "The pod is not on a node yet.")
        rest = b""
        async for chunk in response.content.iter_chunked(CHUNK):
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                yield line.decode(errors="replace")
        raise_if_log_removed(rest)
        if rest:
            yield rest.decode(errors="replace")


async def _print(api: Api, pod: Json, container: str, options: argparse.Namespace) -> None:
    name = f"{pod['metadata']['name']}/{container}"
    try:
        async for line in _lines(api, pod, container, options):
            print(f"[{name}] {printable(line)}", flush=options.follow)
    except ApiError as error:
        if error.status in (401, 403):
            raise
        note(f"Warning: no log from {name}: {error.cause}")


async def _save(api: Api, pod: Json, folder: Path, options: argparse.Namespace) -> bool:
    """Returns whether any of the pod's logs was saved."""
    name = pod["metadata"]["name"]
    saved = False
    draft = folder / f".{name}.partial"
    try:
        with draft.open("w") as file:
            for container in _containers(pod, options.container):
                try:
                    file.write(f"==> {container} <==\n")
                    async for line in _lines(api, pod, container, options):
                        file.write(f"{line}\n")
                    saved = True
                except ApiError as error:
                    note(f"Warning: no log from {name}/{container} (status {error.status}): {error.cause}")
        if saved:
            draft.replace(folder / f"{name}.log")
    except OSError as error:
        note(f"Warning: cannot write the log of {name}: {error.strerror}.")
        saved = False
    draft.unlink(missing_ok=True)
    return saved


async def _save_all(api: Api, pods: list[Json], options: argparse.Namespace) -> None:
    folder = options.output / "logs"
    with artifacts.writing_in(folder):
        folder.mkdir(parents=True, exist_ok=True)
    saved = sum([await _save(api, pod, folder, options) for pod in pods])
    if saved:
        print(f"Saved logs for {saved} of {len(pods)} pod(s) to {folder}/")
    else:
        note(f"Warning: no logs were written to {folder}/ for any of {len(pods)} pod(s).")


def _has_pods_or_ended(resource: Resource) -> bool:
    status = resource.status
    return status.finished or bool(status.controller_pod_uid or status.startup_issue)


async def _logs(api: Api, resource: Resource, options: argparse.Namespace) -> None:
    if options.follow:
        resource = await until(api, resource, _has_pods_or_ended)
    all_pods = await connection.pods_of(api, resource)
    if not all_pods:
        name = resource.metadata.name
        note(f"{name} has no pods left." if resource.status.finished else f"{name} has no pods.")
        return
    pods = [pod for pod in all_pods if _containers(pod, options.container)]
    if not pods:
        known = sorted({name for pod in all_pods for name in _containers(pod, None)})
        raise UsageError(
            f"No pod has a container {options.container}.",
            nearest(options.container, known, f"Choose from {', '.join(known)}."),
        )
    streams = [(pod, container) for pod in pods for container in _containers(pod, options.container)]
    if options.output:
        await _save_all(api, pods, options)
    elif options.follow:
        await asyncio.gather(*(_print(api, *stream, options) for stream in streams))
    else:
        for stream in streams:
            await _print(api, *stream, options)


def logs_command(arguments: list[str]) -> int:
    purpose = "Shows the logs of a benchmark's pods."
    parser = connection.cluster_parser("logs", "[NAME] [FLAG ...]", purpose, takes_name=True)
    add = parser.add_argument
    add_exclusive = parser.add_mutually_exclusive_group().add_argument
    add("--container", "-c", metavar="NAME", help="Only this container, such as control-plane or worker-group-manager.")
    add("--tail", metavar="N", type=int, default=-1, help="Show the last N lines of each container. Default: all.")
    add_exclusive("--follow", "-f", action="store_true", help="Keep printing until the pods end, or Ctrl+C.")
    add_exclusive("--output", "-o", metavar="DIR", type=Path, help="Save the logs as DIR/logs/POD.log.")
    add("--ignore-not-found", action="store_true", help="Succeed if the benchmark does not exist.")
    options = parser.read(arguments)
    return connection.with_benchmark(options, partial(_logs, options=options), options.ignore_not_found)
