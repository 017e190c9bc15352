"""`prony serve`."""

import argparse
import gc
import os
import secrets
import shlex
import signal
import sys
import tempfile
from contextlib import AsyncExitStack
from functools import partial
from ipaddress import ip_address
from pathlib import Path

import uvloop

from prony._arguments import Parser, port
from prony._output.notes import note
from prony_common.errors import UsageError

PORT = 8081
TOKEN_VARIABLE = "PRONY_TOKEN"
SHORTEST_TOKEN = 8
DEFAULT_FOLDER = Path("artifacts")


async def _serve(options: argparse.Namespace, root: Path) -> None:
    from prony_common.observe import configure_logs
    from prony_common.processes import until_signalled
    from prony_common.service import race
    from prony_common.web import listen, serve_http
    from prony_diagnosis.efficiency.explained import explain_offline
    from prony_diagnosis.series import explain_series
    from prony_results.dashboard.access import Access
    from prony_results.dashboard.app import create_dashboard
    from prony_results.dashboard.discovery import folder_locations
    from prony_results.dashboard.index import Index
    from prony_results.dashboard.listing import totals

    configure_logs(sys.stderr, "error")
    listener, url = listen(options.host, options.port)
    is_local = ip_address(listener.getsockname()[0]).is_loopback
    ask = None
    async with AsyncExitStack() as exits:
        if options.kube or options.context or options.kubeconfig:
            from prony_cluster.dashboard import answer
            from prony_kube.api import Api

            ask = partial(answer, await exits.enter_async_context(Api(options.kubeconfig, options.context)))
        token = os.environ.get(TOKEN_VARIABLE) or secrets.token_urlsafe(24)
        if not os.environ.get(TOKEN_VARIABLE) and (ask or options.allow_host or not is_local):
            file = exits.enter_context(tempfile.NamedTemporaryFile("w", 1, prefix="prony-token-"))  # noqa: SIM115
            file.write(f"{token}\n")
            note(f"The token is in {file.name}; {TOKEN_VARIABLE} sets one of your own.")
        index = Index(root, partial(folder_locations, root))
        index.scan()
        hosts = (*map(str.lower, options.allow_host), options.host) if is_local or options.allow_host else None
        app = create_dashboard(
            index, Access(token), explain_offline, ask, hosts, options.base_path, explain_series=explain_series
        ).app
        gc.freeze()  # otherwise a garbage collection over all the imports would sometimes delay a request
        counts = totals(index, "")
        if counts.problems:
            note(f"{counts.problems:,} of the folders cannot be read; the first page names them.")
        address = f"{url}/{options.base_path.strip('/')}".rstrip("/")
        print(
            f"Serving {counts.runs:,} runs from {options.folder or DEFAULT_FOLDER} until Ctrl+C, at {address}/",
            flush=True,
        )
        if not counts.runs and not counts.states:
            note(f"To add a run: prony profile --url URL --artifact-dir {shlex.quote(str(root / 'first'))}")
        await race(until_signalled(signal.SIGINT, signal.SIGTERM), serve_http(app, listener))


def main(arguments: list[str]) -> int:
    parser = Parser("serve", "[DIR] [FLAG ...]", "Serves the dashboard and its API for Prony's or AIPerf's results.")
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path, nargs="?", help="Folder of runs; new runs appear too. Default: artifacts.")
    add("--port", metavar="N", type=port, default=PORT, help=f"Port to listen on; 0 picks a free one. Default: {PORT}.")
    add(
        "--host",
        default="127.0.0.1",
        help=f"Address to listen on. Other machines need the token in {TOKEN_VARIABLE}. Default: 127.0.0.1.",
    )
    add(
        "--allow-host",
        metavar="NAME",
        action="append",
        default=[],
        help="Also accept requests for this host name, as from a proxy; repeatable.",
    )
    add("--base-path", metavar="PATH", default="", help="URL prefix that a proxy passes on, such as /prony.")
    add("--kube", action="store_true", help="Also show your cluster's nodes, findings and profiles.")
    add("--context", "--kube-context", metavar="NAME", help="Like --kube, for this kubeconfig context.")
    add("--kubeconfig", metavar="FILE", help="Like --kube, for this kubeconfig file.")
    options = parser.read(arguments)
    if options.folder and not options.folder.is_dir():
        raise UsageError(f"{options.folder} is not a folder.", "Give the one that holds your runs, such as artifacts.")
    if 0 < len(os.environ.get(TOKEN_VARIABLE, "")) < SHORTEST_TOKEN:
        raise UsageError(f"{TOKEN_VARIABLE} is too short.", f"Give it at least {SHORTEST_TOKEN} characters.")
    # run() would wait for a thread that is reading a large run
    uvloop.new_event_loop().run_until_complete(_serve(options, (options.folder or DEFAULT_FOLDER).resolve()))
    return 0
