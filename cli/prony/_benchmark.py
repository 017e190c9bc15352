"""One benchmark as the user asked for it, and its plan."""

import secrets
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from prony import _command_line, _planning, _workload
from prony._config_file import Request
from prony._endpoint import resolve_endpoint
from prony._phases import Planner, asked_phases
from prony._probe import Probed
from prony._telemetry import plan_telemetry
from prony_analysis.targets import Target
from prony_common.credentials import Credentials
from prony_common.errors import PronyError, UsageError
from prony_common.plan import Plan, Workload
from prony_common.subjects import LOCAL_NAMESPACE, SHARED_NAMESPACE
from prony_scheduler import artifacts
from prony_workload.datasets.packed import Dataset
from prony_workload.requests import Requests


def has_remote_workers(options: Namespace) -> bool:
    return bool(options.wait_for_workers or options.use_services)


def check_place(options: Namespace, request: Request) -> None:
    if has_remote_workers(options) and not options.bus:
        flag = "--use-services" if options.use_services else "--wait-for-workers"
        raise UsageError(f"{flag} needs a bus that others can reach.", "Add --bus URL.")
    if not options.use_services:
        artifacts.check_writable(Path(request.config.artifacts.dir or "artifacts"))
    elif request.config.artifacts.dir:
        raise UsageError("With --use-services the records-manager stores the results.", "Leave out --artifact-dir.")


class Benchmark:
    """Making one refuses bad usage, before the slow imports and before any server is touched."""

    def __init__(self, options: Namespace, request: Request) -> None:
        self._options = options
        self.request = request
        self.config = request.config
        self.endpoint = resolve_endpoint(request)
        _planning.check_choices(request, self.endpoint)
        self._telemetry = plan_telemetry(request, self.endpoint)
        self.phases = asked_phases(request)
        self.export = _planning.plan_export(request)
        self.draft = _workload.draft_workload(request, self.endpoint)
        unused = [name for name in _command_line.INTERNAL if getattr(options, name) is not None]
        self.notes = [f"{name} tunes only AIPerf's internals, and has no effect here." for name in unused]

    def check_targets(self, targets: list[Target]) -> None:
        for target in targets:
            if target.metric.tag.startswith(_planning.NEEDS_STREAMING) and not self.endpoint.streaming:
                raise UsageError(
                    f"--slo limits {target.text}, which only a stream has.", "Drop it, or turn streaming on."
                )

    def remember(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def plan(self, probed: Probed, workload: Workload, open_dataset: Callable[[], Dataset], one_process: bool) -> Plan:
        request = self.request
        config = self.config
        endpoint = probed.endpoint
        options = self._options
        if config.tokenizer.apply_chat_template:
            if probed.template_tokens is None:
                raise PronyError(
                    "--apply-chat-template needs the probe's reply to carry usage.", "Lower --isl instead."
                )
            workload = replace(workload, template_tokens=probed.template_tokens)
        dataset = open_dataset() if workload.dataset else None
        phases = Planner(request, workload, dataset, self.remember).phases(self.phases)
        workers = options.wait_for_workers or 1
        if not has_remote_workers(options):
            workers = _planning.count_workers(request, phases, most=1 if one_process else None)
        run = secrets.token_hex(6)
        plan = Plan(
            run=run,
            namespace=SHARED_NAMESPACE if options.use_services else LOCAL_NAMESPACE,
            folder=f"{SHARED_NAMESPACE}/{run}" if options.use_services else "",
            endpoint=endpoint,
            workload=workload,
            phases=phases,
            workers=workers,
            slos=config.slos,
            abort_error_rate=config.failed_request_threshold,
            export=self.export,
            telemetry=self._telemetry,
            gated=config.endpoint.server_profiler.enabled,
            input_config=_planning.input_config(request, endpoint, workload, phases, self.export),
            command=_command_line.public_command(options, endpoint.urls),
            server=probed.owner,
            notes=self.notes,
        )
        if endpoint.template:  # a template that cannot render the first request is refused here, not in a worker
            requests = Requests(plan, Credentials(endpoint.secrets), dataset)
            requests.build(requests.begin(0, 0))
        return plan
