"""The routes that read one stored run's files."""

from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, HTTPException, Query

from prony_analysis.explanation import Explanation
from prony_analysis.runs import Run
from prony_analysis.sessions import (
    IN_PARTS,
    PLACED_BY_TIME,
    Session,
    SessionRequest,
    Sessions,
    has_sessions,
    part_count,
)
from prony_common.ordering import natural_key
from prony_results.dashboard import details
from prony_results.dashboard.jobs import Entry
from prony_results.dashboard.listing import Limit, Offset, Page, Text
from prony_results.dashboard.routing import Routes
from prony_results.dashboard.series import ExplainSeries, explained_series
from prony_results.dashboard.shelf import Shelf

Part = Annotated[int, Query(ge=0, le=10**6, description="Large records are read a part at a time.")]


class SessionPage(Page[Session]):
    """`total` counts those that begin in this one of the records' `parts`. A run without sessions has 0 parts."""

    parts: int
    notes: list[str]


class SessionTree(Page[SessionRequest]):
    session: Session
    notes: list[str]


def add_run_routes(
    route: Routes, shelf: Shelf, explain: Callable[[Run], Explanation], explain_series: ExplainSeries | None
) -> None:
    def entry_of(id: str, scope: Annotated[str, Depends(shelf.scope_of)]) -> Entry:
        return shelf.entry_of(id, scope)

    Named = Annotated[Entry, Depends(entry_of)]

    @route("GET", "/jobs/{id}/explanation")
    def explanation(entry: Named) -> details.Explained:
        with shelf.readers, shelf.reading(entry):
            if entry.job.kind != "run" and explain_series:
                return explained_series(entry, shelf.index.children(entry.job), explain_series)
            return details.explained(entry, explain)

    @route("GET", "/jobs/{id}/charts")
    def charts(entry: Named) -> details.Charts:
        with shelf.readers, shelf.reading(entry):
            return details.run_charts(entry)

    @route("GET", "/jobs/{id}/downloads")
    def downloads(entry: Named, limit: Limit = 50, offset: Offset = 0) -> Page[details.Download]:
        with shelf.reading(entry):
            files = details.downloads(entry)
        files.sort(key=lambda each: natural_key(each.path.rpartition("/")[0]))  # a folder's own keep their order
        return Page(files[offset : offset + limit], len(files))

    @route("GET", "/jobs/{id}/sessions")
    def sessions(entry: Named, part: Part = 0, limit: Limit = 50, offset: Offset = 0) -> SessionPage:
        with shelf.readers, shelf.reading(entry):
            run = details.open_run(entry)
            if not has_sessions(run):
                return SessionPage([], 0, 0, [])
            listed = Sessions(run, part).listed()
            parts = part_count(run)
        return SessionPage(listed[offset : offset + limit], len(listed), parts, [IN_PARTS] if parts > 1 else [])

    @route("GET", "/jobs/{id}/session")
    def session_tree(
        entry: Named, session: Text, part: Part = 0, limit: Limit = 100, offset: Offset = 0
    ) -> SessionTree:
        with shelf.readers, shelf.reading(entry):
            found = Sessions(details.open_run(entry), part)
        if session not in found:
            raise HTTPException(404, "No such session begins in this part of the records.")
        tree = found.tree(session)
        about = found.about(session)
        return SessionTree(tree[offset : offset + limit], len(tree), about, [PLACED_BY_TIME] if about.subagents else [])
