"""`prony kube dashboard`."""

import argparse
import asyncio
import webbrowser

from prony._arguments import port
from prony._commands.kube import connection
from prony._commands.kube.download import find_platform
from prony_common.errors import PronyError
from prony_kube import names
from prony_kube.api import Api
from prony_kube.tunnel import Tunnel


async def _forward(api: Api, options: argparse.Namespace) -> int:
    service = await find_platform(api, options.operator_namespace or options.namespace)
    namespace = service["metadata"]["namespace"]
    selector = ",".join(f"{key}={value}" for key, value in service["spec"]["selector"].items())

    async def find_pod() -> str:
        for pod in await api.list(names.POD, namespace, labelSelector=selector, fieldSelector="status.phase=Running"):
            if not pod["metadata"].get("deletionTimestamp"):
                return str(pod["metadata"]["name"])
        raise PronyError(f"No pod of Prony's platform is running in {namespace}.")

    async with api.channels(names.POD.path(namespace, await find_pod(), "portforward"), {"ports": names.RESULTS_PORT}):
        pass  # so that a missing permission is reported here, and not in the browser
    async with Tunnel(api, namespace, find_pod, names.RESULTS_PORT).listening(options.port) as tunnel:
        print(f"The dashboard is at {tunnel.url}/ until Ctrl+C.", flush=True)
        if not options.no_browser and connection.is_interactive():
            await asyncio.to_thread(webbrowser.open, tunnel.url)
        return await asyncio.Future()


def dashboard_command(arguments: list[str]) -> int:
    purpose = "Forwards the platform's dashboard to this machine, and follows its pod across restarts."
    parser = connection.cluster_parser("dashboard", "[FLAG ...]", purpose)
    add = parser.add_argument
    add(
        "--port", metavar="N", type=port, default=names.RESULTS_PORT, help=f"Local port. Default: {names.RESULTS_PORT}."
    )
    connection.add_operator_namespace_flag(parser)
    add("--no-browser", action="store_true", help="Do not open a browser.")
    options = parser.read(arguments)
    try:
        return connection.in_cluster(options, lambda api: _forward(api, options))
    except KeyboardInterrupt:
        return 0
