"""`prony search`."""

from prony._commands.benchmark import run_and_show


def main(arguments: list[str]) -> int:
    return run_and_show("search", arguments)
