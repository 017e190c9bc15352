"""`prony kube delete`."""

from prony._commands.kube import connection
from prony._commands.kube.confirmation import add_force_flag, confirmed
from prony_kube.api import Api
from prony_kube.resources import Resource


def delete_command(arguments: list[str]) -> int:
    purpose = "Deletes a benchmark and its pods. Stored results stay. To keep a running one's results, cancel it first."
    parser = connection.cluster_parser("delete", "[NAME]", purpose, takes_name=True)
    add_force_flag(parser)
    parser.add_argument("--ignore-not-found", action="store_true", help="Succeed if it does not exist. Always on.")
    options = parser.read(arguments)

    async def delete(api: Api, resource: Resource) -> None:
        if confirmed(f"Delete {resource.metadata.name}, which is {resource.status.phase or 'Pending'}?", options):
            await api.delete(resource.path, resource.metadata.uid)
            print(f"Deleted {resource.metadata.name}.")

    return connection.with_benchmark(options, delete, ignore_not_found=True)
