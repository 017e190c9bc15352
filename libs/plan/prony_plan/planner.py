"""From a checked run to its plan. This asks the server and reads files, and remembers the answers for later runs."""

import math
import secrets
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.json import encode
from msgspec.structs import replace

from prony_common.bus import MAX_MESSAGE_BYTES
from prony_common.credentials import Credentials
from prony_common.errors import PronyError, UsageError
from prony_common.machine import raise_descriptor_limit, usable_cores
from prony_common.plan import DatasetInfo, Endpoint, Phase, Plan, Workload, records_managers_for
from prony_common.subjects import LOCAL_NAMESPACE, SHARED_NAMESPACE
from prony_plan.azure import adapted_to_azure
from prony_plan.flags import public_command
from prony_plan.idle_server import IdleServer
from prony_plan.input_config import input_config
from prony_plan.inputs import Pipes, Tokenizer, load_tokenizer
from prony_plan.lengths import check_lengths, has_no_output_limit
from prony_plan.media import check_media, try_media
from prony_plan.phases import PhasePlanner
from prony_plan.probe import Probed, probe
from prony_plan.run import CheckedRun
from prony_plan.settings.base import MAX_REQUESTS
from prony_plan.workload import given_seed
from prony_workload.datasets.packed import Dataset
from prony_workload.endpoints import api_of
from prony_workload.requests import Requests
from prony_workload.tokenizer import note_on

if TYPE_CHECKING:
    from prony_workload.datasets.loader import FileFacts

SPARE_DESCRIPTORS = 48
ONE_PROCESS = (
    "nats-server is not on PATH, so this run is one process with one worker; "
    "installing it adds a worker for each core and recovery from crashes."
)


@dataclass
class PackedInput:
    key: bytes
    path: Path
    info: DatasetInfo
    facts: "FileFacts"
    notes: list[str]

    def move_to(self, path: Path) -> None:
        if path != self.path:
            path.unlink(missing_ok=True)  # a worker may still have it mapped
            self.path = Path(shutil.move(self.path, path))


class Planned(NamedTuple):
    """A plan, and the two things that are too large to be part of it."""

    plan: Plan
    tokenizer: bytes | None
    input: PackedInput | None
    has_no_output_limit: bool = False


def new_id() -> str:
    return secrets.token_hex(6)


def _local_workers(run: CheckedRun, phases: list[Phase], one_process: bool) -> int:
    """One for each core, but no more than can have work."""
    useful = max(min(phase.concurrency or MAX_REQUESTS, phase.conversations or MAX_REQUESTS) for phase in phases)
    workers = min(1 if one_process else usable_cores(), run.config.runtime.workers or MAX_REQUESTS, useful)
    slots = max(min(phase.concurrency or 0, phase.conversations or MAX_REQUESTS) for phase in phases)
    needed = math.ceil(slots / workers) + SPARE_DESCRIPTORS
    limit = raise_descriptor_limit()
    if needed > limit:
        raise PronyError(
            f"A concurrency of {slots:,} needs {needed:,} open files in each worker, but the limit is {limit:,}.",
            f"Raise it (ulimit -n {needed}), or lower {run.options.name('profiling.concurrency')}.",
        )
    return workers


def _records_managers(run: CheckedRun, workers: int, one_process: bool) -> int:
    launch = run.benchmark.launch
    asked = run.config.runtime.records_managers
    if one_process or launch.use_services:
        if (asked or 1) > 1:
            where = "In one process" if one_process else "With long-lived services"
            run.note(
                f"{where} there is one records-manager, whatever {run.options.name('runtime.records_managers')} says."
            )
        return 1
    return launch.records_managers or asked or records_managers_for(workers)


def _check_input(packed: PackedInput, endpoint: Endpoint) -> None:
    kinds = packed.facts.kinds
    check_media(kinds, endpoint)
    pooled = {name for name, _, _ in packed.info.pools}
    if api_of(endpoint).ranks and "payload" not in kinds and not {"query", "passages"} <= kinds | pooled:
        raise UsageError("A rankings endpoint needs a query and passages.", "Give each row those two fields.")


def _workload(run: CheckedRun, probed: Probed, tokenizer: Tokenizer, packed: PackedInput | None) -> Workload:
    workload = replace(run.draft, vocabulary=tokenizer.vocabulary, dataset=packed and packed.info)
    if packed:
        from prony_plan.packing import in_any_order, notes_on_use

        _check_input(packed, probed.endpoint)
        if (column := run.config.replies.expected) and "expected" not in packed.facts.kinds:
            cause = f"{run.options.name('replies.expected')}: no request has an answer in the column {column[:80]}."
            raise UsageError(cause, "Name a column that is beside the prompt, in a file of prompts or turns.")
        if packed.info.format == "weka" and run.config.model_weights:
            run.note("The models' weights have no effect, since the trace says which model each request asks for.")
        if packed.facts.account.is_a_mix:
            workload = in_any_order(run.options, workload)
        run.note(f"The input is read as {packed.facts.reading}.")
        uses = notes_on_use(run.options, probed.endpoint, Dataset.open(packed.path), packed.info, packed.facts)
        for text in [*packed.notes, *uses]:
            run.note(text)
    if not tokenizer.counter and api_of(probed.endpoint).takes_text:
        run.note("No tokenizer is in use, so a prompt's length is counted in common words. --tokenizer makes it exact.")
    if tokenizer.definition and (assumption := note_on(tokenizer.definition)):
        run.note(assumption)
    if given_seed(run.options) is not None:
        run.note("The seed is fixed, so a server that has seen this run before may answer from its prompt cache.")
    if system := workload.system_prompt:
        tokens = tokenizer.counter([system])[0] if tokenizer.counter else len(system.split())
        workload = replace(workload, system_tokens=tokens)
    if run.config.tokenizer.apply_chat_template:
        if probed.template_tokens is None:
            raise PronyError("--apply-chat-template needs the probe's reply to carry usage.", "Lower --isl instead.")
        workload = replace(workload, template_tokens=probed.template_tokens)
    return workload


class Planner:
    def __init__(self, scratch: Path) -> None:
        """An input file is packed into the folder `scratch`."""
        self._scratch = scratch
        self._probes: dict[bytes, tuple[Probed, list[str]]] = {}
        self._tokenizers: dict[bytes, Tokenizer] = {}
        self._packed: PackedInput | None = None
        self._pipes: Pipes = {}
        self._idle_server = IdleServer()

    def probe(self, run: CheckedRun) -> Probed:
        key = encode(run.endpoint)
        if key not in self._probes:
            notes: list[str] = []
            try:
                endpoint = adapted_to_azure(run.endpoint)
                self._probes[key] = probe(endpoint, run.config.endpoint, run.secrets.variables, notes.append), notes
            except PronyError as error:
                error.fix = " ".join([error.fix, *dict.fromkeys(text for text in notes if "_PROXY" in text)])
                raise
        probed, notes = self._probes[key]
        for text in notes:
            run.note(text)
        return probed

    def _pack(self, run: CheckedRun, tokenizer_key: bytes) -> PackedInput:
        from prony_plan.packing import pack_dataset, packing_key
        from prony_plan.row_secrets import refuse_secrets_in

        key = packing_key(run.options) + tokenizer_key
        if not self._packed or self._packed.key != key:
            path = self._scratch / "dataset"
            path.unlink(missing_ok=True)  # an earlier plan may still have it mapped
            self._packed = None
            notes: list[str] = []
            count = self._tokenizers[tokenizer_key].counter
            with path.open("wb") as output:
                info, facts = pack_dataset(run.options, output, count, notes.append, self._pipes)
            dataset = Dataset.open(path)
            if run.benchmark.launch.remote_workers and info.format != "baseten":  # whose fields are Prony's own
                refuse_secrets_in(dataset)
            self._packed = PackedInput(key, path, replace(info, sha256=dataset.sha256()), facts, notes)
        return self._packed

    def plan(self, run: CheckedRun, one_process: bool = False) -> Planned:
        """Whatever can fail before the load fails here, while earlier results are still in their folder."""
        probed = self.probe(run)
        endpoint = probed.endpoint
        launch = run.benchmark.launch
        if one_process:
            run.note(ONE_PROCESS)
        tokenizer_key = encode([run.config.tokenizer, endpoint.models[0]])
        if tokenizer_key not in self._tokenizers:
            self._tokenizers[tokenizer_key] = load_tokenizer(run.options, endpoint.models[0])
        tokenizer = self._tokenizers[tokenizer_key]
        packed = self._pack(run, tokenizer_key) if run.options.has_input_file else None
        dataset = Dataset.open(packed.path) if packed else None
        workload = _workload(run, probed, tokenizer, packed)
        if not (launch.remote_workers or run.options.host.restricted):
            try_media(workload)
        check_lengths(run, probed, workload, dataset)
        phases = PhasePlanner(run.options, workload, dataset, run.note).phases(run.phases)
        workers = (launch.wait_for_workers or 1) if launch.remote_workers else _local_workers(run, phases, one_process)
        plan = Plan(
            run=new_id(),
            namespace=SHARED_NAMESPACE if launch.use_services else LOCAL_NAMESPACE,
            endpoint=endpoint,
            workload=workload,
            phases=phases,
            workers=workers,
            records_managers=_records_managers(run, workers, one_process),
            slos=run.config.slos,
            targets=[target.text for target in run.targets],
            max_error_rate=run.config.max_error_rate,
            abort_error_rate=run.config.failed_request_threshold,
            export=run.export,
            telemetry=run.telemetry,
            gated=run.config.endpoint.server_profiler.enabled,
            input_config=input_config(run.config, endpoint, workload, phases, run.export, run.replies),
            submitted=run.benchmark.command == "submit",
            command=public_command(run.benchmark.command, run.benchmark.flags, endpoint.urls),
            server=probed.owner,
            notes=run.notes,
            replies=self._idle_server.completed(run, endpoint),
            gpus=run.hardware.gpus,
            gpu_hour_cost=run.hardware.gpu_hour_cost,
        )
        if (size := len(encode(plan))) > MAX_MESSAGE_BYTES:
            cause = f"The run's settings take {size:,} bytes, and at most {MAX_MESSAGE_BYTES:,} fit into a message."
            raise UsageError(cause, "Move long prompts and extra inputs into an --input-file.")
        if endpoint.template:  # a template that cannot render the first request is refused here, not in a worker
            requests = Requests(plan, Credentials(endpoint.secrets, run.secrets.variables), dataset)
            requests.build(requests.begin(0, 0))
        return Planned(plan, tokenizer.definition, packed, has_no_output_limit(plan, dataset))
