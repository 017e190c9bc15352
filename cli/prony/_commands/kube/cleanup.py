"""`prony kube cancel`, `delete`, `shutdown` and `cleanup`. A benchmark that is not there is no failure."""

import argparse
from collections.abc import Awaitable, Callable

import msgspec

from prony._arguments import note, port
from prony._commands.kube import connection
from prony._commands.kube.download import Controller
from prony._commands.kube.waiting import until
from prony_common.errors import UsageError
from prony_kube.api import Api, unless
from prony_kube.resources import Resource


def _for_one(options: argparse.Namespace, act: Callable[[Api, Resource], Awaitable[None]]) -> int:
    async def work(api: Api) -> int:
        await act(api, await connection.find(api, options))
        return 0

    return connection.forgiving(lambda: connection.in_cluster(options, work))


def _agreed(question: str, options: argparse.Namespace) -> bool:
    """As with kubectl, a script is not asked."""
    try:
        return (
            bool(options.force)
            or not connection.is_interactive()
            or input(f"{question} [y/N] ").lower() in ("y", "yes")
        )
    except EOFError:
        return False


def cancel_command(arguments: list[str]) -> int:
    description = "Stops a benchmark's load, stores what it measured, and removes its pods."
    options = connection.cluster_parser("cancel", "[NAME]", description, addressed=True).read(arguments)

    async def cancel(api: Api, resource: Resource) -> None:
        if resource.status.finished:
            return note(f"{resource.metadata.name} has already ended: it is {resource.status.phase}.")
        await unless(404, api.call("PATCH", resource.path, {"spec": {"cancel": True}}))
        print(f"Cancelling {resource.metadata.name}.")

    return _for_one(options, cancel)


def delete_command(arguments: list[str]) -> int:
    description = (
        "Deletes a benchmark and its pods. Results that are stored stay; cancel a running one to store its own."
    )
    parser = connection.cluster_parser("delete", "[NAME]", description, addressed=True)
    parser.add_argument("--force", "-f", action="store_true", help="do not ask")
    parser.add_argument("--ignore-not-found", action="store_true", help="the default")
    options = parser.read(arguments)

    async def delete(api: Api, resource: Resource) -> None:
        if _agreed(f"Delete {resource.metadata.name}, which is {resource.status.phase or 'Pending'}?", options):
            await api.delete(resource.path, resource.metadata.uid)
            print(f"Deleted {resource.metadata.name}.")

    return _for_one(options, delete)


async def let_controller_exit(api: Api, resource: Resource, local_port: int) -> None:
    """Only once its results are on the platform's volume."""
    name = resource.metadata.name
    if resource.status.sub_phase == "processing":
        resource = await until(api, resource, lambda now: now.status.finished)
    if not resource.status.finished:
        return note(f"{name} has not finished. To stop it: prony kube cancel {name}")
    if not await connection.controller_of(api, resource):
        return note(f"{name} has no running controller pod.")
    async with Controller.reach(api, resource, local_port) as controller, controller.open("POST", "/api/shutdown"):
        print(f"The controller pod of {name} is exiting.")


def shutdown_command(arguments: list[str]) -> int:
    description = "Lets a finished benchmark's controller pod exit now, and not at its time to live."
    parser = connection.cluster_parser("shutdown", "[NAME]", description, addressed=True)
    parser.add_argument("--local-port", metavar="N", type=port, default=0, help="default: a free one")
    options = parser.read(arguments)
    return _for_one(options, lambda api, resource: let_controller_exit(api, resource, options.local_port))


def cleanup_command(arguments: list[str]) -> int:
    parser = connection.cluster_parser(
        "cleanup", "[FLAG ...]", "Deletes a namespace's finished benchmarks. Stored results stay."
    )
    parser.add_argument("-A", "--all-namespaces", action="store_true")
    parser.add_argument("--all", "-a", action="store_true", help="those that still run too")
    parser.add_argument("--force", "-f", action="store_true", help="do not ask")
    parser.add_argument("--dry-run", action="store_true", help="only name them")
    options = parser.read(arguments)
    if options.all and not (options.force or options.dry_run or connection.is_interactive()):
        raise UsageError("--all would end running benchmarks, and there is no terminal to ask on.", "Add --force.")

    async def work(api: Api) -> int:
        found = await connection.benchmarks(api, None if options.all_namespaces else options.namespace or api.namespace)
        chosen = [each for each in msgspec.convert(found, list[Resource]) if options.all or each.status.finished]
        if not chosen:
            note("There is nothing to clean up.")
        elif options.dry_run or _agreed(f"Delete {len(chosen)} benchmarks?", options):
            for each in chosen:
                if not options.dry_run:
                    await unless(409, api.delete(each.path, each.metadata.uid))
                verb = "Would delete" if options.dry_run else "Deleted"
                print(f"{verb} {each.metadata.namespace}/{each.metadata.name}.")
        return 0

    return connection.in_cluster(options, work)
