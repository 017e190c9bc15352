"""`prony kube COMMAND`."""

import sys

from prony._arguments import dispatch

COMMANDS = {
    "profile": ("profile", "run a benchmark in the cluster, follow it and fetch its results"),
    "sweep": ("sweep", "submit a sweep or a search"),
    "init": ("init", "write a resource to begin from"),
    "validate": ("validate", "check resources, with no cluster"),
    "preflight": ("preflight", "check that a benchmark could run"),
    "list": ("listing", "show benchmarks and their progress"),
    "attach": ("attach", "show a running benchmark's live figures"),
    "logs": ("logs", "show or save its pods' logs"),
    "results": ("results", "download its results; results list-runs lists the stored runs"),
    "import": ("import_", "upload a result folder from Prony or AIPerf to the platform"),
    "cancel": ("cancel", "stop it, and keep what it measured"),
    "delete": ("delete", "delete it; stored results stay"),
    "shutdown": ("shutdown", "let a finished benchmark's controller pod exit"),
    "cleanup": ("cleanup", "delete finished benchmarks"),
    "debug": ("debug", "explain why pods do not start or stay up, and how to fix it"),
    "diff": ("diff", "rank what differs between a working and a broken pod"),
    "bundle": ("bundle", "collect a support bundle"),
    "experiment": ("experiment", "profile a CUDA program in the cluster, then run it"),
    "dashboard": ("dashboard", "open the dashboard, through a port-forward"),
}


def main(arguments: list[str]) -> int:
    from prony_common.observe import configure_logs

    configure_logs(sys.stderr, "error")
    return dispatch(
        "kube", "prony._commands.kube", COMMANDS, arguments, "To begin: prony kube profile --name NAME --url URL"
    )
