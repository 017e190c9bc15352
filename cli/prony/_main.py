"""The `prony` command. Each subcommand's module is imported only when it is asked for."""

import os
import sys
from importlib import import_module
from typing import NoReturn

from prony._streams import open_standard_streams
from prony_common import import_shortcuts
from prony_common.errors import Interrupted, PronyError, UsageError, nearest, printable

COMMANDS = {
    "profile": ("_commands.profile", "Benchmark an LLM server."),
    "sweep": ("_commands.sweep", "Benchmark it at several loads or settings."),
    "search": ("_commands.search", "Find the highest load that meets your targets."),
    "tune": ("_commands.tune", "Start a server with each setting, and name the best."),
    "fit": ("_commands.fit", "Make a model of a server from measurements."),
    "predict": ("_commands.predict", "Predict latency, capacity or replicas from that model."),
    "compare": ("_commands.compare", "Tell whether runs differ by more than noise."),
    "explain": ("_commands.explain", "Say why a run was slow."),
    "report": ("_commands.report", "Put runs into one HTML file."),
    "import": ("_commands.import_", "Turn other tools' results into a result folder."),
    "serve": ("_commands.serve", "Browse stored and live runs in a dashboard."),
    "kube": ("_commands.kube.main", "Run benchmarks on Kubernetes."),
    "cluster": ("_commands.cluster.main", "View a cluster: overview, queries, logs, audit, Slurm."),
    "node": ("_commands.node.main", "Check a GPU host, read its Xids, or watch it."),
    "kernels": ("_commands.kernels", "Read a PyTorch profiler trace: where the GPU's time goes."),
    "ncu": ("_commands.ncu", "Profile CUDA kernels with Nsight Compute."),
    "dataset": ("_commands.dataset", "Inspect or anonymize a trace or another input file."),
    "recover": ("_commands.recover", "Build the results of a run that was cut off."),
    "mock-server": ("_commands.mock_server", "Run a simulated LLM server."),
    "service": ("_commands.service", "Run one service on a NATS bus."),
    "pod": ("_launch.pod.main", ""),  # internal: what the chart's and the operator's containers run
}


def _dispatch(arguments: list[str]) -> int:
    command = arguments[0] if arguments else "--help"
    if command in ("-h", "--help"):
        listing = "\n".join(f"  {name:<13}{purpose}" for name, (_, purpose) in COMMANDS.items() if purpose)
        print(f"usage: prony COMMAND [--help]\n\n{listing}\n\nTo begin: prony profile --url http://localhost:8000")
        return 0
    if command == "--version":
        print("prony", import_module("importlib.metadata").version("prony"))
        return 0
    if command not in COMMANDS:
        raise UsageError(f"There is no command {command}.", nearest(command, COMMANDS, "See prony --help."))
    with import_shortcuts.importing():
        module = import_module(f"prony.{COMMANDS[command][0]}")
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
