"""The routes that set runs against each other."""

from typing import Annotated

from fastapi import Depends, HTTPException, Query

from prony_analysis.targets import Metric, parse_metric
from prony_common.errors import PronyError
from prony_results.dashboard import comparison, rankings
from prony_results.dashboard.comparison import Chosen, Unusable
from prony_results.dashboard.history import History, history_of
from prony_results.dashboard.listing import Offset, Text
from prony_results.dashboard.routing import Routes
from prony_results.dashboard.shelf import Shelf

MOST_COMPARED = 6
MOST_ASKED = 500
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
    def compare(scope: Scope, job: Annotated[list[str], Query()], partial: bool = False) -> comparison.SideBySide:
        """Two to six jobs: runs, or sets of repeats. With `partial`, what cannot be compared is in `left_out`."""
        if len(job) > MOST_ASKED or not (partial or 2 <= len(job) <= MOST_COMPARED):
            raise HTTPException(422, f"A comparison takes 2 to {MOST_COMPARED} jobs, and this has {len(job)}.")
        chosen = list[Chosen]()
        left_out = []
        for found in (comparison.choose(index, id, scope) for id in job):
            if isinstance(found, Unusable):
                left_out.append(found)
            elif len(chosen) == MOST_COMPARED:
                reason = f"{found.job.name} does not fit: at most {MOST_COMPARED} are compared at a time."
                left_out.append(Unusable(found.id, found.job, reason))
            else:
                chosen.append(found)
        if left_out and not partial:
            shelf.entry_of(left_out[0].id, scope)  # it refuses one that is not there
            raise HTTPException(409, left_out[0].reason)
        try:
            with shelf.readers, shelf.reading(*(run for each in chosen for run in each.runs)):
                return comparison.side_by_side(chosen, left_out)
        except HTTPException as refusal:
            if not partial:
                raise
            return comparison.not_compared(chosen, left_out, refusal.detail)

    @route("GET", "/leaderboard")
    def leaderboard(
        scope: Scope,
        metric: MetricName = "output_token_throughput",
        model: Text = "",
        workload: Text = "",
        top: Annotated[int, Query(ge=1, le=100)] = 10,
        limit: Annotated[int, Query(ge=1, le=50)] = 10,
        offset: Offset = 0,
        skip: Offset = 0,
    ) -> rankings.Leaderboard:
        """`limit` and `offset` choose the boards, and `top` and `skip` the ranks of each."""
        return rankings.leaderboard(
            index, scope, _metric(metric), top, limit, offset, skip, model=model, workload=workload
        )

    @route("GET", "/history")
    def history(
        scope: Scope,
        metric: MetricName = "output_token_throughput",
        model: Text = "",
        endpoint: Text = "",
        workload: Text = "",
        children: bool = False,
        limit: Annotated[int, Query(ge=1, le=2000)] = 500,
        offset: Offset = 0,
    ) -> History:
        """`limit` and `offset` count runs, from the newest."""
        return history_of(
            index, scope, _metric(metric), children, limit, offset, model=model, endpoint=endpoint, workload=workload
        )
