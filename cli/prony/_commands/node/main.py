"""`prony node COMMAND`."""

from prony._arguments import dispatch

COMMANDS = {
    "xid": ("xid", "List the Xid events in a kernel log or a bug report."),
    "check": ("check", "Check this host's GPUs, links and profiling settings."),
    "bug-report": ("bug_report", "Collect a report for the GPU vendor, from this host or a node."),
    "agent": ("agent", "Watch this host, and serve its metrics."),
}


def main(arguments: list[str]) -> int:
    return dispatch("node", "prony._commands.node", COMMANDS, arguments)
