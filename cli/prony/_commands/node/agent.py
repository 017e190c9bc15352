"""`prony node`: check, bug-report and agent."""

import argparse
import os
import signal
import socket
import sys
import tempfile
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from prony._arguments import Parser, dispatch, note, port
from prony_common.errors import PronyError
from prony_common.files import write_atomically
from prony_telemetry.node.host import Host
from prony_telemetry.node.kmsg import KMSG

if TYPE_CHECKING:
    from prony_kube.api import Api

COMMANDS = {
    "xid": ("xid", "list the Xid events in a kernel log or a bug report"),
    "check": ("node", "check this host's GPUs, links and profiling settings"),
    "bug-report": ("node", "gather what a GPU vendor asks for, here or on a node"),
    "agent": ("node", "watch this host, and serve its metrics"),
}
AGENT_PORT = 9410


def _add_host_flags(parser: Parser) -> None:
    parser.add_argument("--root", metavar="DIR", type=Path, default=Path("/"), help="where the host's / is mounted (/)")
    parser.add_argument("--kernel-log", metavar="FILE", type=Path, default=KMSG, help=f"({KMSG})")


def _host(options: argparse.Namespace) -> Host:
    return Host(os.environ.get("PRONY_NODE_NAME") or socket.gethostname(), options.root, options.kernel_log)


def check_command(arguments: list[str]) -> int:
    from prony._commands.cluster.checks import print_checks, profiling_checks
    from prony_telemetry.node.health import active_test, check_host

    parser = Parser("node check", "[FLAG ...]", "Checks this host. Exits with 1 if a check fails.")
    add = parser.add_argument
    add(
        "--active",
        metavar="LEVEL",
        type=int,
        nargs="?",
        const=1,
        choices=range(1, 5),
        help="also load the GPUs with dcgmi diag (1 to 4)",
    )
    add("--no-profiling", action="store_true", help="leave out whether users can profile")
    add("-o", "--output", choices=("table", "json", "markdown"), help="table, json or markdown")
    _add_host_flags(parser)
    host = _host(options := parser.read(arguments))
    checks = [*check_host(host), *([] if options.no_profiling else profiling_checks(host))]
    return print_checks(checks + ([active_test(host, options.active)] if options.active else []), options.output)


def bug_report_command(arguments: list[str]) -> int:
    from prony._commands.kube import connection
    from prony_telemetry.node.bug_report import bug_report

    purpose = "Gathers nvidia-smi or amd-smi, the kernel's log and the vendor's own report into one archive."
    parser = connection.cluster_parser("bug-report", "[NODE] [FLAG ...]", purpose, group="node")
    parser.add_argument("node", metavar="NODE", nargs="?", help="asks its agent; default: this host, best as root")
    parser.add_argument("-o", "--output", metavar="FILE", type=Path, help="default: bug-report-NODE-TIME.tar.gz")
    _add_host_flags(parser)
    host = _host(options := parser.read(arguments))
    path = options.output or Path(
        f"bug-report-{Path(options.node or host.name).name}-{datetime.now():%Y%m%d-%H%M%S}.tar.gz"
    )
    if not path.parent.is_dir() or path.is_dir():
        raise PronyError(f"Cannot write a file at {path}.", "Choose another --output.")

    async def from_its_agent(api: "Api") -> bytes:
        from prony_cluster.sources import Agents

        return await (await Agents.find(api)).bug_report(options.node)

    note("Gathering; the vendor's report can take minutes.")
    with tempfile.TemporaryDirectory() as scratch:
        data = connection.in_cluster(options, from_its_agent) if options.node else bug_report(host, Path(scratch))
    try:
        write_atomically(path, data)
    except OSError as error:
        raise PronyError(f"Cannot write {path}: {error.strerror}.", "Choose another --output.") from None
    print(f"Saved {path}. Its README.txt lists what could not be collected.")
    return 0


def agent_command(arguments: list[str]) -> int:
    import uvloop

    from prony_common.observe import configure_logs
    from prony_common.processes import until_signalled
    from prony_common.service import race
    from prony_telemetry.node.agent import Agent, Options

    parser = Parser(
        "node agent", "[FLAG ...]", "Follows the kernel's log, and serves this host's metrics. It needs root."
    )
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="where /metrics is served (127.0.0.1); '' is every address")
    add("--port", type=port, default=AGENT_PORT, help=f"({AGENT_PORT})")
    add(
        "--state-dir",
        metavar="DIR",
        type=Path,
        default=Path("/var/lib/prony"),
        help="keeps its place in the log (/var/lib/prony)",
    )
    add(
        "--bus",
        metavar="URL",
        default=os.environ.get("PRONY_BUS"),
        help="or PRONY_BUS; without one, no events are sent",
    )
    add("--durable", action="store_true", help="keep each event until a JetStream stream has acknowledged it")
    add("--node-condition", action="store_true", help="set the Kubernetes node's GpuFault condition")
    add(
        "--gpu-metrics",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="NVML's figures; --no-gpu-metrics where dcgm-exporter runs",
    )
    add("--slurm", action="store_true", help="also Slurm's metrics; on one login node")
    _add_host_flags(parser)
    given = parser.read(arguments)
    configure_logs(sys.stderr, os.environ.get("PRONY_LOG_LEVEL", "info"))
    options = Options(
        _host(given),
        given.state_dir,
        given.host or None,
        given.port,
        given.bus,
        given.durable,
        given.node_condition,
        given.gpu_metrics,
        given.slurm,
    )

    async def serve() -> None:
        await race(until_signalled(signal.SIGINT, signal.SIGTERM), Agent(options).run())

    uvloop.new_event_loop().run_until_complete(serve())  # run() would wait for a thread that a GPU has hung
    return 0


def main(arguments: list[str]) -> int:
    return dispatch("node", "prony._commands.cluster", COMMANDS, arguments)
