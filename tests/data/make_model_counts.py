"""Writes model_counts.jsonl: a tiny config of each family, and what transformers builds from it.

Run it with a Python that has torch and transformers. It takes no weights and no network.
"""

import json
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModel

BASE = {
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 12,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "vocab_size": 1000,
}
HEADS = {"head_dim": 32}
WINDOW = {"sliding_window": 64}
LOCAL = {"num_local_experts": 8, "num_experts_per_tok": 2}
QWEN = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 48}
SHARED = QWEN | {"shared_expert_intermediate_size": 72}
ROUTED = {"n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 48, "n_shared_experts": 2}
LATENT = ROUTED | {
    "kv_lora_rank": 24,
    "q_lora_rank": 40,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 8,
    "v_head_dim": 20,
}
FIRST_DENSE = {"first_k_dense_replace": 3}
INDEXER = LATENT | FIRST_DENSE | {"index_topk": 64, "index_n_heads": 4, "index_head_dim": 16}
DELTA = {"linear_key_head_dim": 8, "linear_value_head_dim": 12, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
MAMBA = ROUTED | HEADS | {"mamba_num_heads": 8, "mamba_head_dim": 12, "ssm_state_size": 16, "n_groups": 2}
MAMBA |= {"hybrid_override_pattern": "ME*-MEM*M-ME", "moe_shared_expert_intermediate_size": 72}
CASES = {
    "llama granite olmo olmo2 qwen2 qwen3 glm glm4 seed_oss phi phi3 nemotron starcoder2 cohere smollm3 gemma": [{}],
    "mistral gemma2 gemma3_text cohere2 olmo3 qwen2_vl_text qwen2_5_vl_text qwen3_vl_text": [{}],
    "llama": [HEADS | {"tie_word_embeddings": True}],
    "mistral": [{"sliding_window": None}],
    "ministral ministral3 phi3 starcoder2": [HEADS | WINDOW],
    "qwen2": [WINDOW | {"use_sliding_window": used, "max_window_layers": 9} for used in (True, False)],
    "gemma3_text": [{"sliding_window_pattern": 3}],
    "mixtral phimoe granitemoe minimax_m2 gpt_oss": [LOCAL],
    "olmoe": [{"num_experts": 8, "num_experts_per_tok": 2}],
    "qwen2_moe": [SHARED | {"decoder_sparse_step": 2, "mlp_only_layers": [3]}],
    "qwen3_moe qwen3_vl_moe_text": [QWEN | HEADS | {"tie_word_embeddings": False}],
    "llama4_text": [LOCAL | {"intermediate_size_mlp": 200, "interleave_moe_layer_step": step} for step in (1, 2)],
    "glm4_moe": [ROUTED | FIRST_DENSE | HEADS],
    "deepseek_v2": [LATENT | {"q_lora_rank": None}],
    "deepseek_v3 mistral4": [LATENT | FIRST_DENSE],
    "glm4_moe_lite": [LATENT],
    "deepseek_v32 glm_moe_dsa": [INDEXER],
    "qwen3_next qwen3_5_moe_text": [SHARED | DELTA],
    "qwen3_5_text": [DELTA | {"full_attention_interval": 3}],
    "nemotron_h": [MAMBA, MAMBA | {"moe_latent_size": 32}],
}
LEFT_OUT = ("norm", "bias", "conv", "shared_expert_gate")


def built(config):
    loaded = AutoConfig.for_model(**config, pad_token_id=None, bos_token_id=None, eos_token_id=None)
    with torch.device("meta"):
        model = AutoModel.from_config(loaded)
    sizes = {
        name: each.numel()
        for name, each in model.named_parameters()
        if each.dim() > 1 and not any(word in name for word in LEFT_OUT)
    }
    head = 0 if getattr(loaded, "tie_word_embeddings", False) else loaded.vocab_size * loaded.hidden_size
    otherwise = "sliding" if getattr(loaded, "sliding_window", None) else "full"
    kinds = getattr(loaded, "layer_types", None) or [otherwise] * loaded.num_hidden_layers
    return {
        "total": sum(sizes.values()) + head,
        "in_experts": sum(size for name, size in sizes.items() if ".experts." in name),
        "windowed_layers": sum(kind.startswith(("sliding", "chunked")) for kind in kinds),
    }


if __name__ == "__main__":
    configs = [
        {"model_type": name} | BASE | extra
        for names, extras in CASES.items()
        for name in names.split()
        for extra in extras
    ]
    lines = [json.dumps(built(config) | {"config": config}) + "\n" for config in configs]
    Path(__file__).with_name("model_counts.jsonl").write_text("".join(lines))
