"""`prony kube profile`."""

from prony._commands.kube.submit import submit


def profile_command(arguments: list[str]) -> int:
    return submit("profile", arguments)
