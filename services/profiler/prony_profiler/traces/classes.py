"""Tells a kernel's class from its name."""

import re
from functools import lru_cache

from prony_common.kernel_names import split_name
from prony_common.kernel_traces import KernelClass

# The first match wins. Each pattern is tried on the name in lower case, with underscores between its words.
_RULES: list[tuple[KernelClass, str]] = [
    # torch.compile names a fused kernel after its neighbours too, such as moe_forward or all_reduce.
    ("small", r"^triton_(poi|red|per|for)_|^at::native::|^at_cuda_detail::|^(cub|rocprim|thrust)::"),
    (
        "communication",
        r"[nr]ccl|msccl|nvshmem|all_?reduce|all_?gather|reduce_?scatter|all_?(to|2)_?all|cross_device|quick_?reduce"
        r"|deep_ep::|^mori::|ep_(dispatch|combine)|(^|_)a2a_|moe_a2_?a|moe_comm|send_?recv|multimem|two_?shot",
    ),
    # Writes to the KV cache, and index tables, carry the name of the attention that they serve.
    ("small", r"and_cache|store_kv|set_(mla_)?kv|append_paged|kv_indices|page_indices|concat_mla|(copy|swap)_blocks"),
    (
        "moe",
        r"(?<![a-z])f?moe|expert|matmul_ogs|^bmm_.*_t\d+x\d+|group(ed)?_?gemm|m_grouped|topk_?gating|topk_softmax"
        r"|grouped_?topk|routing|^_topk_forward|bitmatrix|_finalize_matmul|writeback_idx|ep_(scatter|gather)"
        r"|expand_input_rows|do_(gated_)?activation|^_reduce_grouped|compute_strides_tma|^batched_triton_kernel",
    ),
    (
        "attention",
        r"attention|attn|fmha|(?<![a-z])(mha|mla|xqa|mqa|gdn|kda)(?![a-z])|flash_?(fwd|mla)|^flash::|sdpa|paged_kv"
        r"|(batch|single)_(prefill|decode)|with_kv_cache|merge_states?|(^|::)_?pa_|reduce_segments"
        r"|^_fwd_(grouped_)?kernel(_stage\d|_alibi|_unified)?$"
        # Linear attention and state-space layers stand in its place.
        r"|delta_rule|selective_(scan|state)|causal_conv1d|^_?chunk_\w*(fwd|cumsum)|state_passing|recompute_w_u",
    ),
    (
        "gemm",
        r"^(?!.*(transpose|pack_fp32)).*(gemm|gemv)|nvjet|^(custom_)?cijk_|matmul|marlin|machete|cublas|xmma"
        r"|scaled_mm|split_?k_?reduce|wv_?split_?k|^llmm|^triton_tem_.*mm|lora_(shrink|expand)",
    ),
    (
        "small",
        r"norm|rotary|(?<![a-z])m?rope|act_and_mul|and_mul|silu|gelu|swiglu|activation|quant|cvt_|elementwise|soft_?max"
        r"|sampl|top_?[kp]|arg_?max|penalt|embedding|gather|scatter|transpose|memcpy|memset|rocclr_|position"
        r"|slot_mapping|token_ids|req_to_token|^_prepare_\w*(inputs|seq_lens)",
    ),
]
_PATTERNS = [(name, re.compile(pattern)) for name, pattern in _RULES]
# These only run the operation that their template's argument names.
_WRAPPER = re.compile(r"(^|::)(device_kernel\w*|Kernel\d?|kentry|kernel)$")
# CUTLASS's and DeepGEMM's grouped multiplications have the dense ones' names.
_GROUPED = re.compile(r"GroupProblemShape|GemmType\)[12]\b|GemmType::M?Grouped|MoeFCGemm|GemmGrouped")


def _match(text: str) -> KernelClass:
    lower = text.lower()
    words = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", text).lower()
    return next((name for name, pattern in _PATTERNS if pattern.search(words) or pattern.search(lower)), "other")


@lru_cache(maxsize=4096)
def class_of(name: str) -> KernelClass:
    """Parameters and most template arguments are not looked at: they name types, not the work."""
    function, arguments = split_name(name)
    found = _match(function)
    if found == "other" and _WRAPPER.search(function):
        operations = map(_match, re.findall(r"[A-Za-z_][\w:]*", arguments)[:6])
        found = next((each for each in operations if each != "other"), found)
    return "moe" if found == "gemm" and _GROUPED.search(name) else found
