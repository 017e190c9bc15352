"""A model's matrices and caches, layer by layer. Norms, biases, convolutions and vision towers are left out."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from prony_diagnosis.efficiency.families import EXPERT_COUNTS, Family
from prony_diagnosis.efficiency.fields import MAX_SIZE, Fields, NoFigure, quoted

STATE_BYTES = {"": 4, "auto": 4, "float32": 4, "bfloat16": 2, "float16": 2}
NEMOTRON_LETTERS = {"M": "mamba", "*": "attention", "-": "mlp", "E": "moe"}
NEMOTRON_WORDS = {"linear_attention": "mamba", "full_attention": "attention"}


class Matrix(NamedTuple):
    """`weights` are those of one expert, if there are several, of which a token takes `chosen`."""

    name: str
    weights: int
    role: Literal["layer", "router", "embedding", "head"] = "layer"
    experts: int = 1
    chosen: int = 1


class Cache(NamedTuple):
    """Of one attention layer. `values` are kept for each token, and `flops` are spent on each token attended to."""

    values: int
    flops: int
    window: int | None = None
    """It attends to at most so many tokens."""
    reach: Literal["full", "sliding", "chunked", "sparse"] = "full"
    value_bytes: int | None = None
    """Unless the server's type of KV cache decides."""


class State(NamedTuple):
    """What a recurrent layer keeps for a sequence, however long that is."""

    bytes: int


Part = Matrix | Cache | State


def _reaches(name: str, family: Family, fields: Fields) -> list[str]:
    """As the words of `layer_types`, which a config may leave to its family's pattern."""
    if listed := fields.by_layer("layer_types"):
        return list(map(str, listed))
    layers = range(fields.layer_count())
    if name == "llama4" and (has_rope := fields.by_layer("no_rope_layers")):
        return ["chunked_attention" if each else "full_attention" for each in has_rope]
    if name in ("qwen2", "qwen3", "qwen2_vl", "qwen2_5_vl") and fields.flag("use_sliding_window"):
        first = fields.optional("max_window_layers") or 0
        return ["sliding_attention" if layer >= first else "full_attention" for layer in layers]
    if fields.flag("use_sliding_window") or fields.values.get("interleaved_sliding_window"):
        raise NoFigure(f"The config of this {name} model does not list which layers have a sliding window.")
    if family.full_every is None:
        return ["full_attention" for _ in layers]
    every = fields.optional("sliding_window_pattern", "full_attention_interval", "no_rope_layer_interval")
    every = every or family.full_every
    others = "chunked_attention" if name == "llama4" else "sliding_attention"
    others = "linear_attention" if family.mixer else others
    return ["full_attention" if every and (layer + 1) % every == 0 else others for layer in layers]


def _cache(fields: Fields, reach: str, values: int, flops: int) -> Cache:
    if reach == "sliding_attention":
        window = fields.optional("sliding_window")
        longest = fields.optional("max_position_embeddings") or MAX_SIZE
        is_void = not window or window >= longest or fields.values.get("use_sliding_window") is False
        return Cache(values, flops) if is_void else Cache(values, flops, window, "sliding")
    if reach == "chunked_attention" and (chunk := fields.optional("attention_chunk_size")):
        return Cache(values, flops, chunk, "chunked")
    if reach in ("full_attention", "chunked_attention"):
        return Cache(values, flops)
    raise NoFigure(f"Prony does not know a layer of type {quoted(reach)}.")


def _attention(family: Family, fields: Fields, place: str, reach: str) -> Iterator[Part]:
    hidden = fields.size("hidden_size")
    heads = fields.size("num_attention_heads")
    head_size = fields.optional("head_dim", "attention_head_dim") or hidden // heads
    queries = heads * head_size
    keys = (fields.optional("num_key_value_heads") or heads) * head_size
    gates = queries if fields.flag("attn_output_gate") else 0
    if family.fused:
        yield Matrix(f"{place}.qkv_proj", hidden * (queries + 2 * keys))
    else:
        yield Matrix(f"{place}.q_proj", hidden * (queries + gates))
        yield Matrix(f"{place}.k_proj", hidden * keys)
        yield Matrix(f"{place}.v_proj", hidden * keys)
    yield Matrix(f"{place}.o_proj", queries * hidden)
    yield _cache(fields, reach, 2 * keys, 4 * queries)


def _indexer(fields: Fields, place: str) -> Iterator[Part]:
    """It scores every token by a small 8-bit key, and attention then takes only the best."""
    hidden = fields.size("hidden_size")
    heads = fields.size("index_n_heads")
    head_size = fields.size("index_head_dim")
    yield Matrix(f"{place}.indexer.wq_b", fields.size("q_lora_rank") * heads * head_size)
    yield Matrix(f"{place}.indexer.wk", hidden * head_size)
    yield Matrix(f"{place}.indexer.weights_proj", hidden * heads, "router")
    yield Cache(head_size, 2 * heads * head_size, value_bytes=1)


def _latent_attention(fields: Fields, place: str, reach: str) -> Iterator[Part]:
    hidden = fields.size("hidden_size")
    heads = fields.size("num_attention_heads")
    rank = fields.size("kv_lora_rank")
    plain = fields.size("qk_nope_head_dim")
    rotary = fields.size("qk_rope_head_dim")
    value = fields.size("v_head_dim")
    if query_rank := fields.optional("q_lora_rank"):
        yield Matrix(f"{place}.q_a_proj", hidden * query_rank)
        yield Matrix(f"{place}.q_b_proj", query_rank * heads * (plain + rotary))
    else:
        yield Matrix(f"{place}.q_proj", hidden * heads * (plain + rotary))
    yield Matrix(f"{place}.kv_a_proj_with_mqa", hidden * (rank + rotary))
    yield Matrix(f"{place}.kv_b_proj", rank * heads * (plain + value))
    yield Matrix(f"{place}.o_proj", heads * value * hidden)
    flops = 2 * heads * (plain + rotary + value)
    if not (best := fields.optional("index_topk")):
        yield _cache(fields, reach, rank + rotary, flops)
        return
    shares_indexers = any(each != "full" for each in fields.items("indexer_types") or [])
    if shares_indexers or (fields.optional("index_topk_freq") or 1) > 1 or fields.values.get("index_topk_pattern"):
        raise NoFigure("Prony does not know layers that share an indexer.")
    yield Cache(rank + rotary, flops, best, "sparse")
    yield from _indexer(fields, place)


def _state(fields: Fields, values: int) -> State:
    kind = fields.word("mamba_ssm_dtype") or fields.word("mamba_ssm_cache_dtype")
    if kind not in STATE_BYTES:
        raise NoFigure(f"Prony does not know a recurrent state of type {quoted(kind)}.")
    return State(values * STATE_BYTES[kind])


def _delta_net(name: str, fields: Fields, place: str) -> Iterator[Part]:
    hidden = fields.size("hidden_size")
    key_size = fields.size("linear_key_head_dim")
    value_heads = fields.size("linear_num_value_heads")
    keys = fields.size("linear_num_key_heads") * key_size
    values = value_heads * fields.size("linear_value_head_dim")
    if name == "qwen3_next":
        inputs = {"qkvz": 2 * keys + 2 * values, "ba": 2 * value_heads}
    else:
        inputs = {"qkv": 2 * keys + values, "z": values, "b": value_heads, "a": value_heads}
    yield from (Matrix(f"{place}.in_proj_{part}", hidden * size) for part, size in inputs.items())
    yield Matrix(f"{place}.out_proj", values * hidden)
    yield _state(fields, key_size * values)


def _mamba(fields: Fields, place: str) -> Iterator[Part]:
    hidden = fields.size("hidden_size")
    heads = fields.size("mamba_num_heads")
    inner = heads * fields.size("mamba_head_dim")
    state_size = fields.size("ssm_state_size")
    yield Matrix(f"{place}.in_proj", hidden * (2 * inner + 2 * fields.size("n_groups") * state_size + heads))
    yield Matrix(f"{place}.out_proj", inner * hidden)
    yield _state(fields, inner * state_size)


def _mlp(family: Family, place: str, weights: int, experts: int = 1, chosen: int = 1) -> Iterator[Matrix]:
    """`weights` are those of one of its matrices."""
    matrices = {"gate_proj": 1, "up_proj": 1, "down_proj": 1} if family.gated else {"up_proj": 1, "down_proj": 1}
    if family.fused:
        matrices = {"gate_up_proj": 2, "down_proj": 1}
    elif family.mlp == "block_sparse_moe":
        matrices = {"w1": 1, "w2": 1, "w3": 1}
    for name, count in matrices.items():
        yield Matrix(f"{place}.{name}", count * weights, "layer", experts, chosen)


def _dense(family: Family, fields: Fields, place: str) -> Iterator[Matrix]:
    return _mlp(family, place, fields.size("hidden_size") * fields.size("intermediate_size_mlp", "intermediate_size"))


def _experts(family: Family, fields: Fields, place: str) -> Iterator[Matrix]:
    hidden = fields.size("hidden_size")
    experts = fields.size(*EXPERT_COUNTS)
    chosen = fields.size("num_experts_per_tok", "experts_per_token")
    if chosen > experts:
        raise NoFigure(f"The model's config chooses {chosen} of {experts} experts.")
    size = fields.size("moe_intermediate_size", "intermediate_size")
    yield Matrix(f"{place}.{family.router}", hidden * experts, "router")
    if latent := fields.optional("moe_latent_size"):
        yield Matrix(f"{place}.fc1_latent_proj", hidden * latent)
        yield Matrix(f"{place}.fc2_latent_proj", latent * hidden)
    yield from _mlp(family, f"{place}.experts.0", (latent or hidden) * size, experts, chosen)
    shared = fields.optional("shared_expert_intermediate_size", "moe_shared_expert_intermediate_size")
    if shared := shared or size * (fields.optional("n_shared_experts") or 0):
        yield from _mlp(family, f"{place}.{family.shared}", hidden * shared)


def _has_experts(fields: Fields, layer: int) -> bool:
    if (listed := fields.items("moe_layers")) is not None:
        return layer in listed
    if kinds := fields.by_layer("mlp_layer_types"):
        return bool(kinds[layer] != "dense")
    if layer < (fields.optional("first_k_dense_replace") or 0) or layer in (fields.items("mlp_only_layers") or []):
        return False
    step = fields.optional("decoder_sparse_step", "interleave_moe_layer_step") or 1
    return (layer + 1) % step == 0 and layer % (fields.optional("moe_layer_freq") or 1) == 0


def _nemotron_layers(family: Family, fields: Fields) -> Iterator[Part]:
    """Each layer is only one thing: a mixer, an attention, an MLP or experts."""
    if pattern := fields.values.get("hybrid_override_pattern"):
        kinds = [NEMOTRON_LETTERS.get(letter, letter) for letter in str(pattern)]
    else:
        listed = fields.items("layers_block_type") or fields.items("layer_types") or []
        kinds = [NEMOTRON_WORDS.get(str(word), str(word)) for word in listed]
    if not kinds or len(kinds) != Fields({"num_hidden_layers": len(kinds)} | fields.values).layer_count():
        raise NoFigure("The model's hybrid_override_pattern does not list each of its layers.")
    for layer, kind in enumerate(kinds):
        place = f"layers.{layer}.mixer"
        if kind == "mamba":
            yield from _mamba(fields, place)
        elif kind == "mlp":
            yield from _dense(family, fields, place)
        elif kind == "moe":
            yield from _experts(family, fields, place)
        else:
            yield from _attention(family, fields, place, "full_attention" if kind == "attention" else kind)


def _transformer_layers(name: str, family: Family, fields: Fields) -> Iterator[Part]:
    for layer, reach in enumerate(_reaches(name, family, fields)):
        place = f"layers.{layer}"
        if reach == "linear_attention" and family.mixer:
            yield from _delta_net(name, fields, f"{place}.linear_attn")
        elif family.attention == "latent":
            yield from _latent_attention(fields, f"{place}.self_attn", reach)
        else:
            yield from _attention(family, fields, f"{place}.self_attn", reach)
        feed_forward = _experts if family.experts and _has_experts(fields, layer) else _dense
        yield from feed_forward(family, fields, f"{place}.{family.mlp}")


def parts_of(name: str, family: Family, fields: Fields) -> Iterator[Part]:
    """Tied embeddings are one matrix, which is counted as the head."""
    table = fields.size("vocab_size") * fields.size("hidden_size")
    if not fields.flag("tie_word_embeddings"):
        yield Matrix("embed_tokens", table, "embedding")
    yield Matrix("lm_head", table, "head")
    yield from (
        _nemotron_layers(family, fields) if family.mixer == "mamba" else _transformer_layers(name, family, fields)
    )
