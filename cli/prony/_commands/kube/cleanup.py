"""`prony kube cleanup`."""

import argparse

import msgspec

from prony._commands.kube import connection
from prony._commands.kube.confirmation import add_force_flag, confirmed
from prony._output.notes import note
from prony_common.errors import UsageError
from prony_kube.api import Api, unless
from prony_kube.resources import Resource


async def _clean_up(api: Api, options: argparse.Namespace) -> None:
    namespace = None if options.all_namespaces else options.namespace or api.namespace
    benchmarks = msgspec.convert(await connection.benchmarks(api, namespace), list[Resource])
    chosen = [each for each in benchmarks if options.all or each.status.finished]
    if not chosen:
        note("There is nothing to clean up.")
    elif options.dry_run:
        for each in chosen:
            print(f"Would delete {each.metadata.namespace}/{each.metadata.name}.")
    elif confirmed(f"Delete {len(chosen)} benchmarks?", options):
        for each in chosen:
            await unless(409, api.delete(each.path, each.metadata.uid))
            print(f"Deleted {each.metadata.namespace}/{each.metadata.name}.")


def cleanup_command(arguments: list[str]) -> int:
    purpose = "Deletes a namespace's finished benchmarks. Stored results stay."
    parser = connection.cluster_parser("cleanup", "[FLAG ...]", purpose)
    add = parser.add_argument
    add("-A", "--all-namespaces", action="store_true", help="Clean up every namespace.")
    add("--all", "-a", action="store_true", help="Also delete benchmarks that are still running.")
    add_force_flag(parser)
    add("--dry-run", action="store_true", help="Only list what would be deleted.")
    options = parser.read(arguments)
    if options.all and not (options.force or options.dry_run or connection.is_interactive()):
        raise UsageError("--all would end running benchmarks, and there is no terminal to ask on.", "Add --force.")
    connection.in_cluster(options, lambda api: _clean_up(api, options))
    return 0
