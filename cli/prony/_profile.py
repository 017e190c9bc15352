"""`prony profile`."""

import secrets
import shutil
import tempfile
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from prony import _flags, _folder, _planning, _workload
from prony._arguments import note
from prony._config_file import read_request
from prony._endpoint import resolve_endpoint
from prony._phases import Planner, asked_phases
from prony._probe import Probe, Probed, probe
from prony_common.credentials import Credentials
from prony_common.errors import PronyError, UsageError
from prony_common.plan import Plan
from prony_common.subjects import LOCAL_NAMESPACE, SHARED_NAMESPACE, Subjects
from prony_workload.datasets.packed import PACKED_NAME, Dataset
from prony_workload.requests import Requests

if TYPE_CHECKING:
    from prony._runner import Place

IN_PROCESS = (
    "nats-server is not on PATH, so this run is one process with one worker; "
    "installing it adds a worker for each core and recovery from crashes."
)


class Profile:
    """Making one refuses bad usage, before the slow imports and before any server is touched."""

    def __init__(self, options: Namespace) -> None:
        self._options, self._flags = options, _flags.given_flags(options)
        request = self._request = read_request(options.config, self._flags)
        self._elsewhere = options.wait_for_workers or options.use_services
        if self._elsewhere and not options.bus:
            flag = "--use-services" if options.use_services else "--wait-for-workers"
            raise UsageError(f"{flag} needs a bus that others can reach.", "Add --bus URL.")
        if options.use_services and request.config.artifacts.dir:
            raise UsageError("With --use-services the records-manager stores the results.", "Leave out --artifact-dir.")
        self._endpoint = resolve_endpoint(request)
        _planning.check_choices(request, self._endpoint)
        self._phases, self._export = asked_phases(request), _planning.plan_export(request)
        self._draft = _workload.draft_workload(request, self._endpoint)
        if not options.use_services:
            _folder.check_writable(Path(request.config.artifacts.dir or "artifacts"))
        unused = [name for name in _flags.INTERNAL if getattr(options, name) is not None]
        self._notes = [f"{name} tunes only AIPerf's internals, and has no effect here." for name in unused]

    def _remember(self, text: str) -> None:
        if text not in self._notes:
            self._notes.append(text)

    def _probe(self) -> Probed:
        try:
            return probe(self._endpoint, self._request.config.endpoint, self._remember)
        except PronyError as error:
            error.fix = " ".join([error.fix, *(text for text in self._notes if "_PROXY" in text)])
            raise

    def plan(self, probed: Probed, packed: Path, one_process: bool) -> tuple[Plan, bytes | None]:
        """Also returns the tokenizer's file. An input file is packed into `packed`."""
        request, config, endpoint = self._request, self._request.config, probed.endpoint
        tokenizer = _workload.load_tokenizer(request, endpoint.models[0])
        with packed.open("wb") as output:
            workload = _workload.complete_workload(request, self._draft, endpoint, tokenizer, output, self._remember)
        if config.tokenizer.apply_chat_template:
            if probed.template_tokens is None:
                raise PronyError(
                    "--apply-chat-template needs the probe's reply to carry usage.", "Lower --isl instead."
                )
            workload = replace(workload, template_tokens=probed.template_tokens)
        dataset = Dataset.open(packed) if workload.dataset else None
        phases = Planner(request, workload, dataset, self._remember).phases(self._phases)
        workers = self._options.wait_for_workers or 1
        if not self._elsewhere:
            workers = _planning.count_workers(request, phases, most=1 if one_process else None)
        plan = Plan(
            run=secrets.token_hex(6),
            namespace=SHARED_NAMESPACE if self._options.use_services else LOCAL_NAMESPACE,
            endpoint=endpoint,
            workload=workload,
            phases=phases,
            workers=workers,
            slos=config.slos,
            abort_error_rate=config.failed_request_threshold,
            export=self._export,
            gated=config.endpoint.server_profiler.enabled,
            input_config=_planning.input_config(request, endpoint, workload, phases, self._export),
            command=_flags.public_command(self._flags, endpoint.urls),
            server=probed.owner,
            notes=self._notes,
        )
        if endpoint.template:  # a template that cannot render the first request is refused here, not in a worker
            requests = Requests(plan, Credentials(endpoint.secrets), dataset)
            requests.build(requests.begin(0, 0))
        return plan, tokenizer.definition

    def _hook(self, plan: Plan, path: str, limit_s: float, flag: str) -> None:
        for url in plan.endpoint.urls:
            Probe(plan.endpoint, url, note).post(path, limit_s, flag)

    def run(self) -> int:
        probed = self._probe()

        from prony import _report
        from prony._runner import Place
        from prony_common.observe import flush_traces

        with ExitStack() as cleanup:
            cleanup.callback(flush_traces)
            place = Place.prepare(self._options.bus)
            cleanup.callback(place.close)
            if not place.forker:
                self._remember(IN_PROCESS)
            with tempfile.TemporaryDirectory(prefix="prony-") as scratch:
                packed = Path(scratch, "dataset")
                plan, tokenizer = self.plan(probed, packed, one_process=not place.forker)
                subjects = Subjects(plan.namespace, plan.run)
                blobs = {subjects.tokenizer_blob: tokenizer} if tokenizer else {}
                blobs |= (
                    {subjects.dataset_blob: packed.read_bytes()} if plan.workload.dataset and self._elsewhere else {}
                )
                folder = self._settle_in(plan, place, packed)
            summary, where, interrupted = self._carry_out(plan, blobs, place, folder, cleanup)
        status = _report.conclude(summary, where, self._options.output, self._request.config.max_error_rate)
        return 130 if interrupted else status

    def _settle_in(self, plan: Plan, place: "Place", packed: Path) -> Path | None:
        """The last checks, and then the run's folder, unless other services keep the results."""
        import uvloop

        from prony_common.bus.jetstream import public_address

        config, bus, folder = self._request.config, self._options.bus, None
        if bus:
            uvloop.run(place.check_bus())
        if (reset := config.endpoint.reset_kv_cache).enabled:
            self._hook(plan, reset.path, reset.timeout_seconds, "--reset-kv-cache")
        if not self._options.use_services:
            folder = Path(config.artifacts.dir or _folder.default_folder(plan.endpoint, plan.phases[-1]))
            _folder.claim(folder, _folder.Unfinished(plan, bus and public_address(bus), config.max_error_rate), note)
            if plan.workload.dataset:
                try:
                    shutil.move(packed, folder / PACKED_NAME)
                except OSError as error:
                    raise PronyError(
                        f"Cannot keep the input in {folder}: {error.strerror}.", "Make room there."
                    ) from None
        for text in self._notes:
            note(text)
        if self._elsewhere:
            note(f"The run {plan.run} is waiting for {plan.workers} of: prony service worker-group-manager --bus URL")
        return folder

    def _carry_out(
        self, plan: Plan, blobs: dict[str, bytes], place: "Place", folder: Path | None, cleanup: ExitStack
    ) -> tuple[dict[str, Any], str, bool]:
        import uvloop

        from prony._progress import progress_display
        from prony._runner import Runner

        profiler = self._request.config.endpoint.server_profiler

        def stop_profiler() -> None:
            try:
                self._hook(plan, profiler.stop_path, profiler.timeout_seconds, "--server-profiler")
            except PronyError as error:  # the results stand
                note(error.cause)

        def start_profiler() -> None:
            self._hook(plan, profiler.start_path, profiler.timeout_seconds, "--server-profiler")
            cleanup.callback(stop_profiler)

        with progress_display(self._request.config.runtime.ui) as show:
            runner = Runner(
                plan, blobs, place, folder, bool(self._elsewhere), self._options.log_level, show, start_profiler
            )
            try:
                outcome = uvloop.run(runner.run())
                if not outcome.summary:
                    raise PronyError(outcome.error or "", outcome.fix)
            except PronyError as error:
                if folder and place.forker:
                    error.fix = f"{error.fix} What was recorded is kept; to get it: prony recover {folder}".lstrip()
                raise
        return outcome.summary, outcome.folder or "", runner.interrupts > 0


def main(arguments: list[str]) -> int:
    return Profile(_flags.parser(everything="--help-all" in arguments).read(arguments)).run()
