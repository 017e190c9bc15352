"""`prony sweep`."""

from prony._commands.benchmark import run_and_show


def main(arguments: list[str]) -> int:
    return run_and_show("sweep", arguments)
