"""`prony node bug-report`."""

import tempfile
from datetime import datetime
from pathlib import Path

from prony._commands.kube import connection
from prony._commands.node.host_flags import add_host_flags, host_from
from prony._output.notes import note
from prony_cluster.agents import Agents
from prony_common.errors import PronyError
from prony_common.files import write_atomically
from prony_kube.api import Api
from prony_telemetry.node.bug_report import bug_report


async def _from_agent(api: Api, node: str) -> bytes:
    agents = await Agents.find(api)
    return await agents.bug_report(node)


def bug_report_command(arguments: list[str]) -> int:
    purpose = "Collects nvidia-smi or amd-smi output, the kernel log and the vendor's own report into one archive."
    parser = connection.cluster_parser("bug-report", "[NODE] [FLAG ...]", purpose, group="node")
    add = parser.add_argument
    add("node", metavar="NODE", nargs="?", help="Node whose agent collects it. Default: this host; run it as root.")
    add("-o", "--output", metavar="FILE", type=Path, help="Archive to write. Default: bug-report-NODE-TIME.tar.gz.")
    add_host_flags(parser)
    options = parser.read(arguments)
    host = host_from(options)
    name = Path(options.node or host.name).name
    path = options.output or Path(f"bug-report-{name}-{datetime.now():%Y%m%d-%H%M%S}.tar.gz")
    if not path.parent.is_dir() or path.is_dir():
        raise PronyError(f"Cannot write a file at {path}.", "Choose another --output.")
    note("Collecting. The vendor's report can take minutes.")
    if options.node:
        data = connection.in_cluster(options, lambda api: _from_agent(api, options.node))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            data = bug_report(host, Path(scratch))
    try:
        write_atomically(path, data)
    except OSError as error:
        raise PronyError(f"Cannot write {path}: {error.strerror}.", "Choose another --output.") from None
    print(f"Saved {path}. Its README.txt lists what could not be collected.")
    return 0
