"""`prony kube logs`."""

import argparse
import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

from prony._arguments import note
from prony._commands.kube import connection
from prony._commands.kube.waiting import until
from prony_common.errors import UsageError, nearest, printable
from prony_kube.api import Api, ApiError, unless_lost
from prony_kube.names import POD, Json
from prony_kube.transfer import CHUNK
from prony_scheduler import artifacts

# AIPerf's other containers, and which of these does their work.
ALIASES = {
    **dict.fromkeys(["dataset-manager", "gpu-telemetry-manager", "server-metrics-manager"], "control-plane"),
    "api": "results-sidecar",
    "event-bus-proxy": "nats",
}


def _containers(pod: Json, wanted: str | None) -> list[str]:
    present = [each["name"] for key in ("initContainers", "containers") for each in pod["spec"].get(key, [])]
    return [
        name for name in present if wanted is None or name == (wanted if wanted in present else ALIASES.get(wanted))
    ]


async def _lines(api: Api, pod: Json, container: str, options: argparse.Namespace) -> AsyncIterator[str]:
    path = POD.path(pod["metadata"]["namespace"], pod["metadata"]["name"], "log")
    query = {"container": container, "tailLines": options.tail if options.tail >= 0 else None}
    query |= {"follow": "true" if options.follow else None}
    async with api.open("GET", path, query, quiet_s=None if options.follow else 60) as response:
        if response.status == 204:
            raise ApiError(response.status, "The pod is not on a node yet.")
        rest = b""
        async for chunk in response.content.iter_chunked(CHUNK):
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                yield line.decode(errors="replace")
        if unless_lost(rest):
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
    """Whether anything of the pod reached the disk."""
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


async def _logs(api: Api, options: argparse.Namespace) -> int:
    resource = await connection.find(api, options)
    if options.follow:
        resource = await until(
            api,
            resource,
            lambda now: now.status.finished or bool(now.status.controller_pod_uid or now.status.startup_issue),
        )
    if not (every := await connection.pods_of(api, resource)):
        note(f"{resource.metadata.name} has no pods{' left' * resource.status.finished}.")
        return 0
    if not (pods := [pod for pod in every if _containers(pod, options.container)]):
        known = sorted({name for pod in every for name in _containers(pod, None)})
        raise UsageError(
            f"No pod has a container {options.container}.",
            nearest(options.container, known, f"Choose from {', '.join(known)}."),
        )
    streams = [(pod, container) for pod in pods for container in _containers(pod, options.container)]
    if options.output:
        with artifacts.writing_in(folder := options.output / "logs"):
            folder.mkdir(parents=True, exist_ok=True)
        saved = sum([await _save(api, pod, folder, options) for pod in pods])
        closing = f"Saved logs for {saved} of {len(pods)} pod(s) to {folder}/"
        print(closing) if saved else note(f"Warning: no logs were written to {folder}/ for any of {len(pods)} pod(s).")
    elif options.follow:
        await asyncio.gather(*(_print(api, *stream, options) for stream in streams))
    else:
        for stream in streams:
            await _print(api, *stream, options)
    return 0


def logs_command(arguments: list[str]) -> int:
    parser = connection.cluster_parser(
        "logs", "[NAME] [FLAG ...]", "Shows the logs of a benchmark's pods.", addressed=True
    )
    add = parser.add_argument
    how = parser.add_mutually_exclusive_group().add_argument
    add("--container", "-c", metavar="NAME", help="such as control-plane or worker-group-manager")
    add("--tail", metavar="N", type=int, default=-1, help="the last lines of each container")
    how("--follow", "-f", action="store_true", help="until the pods end, or Ctrl+C")
    how("--output", "-o", metavar="DIR", type=Path, help="save them as DIR/logs/POD.log")
    add("--ignore-not-found", action="store_true", help="exit with 0 if there is no such benchmark")
    options = parser.read(arguments)
    return connection.forgiving(
        lambda: connection.in_cluster(options, lambda api: _logs(api, options)), options.ignore_not_found
    )
