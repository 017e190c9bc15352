"""`prony kube COMMAND`."""

import sys
from importlib import import_module

from prony_common.errors import UsageError, nearest

COMMANDS = {
    "profile": ("submit", "run a benchmark in the cluster, follow it and fetch its results"),
    "sweep": ("submit", "submit a sweep or a search"),
    "init": ("files", "write a resource to begin from"),
    "validate": ("files", "check resources, with no cluster"),
    "preflight": ("preflight", "check that a benchmark could run"),
    "list": ("listing", "show benchmarks and their progress"),
    "attach": ("forwarding", "show a running benchmark's live figures"),
    "logs": ("logs", "show or save its pods' logs"),
    "results": ("results", "download its results; list-runs lists the stored ones"),
    "cancel": ("ending", "stop it, and keep what it measured"),
    "delete": ("ending", "delete it; stored results stay"),
    "shutdown": ("ending", "let a finished benchmark's controller pod exit"),
    "cleanup": ("ending", "delete finished benchmarks"),
    "debug": ("debug", "name why pods do not start or stay up, and the fix"),
    "diff": ("diff", "rank what differs between a working and a broken pod"),
    "bundle": ("bundle", "collect a support bundle"),
    "experiment": ("experiment", "profile a CUDA program in the cluster, then run it"),
    "dashboard": ("forwarding", "forward the results server to this machine"),
}
GLOBAL_FLAGS = ("-n", "--namespace", "--context", "--kube-context", "--kubeconfig")


def _command_first(arguments: list[str]) -> list[str]:
    """kubectl's users put -n and --context before the command too."""
    at = 0
    while at < len(arguments) and arguments[at].partition("=")[0] in GLOBAL_FLAGS:
        at += 1 if "=" in arguments[at] else 2
    return arguments[at:] + arguments[:at] if at < len(arguments) else arguments


def main(arguments: list[str]) -> int:
    command, *rest = _command_first(arguments) or ["--help"]
    if command in ("-h", "--help"):
        listing = "\n".join(f"  {name:<12}{purpose}" for name, (_, purpose) in COMMANDS.items())
        print(f"usage: prony kube COMMAND [--help]\n\n{listing}\n\nTo begin: prony kube profile --name NAME --url URL")
        return 0
    if command not in COMMANDS:
        raise UsageError(f"There is no command kube {command}.", nearest(command, COMMANDS, "See prony kube --help."))

    from prony_common.observe import configure_logs

    configure_logs(sys.stderr, "error")
    status: int = getattr(import_module(f"prony._kube.{COMMANDS[command][0]}"), f"{command}_command")(rest)
    return status
