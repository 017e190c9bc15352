"""A run's decoding and prefill, set against the least time that the hardware needs for them."""

from dataclasses import dataclass

import numpy as np

from prony_analysis.efficiency import Decoding, Hardware, Prefill
from prony_analysis.requests import GAPS
from prony_analysis.targets import number
from prony_diagnosis.efficiency.fields import NoFigure, quoted
from prony_diagnosis.efficiency.model import Flops, Model
from prony_diagnosis.efficiency.peaks import Gpu
from prony_diagnosis.evidence import INPUT, ITL, LATENCY, OUTPUT, TTFT, Evidence

KV_BITS = {"bfloat16": 16, "bf16": 16, "float16": 16, "fp16": 16, "fp8": 8, "int8": 8, "nvfp4": 4.5, "fp4": 4.5}
NOTABLE = 0.05
WRONG_INPUTS = "That cannot be, so an input is wrong: the GPU, the number of GPUs, the model or its quantization"


def percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.095 else f"{share:.0%}"


@dataclass
class Shares:
    evidence: Evidence
    model: Model
    gpu: Gpu
    hardware: Hardware
    assumptions: list[str]

    def _memory_seconds(self, size: float) -> float:
        return size / (1e9 * self.gpu.gb_per_second * self.hardware.gpus / self.hardware.replicas)

    def _compute_seconds(self, flops: Flops) -> float:
        on_one_gpu = sum(count / self.gpu.flops(precision) for precision, count in flops.items())
        return on_one_gpu / (self.hardware.gpus / self.hardware.replicas)

    def _length(self, tag: str) -> float:
        if (length := self.evidence.figure(tag)) < 1:
            raise NoFigure(f"The run has no {'input' if tag == INPUT else 'output'} lengths.")
        return length

    def _token_ms(self) -> float:
        figure = self.evidence.figure
        decoding = figure(LATENCY) - figure(TTFT)
        if figure(ITL) > 0:
            return figure(ITL)
        if figure(TTFT) and decoding > 0 and figure(OUTPUT) >= 2 and self.evidence.streamed:
            return decoding / (figure(OUTPUT) - 1)
        if (median := figure(ITL, "p50") or figure(GAPS, "p50")) > 0:
            self.assumptions.append("The file has no mean time between tokens, so the median is taken.")
            return median
        raise NoFigure("The run has no time between tokens, which needs streamed replies of several tokens.")

    def _decoding_at_once(self, token_ms: float) -> float:
        """As a token finds it. A mean over time would also count the moments in which little or nothing runs."""
        figure = self.evidence.figure
        if (mean := figure("effective_decode_concurrency")) > 0:
            return mean + figure("effective_decode_concurrency", "std") ** 2 / mean
        if figure("output_token_throughput") <= 0:
            raise NoFigure("The run has no throughput, which would show how many requests decode at once.")
        return figure("output_token_throughput") * (1 - 1 / self._length(OUTPUT)) * token_ms / 1000

    def _kv_bits(self) -> float:
        stated = str(self.evidence.servers.setting("kv_cache_type") or "").lower()
        if stated not in ("", "auto"):
            if (bits := KV_BITS.get(stated.removeprefix("torch.").partition("_")[0])) is None:
                raise NoFigure(f"Prony does not know a KV cache of type {quoted(stated)}.")
            return bits
        bits = self.model.kv_bits or 16
        if not stated or self.model.kv_bits:
            self.assumptions.append(f"The KV cache is taken to have {bits} bits a value.")
        return bits

    def _speculation(self) -> tuple[float, float]:
        """The tokens that a sequence gains in a step, and those that the model checks for it."""
        evidence = self.evidence
        totals = ("total_spec_decode_steps", "total_accepted_draft_tokens", "total_draft_tokens")
        steps, accepted, drafted = map(evidence.figure, totals)
        if steps <= 0:
            signals = ("drafts", "accepted_tokens", "draft_tokens")
            steps, accepted, drafted = (evidence.timeline.increase(evidence.servers.engines, s) or 0 for s in signals)
        if steps <= 0:
            return 1, 1
        gained = 1 + max(0, accepted) / steps
        self.assumptions.append(f"Speculation gives {number(gained)} tokens a step. The draft's work is not counted.")
        return gained, max(gained, 1 + drafted / steps)

    def _decode_text(self, found: Decoding) -> str:
        step = (
            f"A step reads {number(found.bytes_per_step / 1e9)} GB in {number(found.step_ms)} ms, "
            f"at a batch of {number(found.batch)}"
        )
        shares = f"{percent(found.bandwidth_share)} of the memory bandwidth"
        if found.bound == "compute":
            shares += f" and {percent(found.flops_share)} of the FLOPS, which are the limit"
        if not found.is_possible:
            return f"{step}, which would be {shares}. {WRONG_INPUTS}, or the server speculates."
        speeds = number(found.allowed_tokens_per_second_per_user), number(found.tokens_per_second_per_user)
        text = f"{shares}. {step}. The hardware allows {speeds[0]} tokens/s per user, against {speeds[1]} measured."
        times = self.evidence.times
        if (stalled := times.get("stalled_by_prefill", 0)) > NOTABLE * times.get("decode", np.inf):
            text += f" Prefills take {percent(stalled / times['decode'])} of that time."
        return text

    def decoding(self) -> Decoding:
        token_ms = self._token_ms()
        output = self._length(OUTPUT)
        # A long reply has more of the tokens, and so more weight.
        context = self._length(INPUT) + (output + self.evidence.figure(OUTPUT, "std") ** 2 / output) / 2
        batch = max(1, self._decoding_at_once(token_ms) / self.hardware.replicas)
        gained, checked = self._speculation()
        size = self.model.weight_bytes_read(batch * checked)
        size += batch * self.model.sequence_bytes_read(context, self._kv_bits())
        memory = self._memory_seconds(size)
        compute = batch * checked * self._compute_seconds(self.model.decode_flops(context))
        step = token_ms * gained / 1000
        allowed = gained / max(memory, compute)
        found = Decoding(
            bandwidth_share=memory / step,
            flops_share=compute / step,
            is_possible=max(memory, compute) <= step,
            bound="memory" if memory >= compute else "compute",
            batch=batch,
            context_tokens=context,
            step_ms=1000 * step,
            bytes_per_step=size,
            tokens_per_second_per_user=1000 / token_ms,
            allowed_tokens_per_second_per_user=allowed,
            allowed_tokens_per_second=allowed * batch * self.hardware.replicas,
        )
        found.text = self._decode_text(found)
        return found

    def _busy_ms(self) -> float:
        """The time in which any request waited for its first token, shared among the requests."""
        requests = self.evidence.requests
        if requests and requests.timed and (known := requests.metrics[TTFT] > 0).any():
            starts = 1000 * requests.start[known]
            covered = np.maximum.accumulate(starts + requests.metrics[TTFT][known])
            return float((covered - np.maximum(starts, np.append(0, covered[:-1]))).sum() / known.sum())
        rate = self.evidence.figure("request_throughput")
        return 1000 / rate if rate > 0 else np.inf

    def _prefill_ms(self) -> tuple[float, bool]:
        """The least time that is sure to hold a request's prefill, and whether the server itself timed it.

        Requests that wait together share the GPU, so their times to the first token count the same time again.
        """
        evidence = self.evidence
        ttft = evidence.figure(TTFT) or evidence.figure(TTFT, "p50")
        if ttft <= 0 or not evidence.streamed:
            raise NoFigure("The run has no time to the first token, which needs streamed replies.")
        times = evidence.times
        own = times.get("prefill") or ttft - times.get("queue", 0) - times.get("network", 0)
        shared = self._busy_ms() * self.hardware.replicas
        if 0 < own <= shared:
            return own, "prefill" in times
        return min(shared, ttft), False

    def _cached_share(self) -> float:
        share = self.evidence.servers.cache_share()
        if share is None and self.evidence.servers.setting("prefix_caching") is not False:
            self.assumptions.append("No input token is taken to be cached, since the run does not count them.")
        return max(0, share or 0)

    def prefill(self) -> Prefill:
        ms, is_timed = self._prefill_ms()
        length = self._length(INPUT)
        tokens = max(1, length * (1 - self._cached_share()))
        flops = self.model.prefill_flops(length, length - tokens, self.evidence.figure(INPUT, "std") ** 2)
        compute = self._compute_seconds(flops)
        memory = self._memory_seconds(self.model.weight_bytes_read(tokens))
        found = Prefill(
            flops_share=1000 * compute / ms,
            is_lower_bound=not is_timed,
            is_possible=1000 * compute <= ms,
            bound="compute" if compute >= memory else "memory",
            tokens=tokens,
            flops=sum(flops.values()),
            ms=ms,
            allowed_ms=1000 * max(compute, memory),
            allowed_tokens_per_second=tokens / compute * self.hardware.replicas,
        )
        found.text = _prefill_text(found, is_cached=tokens < (1 - NOTABLE) * length)
        return found


def _prefill_text(found: Prefill, is_cached: bool) -> str:
    work = (
        f"{number(found.tokens)} {'uncached ' if is_cached else ''}tokens take {number(found.flops / 1e12)} TFLOP "
        f"in {'at most ' if found.is_lower_bound else ''}{number(found.ms)} ms"
    )
    share = f"{percent(found.flops_share)} of the FLOPS"
    if not found.is_possible:
        return f"{work}, which would be {share}. {WRONG_INPUTS}, or prompts were cached."
    text = f"{'At least ' if found.is_lower_bound else ''}{share}. {work}. "
    text += f"The hardware allows {number(found.allowed_tokens_per_second)} input tokens/s"
    if found.bound == "memory":
        return f"{text}, but so short a prompt alone waits {number(found.allowed_ms)} ms for the weights to be read."
    return f"{text}, and a first token after {number(found.allowed_ms)} ms."
