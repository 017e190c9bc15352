"""The flags that say where a host's files are."""

import argparse
import os
import socket
from pathlib import Path

from prony._arguments import Parser
from prony_telemetry.node.host import Host
from prony_telemetry.node.kmsg import KMSG


def add_host_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("--root", metavar="DIR", type=Path, default=Path("/"), help="Where the host's / is mounted. Default: /.")
    add("--kernel-log", metavar="FILE", type=Path, default=KMSG, help=f"Kernel log to read. Default: {KMSG}.")


def host_from(options: argparse.Namespace) -> Host:
    return Host(os.environ.get("PRONY_NODE_NAME") or socket.gethostname(), options.root, options.kernel_log)
