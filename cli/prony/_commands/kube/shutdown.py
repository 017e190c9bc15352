"""`prony kube shutdown`."""

from functools import partial

from prony._arguments import port
from prony._commands.kube import connection
from prony._commands.kube.download import Controller
from prony._commands.kube.waiting import until
from prony._output.notes import note
from prony_kube.api import Api
from prony_kube.resources import Resource


async def let_controller_exit(api: Api, resource: Resource, local_port: int) -> None:
    """First waits until its results are on the platform's volume."""
    name = resource.metadata.name
    if resource.status.sub_phase == "processing":
        resource = await until(api, resource, lambda now: now.status.finished)
    if not resource.status.finished:
        note(f"{name} has not finished. To stop it: prony kube cancel {name}")
    elif not await connection.controller_of(api, resource):
        note(f"{name} has no running controller pod.")
    else:
        async with Controller.reach(api, resource, local_port) as controller, controller.open("POST", "/api/shutdown"):
            print(f"The controller pod of {name} is exiting.")


def shutdown_command(arguments: list[str]) -> int:
    purpose = "Lets a finished benchmark's controller pod exit now, without waiting for its time to live."
    parser = connection.cluster_parser("shutdown", "[NAME]", purpose, takes_name=True)
    parser.add_argument(
        "--local-port", metavar="N", type=port, default=0, help="Local port for the port-forward. Default: a free one."
    )
    options = parser.read(arguments)
    shut_down = partial(let_controller_exit, local_port=options.local_port)
    return connection.with_benchmark(options, shut_down, ignore_not_found=True)
