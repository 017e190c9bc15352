"""What `prony predict` was asked, from a benchmark's settings. It contacts no server."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from prony_analysis.costs import COST_TAGS
from prony_analysis.targets import Target
from prony_common.errors import UsageError
from prony_common.plan import Endpoint, Workload
from prony_plan.inputs import Pipes, load_tokenizer
from prony_plan.loader import Benchmark
from prony_plan.options import typed_section
from prony_plan.packing import in_any_order, notes_on_use, pack_dataset
from prony_plan.phase_checks import has_end
from prony_plan.phases import PhasePlanner
from prony_plan.run import CheckedRun
from prony_plan.secrets import Secrets
from prony_plan.settings.base import Positive
from prony_plan.spellings import Setting
from prony_plan.sweep_points import sweep_points
from prony_plan.values import NO_PACE
from prony_plan.workload import given_seed
from prony_prediction.capacity import MOST_CONCURRENCY
from prony_prediction.design import MODEL_FILE
from prony_prediction.server_model import ServerModel
from prony_prediction.summary import PER_REQUEST_TAGS, PREDICTED_TAGS, SESSION_TAGS, TOTAL_TAGS
from prony_prediction.traffic import Requests, Traffic
from prony_workload import media
from prony_workload.datasets.packed import Dataset
from prony_workload.endpoints import api_of
from prony_workload.endpoints.api import LIMIT_FIELDS, has_several_choices

MOST_POINTS = 100
SEED = 0
WITHOUT_EFFECT = (
    "endpoint.",
    "model_",
    "artifacts.",
    "runtime.",
    "gpu_telemetry.",
    "server_metrics.",
    "multi_run.",
    "mlflow.",
    "wandb.",
    "otel.",
    "max_error_rate",
    "failed_request_threshold",
    "replies.check",
    "replies.canary",
    "replies.expected",
    "hardware.",
    "search.min",
    "search.max",
    "search.like",
    "search.replicas",
)
PRICE_KEYS = (".gpus", ".gpu_hour_cost")
WITH_EFFECT = ("endpoint.type", "endpoint.extra")
NOT_SIMULATED = ("replies.tool", "replies.response_schema", "scenario")
PHASE_NOT_SIMULATED = ("prefill_concurrency", "cancellation.rate", "timing_mode", "system_idle_gap_cap_seconds")
MEDIA = {"images", "audios", "videos"}
MEASURE_IT = "Leave it out, or measure it with prony profile."


class Price(Struct, frozen=True):
    gpus: Positive | None = None
    """Of each replica."""
    gpu_hour_cost: Positive | None = None


class Question(NamedTuple):
    traffic: Traffic
    has_load: bool
    """Otherwise the traffic has a concurrency of 1, and targets ask for the capacity."""
    targets: list[Target] = []
    goodput: dict[str, float] = {}
    over: str = "rate"
    has_seed: bool = False
    """Otherwise the answer is for the usual draw of lengths and arrivals, not for a certain one."""
    notes: list[str] = []
    point: dict[str, object] = {}
    """Its values of the settings that were lists."""
    price: Price = Price()
    cost_targets: list[Target] = []
    """They do not choose the load or the replicas, but the answer must meet them."""


def model_file(path: Path) -> Path:
    """The folder of a `prony fit --url` stands for the model in it."""
    if not path.is_dir():
        return path
    if not (path / MODEL_FILE).exists():
        raise UsageError(f"{path} is a folder, and holds no model.", f"Make one: prony fit {path} --save model.json")
    return path / MODEL_FILE


def requests_for(model: ServerModel, workload: Workload, dataset: Dataset | None, endpoint: Endpoint) -> Requests:
    limits = (endpoint.extra.get(field) for field in LIMIT_FIELDS)
    fixed = next((limit for limit in limits if isinstance(limit, int) and 0 < limit < 2**31), None)
    return Requests(workload, dataset, max(1, model.span.usual_output_tokens), fixed, model.template_tokens)


def not_simulated(run: CheckedRun) -> Iterator[str]:
    """The names of the settings that would change the figures, and that the simulator has no means for."""
    options = run.options
    if name := options.first_given(*NOT_SIMULATED):
        yield name
    for phase in options.phases:
        if phase.config.kind == "profiling":
            yield from (name for key, name in phase.names.items() if key in PHASE_NOT_SIMULATED)
    if media.is_wanted(run.draft):
        yield options.first_given("dataset.images", "dataset.audio", "dataset.video") or "Media"
    if not (api_of(run.endpoint).generates and api_of(run.endpoint).takes_text):
        yield f"{options.name('endpoint.type')} {run.endpoint.type}"
    if has_several_choices(run.endpoint.extra):
        yield f"The n in {options.name('endpoint.extra')}"
    if run.draft.batch_size > 1:
        yield options.name("dataset.batch_size")


def _read_input(run: CheckedRun, model: ServerModel, pipes: Pipes) -> tuple[Workload, Dataset | None]:
    """A tokenizer is loaded only to count a text."""
    workload = run.draft
    name = next(iter(run.config.models), model.name)
    dataset = None
    if text := workload.system_prompt:
        count = load_tokenizer(run.options, name).counter
        workload = replace(workload, system_tokens=count([text])[0] if count else len(text.split()))
    if run.options.has_input_file:
        with TemporaryDirectory(prefix="prony-") as scratch:
            path = Path(scratch, "dataset")
            notes: list[str] = []
            with path.open("wb") as output:
                info, facts = pack_dataset(run.options, output, None, notes.append, pipes)
            if facts.estimated and (count := load_tokenizer(run.options, name).counter):
                with path.open("wb") as output:
                    info, facts = pack_dataset(run.options, output, count, notes.append, pipes)
            dataset = Dataset.open(path)
        if facts.kinds & MEDIA:
            raise UsageError("The input has images, audio or video, which cannot be simulated.", "Use prony profile.")
        if facts.estimated:
            notes.append(
                "No tokenizer is in use, so the file's texts are counted in words. --tokenizer makes it exact."
            )
        run.note(f"The input is read as {facts.reading}.")
        for text in [*notes, *notes_on_use(run.options, run.endpoint, dataset, info, facts)]:
            run.note(text)
        workload = replace(workload, dataset=info)
        has_only_lengths = not (info.timed or dataset.rows["content_size"].any() or dataset.rows["hash_count"].any())
        goes_on = run.targets and not any(has_end(phase.config) for phase in run.phases)
        if facts.account.is_a_mix or (has_only_lengths and goes_on):
            workload = in_any_order(run.options, workload)
    return workload, dataset


def _predictable(run: CheckedRun, traffic: Traffic) -> list[Target]:
    name = run.options.name
    for tag in run.config.slos:
        if tag not in PER_REQUEST_TAGS:
            raise UsageError(f"{name('slos')}: {tag} cannot be predicted.", MEASURE_IT)
    for target in run.targets:
        if target.metric.tag in SESSION_TAGS and not traffic.phase.multi_turn:
            raise UsageError(f"{target.text} needs sessions of several requests.", "Add --conversation-turn-mean 5.")
        if target.metric.tag.startswith("good") and not run.config.slos:
            raise UsageError(f"{target.text} needs limits that say what is good.", f"Add {name('slos')}.")
    targets = [target for target in run.targets if target.metric.tag in PREDICTED_TAGS]
    if run.targets and not targets:
        given = ", ".join(target.text for target in run.targets)
        fix = "Limit ttft, itl, latency or speed. With --gpus, the answer gives the costs and the figures per GPU."
        raise UsageError(f"{name('slo')}: {given} cannot be predicted as a target.", fix)
    if others := [target.text for target in run.targets if target.metric.tag not in PREDICTED_TAGS | COST_TAGS]:
        run.note(f"The answer leaves out {', '.join(others)}, which cannot be predicted.")
    return targets


def _question(run: CheckedRun, model: ServerModel, pipes: Pipes) -> Question:
    if name := next(not_simulated(run), None):
        raise UsageError(f"{name} cannot be simulated.", MEASURE_IT)
    *others, asked = (phase for phase in run.phases if phase.config.kind == "profiling")
    if others:
        raise UsageError("A prediction has one measured phase.", "Predict each apart, or use --request-rate-series.")
    if (asked.config.concurrency or 0) > MOST_CONCURRENCY:
        cause = f"{asked.name('concurrency')} is above {MOST_CONCURRENCY:,}, the most that is simulated."
        raise UsageError(cause, "Predict a share of the load on that share of the replicas.")
    if asked.config.rate == NO_PACE:
        raise UsageError(f"{asked.name('rate')} inf sets no load by itself.", "Add --concurrency or --request-count.")
    has_seed = given_seed(run.options) is not None
    workload, dataset = _read_input(run, model, pipes)
    workload = replace(workload, seed=workload.seed if has_seed else SEED)
    if run.config.tokenizer.apply_chat_template:
        workload = replace(workload, template_tokens=model.template_tokens)
    phases = PhasePlanner(run.options, workload, dataset, run.note).phases(run.phases)
    number = max(number for number, phase in enumerate(phases) if phase.kind == "profiling")
    phase = phases[number]
    traffic = Traffic(requests_for(model, workload, dataset, run.endpoint), phase, number)
    has_load = bool(phase.paced or asked.config.concurrency)
    has_rows = dataset and workload.dataset and not workload.dataset.pools
    # Replicas are counted for a load that goes on, so their figures and cost are too.
    asks_for_replicas = run.targets and has_load and traffic.is_steady
    if not has_end(asked.config) and (asks_for_replicas or not has_rows):
        traffic = Traffic(traffic.requests, replace(phase, requests=None, sessions=None, last_turns=None), number)
        if has_rows:
            run.note("The file's rows are repeated, as a load that goes on. --request-count gives it an end.")
    if len(phases) > 1:
        run.note("The warm-up is not simulated: the model is of a warm server.")
    if phase.concurrency_ramp:
        run.note(
            f"{asked.name('concurrency_ramp.duration')} is not simulated: the load begins at its full concurrency."
        )
    if unused := [key for key in run.endpoint.extra if key not in (*LIMIT_FIELDS, "ignore_eos")]:
        run.note(f"These extra inputs have no effect on a prediction: {', '.join(unused)[:200]}.")
    targets = _predictable(run, traffic)
    over = run.config.search.over
    on_sessions = [target for target in targets if target.metric.tag.startswith("session_")]
    if on_sessions and (not traffic.has_whole_sessions if has_load else over == "rate"):
        fix = "Use --concurrency in place of a rate." if has_load else "Add --over concurrency."
        raise UsageError(f"{on_sessions[0].text} is a target on sessions.", fix)
    totals = [target for target in targets if target.metric.tag in TOTAL_TAGS and target.operator.startswith(">")]
    if totals and not has_load:
        raise UsageError(f"{totals[0].text} gets easier with more load.", "Limit a latency or a user's speed.")
    if targets and not has_load and has_end(asked.config):
        run.note("The run's length has no effect: a capacity is for a load that goes on.")
    if "search.over" in run.options.names and (has_load or not targets):
        run.note(f"{run.options.name('search.over')} has no effect: it is for targets with no load.")
    costs = [target for target in run.targets if target.metric.tag in COST_TAGS]
    return Question(traffic, has_load, targets, run.config.slos, over, has_seed, run.notes, cost_targets=costs)


def _has_no_effect(setting: Setting) -> bool:
    return setting.path.startswith(WITHOUT_EFFECT) and not setting.path.endswith((*WITH_EFFECT, *PRICE_KEYS))


def questions_of(benchmark: Benchmark, model: ServerModel) -> Iterator[Question]:
    """One for each point, if a setting is a list."""
    raw = benchmark.raw
    if unused := list(dict.fromkeys(each.name for each in raw.settings if _has_no_effect(each))):
        benchmark.notes.append(f"These have no effect on a prediction: {', '.join(unused)}.")
    priced = [each for each in raw.settings if each.path.endswith(PRICE_KEYS)]
    price, _ = typed_section([each._replace(path=each.path.rpartition(".")[2]) for each in priced], Price)
    # A run refuses a price without a number of GPUs. Here that is one.
    left_out = [] if price.gpus else priced
    raw.settings = [each for each in raw.settings if not _has_no_effect(each) and each not in left_out]
    points, _ = sweep_points(raw)
    if len(points) > MOST_POINTS:
        raise UsageError(f"That is {len(points):,} points, and at most {MOST_POINTS} are predicted.", "Give fewer.")
    pipes: Pipes = {}
    for point in points:
        run = CheckedRun(benchmark, raw.options(point.overrides), Secrets(raw.host))
        yield _question(run, model, pipes)._replace(point=point.shown, price=price)
