"""`prony kube results`, and its `list-runs`."""

import argparse
from collections.abc import Callable
from pathlib import Path

import msgspec

from prony._arguments import Parser, note, port
from prony._commands.kube import connection
from prony._commands.kube.download import Controller, Source, Stored, download, staging
from prony._commands.kube.ending import let_controller_exit
from prony._commands.kube.listing import print_columns, print_objects
from prony_common.errors import PronyError, UsageError
from prony_common.files import SWEEP_FILE, file_names
from prony_kube.api import Api
from prony_kube.controller import CONTROL_PLANE, RESULTS
from prony_kube.names import Json
from prony_kube.resources import Resource
from prony_kube.tunnel import output_of

DETAILS = ("_timeslices.", "_timeline.", "server_metrics", ".jsonl")


def _parser(command: str, description: str) -> Parser:
    parser = connection.cluster_parser(command, "[NAME] [FLAG ...]", description, addressed=True)
    parser.add_argument(
        "--operator-namespace",
        metavar="NAME",
        type=connection.object_name,
        help="use that platform, as its administrator",
    )
    return parser


def _list_runs(arguments: list[str]) -> int:
    parser = _parser("results list-runs", "Lists the stored runs of a name, the newest first.")
    parser.add_argument("-o", "--output", choices=("text", "json", "yaml"), default="text")
    parser.add_argument("--preview", action="store_true", help="only those that retention would delete now")
    options = parser.read(arguments)

    async def work(api: Api) -> int:
        namespace, name, _ = connection.address(api, options)
        stored = await (await Stored.reach(api, namespace, options.operator_namespace)).runs(name)
        shown = [each for each in stored if each.expired or not options.preview]
        if options.output != "text":
            print_objects(msgspec.to_builtins(shown), options.output)
        elif not shown:
            note(
                "Retention would delete nothing now." if stored else f"No results are stored for {name} in {namespace}."
            )
        else:
            rows = [
                [
                    str(each.epoch),
                    each.run,
                    f"{each.stored_at.astimezone():%Y-%m-%d %H:%M}",
                    each.runs[0].verdict if len(each.runs) == 1 else f"{len(each.runs)} runs",
                    f"{each.size / 1e6:,.1f} MB",
                    "now" if each.expired else f"{each.expires:%Y-%m-%d}" if each.expires else "never",
                ]
                for each in shown
            ]
            print_columns([["EPOCH", "ID", "STORED", "RESULT", "SIZE", "EXPIRES"], *rows])
        return 0

    return connection.in_cluster(options, work)


async def _selection(source: Source, options: argparse.Namespace) -> Callable[[str], bool]:
    folders = [""]
    if options.variation is not None:
        try:
            async with source(SWEEP_FILE) as response:
                point = msgspec.json.decode(await response.read(), type=Json)["points"][options.variation]
            folders = [
                f"{each}/"
                for each in (point["folders"] if options.trial is None else [point["folders"][options.trial]])
            ]
        except (IndexError, PronyError):
            raise PronyError("That is no variation or trial of a finished sweep.", "Both count from 0.") from None
    details = DETAILS if options.summary_only else ()
    return lambda path: path.startswith(tuple(folders)) and not any(part in path.rpartition("/")[2] for part in details)


async def _fetch(source: Source, folder: Path, options: argparse.Namespace) -> None:
    files = await download(source, folder, await _selection(source, options))
    print(f"Saved {len(files)} files ({sum(file.size for file in files) / 1e6:,.1f} MB) to {folder}/")


async def _from_pods(api: Api, resource: Resource, folder: Path, options: argparse.Namespace) -> None:
    try:
        async with Controller.reach(api, resource, options.port) as controller:
            await _fetch(controller.files, folder, options)
    except PronyError as error:
        if not options.summary_only or not (pod := await connection.controller_of(api, resource)):
            raise
        note(f"{error.cause} Copying the summary from the {CONTROL_PLANE} container.")
        name = SWEEP_FILE if resource.is_sweep else file_names().summary
        summary = await output_of(api, resource.metadata.namespace, pod, CONTROL_PLANE, ["cat", f"{RESULTS}/{name}"])
        async with staging(folder) as draft:
            (draft / name).write_bytes(summary)
        print(f"Saved {name} to {folder}/")
    if options.shutdown:
        await let_controller_exit(api, resource, options.port)


async def _stored_run(store: Stored, name: str, resource: Resource | None, asked: str | None) -> str:
    """While the resource exists its name means that run, and never an earlier one."""
    if resource and not asked and not resource.status.results_path:
        status = resource.status
        cause = (
            f"{name} left no results: {status.error}"
            if status.finished
            else f"{name} is still {status.phase or 'Pending'}."
        )
        raise PronyError(cause, f"For an earlier run of that name, see: prony kube results list-runs {name}")
    wanted = asked or (resource and resource.run)
    if not (
        run := next((each for each in await store.runs(name) if wanted in (None, each.run, str(each.epoch))), None)
    ):
        raise PronyError(
            f"No {'such ' * bool(asked)}results are stored for {name}.", "Check the name and -n; they may have expired."
        )
    return run.run


def results_command(arguments: list[str]) -> int:
    if arguments[:1] == ["list-runs"]:
        return _list_runs(arguments[1:])
    parser = _parser("results", "Downloads a benchmark's results. prony kube results list-runs lists the stored ones.")
    add = parser.add_argument
    amount = parser.add_mutually_exclusive_group().add_argument
    add("--output", "-o", metavar="DIR", type=Path, help="default: artifacts/NAME")
    amount("--all", "-a", action="store_true", help="the default")
    amount("--summary-only", action="store_true", help="leave out the records and the telemetry")
    add("--run", metavar="EPOCH", help="an earlier run of that name")
    add("--from-pods", action="store_true", help="from the controller pod, not the platform's volume")
    add("--shutdown", action="store_true", help="with --from-pods: then let that pod exit")
    add("--port", metavar="N", type=port, default=0, help="the local port for --from-pods")
    add("--variation", "-v", metavar="N", type=int, help="only this point of a sweep, counted from 0")
    add("--trial", "-t", metavar="N", type=int, help="only this repeat of it")
    options = parser.read(arguments)
    if (options.run and options.from_pods) or (options.trial is not None and options.variation is None):
        raise UsageError("--run is for stored results, and --trial needs --variation.", "Leave one out.")
    if options.shutdown and not options.from_pods:
        note("--shutdown has an effect only with --from-pods.")

    async def work(api: Api) -> int:
        namespace, name, kind = connection.address(api, options)
        folder = options.output or Path("artifacts", name)
        if options.from_pods:
            await _from_pods(api, await connection.find(api, options), folder, options)
        else:
            resource = await connection.lookup(api, namespace, name, kind)
            store = await Stored.reach(api, namespace, options.operator_namespace)
            await _fetch(store.run(name, await _stored_run(store, name, resource, options.run)), folder, options)
        return 0

    return connection.in_cluster(options, work)
