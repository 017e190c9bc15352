"""`prony kube profile` and `prony kube sweep`."""

import argparse
import secrets
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from prony import _command_line
from prony._arguments import Parser, note, positive
from prony._commands.kube import connection
from prony._commands.kube.deploy_flags import add_deploy_flags
from prony._commands.kube.draft import Draft, draft_of
from prony._commands.kube.listing import print_objects
from prony._config_file import read_document
from prony._flags import Flag
from prony._search_flags import add_search_flags, refuse_aiperf_search
from prony_common.errors import Interrupted, PronyError, UsageError
from prony_common.observe import flush_traces, is_exporting, span, trace_headers
from prony_kube.names import BENCHMARK_SWEEP, BENCHMARKS, TRACE_ANNOTATION
from prony_kube.resources import Resource
from prony_scheduler import artifacts

if TYPE_CHECKING:
    from prony_kube.api import Api

PURPOSES = {
    "profile": "Runs a benchmark in the cluster, follows it, fetches its results, and exits as prony profile does.",
    "sweep": "Submits a sweep or a search, and returns. prony kube profile takes the same flags, and follows.",
}
SHORTHANDS = [
    Flag("--total-workers", "runtime.workers", "N", "worker processes; default: by --connections-per-worker"),
    Flag("--workers-per-pod", "runtime.workers_per_pod", "N", "(10)"),
    Flag("--trials --max-runs", "multi_run.num_runs", "N", argparse.SUPPRESS),
    Flag("--min-runs", "multi_run.convergence.min_runs", "N", argparse.SUPPRESS),
    Flag("--cooldown", "multi_run.cooldown_seconds", "S", argparse.SUPPRESS),
]


def submit_parser(command: str, everything: bool = False) -> Parser:
    parser = connection.cluster_parser(command, "--url URL [FLAG ...] | -f FILE", PURPOSES[command])
    group = parser.add_argument_group("deployment")
    add = group.add_argument
    add("--name", metavar="NAME", type=connection.object_name, help="replaces a finished benchmark of that name")
    add("--detach", "-d", "--no-wait", action="store_true", help="submit it, and return")
    add("--dry-run", action="store_true", help="print the resource; needs no cluster")
    add("--skip-endpoint-check", action="store_true", help="as --no-probe")
    add("--operator", "--attach-port", nargs="?", type=positive, help=argparse.SUPPRESS)  # AIPerf's, with no work here
    for flag in SHORTHANDS:
        _command_line.add_flag(group, flag)
    add_deploy_flags(group)
    add_search_flags(parser.add_argument_group("a search, with --slo"), default=None)
    return _command_line.parser("sweep", everything, parser)


def _read(command: str, arguments: list[str]) -> tuple[argparse.Namespace, Draft]:
    refuse_aiperf_search(arguments)
    options = submit_parser(command, "--help-all" in arguments).read(arguments)
    if options.bus or options.wait_for_workers or options.use_services:
        raise UsageError(
            "In the cluster a benchmark has its own bus and workers.", "Use --total-workers in place of --bus."
        )
    more: dict[Flag, Any] = {flag: value for flag in SHORTHANDS if (value := getattr(options, flag.name)) is not None}
    draft = draft_of(options, read_document(options.config) if options.config else None, options.config, more)
    if command == "sweep" and draft.kind != BENCHMARK_SWEEP.name:
        raise UsageError(
            "There is nothing to sweep.", "Give a list, such as --concurrency 1,8,64, or --over with --slo."
        )
    named = draft.metadata.get("namespace")
    if named and options.namespace and named != options.namespace:
        draft.notes.append(f"The file names the namespace {named}; -n puts it in {options.namespace}.")
    draft.metadata.update({"namespace": options.namespace} if options.namespace else {})
    draft.metadata["name"] = (
        options.name or draft.metadata.get("name") or f"bench-{datetime.now():%m%d-%H%M}-{secrets.token_hex(2)}"
    )
    for key in ("name", "namespace"):
        try:
            connection.object_name(str(draft.metadata.get(key, "default")))
        except argparse.ArgumentTypeError as error:
            raise UsageError(f"metadata.{key}: {error}.", "Correct it.") from None
    return options, draft


async def _create(api: "Api", draft: Draft) -> Resource:
    from prony_kube.api import ApiError

    namespace = draft.metadata.setdefault("namespace", api.namespace)
    name = draft.metadata["name"]
    if is_exporting():
        draft.metadata.setdefault("annotations", {})[TRACE_ANNOTATION] = trace_headers()["traceparent"]
    kind = BENCHMARKS[draft.kind]
    body = draft.resource()
    try:
        if earlier := await connection.lookup(api, namespace, name, None):
            if not earlier.status.finished:
                raise PronyError(
                    f"{name} is still {earlier.status.phase or 'Pending'}.",
                    f"Choose another --name, or: prony kube cancel {name}",
                )
            trial = body | {"metadata": draft.metadata | {"name": f"trial-{secrets.token_hex(8)}"}}
            await api.create(kind, namespace, trial, dry_run=True)  # so that a refusal costs no earlier benchmark
            await api.delete(earlier.path, earlier.metadata.uid)
            note(f"Replacing the finished {name}; its stored results stay.")
        return msgspec.convert(await api.create(kind, namespace, body), Resource)
    except ApiError as error:
        if error.status == 404 and "namespaces" in error.cause:
            raise PronyError(f"There is no namespace {namespace}.", "Create it, or choose another with -n.") from None
        if error.status == 404:
            raise connection.not_installed() from None
        if error.status in (400, 413, 422):
            raise UsageError(error.cause, "Correct it; if the field is new, upgrade the CRDs.") from None
        raise


def _submit(command: str, arguments: list[str]) -> int:
    options, draft = _read(command, arguments)
    for text in draft.notes:
        note(text)
    if options.dry_run:
        print_objects(draft.resource(), "json" if options.output == "json" else "yaml")
        return 0
    detach = options.detach or command == "sweep"
    folder = Path(draft.request.config.artifacts.dir or f"artifacts/{draft.metadata['name']}")
    if not detach:
        artifacts.check_writable(folder)

    from prony._commands.kube import following

    async def work(api: "Api") -> int:
        connection.remember(api, resource := await _create(api, draft))
        where = f"{resource.metadata.name} -n {resource.metadata.namespace}"
        note(f"Created the {resource.kind} {resource.metadata.name} in {resource.metadata.namespace}.")
        if draft.uploads:
            await following.upload(api, resource, draft.uploads)
        if not detach:
            hints.append(f"It goes on in the cluster. To stop it: prony kube cancel {where}")
            return await following.follow(
                api, resource, draft, folder, "json" if options.output == "yaml" else options.output
            )
        if options.output in ("json", "yaml"):
            print_objects(await api.get(resource.path), options.output)
        note(f"To follow it: prony kube attach {where}")
        return 0

    hints: list[str] = []
    try:
        with span("cli", f"prony kube {command}", benchmark=draft.metadata["name"]):
            return connection.in_cluster(options, work)
    except KeyboardInterrupt:
        raise Interrupted("Detached." if hints else "Interrupted.", "".join(hints)) from None
    finally:
        flush_traces()


def profile_command(arguments: list[str]) -> int:
    return _submit("profile", arguments)


def sweep_command(arguments: list[str]) -> int:
    return _submit("sweep", arguments)
