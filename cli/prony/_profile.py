"""`prony profile`."""

import secrets
from pathlib import Path

from prony import _flags, _folder, _planning
from prony._arguments import note
from prony._config_file import read_request
from prony._endpoint import resolve_endpoint
from prony._probe import probe
from prony_common.errors import PronyError, UsageError
from prony_common.plan import Plan
from prony_common.subjects import LOCAL_NAMESPACE, SHARED_NAMESPACE

IN_PROCESS = (
    "nats-server is not on PATH, so this run is one process with one worker; "
    "installing it adds a worker for each core and recovery from crashes."
)


def main(arguments: list[str]) -> int:
    options = _flags.parser().read(arguments)
    flags = _flags.given_flags(options)
    request = read_request(options.config, flags)
    config, elsewhere = request.config, options.wait_for_workers or options.use_services
    if elsewhere and not options.bus:
        flag = "--use-services" if options.use_services else "--wait-for-workers"
        raise UsageError(f"{flag} needs a bus that others can reach.", "Add --bus URL.")
    if options.use_services and config.artifacts.dir:
        raise UsageError("With --use-services the records-manager stores the results.", "Leave out --artifact-dir.")
    _planning.check_choices(request)
    seed = _planning.choose_seed(request)
    phases, endpoint = _planning.plan_phases(request, seed), resolve_endpoint(request)
    workers = (options.wait_for_workers or 1) if elsewhere else _planning.count_workers(request, phases)
    if not options.use_services:
        _folder.check_writable(Path(config.artifacts.dir or "artifacts"))
    notes: list[str] = []

    def remember(text: str) -> None:
        if text not in notes:
            notes.append(text)

    try:
        endpoint = probe(endpoint, config.endpoint.probe, remember)
    except PronyError as error:
        error.fix = " ".join([error.fix, *(text for text in notes if "_PROXY" in text)])
        raise

    # Bad input has been refused by now, without waiting for these imports.
    import uvloop

    from prony import _report
    from prony._progress import progress_display
    from prony._runner import Place, Runner
    from prony_common.bus.jetstream import public_address
    from prony_common.observe import flush_traces

    place = Place.prepare(options.bus)
    try:
        if not place.forker:
            workers = _planning.count_workers(request, phases, most=1)
            remember(IN_PROCESS)
        workload, tokenizer = _planning.plan_workload(request, endpoint.models[0], seed, remember)
        plan = Plan(
            run=secrets.token_hex(6),
            namespace=SHARED_NAMESPACE if options.use_services else LOCAL_NAMESPACE,
            endpoint=endpoint,
            workload=workload,
            phases=phases,
            workers=workers,
            slos=config.slos,
            abort_error_rate=config.failed_request_threshold,
            input_config=_planning.input_config(request, endpoint, workload, phases),
            command=_flags.public_command(flags, endpoint.urls),
            notes=notes,
        )
        folder = None
        if options.bus:
            uvloop.run(place.check_bus())
        if not options.use_services:
            folder = Path(config.artifacts.dir or _folder.default_folder(endpoint, phases[-1]))
            bus = options.bus and public_address(options.bus)
            _folder.claim(folder, _folder.Unfinished(plan, bus, config.max_error_rate), note)
        for text in notes:
            note(text)
        if elsewhere:
            note(f"The run {plan.run} is waiting for {workers} of: prony service worker-group-manager --bus URL")
        with progress_display(config.runtime.ui) as show_progress:
            runner = Runner(plan, tokenizer, place, folder, bool(elsewhere), options.log_level, show_progress)
            try:
                outcome = uvloop.run(runner.run())
                if not outcome.summary:
                    raise PronyError(outcome.error or "", outcome.fix)
            except PronyError as error:
                if folder and place.forker:
                    error.fix = f"{error.fix} What was recorded is kept; to get it: prony recover {folder}".lstrip()
                raise
    finally:
        place.close()
        flush_traces()
    status = _report.conclude(outcome.summary, outcome.folder or "", options.output, config.max_error_rate)
    return 130 if runner.interrupts else status
