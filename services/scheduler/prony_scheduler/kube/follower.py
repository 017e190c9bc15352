"""Follows one controller pod, as untrusted input: starts it, copies its log as it grows, and stores its results."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import aiohttp
import msgspec
from msgspec.structs import replace

from prony_common.baselines import BaselineComparison, judged_by
from prony_common.errors import PronyError
from prony_common.events import RunProgress
from prony_common.outcomes import outline
from prony_common.service import race
from prony_kube.api import NETWORK_ERRORS
from prony_kube.baselines import find_baseline, unreadable_baseline
from prony_kube.controller import Brief, File, Listing, Report
from prony_kube.names import CONTROLLER_PORT, TOKEN_HEADER
from prony_kube.resources import Resource, Spec
from prony_kube.store import (
    DRAFT,
    FILES,
    LOGS,
    UPLOADED,
    Gate,
    Inventory,
    InventoryOrder,
    Manifest,
    Store,
    UnreadableRun,
)
from prony_kube.transfer import CHUNK, Damaged, receive
from prony_scheduler.kube.stored import may_be_first, missing_baseline
from prony_scheduler.kube.turn import Follow, Heard

T = TypeVar("T")

POLL_S = 0.5
EAGER_POLL_S = 0.1
PROGRESS_S = 2
RETRY_S = 1
BUCKET_WAIT_S = 120  # less than the silence after which a controller is given up
DEADLINE_GRACE_S = 2  # so that the operator, if it is there, is the first to act
MAX_REPORT_BYTES = 1 << 20
MAX_LISTING_BYTES = 16 << 20
TROUBLES = (*NETWORK_ERRORS, OSError, msgspec.DecodeError, Damaged)


class Archive(NamedTuple):
    store: Store
    http: aiohttp.ClientSession
    max_bytes: int
    take_inventory: Callable[[Path, InventoryOrder], Awaitable[Inventory]]
    fetch: Callable[[Manifest], Awaitable[None]]
    """Brings back a stored run's files that are only in the bucket."""


class Unsupported(Damaged):
    """A pod of an earlier release lacks that route."""


class Follower:
    def __init__(
        self, resource: Resource, spec: Spec, token: str, archive: Archive, order: Follow, changed: Callable[[], None]
    ) -> None:
        self._resource = resource
        self._spec = spec
        self._token = token
        self._archive = archive
        self._changed = changed
        self._folder = archive.store.incoming(resource.metadata.namespace, resource.metadata.uid)
        self._order = order
        self._given_up = asyncio.Event()
        self._report: Report | None = None
        self._passed_on: RunProgress | None = None
        self._trouble = ""
        self._awaits_uploads = False
        self._cannot_store = False
        self._briefed: tuple[datetime | None, tuple[str, ...]] | None = None
        self._heard_at = self._told_at = monotonic()
        self._copied = set[File]()
        self._runs_copied = 0
        self._log_run = ""

    @property
    def heard(self) -> Heard:
        return Heard(
            self._report, monotonic() - self._heard_at, self._trouble, self._awaits_uploads, self._cannot_store
        )

    def take_progress(self) -> RunProgress | None:
        """Each is given once."""
        progress = self._report.progress if self._report else None
        fresh = progress is not self._passed_on
        self._passed_on = progress
        return progress if fresh else None

    def obey(self, order: Follow) -> None:
        self._order = order._replace(address=order.address or self._order.address)
        if order.give_up:
            self._given_up.set()

    @asynccontextmanager
    async def _ask(
        self, method: str, path: str, quiet_s: float | None = 10, **options: Any
    ) -> AsyncIterator[aiohttp.StreamReader]:
        address = self._order.address
        async with self._archive.http.request(
            method,
            f"http://{f'[{address}]' if ':' in address else address}:{CONTROLLER_PORT}/api/{path}",
            headers={TOKEN_HEADER: self._token},
            timeout=aiohttp.ClientTimeout(connect=3, sock_read=quiet_s),
            allow_redirects=False,
            auto_decompress=False,
            **options,
        ) as response:
            if response.status != 200:
                kind = Unsupported if response.status == 404 else Damaged
                raise kind(f"it answered {response.status} for {path.partition('/')[0]}")
            yield response.content

    async def _read(self, method: str, path: str, kind: type[T], limit: int, quiet_s: float = 10) -> T:
        async with self._ask(method, path, quiet_s) as content:
            try:
                await content.readexactly(limit)
            except asyncio.IncompleteReadError as whole:
                return msgspec.json.decode(whole.partial, type=kind)
        raise Damaged(f"its answer for {path} is over {limit >> 20} MiB")

    async def _brief(self) -> None:
        deadline = self._order.deadline
        shared_with = self._order.shared_with
        if self._briefed != (deadline, shared_with):
            left_s = (deadline - datetime.now(UTC)).total_seconds() + DEADLINE_GRACE_S if deadline else None
            with suppress(Unsupported):
                async with self._ask("POST", "brief", data=msgspec.json.encode(Brief(left_s, list(shared_with)))):
                    self._heard_at = monotonic()
            self._briefed = deadline, shared_with

    async def _start(self) -> None:
        paths = {upload.path: self._folder / UPLOADED / upload.path for upload in self._spec.uploads}
        self._awaits_uploads = not all(path.exists() for path in paths.values())
        if not self._awaits_uploads:
            for name, path in paths.items():
                with path.open("rb") as file:
                    async with self._ask("PUT", f"uploads/{quote(name)}", quiet_s=600, data=file):
                        self._heard_at = monotonic()
            await self._read("POST", "start", Report, MAX_REPORT_BYTES)

    async def _copy_files(self) -> str:
        """Returns what was left out, if anything. The smallest go first, so summaries are the last to be left."""
        listing = await self._read("GET", "results/list", Listing, MAX_LISTING_BYTES, quiet_s=600)
        listed = set(listing.files)
        for replaced in self._copied - listed:  # by a run that began anew
            (self._folder / DRAFT / FILES / replaced.path).unlink(missing_ok=True)
        self._copied &= listed
        room = self._archive.max_bytes - sum(file.size for file in self._copied)
        for file in sorted(listed - self._copied, key=lambda file: file.size):
            if (room := room - file.size) < 0:
                return f"{file.path} was not stored: the results are over the chart's results.maxGiBPerBenchmark."
            async with self._ask("GET", f"results/files/{quote(file.path)}", quiet_s=60) as content:
                await receive(self._noting(content), self._folder / DRAFT / FILES / file.path, file.size, file.sha256)
            self._copied.add(file)
        return ""

    async def _noting(self, content: aiohttp.StreamReader) -> AsyncIterator[bytes]:
        async for chunk in content.iter_chunked(CHUNK):
            self._heard_at = monotonic()
            yield chunk

    def _take(self, report: Report) -> None:
        """Mere progress is passed on at a rate that spares the API server."""
        self._heard_at = monotonic()
        last = self._report or Report()
        news = replace(report, progress=None) != replace(last, progress=None) or not last.progress
        if report != self._report and (news or monotonic() - self._told_at >= PROGRESS_S):
            self._report = report
            self._told_at = monotonic()
            self._changed()

    async def _exchange(self) -> Report | None:
        """The last report, once all the files are here."""
        self._take(report := await self._read("GET", "state", Report, MAX_REPORT_BYTES))
        if report.stage == "finished":
            left_out = await self._copy_files()
            return replace(report, exit_status=1, reason="RunFailed", error=left_out) if left_out else report
        if self._order.stop and not report.stopping:
            await self._read("POST", "stop", Report, MAX_REPORT_BYTES)
        await self._brief()
        if report.stage == "waiting" and not self._order.stop:
            await self._start()
        if (runs := report.runs_done + report.runs_failed) != self._runs_copied:
            await self._copy_files()
            self._runs_copied = runs
        self._log_run = report.run
        return None

    def _note_trouble(self, error: Exception | None) -> None:
        reason = (getattr(error, "strerror", None) or str(error) or "no answer")[:300] if error else ""
        self._cannot_store = isinstance(error, OSError) and not isinstance(error, (*NETWORK_ERRORS, ConnectionError))
        self._trouble = f"Cannot write on the results volume: {reason}." if self._cannot_store else reason

    async def _converse(self) -> Report:
        while True:
            try:
                last = await self._exchange()
                self._note_trouble(None)
                if last:
                    return last
            except TROUBLES as error:
                self._note_trouble(error)
            eager = not self._log_run and not self._awaits_uploads and monotonic() - self._heard_at < 20
            await asyncio.sleep(EAGER_POLL_S if eager else POLL_S)

    async def _copy_log(self) -> None:
        """Only the run in progress needs one: the files of those before it are here."""
        while True:
            if run := self._log_run:
                with suppress(*TROUBLES):
                    (logs := self._folder / LOGS).mkdir(parents=True, exist_ok=True)
                    for earlier in (path for path in logs.iterdir() if path.name != run):
                        earlier.unlink()
                    with (logs / run).open("ab", buffering=0) as copy:
                        async with self._ask("GET", f"log/{run}", None, params={"offset": copy.tell()}) as content:
                            async for chunk in content.iter_any():
                                if copy.tell() + len(chunk) > self._archive.max_bytes:
                                    break
                                copy.write(chunk)
            await asyncio.sleep(RETRY_S if run and run == self._log_run else EAGER_POLL_S)

    async def _await_bucket(self) -> str:
        """On a new volume the earlier runs are still coming back. Returns why some may be missing."""
        deadline = monotonic() + BUCKET_WAIT_S
        while state := self._archive.store.unread_bucket():
            if state.trouble or monotonic() > deadline:
                return state.trouble or "That is still going on."
            await asyncio.sleep(EAGER_POLL_S)
        return ""

    async def _gate(self) -> Gate | BaselineComparison | None:
        """A comparison here is one that needs no look at the results."""
        if not (wanted := self._spec.compared_with):
            return None
        store = self._archive.store
        name = wanted.name or self._resource.series
        why_unread = await self._await_bucket()
        baseline = await asyncio.to_thread(find_baseline, store, self._resource, wanted)
        if isinstance(baseline, UnreadableRun):
            return BaselineComparison("unknown", unreadable_baseline(baseline), name)
        if not baseline and why_unread:
            cause = "The baseline may be in the bucket, whose runs have not been brought to this volume yet."
            return BaselineComparison("unknown", f"{cause} {why_unread}", name)
        if not baseline and may_be_first(self._resource, wanted):
            return BaselineComparison("first", f"No earlier run of {name} has passed, so there is no baseline yet.")
        if not baseline:
            return BaselineComparison("unknown", missing_baseline(self._resource, wanted), name)
        try:
            await self._archive.fetch(baseline)
        except PronyError as error:
            return BaselineComparison("unknown", error.cause, baseline.name, baseline.run)
        return Gate(baseline.name, baseline.run, str(store.files(baseline)), self._spec.fail_on)

    async def _store(self, report: Report, recover_because: str) -> None:
        archive = self._archive
        resource = self._resource
        gate = await self._gate() if report.ending().is_whole else None
        order = InventoryOrder(recover_because, gate if isinstance(gate, Gate) else None)
        found = await archive.take_inventory(self._folder, order)
        if not recover_because and not self._copied <= set(found.files):
            found.error = found.error or "The stored files are not those that the controller listed."
        if found.error:
            report = replace(report, exit_status=1, reason="RunFailed", error=found.error[:2000])
        comparison = gate if isinstance(gate, BaselineComparison) else found.comparison
        if isinstance(gate, Gate) and not comparison:
            comparison = BaselineComparison("unknown", "The comparison could not be made.", gate.name, gate.run)
        if comparison and not found.error:
            outcome = outline(judged_by(report.ending(), comparison))
            report = replace(report, outcome=outcome, exit_status=outcome.exit_code, error=outcome.reason)
        manifest = Manifest(
            kind=resource.kind,
            namespace=resource.metadata.namespace,
            name=resource.metadata.name,
            run=resource.run,
            epoch=resource.epoch,
            stored_at=datetime.now(UTC),
            ttl_days=self._spec.results_ttl_days,
            report=replace(report, progress=None),
            runs=found.runs,
            files=found.files,
            series=resource.schedule,
            comparison=None if found.error else comparison,
        )
        while True:
            try:
                return await asyncio.to_thread(archive.store.keep, self._folder, manifest)
            except OSError as error:
                self._note_trouble(error)
                self._changed()
                await asyncio.sleep(5 * RETRY_S)

    async def run(self) -> None:
        """Ends with the results stored."""
        self.obey(self._order)
        last = None if self._order.give_up else await race(self._converse(), self._copy_log(), self._given_up.wait())
        if isinstance(last, Report):
            await asyncio.to_thread(shutil.rmtree, self._folder / LOGS, ignore_errors=True)
            await self._store(last, "")
        else:
            await self._store(replace(self._report or Report(), exit_status=1, stage="finished"), self._order.give_up)
        self._changed()
