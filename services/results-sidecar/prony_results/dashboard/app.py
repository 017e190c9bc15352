"""The dashboard's server: its API, and the pages, which are plain files that use nothing else."""

import shlex
from collections.abc import Callable
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from msgspec import Struct
from prometheus_client import generate_latest

from prony_analysis.explanation import Explanation
from prony_analysis.runs import Run
from prony_analysis.targets import Metric
from prony_common.catalogue import METRICS
from prony_common.errors import printable
from prony_common.messages import Health
from prony_common.service import RESULTS_SIDECAR
from prony_common.web import monitoring_app
from prony_kube.store import Store
from prony_monitoring.catalogue import QUERIES
from prony_monitoring.questions import Ask
from prony_results.dashboard.access import Access, Gate
from prony_results.dashboard.cluster_answers import ClusterAnswers
from prony_results.dashboard.cluster_api import add_cluster_routes
from prony_results.dashboard.index import Index
from prony_results.dashboard.jobs_api import add_job_routes
from prony_results.dashboard.predictions_api import add_prediction_routes
from prony_results.dashboard.rankings_api import add_ranking_routes
from prony_results.dashboard.routing import Routes
from prony_results.dashboard.run_api import add_run_routes
from prony_results.dashboard.schedules_api import add_schedule_routes
from prony_results.dashboard.scripts import dashboard_script
from prony_results.dashboard.series import ExplainSeries
from prony_results.dashboard.shelf import Shelf

WEB = Path(__file__).with_name("web")


class Quantity(Struct):
    """One that is `distributed` has percentiles."""

    title: str
    unit: str
    distributed: bool = False


class About(Struct):
    """`namespace` is the only one that the token shows, if not all. `queries` name the cluster's figures."""

    version: str
    namespace: str
    has_token: bool
    has_namespaces: bool
    has_cluster: bool
    metrics: dict[str, Quantity]
    queries: dict[str, Quantity]
    folder: str
    """The folder that `prony serve` serves, as a word for a shell. Empty in a cluster."""


def create_dashboard(
    index: Index,
    access: Access,
    explain: Callable[[Run], Explanation],
    ask: Ask | None,
    hosts: tuple[str, ...] | None = None,
    prefix: str = "",
    fetch: Callable[[Path], None] = lambda _: None,
    store: Store | None = None,
    explain_series: ExplainSeries | None = None,
) -> Routes:
    app: FastAPI = monitoring_app(lambda: Health(RESULTS_SIDECAR, "ok", 0), generate_latest)
    app.router.redirect_slashes = False  # a redirect would lose a proxy's prefix
    app.add_middleware(Gate, hosts, f"/{prefix.strip('/')}".rstrip("/"))
    route = Routes(app)

    @route("GET", "/about")
    def about(request: Request) -> About:
        viewer = access.viewer(request)
        metrics = {tag: Quantity(*metric, Metric(tag).distributed) for tag, metric in METRICS.items()}
        queries = {name: Quantity(query.title, query.unit) for name, query in QUERIES.items()}
        folder = "" if access.key else printable(shlex.quote(str(index.root)))
        has = (viewer.has_token, bool(access.key), bool(ask))
        return About(version("prony"), viewer.scope, *has, metrics, queries, folder)

    shelf = Shelf(index, access, fetch)
    cluster = ClusterAnswers(ask)
    add_job_routes(route, shelf)
    add_run_routes(route, shelf, explain, explain_series)
    add_ranking_routes(route, shelf)
    add_prediction_routes(route, shelf)
    add_schedule_routes(route, shelf, cluster, store)
    add_cluster_routes(route, index, access, cluster)

    @app.get("/")
    def page() -> Response:
        return FileResponse(WEB / "index.html")

    script = dashboard_script().encode()
    script_tag = f'"{sha256(script).hexdigest()[:16]}"'

    @app.get("/dashboard.js")
    async def joined_modules(request: Request) -> Response:
        if request.headers.get("if-none-match") == script_tag:
            return Response(status_code=304, headers={"ETag": script_tag})
        return Response(script, media_type="text/javascript", headers={"ETag": script_tag})

    app.mount("/web", StaticFiles(directory=WEB))
    return route
