"""How many bits each of a model's matrices takes, and in which precision it is multiplied."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from prony_diagnosis.efficiency.fields import Fields, NoFigure, quoted
from prony_diagnosis.efficiency.layers import Matrix

Precision = Literal["bf16", "fp8", "fp4", "int8"]
MAX_PATTERNS = 500
MAX_PATTERN_LENGTH = 300
MAX_REPEATS = 4
MAX_GROUPS = 16
# What a checkpoint puts before the names of the language model's modules.
PREFIXES = ("model.language_model.", "language_model.model.", "language_model.", "backbone.", "model.", "")
EXCLUSIONS = ("modules_to_not_convert", "ignored_layers", "ignore", "exclude_modules", "llm_int8_skip_modules")


class Format(NamedTuple):
    """`bits` include the scales. Weights that are quantized alone are still multiplied in 16 bits."""

    title: str
    bits: float
    precision: Precision = "bf16"


PLAIN = Format("16-bit", 16)
FP8 = Format("FP8", 8, "fp8")
MODELOPT = {
    "fp8": FP8,
    "fp8_per_channel_per_token": FP8,
    "fp8_pb_wo": Format("FP8", 8),
    "nvfp4": Format("NVFP4", 4.5, "fp4"),
    "w4a16_awq": Format("4-bit AWQ", 4.125),
}


def _expression(text: str) -> re.Pattern[str]:
    """The config may be anyone's, so an expression that could take very long to match is refused."""
    choices = (len(re.findall(signs, text)) for signs in (r"[*+{]", r"\(", r"(?<!\()\?"))
    is_slow = re.search(r"\)[*+{]", text) or max(choices) > MAX_REPEATS
    try:
        if not is_slow and len(text) <= MAX_PATTERN_LENGTH:
            return re.compile(text)
    except re.error:
        pass
    raise NoFigure(f"Prony cannot follow the pattern {quoted(text)} in the model's quantization.")


class Modules:
    """A list of modules: names or whole parts of names, with * for any text, or `re:` and an expression."""

    def __init__(self, entries: Iterable[object]) -> None:
        self._names: set[str] = set()
        self._globs: list[re.Pattern[str]] = []
        self._expressions: list[re.Pattern[str]] = []
        for entry in map(str, entries):
            name = entry.removeprefix(next(prefix for prefix in PREFIXES if entry.startswith(prefix))).strip(".")
            if entry.startswith("re:"):
                self._expressions.append(_expression(entry.removeprefix("re:")))
            elif "*" in name:
                self._globs.append(_expression(rf"(^|\.){'.*'.join(map(re.escape, name.split('*')))}($|\.)"))
            else:
                self._names.add(name)
            if len(self._globs) + len(self._expressions) > MAX_PATTERNS:
                raise NoFigure(f"The model's quantization has over {MAX_PATTERNS} patterns.")

    def __contains__(self, name: str) -> bool:
        words = name.split(".")
        parts = (".".join(words[start:end]) for end in range(len(words) + 1) for start in range(end))
        return (
            not self._names.isdisjoint(parts)
            or any(glob.search(name) for glob in self._globs)
            or any(each.match(prefix + name) for each in self._expressions for prefix in PREFIXES)
        )


def _group_size(fields: Fields, *names: str) -> float:
    """Infinite if a whole row shares one scale, which some configs write as -1."""
    return float("inf") if fields.values.get(names[0]) == -1 else fields.optional(*names) or float("inf")


def _grouped_integers(method: str, fields: Fields) -> Format:
    """Each group has a 16-bit scale and a zero point."""
    if fields.values.get("modules_in_block_to_quantize") or fields.values.get("extra_config"):
        raise NoFigure(f"Prony does not know which modules this {method.upper()} model has quantized.")
    bits = fields.size("bits", "w_bit")
    return Format(
        f"{bits}-bit {method.upper()}", bits + (16 + bits) / _group_size(fields, "group_size", "q_group_size")
    )


def _bitsandbytes(fields: Fields) -> Format:
    if fields.flag("load_in_4bit"):
        return Format("4-bit bitsandbytes", 4.127 if fields.flag("bnb_4bit_use_double_quant") else 4.5)
    if fields.flag("load_in_8bit"):
        return Format("8-bit bitsandbytes", 8, "int8")
    raise NoFigure("The model's bitsandbytes config gives no number of bits.")


def _compressed_group(group: Fields) -> Format:
    if not (weights := group.section("weights")):
        return PLAIN
    bits = weights.size("num_bits")
    is_float = weights.word("type") == "float"
    scale_bits = 8 if is_float and bits == 4 else 16
    precision: Precision = "bf16"
    if inputs := group.section("input_activations"):
        precisions: dict[str, Precision] = {"float8": "fp8", "float4": "fp4", "int8": "int8", "float16": "bf16"}
        if (kind := f"{inputs.word('type')}{inputs.size('num_bits')}") not in precisions:
            raise NoFigure(f"Prony does not know activations of type {quoted(kind)}.")
        precision = precisions[kind]
    return Format(
        f"{'FP' if is_float else 'INT'}{bits}", bits + scale_bits / _group_size(weights, "group_size"), precision
    )


def _compressed_tensors(fields: Fields) -> list[tuple[Modules | None, Format]]:
    """Groups that name their modules come before the one for every linear layer."""
    sparsity = fields.section("sparsity_config")
    if sparsity and sparsity.word("format") != "dense":
        raise NoFigure("Prony does not know the size of sparse weights.")
    rules = []
    groups = fields.section("config_groups") or Fields({})
    if len(groups.values) > MAX_GROUPS:
        raise NoFigure(f"The model's quantization has over {MAX_GROUPS} groups.")
    for group in filter(None, map(groups.section, groups.values)):
        targets = group.items("targets") or ["Linear"]
        rules.append((None if "Linear" in targets else Modules(targets), _compressed_group(group)))
    return sorted(rules, key=lambda rule: rule[0] is None)


def _rules(method: str, fields: Fields) -> list[tuple[Modules | None, Format]]:
    if method in ("compressed-tensors", "compressed_tensors"):
        return _compressed_tensors(fields)
    if method in ("fp8", "fbgemm_fp8"):
        return [(None, FP8)]
    if method == "mxfp4":
        return [(Modules(["experts"]), Format("MXFP4", 4.25))]
    if method in ("awq", "gptq"):
        return [(None, _grouped_integers(method, fields))]
    if method == "bitsandbytes":
        return [(None, _bitsandbytes(fields))]
    algorithm = fields.word("quant_algo")
    if method in ("modelopt", "modelopt_fp4", "") and algorithm in MODELOPT:
        return [(None, MODELOPT[algorithm])]
    if not (algorithm or method):
        raise NoFigure("The model's config has a quantization, but no quant_method.")
    raise NoFigure(f"Prony does not know the quantization {quoted(algorithm or method)}.")


def _gptq_exclusions(fields: Fields) -> list[str]:
    patterns = list((fields.section("dynamic") or Fields({})).values)
    if not all(pattern.startswith("-:") for pattern in patterns):
        raise NoFigure("Prony does not know a GPTQ model whose modules differ in their bits.")
    return [f"re:{pattern.removeprefix('-:')}" for pattern in patterns]


class Quantization:
    def __init__(self, fields: Fields | None, tied: bool) -> None:
        self._rules: list[tuple[Modules | None, Format]] = []
        self._excluded = Modules([])
        self._takes_head = False
        self.kv_bits: int | None = None
        """If the checkpoint asks for a quantized KV cache."""
        if not fields:
            return
        fields = fields.section("quantization") or fields
        method = fields.word("quant_method")
        self._rules = _rules(method, fields)
        excluded = [entry for name in EXCLUSIONS for entry in fields.items(name) or []]
        self._excluded = Modules([*excluded, *(_gptq_exclusions(fields) if method == "gptq" else [])])
        self._takes_head = not tied and (method.startswith("compressed") or fields.flag("lm_head"))
        scheme = fields.values.get("kv_cache_scheme")
        if isinstance(scheme, dict):
            self.kv_bits = Fields(scheme).optional("num_bits")
        elif algorithm := fields.word("kv_cache_quant_algo") or fields.word("kv_cache_scheme"):
            self.kv_bits = {"fp8": 8, "int8": 8, "nvfp4": 4}.get(algorithm)

    def format_of(self, matrix: Matrix) -> Format:
        is_open = matrix.role == "layer" or (matrix.role == "head" and self._takes_head)
        if not self._rules or not is_open or matrix.name in self._excluded:
            return PLAIN
        return next((each for modules, each in self._rules if modules is None or matrix.name in modules), PLAIN)
