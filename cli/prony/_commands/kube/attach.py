"""`prony kube attach` and `prony kube dashboard`: the commands that hold a port-forward open."""

import argparse
import asyncio
import sys
import webbrowser
from contextlib import suppress

import aiohttp
import msgspec

from prony._arguments import note, port
from prony._commands.kube import connection
from prony._commands.kube.download import Controller, find_platform
from prony._commands.kube.waiting import narrator, until
from prony._output.progress import progress_display
from prony_common.errors import PronyError, printable
from prony_common.service import race
from prony_kube import names
from prony_kube.api import NETWORK_ERRORS, Api, ApiError
from prony_kube.controller import Report
from prony_kube.resources import Resource
from prony_kube.tunnel import Tunnel

RECONNECT_S = 1


async def _stream(api: Api, resource: Resource, local_port: int) -> Resource:
    """Until cancelled. A container's restart only pauses it."""
    async with Controller.reach(api, resource, local_port) as controller:
        with progress_display(None if sys.stderr.isatty() else "simple") as show:
            while True:
                with suppress(*NETWORK_ERRORS, msgspec.DecodeError):
                    async with controller.http.ws_connect("/ws") as socket:
                        async for message in socket:
                            report = (
                                msgspec.json.decode(message.data, type=Report)
                                if message.type == aiohttp.WSMsgType.TEXT
                                else Report()
                            )
                            if now := report.progress:
                                show(msgspec.structs.replace(now, phase=printable(report.point or now.phase)))
                if isinstance(error := controller.tunnel.error, ApiError) and error.status in (401, 403):
                    raise error
                await asyncio.sleep(RECONNECT_S)


def _ending(resource: Resource) -> list[str]:
    status = resource.status
    metadata = resource.metadata
    ledger = (
        status.ledger
        and f"{status.ledger.succeeded:,} of {status.ledger.scheduled:,} requests succeeded; {status.verdict}."
    )
    fetch = status.results_path and f"To fetch its results: prony kube results {metadata.name} -n {metadata.namespace}"
    return [
        text for text in (f"{metadata.name} is {status.phase}.", status.error, status.answer, ledger, fetch) if text
    ]


async def _attach(api: Api, options: argparse.Namespace) -> int:
    narrate = narrator()

    def has_begun(now: Resource) -> bool:
        narrate(now)
        return now.status.finished or bool(now.status.controller_pod_uid)

    resource = await until(api, await connection.find(api, options), has_begun)
    if not resource.status.finished:
        resource = await race(
            until(api, resource, lambda now: now.status.finished), _stream(api, resource, options.port)
        )
    print("\n".join(map(printable, _ending(resource))))
    return 0


def attach_command(arguments: list[str]) -> int:
    description = "Shows a benchmark's live figures until it ends. Ctrl+C only detaches."
    parser = connection.cluster_parser("attach", "[NAME] [FLAG ...]", description, addressed=True)
    parser.add_argument("--port", "-p", metavar="N", type=port, default=0, help="the local port; default: a free one")
    parser.add_argument("--ignore-not-found", action="store_true", help="exit with 0 if there is no such benchmark")
    options = parser.read(arguments)
    try:
        return connection.forgiving(
            lambda: connection.in_cluster(options, lambda api: _attach(api, options)), options.ignore_not_found
        )
    except KeyboardInterrupt:
        note("Detached. The benchmark goes on; prony kube cancel stops it.")
        return 0


async def _dashboard(api: Api, options: argparse.Namespace) -> int:
    service = await find_platform(api, options.operator_namespace or options.namespace)
    namespace = service["metadata"]["namespace"]
    selector = ",".join(f"{key}={value}" for key, value in service["spec"]["selector"].items())

    async def find() -> str:
        pods = await api.list(names.POD, namespace, labelSelector=selector, fieldSelector="status.phase=Running")
        if not (present := [pod["metadata"] for pod in pods if not pod["metadata"].get("deletionTimestamp")]):
            raise PronyError(f"No pod of Prony's platform is running in {namespace}.")
        return str(present[0]["name"])

    async with api.channels(names.POD.path(namespace, await find(), "portforward"), {"ports": names.RESULTS_PORT}):
        pass  # a refusal is better met here than in the browser
    async with Tunnel(api, namespace, find, names.RESULTS_PORT).listening(options.port) as tunnel:
        print(f"The dashboard is at {tunnel.url}/ until Ctrl+C.", flush=True)
        if not options.no_browser and connection.is_interactive():
            await asyncio.to_thread(webbrowser.open, tunnel.url)
        return await asyncio.Future()


def dashboard_command(arguments: list[str]) -> int:
    description = "Forwards the platform's dashboard to this machine, and follows its pod across restarts."
    parser = connection.cluster_parser("dashboard", "[FLAG ...]", description)
    parser.add_argument("--port", metavar="N", type=port, default=names.RESULTS_PORT, help="the local port (8081)")
    parser.add_argument(
        "--operator-namespace", metavar="NAME", type=connection.object_name, help="default: it is looked for"
    )
    parser.add_argument("--no-browser", action="store_true")
    options = parser.read(arguments)
    try:
        return connection.in_cluster(options, lambda api: _dashboard(api, options))
    except KeyboardInterrupt:
        return 0
