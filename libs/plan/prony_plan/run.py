"""One run, checked as far as that is possible without a server."""

import re

from prony_analysis.targets import Target, parse_targets
from prony_common.catalogue import COSTS, PER_REQUEST
from prony_common.errors import UsageError
from prony_common.files import MLFLOW_FILE, OUTPUTS_FILE
from prony_common.plan import Export
from prony_plan.controls import check_trace_folder
from prony_plan.endpoint import plan_endpoint
from prony_plan.exports import Destination, destinations_of
from prony_plan.inputs import check_inputs_are_offered
from prony_plan.loader import Benchmark
from prony_plan.options import Options
from prony_plan.phase_checks import checked_phases
from prony_plan.replies import plan_replies
from prony_plan.secrets import Secrets
from prony_plan.settings.exports import OtelConfig
from prony_plan.settings.results import HardwareConfig
from prony_plan.telemetry import plan_telemetry
from prony_plan.user_files import UserFiles
from prony_plan.validation import one_of
from prony_plan.workload import draft_workload

NEEDS_STREAMING = ("time_to_", "inter_", "decode_", "prefill_", "output_token_throughput_per_user")
MAX_TARGETS = 100


def _level(options: Options, destinations: list[Destination]) -> str:
    config = options.config.artifacts
    level = config.level
    if not level and config.raw:
        level = "raw"
    elif not level:
        level = "records" if config.records else "summary"
    if config.export_outputs_json and level != "raw":
        name = options.name("artifacts.export_outputs_json")
        options.notes.append(f"{name} takes the texts from the raw export, so that is written too.")
        return "raw"
    if level == "summary" and any(isinstance(each, OtelConfig) for each in destinations):
        name = options.name("otel.metrics_url")
        options.notes.append(f"{name} takes its metrics from the records, so those are written too.")
        return "records"
    return level


def _check_additions(benchmark: Benchmark, options: Options, destinations: list[Destination]) -> None:
    """Those that need the result folder on this machine, or the command line."""
    config = options.config.artifacts
    launch = benchmark.launch
    name = options.name
    if not config.summary:
        options.notes.append(f"{name('artifacts.summary')} has no effect: Prony always writes the summary.")
    if config.plot_required and not config.auto_plot:
        options.notes.append(f"{name('artifacts.plot_required')} has no effect without --auto-plot.")
    if config.export_timeout and not destinations:
        options.notes.append(f"{name('artifacts.export_timeout')} has no effect, because nothing is exported.")
    if config.auto_plot and launch.id:
        options.notes.append(f"{name('artifacts.auto_plot')} has no effect here. Run prony report on the results.")
    if not launch.use_services or launch.results_dir:
        return
    needs_folder = {
        "artifacts.user_files": config.user_files,
        "artifacts.export_outputs_json": config.export_outputs_json,
        "artifacts.auto_plot": config.auto_plot,
        "otel.metrics_url": any(isinstance(each, OtelConfig) for each in destinations),
    }
    if path := next((path for path, is_asked in needs_folder.items() if is_asked), None):
        cause = f"{name(path)} needs the result folder, which with --use-services is on another machine."
        raise UsageError(cause, "Use --wait-for-workers, or leave it out.")
    if destinations:
        options.notes.append("With --use-services the figures are exported, but not the files.")


def _export(options: Options, level: str) -> Export:
    config = options.config.artifacts
    prefix = config.prefix and re.sub(r"\.(jsonl?|csv)$", "", config.prefix)
    if prefix is not None and not re.fullmatch(r"\w[\w .+=-]{0,150}", prefix):
        cause = f"{options.name('artifacts.prefix')} must be a plain file name."
        raise UsageError(cause, "Use no slash in it.")
    others = {OUTPUTS_FILE: config.export_outputs_json, MLFLOW_FILE: options.config.mlflow.tracking_uri}
    if others.get(f"{prefix}.json"):
        cause = f"{options.name('artifacts.prefix')} would give the summary the name of another file, {prefix}.json."
        raise UsageError(cause, "Choose another.")
    return Export(level, prefix, config.slice_duration, config.trace)


def targets_of(options: Options) -> list[Target]:
    targets = parse_targets(options.config.slo, options.name("slo"))
    if len(targets) > MAX_TARGETS:
        raise UsageError(f"{options.name('slo')} can have at most {MAX_TARGETS} targets.", "Give fewer.")
    return targets


def _hardware(options: Options, targets: list[Target]) -> HardwareConfig:
    """The first release had these two keys under `search`."""
    config = options.config
    gpus = config.hardware.gpus or config.search.gpus
    price = config.hardware.gpu_hour_cost or config.search.gpu_hour_cost
    if price and not gpus:
        raise UsageError("--gpu-hour-cost needs the number of GPUs.", "Add --gpus N.")
    for target in targets:
        if not price and target.metric.tag in COSTS and "$" in target.metric.unit:
            raise UsageError(f"{target.text} needs a price.", "Add --gpus N and --gpu-hour-cost PRICE.")
    return HardwareConfig(gpus=gpus, gpu_hour_cost=price)


class CheckedRun:
    """Making one refuses bad usage at once: before the slow imports, and before any server is contacted."""

    def __init__(self, benchmark: Benchmark, options: Options, secrets: Secrets) -> None:
        self.benchmark = benchmark
        self.options = options
        self.config = options.config
        self.secrets = secrets
        self.endpoint = plan_endpoint(options, secrets)
        self.targets = targets_of(options)
        self.hardware = _hardware(options, self.targets)
        self._check_limits()
        self.telemetry = plan_telemetry(options, self.endpoint, secrets)
        self.phases = checked_phases(options)
        self.destinations = destinations_of(options)
        self.export = _export(options, _level(options, self.destinations))
        self.user_files = UserFiles(options, self.export.prefix)
        _check_additions(benchmark, options, self.destinations)
        check_trace_folder(options, benchmark.launch)
        self.draft = draft_workload(options, self.endpoint)
        self.replies = plan_replies(options, self.endpoint, self.draft, self.targets)
        check_inputs_are_offered(options)
        self.notes = [*benchmark.notes, *options.notes]

    @property
    def runs(self) -> list["CheckedRun"]:
        return [self]

    def _check_limits(self) -> None:
        goodput = self.options.name("slos")
        limited = [(goodput, one_of(tag, PER_REQUEST, f"A metric in {goodput}"), tag) for tag in self.config.slos]
        limited += [(self.options.name("slo"), target.metric.tag, target.text) for target in self.targets]
        for name, tag, text in limited:
            if tag.startswith(NEEDS_STREAMING) and tag != "time_to_tool_call" and not self.endpoint.streaming:
                raise UsageError(
                    f"{name} limits {text}, which only a stream has.", "Remove that limit, or turn streaming on."
                )

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
