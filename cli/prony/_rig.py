"""What stays up from one run of a command to the next: the probe's findings, the tokenizer, the input, the services."""

import os
import shutil
import tempfile
import time
from argparse import Namespace
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.json import encode

from prony import _workload
from prony._arguments import note
from prony._benchmark import Benchmark, has_remote_workers
from prony._probe import Probe, Probed, probe
from prony_common.errors import PronyError
from prony_common.events import RunProgress
from prony_common.findings import Finding
from prony_common.live import LIVE_FILE, WORK, Live, hold, write_live
from prony_common.plan import DatasetInfo, Plan
from prony_common.subjects import Subjects
from prony_scheduler import artifacts
from prony_workload.datasets.loader import FileFacts
from prony_workload.datasets.packed import PACKED_NAME, Dataset

if TYPE_CHECKING:
    from prony._runner import Place, Session

IN_PROCESS = (
    "nats-server is not on PATH, so this run is one process with one worker; "
    "installing it adds a worker for each core and recovery from crashes."
)


class Result(NamedTuple):
    summary: dict[str, Any]
    folder: str
    findings: list[Finding]
    interrupted: bool


class Rig(ExitStack):
    """Call `prepare`, then `open` once, then `run`; and `prepare` and `run` again for each further run."""

    def __init__(self, options: Namespace) -> None:
        super().__init__()
        self._options = options
        self._said = set[str]()
        self._probes: dict[bytes, tuple[Probed, list[str]]] = {}
        self._tokenizers: dict[bytes, _workload.Tokenizer] = {}
        self._packed: tuple[bytes, Path, tuple[DatasetInfo, FileFacts]] | None = None
        self._definition: bytes | None = None
        self._session: Session

    @cached_property
    def place(self) -> "Place":
        import uvloop

        from prony._runner import Place
        from prony_common.observe import flush_traces

        self.callback(flush_traces)
        place = Place.prepare(self._options.bus)
        self.callback(place.close)
        if self._options.bus:
            uvloop.run(place.check_bus())
        return place

    @cached_property
    def _scratch(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="prony-")))

    def _probe(self, benchmark: Benchmark) -> Probed:
        if (key := encode(benchmark.endpoint)) not in self._probes:
            notes: list[str] = []
            try:
                self._probes[key] = probe(benchmark.endpoint, benchmark.config.endpoint, notes.append), notes
            except PronyError as error:
                error.fix = " ".join([error.fix, *dict.fromkeys(text for text in notes if "_PROXY" in text)])
                raise
        probed, notes = self._probes[key]
        for text in notes:
            benchmark.remember(text)
        return probed

    def _pack(self, benchmark: Benchmark, tokenizer_key: bytes) -> tuple[DatasetInfo, FileFacts]:
        config = benchmark.config.dataset
        reading = [getattr(config, key) for key in ("path", "records", "dataset", *_workload.FILE_ONLY)]
        if not self._packed or self._packed[0] != encode(reading) + tokenizer_key:
            path = self._scratch / "dataset"
            counter = self._tokenizers[tokenizer_key].counter
            with path.open("wb") as output:
                found = _workload.pack_dataset(config, output, counter, benchmark.remember)
            self._packed = encode(reading) + tokenizer_key, path, found
        return self._packed[2]

    def _open_dataset(self) -> Dataset:
        assert self._packed
        return Dataset.open(self._packed[1])

    def prepare(self, benchmark: Benchmark, reset: bool = True) -> Plan:
        """Whatever can fail before the load fails here, while earlier results are still in their place."""
        probed = self._probe(benchmark)
        if one_process := self.place.in_process:
            benchmark.remember(IN_PROCESS)
        request = benchmark.request
        model = probed.endpoint.models[0]
        if (key := encode([request.config.tokenizer, model])) not in self._tokenizers:
            self._tokenizers[key] = _workload.load_tokenizer(request, model)
        tokenizer = self._tokenizers[key]
        pack = partial(self._pack, benchmark, key)
        workload = _workload.complete_workload(
            request, benchmark.draft, probed.endpoint, tokenizer, pack, benchmark.remember
        )
        plan = benchmark.plan(probed, workload, self._open_dataset, one_process)
        self._definition = tokenizer.definition
        if reset and (hook := benchmark.config.endpoint.reset_kv_cache).enabled:
            _hook(plan, hook.path, hook.timeout_seconds, "--reset-kv-cache")
        return plan

    def open(self, root: Path | None) -> None:
        """`root` must have been claimed. None leaves the results to the services on the bus."""
        self._root = root
        self._kept = False
        self._live = Live(started=datetime.now(UTC))
        if root:
            self.callback(os.close, hold(root / WORK))
        self.callback(self._tidy)
        self._session = self.enter_context(self._new_session())

    def _new_session(self) -> "Session":
        from prony._runner import Session

        return Session(self.place, self._root, has_remote_workers(self._options), self._options.log_level)

    def _introduce(self, plan: Plan) -> None:
        if has_remote_workers(self._options):
            note(f"The run {plan.run} is waiting for {plan.workers} of: prony service worker-group-manager --bus URL")

    def _tidy(self) -> None:
        if self._root and not self._kept:
            artifacts.discard_work(self._root)

    def _hand_over(self, plan: Plan) -> dict[str, bytes]:
        """Puts the input file where this host's processes look for it, and returns what others need."""
        subjects = Subjects(plan.namespace, plan.run)
        blobs = {subjects.tokenizer_blob: self._definition} if self._definition else {}
        if plan.workload.dataset and self._packed:
            key, path, found = self._packed
            if self._root and path != (kept := self._root / PACKED_NAME):
                try:
                    kept.unlink(missing_ok=True)  # a worker may still have it mapped
                    self._packed = key, Path(shutil.move(path, kept)), found
                except OSError as error:
                    cause = f"Cannot keep the input in {self._root}: {error.strerror}."
                    raise PronyError(cause, "Make room there.") from None
            if has_remote_workers(self._options):
                blobs[subjects.dataset_blob] = self._packed[1].read_bytes()
        return blobs

    def _leave_word(self, plan: Plan, progress: RunProgress | None) -> None:
        """For `prony serve`."""
        live = self._live
        endpoint = plan.endpoint
        live.is_sweep = bool(plan.folder)
        live.point = plan.folder
        live.model = ", ".join(endpoint.models)
        live.endpoint = ", ".join(endpoint.urls)
        if progress:
            live.take(progress, time.time())
            live.fraction_done = None if plan.folder else progress.fraction_done
        else:
            live.run = plan.run
            live.stages = []
        if self._root:
            write_live(self._root / WORK / LIVE_FILE, live)

    def run(self, benchmark: Benchmark, plan: Plan) -> Result:
        from prony._output.progress import progress_display

        blobs = self._hand_over(plan)
        profiler = benchmark.config.endpoint.server_profiler
        self._introduce(plan)
        for text in (text for text in benchmark.notes if text not in self._said):
            self._said.add(text)
            note(text)

        def stop_profiler() -> None:
            try:
                _hook(plan, profiler.stop_path, profiler.timeout_seconds, "--server-profiler")
            except PronyError as error:  # the results stand
                note(error.cause)

        def start_profiler() -> None:
            _hook(plan, profiler.start_path, profiler.timeout_seconds, "--server-profiler")
            cleanup.callback(stop_profiler)

        def follow(progress: RunProgress) -> None:
            show(progress)
            self._leave_word(plan, progress)

        self._leave_word(plan, None)
        self._kept = not plan.folder  # a lone run's log can be recovered; a point of a series is run again
        with ExitStack() as cleanup, progress_display(benchmark.config.runtime.ui) as show:
            outcome = self._session.run(plan, blobs, follow, start_profiler)
        if not outcome.summary:
            raise PronyError(outcome.error or "", outcome.fix)
        self._kept = False
        return Result(outcome.summary, outcome.folder or "", outcome.findings or [], self._session.interrupts > 0)

    def await_server(self, benchmark: Benchmark) -> None:
        """The probe's request waits behind whatever the last run left in the server's queue."""
        probe(self._probe(benchmark).endpoint, benchmark.config.endpoint, lambda _: None)

    def pause(self, seconds: float) -> None:
        self._session.pause(seconds)


def _hook(plan: Plan, path: str, limit_s: float, flag: str) -> None:
    for url in plan.endpoint.urls:
        Probe(plan.endpoint, url, note).post(path, limit_s, flag)
