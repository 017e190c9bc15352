"""Chooses the parts that a plan needs. Those that few runs use are imported only for them."""

from collections.abc import Callable
from functools import partial

from prony_common.credentials import Credentials
from prony_common.plan import Export, Plan
from prony_worker.http1 import Http1Connection
from prony_worker.poller import Poller
from prony_worker.pool import Connection, Pool
from prony_worker.transport import Owner, Transport
from prony_worker.video_jobs import VideoJobs
from prony_workload.connecting import Destination
from prony_workload.datasets.packed import Dataset
from prony_workload.requests import Requests


def _kind_of_connection(plan: Plan) -> Callable[[Pool], Connection]:
    if plan.export.http_trace:
        from prony_worker.http_trace import TracedHttp1Connection, TracedHttp2Connection

        return TracedHttp2Connection if plan.endpoint.http2 else TracedHttp1Connection
    if not plan.endpoint.http2:
        return Http1Connection
    from prony_worker.http2 import Http2Connection

    return Http2Connection


def kind_of_pieces(export: Export) -> Callable[[], list[tuple[int, bytes]]] | None:
    """What keeps the pieces of a reply's body, if an export needs them."""
    if not export.http_trace:
        return list if export.level == "raw" else None
    from prony_worker.http_trace import Tape

    return partial(Tape, keeps_bytes=export.level == "raw")


def requests_of(plan: Plan, credentials: Credentials, dataset: Dataset | None) -> Requests:
    if not plan.replies:
        return Requests(plan, credentials, dataset)
    from prony_workload.checked import CheckedRequests

    return CheckedRequests(plan, plan.replies, credentials, dataset)


def transports_of(plan: Plan, requests: Requests, owner: Owner, poller: Poller) -> list[Transport]:
    """One for each destination."""

    def new_pool(destination: Destination, owner: Owner) -> Pool:
        return Pool(owner, poller, destination, plan.endpoint, _kind_of_connection(plan))

    pools = [partial(new_pool, destination) for destination in requests.destinations]
    if requests.api.makes_jobs:
        return [VideoJobs(owner, pool, plan.endpoint.download_video) for pool in pools]
    return [pool(owner) for pool in pools]
