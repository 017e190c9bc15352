"""`prony node COMMAND`."""

from prony._arguments import dispatch

COMMANDS = {
    "xid": ("xid", "list the Xid events in a kernel log or a bug report"),
    "check": ("check", "check this host's GPUs, links and profiling settings"),
    "bug-report": ("bug_report", "collect a report for the GPU vendor, from this host or a node"),
    "agent": ("agent", "watch this host, and serve its metrics"),
}


def main(arguments: list[str]) -> int:
    return dispatch("node", "prony._commands.node", COMMANDS, arguments)
