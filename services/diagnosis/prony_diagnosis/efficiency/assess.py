"""Puts together the model, the hardware and a run's times. Whatever is not known is named, and gives no figure."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prony_analysis.costs import cost_metrics
from prony_analysis.efficiency import Efficiency, Hardware, ModelCounts
from prony_analysis.runs import Run
from prony_analysis.servers import described_servers
from prony_analysis.targets import Metric, number
from prony_analysis.used_gpus import gpu_count
from prony_common.catalogue import COSTS
from prony_common.errors import PronyError
from prony_common.servers.kinds import KINDS
from prony_diagnosis.efficiency.config_files import (
    FIX,
    HUB_NAME,
    ConfigFiles,
    config_anywhere,
    given_config,
    is_model_folder,
)
from prony_diagnosis.efficiency.fields import NoFigure
from prony_diagnosis.efficiency.hardware import Overrides, gpu_of, hardware_of
from prony_diagnosis.efficiency.model import Model
from prony_diagnosis.efficiency.peaks import Gpu
from prony_diagnosis.efficiency.shares import Shares
from prony_diagnosis.evidence import Evidence

SIZE_IN_A_NAME = re.compile(r"(?i)(?<![a-z\d.])(\d{1,4}(?:\.\d{1,2})?)b\b")
QUANTIZED_NAME = re.compile(
    r"(?<![a-z0-9])((nv|mx)?fp[48]|int[48]|awq|gptq|gguf|w[48]a\d+|[48]bit|q\d_\w+)(?![a-z0-9])"
)
READS_GGUF = ("llama.cpp", "Ollama")
DOUBTFUL_SHARE = 0.9
DOUBT = (
    f"A share above {DOUBTFUL_SHARE:.0%} is rarely real. Check the GPU, their number and the model, "
    "since all the shares rest on them."
)


@contextmanager
def _noting(unknown: list[str]) -> Iterator[None]:
    try:
        yield
    except NoFigure as reason:
        if str(reason) not in unknown:
            unknown.append(str(reason))


def _served_name(run: Run) -> str:
    """The server's own word comes first, since requests may use an alias."""
    if len(set(run.models)) > 1:
        raise NoFigure("The run asked several models, so no one config describes it.")
    stated = [str(server["model"]) for server in described_servers(run.summary) if "model" in server]
    names = [*stated, *run.models]
    if not names:
        raise NoFigure(f"The run does not name its model. {FIX}")
    return next((name for name in names if is_model_folder(name) or HUB_NAME.fullmatch(name)), names[0])


def _hint_of_quantization(run: Run) -> str | None:
    servers = described_servers(run.summary)
    for kind in (KINDS.get(str(server.get("kind"))) for server in servers):
        if kind and kind.title in READS_GGUF:
            return f"{kind.title} serves GGUF files, which are often quantized"
    names = " ".join([*run.models, *(str(server.get("model", "")) for server in servers)])
    match = QUANTIZED_NAME.search(names.lower())
    return match and f"The model's name says {match[0].upper()}"


def other_size_in(name: str, counts: ModelCounts) -> str | None:
    """A name may give all parameters or the active ones. One such as 8x7B gives neither."""
    sizes = [float(each) for each in SIZE_IN_A_NAME.findall(name)]
    own = (counts.total_parameters / 1e9, counts.active_parameters / 1e9)
    if not sizes or any(each / 2 < size < 2 * each for size in sizes for each in own):
        return None
    return f"The model's name says {sizes[0]:g} B, but the config has {number(own[0])} B. Is it another model's?"


def _model_text(counts: ModelCounts) -> str:
    text = f"{counts.source}: {counts.family}, {number(counts.total_parameters / 1e9)} B parameters"
    if counts.active_parameters < counts.total_parameters:
        text += f" ({number(counts.active_parameters / 1e9)} B active)"
    text += f", {number(counts.weight_bytes / 1e9)} GB of {counts.weights} weights"
    text += f"; {counts.kv_bytes_per_token or counts.sliding_kv_bytes_per_token:,} KV bytes a token"
    if counts.sliding_kv_bytes_per_token and not counts.kv_bytes_per_token:
        text += " within the window"
    elif counts.sliding_kv_bytes_per_token:
        text += f", and {counts.sliding_kv_bytes_per_token:,} more within the window"
    if counts.state_bytes_per_sequence:
        text += f", and {number(counts.state_bytes_per_sequence / 1e6)} MB of state a sequence"
    return f"{text}."


def _check_it_applies(evidence: Evidence, counts: ModelCounts, hardware: Hardware) -> None:
    if not evidence.figure("request_count"):
        raise NoFigure("No request succeeded, so there is no time to set against the hardware.")
    if evidence.is_media:
        raise NoFigure("The work of making or reading images, video and sound is not counted.")
    if evidence.servers.disaggregated:
        raise NoFigure("The server prefills and decodes on different GPUs, and the run does not say on how many each.")
    memory_gb = hardware.memory_gb * hardware.gpus / hardware.replicas
    if counts.weight_bytes > memory_gb * 2**30:
        raise NoFigure(
            f"The weights, {number(counts.weight_bytes / 1e9)} GB, do not fit into a replica's {number(memory_gb)} GB. "
            "Check --gpus, --replicas and the model's quantization."
        )


def _highest_share(found: Efficiency) -> float:
    decode = max(found.decode.bandwidth_share, found.decode.flops_share) if found.decode else 0
    return max(decode, found.prefill.flops_share if found.prefill else 0)


class Assessor:
    """For the runs of one command. `find_config` is called once for each model, and by default may ask the hub."""

    def __init__(self, given: Overrides, find_config: Callable[[str], ConfigFiles] = config_anywhere) -> None:
        self._find_config = find_config
        self._given = given
        self._models: dict[str, Model | NoFigure] = {}

    def _load(self, name: str) -> Model:
        if self._given.model_config:
            return Model(*given_config(name))
        try:
            return Model(*self._find_config(name))
        except PronyError as error:  # the user did not ask for this file
            raise NoFigure(f"{error.cause} {error.fix}") from None

    def _model(self, run: Run, found: Efficiency) -> Model:
        name = self._given.model_config or _served_name(run)
        if name not in self._models:
            try:
                self._models[name] = self._load(name)
            except NoFigure as reason:
                self._models[name] = reason
        if isinstance(model := self._models[name], NoFigure):
            raise model
        if not model.formats and (hint := _hint_of_quantization(run)):
            if not self._given.model_config:
                raise NoFigure(f"{hint}, but the config of {name} has no quantization. {FIX}")
            found.assumptions.append(f"{hint}, but the config has no quantization, so 16-bit weights are counted.")
        found.model = model.counts(name)
        found.model.text = _model_text(found.model)
        if self._given.model_config and (doubt := other_size_in(" ".join(run.models), found.model)):
            found.assumptions.append(doubt)
        return model

    def costs(self, run: Run) -> dict[str, float]:
        figures = run.summary
        stored = figures.get("server_gpus")
        stored_price = stored.get("gpu_hour_cost") if isinstance(stored, dict) else None
        price = self._given.gpu_hour_cost or (stored_price if isinstance(stored_price, int | float) else None)
        if gpus := self._given.gpus or gpu_count(figures).gpus:
            figures = figures | cost_metrics(figures, gpus, price)
        return {tag: value for tag in COSTS if (value := Metric(tag).of(figures))}

    def assess(self, run: Run) -> Efficiency:
        evidence = Evidence(run)
        found = Efficiency(costs=self.costs(run))
        if self._given.gpu_hour_cost and "total_tokens_per_second_per_gpu" not in found.costs:
            found.unknown.append("A cost needs the run's token throughput and the number of GPUs (--gpus).")
        gpu: Gpu | None = None
        model: Model | None = None
        with _noting(found.unknown):
            gpu = gpu_of(evidence, self._given, found.assumptions)
            found.hardware = hardware_of(evidence, self._given, gpu, found.assumptions)
        if gpu or self._given.model_config:  # without a GPU, a look-up would be in vain
            with _noting(found.unknown):
                model = self._model(run, found)
        if gpu and model and found.model and found.hardware:
            shares = Shares(evidence, model, gpu, found.hardware, found.assumptions)
            with _noting(found.unknown):
                _check_it_applies(evidence, found.model, found.hardware)
                with _noting(found.unknown):
                    found.decode = shares.decoding()
                found.prefill = shares.prefill()
        if _highest_share(found) > DOUBTFUL_SHARE:
            found.assumptions.append(DOUBT)
        if found.decode and evidence.servers.has_other_traffic:
            found.assumptions.append("The server's other requests are not counted, so its real shares are higher.")
        return found
