"""The controller pod's results-sidecar."""

import os
from pathlib import Path

from prony._launch.pod import surroundings
from prony._launch.pod.services import serve_until_told_to_leave
from prony_common.bus.jetstream import TOKEN_VARIABLE
from prony_common.service import RESULTS_SIDECAR, Service, race
from prony_common.web import listen, serve_http
from prony_kube.controller import RESULTS, UPLOADS
from prony_kube.names import CONTROLLER_PORT
from prony_results.controller_api import ControllerApi
from prony_results.service import serve


def main() -> None:
    async def work(service: Service) -> None:
        api = ControllerApi(
            service, surroundings.controller_config(), surroundings.signals(), Path(RESULTS), Path(UPLOADS)
        )
        http = serve_http(api.app(os.environ[TOKEN_VARIABLE]), listen(None, CONTROLLER_PORT)[0])
        await race(serve(service, Path(RESULTS), owner=surroundings.OWNER), api.attend(surroundings.OWNER), http)

    serve_until_told_to_leave(RESULTS_SIDECAR, work)
