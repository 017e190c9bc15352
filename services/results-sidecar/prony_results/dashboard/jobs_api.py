"""The routes for jobs, stored or in progress."""

import asyncio
from contextlib import suppress
from datetime import datetime
from typing import Annotated

import msgspec
from fastapi import Depends, HTTPException, Query, Request, Response, WebSocket, WebSocketDisconnect
from fastapi.responses import FileResponse

from prony_common.live import ACTIVE, Live
from prony_results.dashboard import details, listing, series
from prony_results.dashboard.jobs import Entry, Job
from prony_results.dashboard.listing import JobPage, JobQuery, Limit, Offset, Problems, Totals
from prony_results.dashboard.routing import API, BYTES, Routes
from prony_results.dashboard.shelf import Shelf

LIVE_S = 0.5
FIRST_MESSAGE_LIMIT_S = 10
POLICY_VIOLATION = 1008


class Update(msgspec.Struct):
    """`read_at` is when the job last gave a sign of life. It is null once the job has ended."""

    job: Job
    live: Live | None
    read_at: datetime | None = None


def add_job_routes(route: Routes, shelf: Shelf) -> None:
    index = shelf.index
    access = shelf.access
    Scope = Annotated[str, Depends(shelf.scope_of)]

    def entry_of(id: str, scope: Scope) -> Entry:
        return shelf.entry_of(id, scope)

    Named = Annotated[Entry, Depends(entry_of)]

    @route("GET", "/jobs")
    def jobs(scope: Scope, asked: Annotated[JobQuery, Query()]) -> JobPage:
        return listing.list_jobs(index, scope, asked)

    @route("GET", "/totals")
    def totals(scope: Scope) -> Totals:
        return listing.totals(index, scope)

    @route("GET", "/problems")
    def problems(scope: Scope, limit: Limit = 50, offset: Offset = 0) -> Problems:
        return listing.list_problems(index, scope, limit, offset)

    @route("POST", "/index")
    def rebuild_index(request: Request) -> Totals:
        """Reads every folder again. It needs an administrator's token."""
        access.of_namespace(request, "")
        index.scan(anew=True)
        return listing.totals(index, "")

    @route("GET", "/jobs/{id}")
    def job(entry: Named) -> details.Detail:
        """For updates, open a WebSocket at /jobs/{id}/live and send the token, or an empty text."""
        with suppress(HTTPException), shelf.reading(entry):  # the summary is there even if the records are not
            pass
        with shelf.reading():
            return details.detail(entry)

    @route("GET", "/jobs/{id}/sweep")
    def sweep(entry: Named) -> series.SweepDetail:
        with shelf.readers, shelf.reading():
            return series.sweep_detail(entry, index.children(entry.job))

    @route("GET", "/jobs/{id}/files/{path:path}")
    def download(entry: Named, path: str) -> Response:
        with shelf.reading(entry):
            listed = [each.path for each in details.downloads(entry)]
        if not entry.folder or path not in listed:
            raise HTTPException(404, "There is no such file.")
        return FileResponse(entry.folder / path, media_type=BYTES, filename=path.rpartition("/")[2])

    def update_of(id: str, scope: str) -> Update:
        index.freshen()
        entry = entry_of(id, scope)
        return Update(entry.job, entry.now, entry.job.read_at)

    @route.app.websocket(API + "/jobs/{id}/live")
    async def live(socket: WebSocket, id: str) -> None:
        """A browser cannot set a header here, and a URL gets logged, so the token is the first message."""
        await socket.accept()
        with suppress(WebSocketDisconnect, TimeoutError, KeyError, RuntimeError):
            try:
                token = await asyncio.wait_for(socket.receive_text(), FIRST_MESSAGE_LIMIT_S)
                scope = (await asyncio.to_thread(access.viewer, socket, token)).scope
                update = None
                while not update or update.job.phase in ACTIVE:
                    if update:
                        await asyncio.sleep(LIVE_S)
                    update = await asyncio.to_thread(update_of, id, scope)
                    await socket.send_text(msgspec.json.encode(update).decode())
            except HTTPException as refusal:
                return await socket.close(POLICY_VIOLATION, refusal.detail)
            await socket.close()
