"""`prony kube sweep`."""

from prony._commands.kube.submit import submit


def sweep_command(arguments: list[str]) -> int:
    return submit("sweep", arguments)
