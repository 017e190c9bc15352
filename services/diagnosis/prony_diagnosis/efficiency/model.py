"""What a model must read and compute for a step, from its config."""

from collections import Counter
from typing import Any

from prony_analysis.efficiency import ModelCounts
from prony_diagnosis.efficiency.families import family_of
from prony_diagnosis.efficiency.fields import Fields, NoFigure, quoted
from prony_diagnosis.efficiency.layers import Cache, Matrix, State, parts_of
from prony_diagnosis.efficiency.quantization import PLAIN, Precision, Quantization

DTYPES = ("", "bfloat16", "float16", "float32")  # servers load float32 weights in 16 bits
Flops = dict[Precision, float]


def _attended(cache: Cache, context: float) -> float:
    """The tokens that one token attends to. A chunk is half full on average."""
    if not cache.window or context <= cache.window:
        return context
    return cache.window / 2 if cache.reach == "chunked" else cache.window


def _pairs(cache: Cache, tokens: float, variance: float) -> float:
    """The same, added up over the tokens of a prompt."""
    if not cache.window or tokens <= cache.window:
        return (tokens**2 + (0 if cache.window else variance)) / 2
    return cache.window**2 / 2 + (tokens - cache.window) * _attended(cache, tokens)


class Model:
    def __init__(self, config: dict[str, Any], separate_quantization: dict[str, Any] | None = None) -> None:
        whole = Fields(config)
        self.family, family, fields = family_of(whole)
        dtype = (fields.word("dtype") or fields.word("torch_dtype")).removeprefix("torch.")
        names = ("quantization_config", "compression_config", "quantization")
        sections = (each.section(name) for name in names for each in (whole, fields))
        described = next(filter(None, sections), separate_quantization and Fields(separate_quantization)) or None
        if dtype not in DTYPES and not described:
            raise NoFigure(f"Prony does not know weights of type {quoted(dtype)}.")
        self._tied = fields.flag("tie_word_embeddings")
        quantization = Quantization(described, self._tied)
        parts = list(parts_of(self.family, family, fields))
        self._matrices = [(part, quantization.format_of(part)) for part in parts if isinstance(part, Matrix)]
        self._read = [(matrix, form) for matrix, form in self._matrices if matrix.role != "embedding"]
        self._caches = [part for part in parts if isinstance(part, Cache)]
        self._state_bytes = sum(part.bytes for part in parts if isinstance(part, State))
        self.kv_bits = quantization.kv_bits
        self.formats = list(dict.fromkeys(form.title for _, form in self._matrices if form != PLAIN))
        if described and not self.formats and not self.kv_bits:
            raise NoFigure("The model's quantization names no module that Prony knows.")

    def counts(self, source: str) -> ModelCounts:
        def kv_bytes(slides: bool) -> int:
            caches = (each for each in self._caches if (each.reach in ("sliding", "chunked")) == slides)
            return sum(each.values * (each.value_bytes or 2) for each in caches)

        return ModelCounts(
            source=source,
            family=self.family,
            weights=" and ".join(self.formats) or PLAIN.title,
            total_parameters=sum(matrix.weights * matrix.experts for matrix, _ in self._matrices),
            active_parameters=sum(matrix.weights * matrix.chosen for matrix, _ in self._matrices),
            active_without_input_embedding=sum(matrix.weights * matrix.chosen for matrix, _ in self._read),
            weight_bytes=round(sum(each.weights * each.experts * form.bits / 8 for each, form in self._matrices)),
            kv_bytes_per_token=kv_bytes(slides=False),
            sliding_kv_bytes_per_token=kv_bytes(slides=True),
            state_bytes_per_sequence=self._state_bytes,
        )

    def weight_bytes_read(self, tokens: float) -> float:
        """In one step. With even routing, n tokens that each choose k of E experts touch 1 - (1 - k/E)^n of them."""
        return float(
            sum(
                matrix.weights * form.bits / 8 * matrix.experts * (1 - (1 - matrix.chosen / matrix.experts) ** tokens)
                for matrix, form in self._read
            )
        )

    def sequence_bytes_read(self, context: float, kv_bits: float) -> float:
        """In one step, for one sequence. A recurrent state is read and then written."""
        cached = (each.values * (each.value_bytes or kv_bits / 8) * _attended(each, context) for each in self._caches)
        return sum(cached) + 2 * self._state_bytes

    def _flops(self, tokens: float, attention: float) -> Flops:
        """The head works only on the last token."""
        flops: Counter[Precision] = Counter()
        for matrix, form in self._read:
            flops[form.precision] += round(
                2 * matrix.weights * matrix.chosen * (1 if matrix.role == "head" else tokens)
            )
        flops["bf16"] += round(attention)
        return dict(flops)

    def decode_flops(self, context: float) -> Flops:
        """For one token."""
        return self._flops(1, sum(each.flops * _attended(each, context) for each in self._caches))

    def prefill_flops(self, tokens: float, cached: float = 0, variance: float = 0) -> Flops:
        """For a mean prompt of `tokens`. Attention grows with the square of the length, so the `variance` counts."""
        cached_variance = variance * (cached / tokens) ** 2
        attention = sum(
            each.flops * (_pairs(each, tokens, variance) - _pairs(each, cached, cached_variance))
            for each in self._caches
        )
        return self._flops(tokens - cached, attention)
