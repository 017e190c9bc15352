"""The `prony` command. Each subcommand's module is imported only when it is asked for."""

import os
import sys
from importlib import import_module
from typing import NoReturn

from prony._streams import open_standard_streams
from prony_common import import_shortcuts
from prony_common.errors import Interrupted, PronyError, UsageError, nearest, printable

GROUPS = {
    "Measure a server": {
        "profile": "Benchmark an LLM server.",
        "sweep": "Benchmark it at several loads or settings.",
        "search": "Find the highest load that meets your targets.",
    },
    "Read the results": {
        "explain": "Say why a run was slow.",
        "compare": "Tell whether runs differ by more than noise.",
        "report": "Put runs into one HTML file.",
        "serve": "Browse stored and live runs in a dashboard.",
        "import": "Turn other tools' results into a result folder.",
        "recover": "Build the results of a run that was cut off.",
    },
    "Choose replicas and settings": {
        "fit": "Make a model of a server from measurements.",
        "predict": "Predict latency, capacity or replicas from that model.",
        "tune": "Start a server with each setting, and name the best.",
    },
    "Kubernetes and GPUs": {
        "kube": "Run benchmarks on Kubernetes, and find why pods fail.",
        "cluster": "View a cluster: overview, queries, logs, audit, Slurm.",
        "node": "Check a GPU host, read its Xids, or watch it.",
        "kernels": "Read a PyTorch profiler trace: where the GPU's time goes.",
        "ncu": "Profile CUDA kernels with Nsight Compute.",
    },
    "Other tools": {
        "mock-server": "Run a simulated LLM server.",
        "dataset": "Inspect or anonymize a trace or another input file.",
        "service": "Run one service on a NATS bus.",
    },
}
MODULES = {name: f"_commands.{name}" for commands in GROUPS.values() for name in commands} | {
    "import": "_commands.import_",
    "mock-server": "_commands.mock_server",
    "kube": "_commands.kube.main",
    "cluster": "_commands.cluster.main",
    "node": "_commands.node.main",
    "pod": "_launch.pod.main",  # internal: what the chart's and the operator's containers run
}


def _help() -> str:
    lines = ["usage: prony COMMAND [--help]"]
    for title, commands in GROUPS.items():
        lines += ["", f"{title}:"]
        lines += [f"  {name:<13}{purpose}" for name, purpose in commands.items()]
    return "\n".join([*lines, "", "To begin: prony profile --url http://localhost:8000"])


def _dispatch(arguments: list[str]) -> int:
    command = arguments[0] if arguments else "--help"
    if command in ("-h", "--help"):
        print(_help())
        return 0
    if command == "--version":
        print("prony", import_module("importlib.metadata").version("prony"))
        return 0
    if command not in MODULES:
        raise UsageError(f"There is no command {command}.", nearest(command, MODULES, "See prony --help."))
    with import_shortcuts.importing():
        module = import_module(f"prony.{MODULES[command]}")
    status: int = module.main(arguments[1:])
    return status


def prepare_process() -> None:
    """Only for a process that is Prony's own, and before the libraries are imported."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # numpy would start threads, and this process forks
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    import_shortcuts.enable()


def main(*command: str) -> NoReturn:
    prepare_process()
    open_standard_streams()
    try:
        status = _dispatch([*command, *sys.argv[1:]])
        sys.stdout.flush()
    except PronyError as error:
        prefix = "" if isinstance(error, Interrupted) else "Error: "
        print("\n".join(map(printable, filter(None, [prefix + error.cause, error.fix]))), file=sys.stderr)
        status = error.exit_status
    except KeyboardInterrupt:
        status = Interrupted.exit_status
    except BrokenPipeError:
        status = 1
    sys.stderr.flush()
    os._exit(status)  # everything is closed, and tearing down the interpreter would only take time


def kubectl_plugin() -> NoReturn:
    main("kube")
