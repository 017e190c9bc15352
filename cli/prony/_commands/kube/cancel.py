"""`prony kube cancel`."""

from prony._commands.kube import connection
from prony._output.notes import note
from prony_kube.api import Api, unless
from prony_kube.resources import Resource


async def _cancel(api: Api, resource: Resource) -> None:
    if resource.status.finished:
        note(f"{resource.metadata.name} has already ended: it is {resource.status.phase}.")
        return
    await unless(404, api.call("PATCH", resource.path, {"spec": {"cancel": True}}))
    print(f"Cancelling {resource.metadata.name}.")


def cancel_command(arguments: list[str]) -> int:
    purpose = "Stops a benchmark's load, stores what it measured, and removes its pods."
    options = connection.cluster_parser("cancel", "[NAME]", purpose, takes_name=True).read(arguments)
    return connection.with_benchmark(options, _cancel, ignore_not_found=True)
