"""The families of models whose layers are known, by the `model_type` of their config."""

from typing import Any, Literal, NamedTuple

from prony_diagnosis.efficiency.fields import Fields, NoFigure, quoted


class Family(NamedTuple):
    defaults: dict[str, Any] = {}
    """What transformers takes for a field that the config leaves out."""
    attention: Literal["heads", "latent"] = "heads"
    mixer: Literal["", "delta", "mamba"] = ""
    """What a hybrid has in place of attention in some layers."""
    gated: bool = True
    """Its MLP has three matrices, not two."""
    experts: bool = False
    full_every: int | None = None
    """Without `layer_types`, one layer in so many attends to everything. 0 means that a window covers all layers."""
    mlp: str = "mlp"
    router: str = "gate"
    shared: str = "shared_experts"
    """With `mlp` and `router`, the modules' names, by which a quantization leaves some out."""
    fused: bool = False
    """Its modules are qkv_proj and gate_up_proj."""


_TIED: dict[str, Any] = {"tie_word_embeddings": True}
_GEMMA = _TIED | {"head_dim": 256, "sliding_window": 4096}
# The configs of Gemma 3 leave out every size that is at its default.
_GEMMA3 = _GEMMA | {"num_attention_heads": 8, "num_key_value_heads": 4, "vocab_size": 262_208}
_GATED_OUTPUT = {"head_dim": 256, "attn_output_gate": True}
_WIDE_HEADS = {"head_dim": 128}
_QWEN_MOE = Family(experts=True, shared="shared_expert")
_MIXTRAL = Family(experts=True, full_every=0, mlp="block_sparse_moe")
_DEEPSEEK = Family(attention="latent", experts=True)

_BY_NAMES = {
    "llama granite olmo olmo2 qwen2 qwen2_vl qwen2_5_vl internlm2 internlm3 mimo": Family(),
    "qwen3 qwen3_vl glm glm4 seed_oss": Family(_WIDE_HEADS),
    "mistral": Family({"sliding_window": 4096}, full_every=0),
    "ministral ministral3": Family(full_every=0),
    "phi3": Family(full_every=0, fused=True),
    "phi nemotron": Family(gated=False),
    "starcoder2": Family(_TIED, gated=False, full_every=0),
    "cohere smollm3": Family(_TIED),
    "cohere2": Family(_TIED | {"sliding_window": 4096}, full_every=4),
    "olmo3": Family({"sliding_window": 4096}, full_every=4),
    "gemma": Family(_TIED | {"head_dim": 256}),
    "gemma2": Family(_GEMMA, full_every=2),
    "gemma3": Family(_GEMMA3, full_every=6),
    "mixtral phimoe granitemoe": _MIXTRAL,
    "minimax_m2": _MIXTRAL._replace(defaults=_WIDE_HEADS),
    "olmoe glm4_moe": Family(experts=True),
    "qwen2_moe qwen3_moe qwen3_vl_moe": _QWEN_MOE,
    "gpt_oss": Family({"head_dim": 64, "sliding_window": 128}, experts=True, full_every=2, router="router"),
    "llama4": Family(
        _WIDE_HEADS | {"attention_chunk_size": 8192, "n_shared_experts": 1},
        experts=True,
        full_every=4,
        mlp="feed_forward",
        router="router",
        shared="shared_expert",
    ),
    "deepseek_v2 deepseek_v3 deepseek_v32 kimi_k2 kimi_k25 glm_moe_dsa mistral4": _DEEPSEEK,
    "glm4_moe_lite": _DEEPSEEK._replace(defaults={"first_k_dense_replace": 1}),
    "qwen3_next qwen3_5_moe": _QWEN_MOE._replace(defaults=_GATED_OUTPUT, mixer="delta", full_every=4),
    "qwen3_5": Family(_GATED_OUTPUT, mixer="delta", full_every=4),
    "nemotron_h": Family(mixer="mamba", gated=False, experts=True, mlp="mixer"),
}
FAMILIES = {name: family for names, family in _BY_NAMES.items() for name in names.split()}
EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")
# Each of these changes the layers in a way that is not counted.
UNKNOWN_FIELDS = (
    "block_configs",
    "cross_attention_layers",
    "num_kv_shared_layers",
    "shared_intermediate_size",
    "is_encoder_decoder",
)


def _refuse_foreign_fields(name: str, family: Family, fields: Fields) -> None:
    """A fine-tune with its own code may keep the name of a family whose layers it changed."""
    foreign = [
        *UNKNOWN_FIELDS,
        *(() if family.experts else EXPERT_COUNTS),
        *(() if family.attention == "latent" else ("kv_lora_rank", "index_topk")),
        *(() if family.mixer else ("hybrid_override_pattern", "linear_num_value_heads", "ssm_state_size")),
    ]
    if field := next((field for field in foreign if fields.values.get(field)), None):
        raise NoFigure(f"Prony does not know what {field} does in a {name} model.")


def family_of(config: Fields) -> tuple[str, Family, Fields]:
    """Its name, and the fields of the language model with the family's defaults."""
    text = config.section("text_config") or config.section("llm_config") or config
    name = (text.word("model_type") or config.word("model_type")).removesuffix("_text")
    if not name:
        raise NoFigure("The model's config has no model_type.")
    if not (family := FAMILIES.get(name)):
        raise NoFigure(f"Prony does not know the layers of a model of type {quoted(name)}.")
    outer = {key: config.values[key] for key in ("tie_word_embeddings", "dtype", "torch_dtype") if key in config.values}
    fields = Fields(family.defaults | outer | text.values)
    _refuse_foreign_fields(name, family, fields)
    return name, family, fields
