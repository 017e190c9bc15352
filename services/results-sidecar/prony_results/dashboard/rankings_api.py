"""The routes that set runs against each other."""

from typing import Annotated

from fastapi import Depends, HTTPException, Query

from prony_analysis.targets import Metric, parse_metric
from prony_common.errors import PronyError
from prony_results.dashboard import comparison, rankings
from prony_results.dashboard.listing import Offset, Text
from prony_results.dashboard.routing import Routes
from prony_results.dashboard.shelf import Shelf

MOST_COMPARED = 6
MetricName = Annotated[str, Query(max_length=100, description="As in --slo, such as ttft.p99 or goodput.")]


def _metric(metric: str) -> Metric:
    try:
        return parse_metric(metric, "metric")
    except PronyError as error:
        raise HTTPException(422, str(error)) from None


def add_ranking_routes(route: Routes, shelf: Shelf) -> None:
    index = shelf.index
    Scope = Annotated[str, Depends(shelf.scope_of)]

    @route("GET", "/compare")
    def compare(
        scope: Scope, job: Annotated[list[str], Query(min_length=2, max_length=MOST_COMPARED)]
    ) -> comparison.SideBySide:
        entries = [shelf.entry_of(id, scope) for id in job]
        with shelf.readers, shelf.reading(*entries):
            return comparison.side_by_side(entries)

    @route("GET", "/leaderboard")
    def leaderboard(
        scope: Scope,
        metric: MetricName = "output_token_throughput",
        model: Text = "",
        workload: Text = "",
        top: Annotated[int, Query(ge=1, le=100)] = 10,
        limit: Annotated[int, Query(ge=1, le=50)] = 10,
        offset: Offset = 0,
    ) -> rankings.Leaderboard:
        return rankings.leaderboard(index, scope, _metric(metric), top, limit, offset, model=model, workload=workload)

    @route("GET", "/history")
    def history(
        scope: Scope,
        metric: MetricName = "output_token_throughput",
        model: Text = "",
        endpoint: Text = "",
        workload: Text = "",
        children: bool = False,
        limit: Annotated[int, Query(ge=1, le=2000)] = 500,
    ) -> rankings.History:
        return rankings.history(
            index, scope, _metric(metric), children, limit, model=model, endpoint=endpoint, workload=workload
        )
