"""Counts from models' configs, and the GPUs' names."""

import json
import random
from contextlib import suppress
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import pytest

from prony_common.errors import PronyError
from prony_diagnosis.efficiency import config_files
from prony_diagnosis.efficiency.assess import other_size_in
from prony_diagnosis.efficiency.config_files import config_at, given_config
from prony_diagnosis.efficiency.families import family_of
from prony_diagnosis.efficiency.fields import Fields, NoFigure
from prony_diagnosis.efficiency.layers import Cache, parts_of
from prony_diagnosis.efficiency.model import Model
from prony_diagnosis.efficiency.peaks import GPUS, gpus_named
from support.processes import SHARED

BUILT = list(map(json.loads, (Path(__file__).parents[1] / "data/model_counts.jsonl").read_text().splitlines()))
TINY = {case["config"]["model_type"]: case["config"] for case in reversed(BUILT)}
DENSE = TINY["llama"]
TABLES = 2 * 96 * 1000
ATTENTION = 12 * 2 * 96 * 16 * (6 + 2)
MLP = 12 * 3 * 96 * 160


def counts(config, separate=None):
    return Model(config, separate).counts("")


@pytest.mark.parametrize("case", BUILT, ids=lambda case: case["config"]["model_type"])
def test_counts_are_those_of_the_model_that_transformers_builds(case):
    found = counts(case["config"])
    assert found.total_parameters == case["total"]
    assert found.active_parameters == case["total"] - case["in_experts"] * 6 // 8
    caches = [part for part in parts_of(*family_of(Fields(case["config"]))) if isinstance(part, Cache)]
    assert sum(cache.reach in ("sliding", "chunked") for cache in caches) == case["windowed_layers"]


def test_published_models_give_the_expected_counts():
    if not (folder := SHARED / "serving-data").exists():
        pytest.skip("the shared data is absent")
    expected = {k: v for k, v in json.loads((folder / "expected.json").read_text()).items() if "model-configs" in k}
    assert expected
    for name, right in expected.items():
        found = counts(*config_at(folder / name))
        parameters = [found.total_parameters, found.active_parameters, found.active_without_input_embedding]
        caches = [found.kv_bytes_per_token, found.sliding_kv_bytes_per_token, found.state_bytes_per_sequence]
        assert parameters + caches == list(right.values()), name


def test_a_nested_language_model_takes_the_outer_tying_and_quantization():
    outer = {"model_type": "llava", "tie_word_embeddings": True, "quantization_config": {"quant_method": "fp8"}}
    found = counts(outer | {"text_config": DENSE})
    assert found.total_parameters == found.active_without_input_embedding == TABLES // 2 + ATTENTION + MLP
    assert found.weight_bytes == TABLES + ATTENTION + MLP


def test_what_a_step_reads_and_computes():
    dense = Model(DENSE)
    assert dense.weight_bytes_read(64) == TABLES + 2 * (ATTENTION + MLP)
    assert dense.sequence_bytes_read(100, 8) == 100 * 12 * 2 * 2 * 16
    assert dense.prefill_flops(100, 40) == {"bf16": 120 * (ATTENTION + MLP) + TABLES + 12 * 4 * 96 * (5000 - 800)}
    assert Model(TINY["starcoder2"] | {"sliding_window": 64}).sequence_bytes_read(100, 8) == 64 * 12 * 2 * 2 * 16
    experts = Model(TINY["mixtral"])
    assert experts.weight_bytes_read(2) - experts.weight_bytes_read(1) == pytest.approx(2 * MLP * (3.5 - 2))
    assert counts(TINY["nemotron_h"]).state_bytes_per_sequence == 5 * 8 * 12 * 16 * 4
    assert counts(TINY["deepseek_v3"]).kv_bytes_per_token == 12 * (24 + 8) * 2


def compressed(weights, inputs=None, targets=("Linear",), ignore=("lm_head",)):
    group = {"weights": weights, "input_activations": inputs, "targets": list(targets)}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}, "ignore": list(ignore)}


FLOAT8 = {"num_bits": 8, "type": "float"}
INT4 = {"num_bits": 4, "type": "int", "group_size": 32}


@pytest.mark.parametrize(
    ("quantization", "attention_bits", "mlp_bits", "precisions"),
    [
        ({"quant_method": "awq", "bits": 4, "group_size": 128, "modules_to_not_convert": ["gate"]}, 4.156, 4.156, ""),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1, "dynamic": {"-:.*attn.*": {}}}, 16, 8, ""),
        ({"quant_method": "fbgemm_fp8", "modules_to_not_convert": ["model.layers.*.self_attn"]}, 16, 8, "fp8"),
        (
            {"quant_method": "fp8", "ignored_layers": ["model.layers.1.mlp", "visual.layers.2.mlp"]},
            8,
            8 + 8 / 12,
            "fp8",
        ),
        (compressed(FLOAT8, FLOAT8), 8, 8, "fp8"),
        (compressed(INT4, ignore=["lm_head", "re:.*self_attn.*"]), 16, 4.5, ""),
        (compressed(INT4, targets=[r"re:model\.layers\.\d+\.self_attn"]), 4.5, 16, ""),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["*self_attn*"]}, 16, 4.5, "fp4"),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, 4.5, 4.5, ""),
    ],
)
def test_quantized_weights(quantization, attention_bits, mlp_bits, precisions):
    model = Model(DENSE | {"quantization_config": quantization})
    size = 2 * TABLES + (ATTENTION * attention_bits + MLP * mlp_bits) / 8
    assert model.counts("").weight_bytes == pytest.approx(size, rel=1e-4)
    assert set(model.decode_flops(1)) == {"bf16", *precisions.split()}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"model_type": "gpt2"}, "of type 'gpt2'"),
        ({"model_type": "mamba"}, "of type 'mamba'"),
        ({"model_type": None}, "no model_type"),
        ({"num_local_experts": 8}, "what num_local_experts does"),
        ({"hidden_size": None}, "no hidden_size"),
        ({"intermediate_size": [1, 2]}, "not a whole number"),
        ({"num_hidden_layers": 10**6}, "the limit is 1,024"),
        ({"layer_types": ["conv"] * 12}, "of type 'conv'"),
        ({"layer_types": ["full_attention"]}, "1 of its 12"),
        ({"torch_dtype": "float8_e4m3fn"}, "weights of type"),
        ({"quantization_config": {"quant_method": "aqlm"}}, "quantization 'aqlm'"),
        ({"quantization_config": {"quant_method": "mxfp4"}}, "names no module"),
        ({"quantization_config": compressed(INT4, ignore=["re:(.*)*x"])}, "cannot follow"),
    ],
)
def test_what_is_not_known_gives_no_figure(change, said):
    with pytest.raises(NoFigure, match=said):
        counts(DENSE | change)


def test_any_value_in_any_field_gives_counts_or_a_reason():
    dice = random.Random(0)
    values = [None, 0, -1, 1, 2.5, float("nan"), float("inf"), 10**30, "7", True, [], [[]], {}, {"a": []}, [{}] * 12]
    names = {name for config in TINY.values() for name in config} | {"text_config", "layer_types", "moe_layers"}
    counted = 0
    for _ in range(600):
        quantization = dice.choice([compressed(INT4), {"quant_method": "gptq", "bits": 4}])
        quantization[dice.choice([*quantization, "dynamic", "group_size", "kv_cache_scheme"])] = dice.choice(values)
        config = dice.choice(BUILT)["config"] | {dice.choice(sorted(names)): dice.choice(values)}
        with suppress(NoFigure):
            found = counts(config, dice.choice([None, quantization]))
            assert found.total_parameters >= found.active_parameters > 0
            counted += 1
    assert counted > 100


def test_a_folder_gives_its_config_and_the_quantization_beside_it(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(DENSE | {"time_step_limit": [0, float("inf")]}), "utf-16")
    (tmp_path / "hf_quant_config.json").write_text(
        '{"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}'
    )
    model = Model(*given_config(str(tmp_path)))
    assert (model.formats, model.kv_bits) == (["FP8"], 8)


@pytest.mark.parametrize(
    ("text", "said"),
    [("{", "not valid JSON"), ("[" * 10**5, "not valid JSON"), ("[]", "no object"), ("{}", "no model_type")],
    ids=range(4),
)
def test_a_damaged_config_is_an_error(tmp_path, text, said):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(PronyError, match=said):
        given_config(str(tmp_path))


def test_a_hub_that_never_answers_is_given_up(monkeypatch):
    released = Event()
    monkeypatch.setattr(config_files, "_download", lambda *_: released.wait())
    monkeypatch.setattr(config_files, "HUB_SECONDS", 0.01)
    with pytest.raises(NoFigure, match="did not answer"):
        given_config("nobody/no-model")
    released.set()


@pytest.mark.parametrize(
    ("meant", "names"),
    [
        (
            "H100 SXM",
            "NVIDIA H100 80GB HBM3, NVIDIA-H100-80GB-HBM3, h100_sxm, H100-SXM5-80GB, H100SXM, nvidia-h100-mega-80gb",
        ),
        ("H100 PCIe", "NVIDIA H100 PCIe, h100 pci-e 80 GB"),
        ("H100 NVL", "NVIDIA H100 NVL, H100NVL"),
        ("A100 SXM 40GB", "NVIDIA A100-SXM4-40GB"),
        ("A100 PCIe 80GB", "NVIDIA A100 80GB PCIe"),
        ("A10G", "NVIDIA A10G, a10g"),
        ("A10", "NVIDIA A10"),
        ("H20", "NVIDIA H20"),
        ("H20-3e", "NVIDIA H20-3e"),
        ("H200", "NVIDIA H200, h200 141g"),
        ("T4", "Tesla T4, nvidia-tesla-t4"),
        ("B300", "NVIDIA B300 SXM6 AC"),
        ("RTX 4090", "NVIDIA GeForce RTX 4090, rtx4090, 4090"),
        ("RTX PRO 6000 Server", "NVIDIA RTX PRO 6000 Blackwell Server Edition, rtxpro6000-server"),
        ("MI300X", "AMD Instinct MI300X, AMD_Instinct_MI300X_OAM, mi300x"),
        ("MI325X", "AMD Instinct MI325 OAM, MI325X"),
        *((gpu.name, gpu.name) for gpu in GPUS),
    ],
)
def test_a_gpu_by_its_names(meant, names):
    for name in names.split(", "):
        assert [gpu.name for gpu in gpus_named(name)] == [meant], name


@pytest.mark.parametrize(
    "name",
    [
        "H2",
        "H800",
        "RTX 4090 D",
        "RTX 4090 Laptop GPU",
        "A100-SXM4-40GB-MIG-1g.5gb",
        "GRID A100-4C",
        "H100 40GB",
        "A100 H100",
        "MI300A",
        "NVIDIA",
        "NVIDIA-L4-SHARED",
        "RTX PRO 6000 Blackwell Max-Q Workstation Edition",
    ],
)
def test_a_relative_or_a_slice_of_a_gpu_has_no_peaks(name):
    with pytest.raises(NoFigure):
        gpus_named(name)


@pytest.mark.parametrize(
    ("name", "doubted"), [("org/L-3.1-405B-FP8", True), ("q-30B-A3B", False), ("m-8x7B", False), ("chat", False)]
)
def test_a_config_of_another_size_than_the_name_says_is_doubted(name, doubted):
    counts = SimpleNamespace(total_parameters=30.5e9, active_parameters=3.3e9)
    assert bool(other_size_in(name, counts)) == doubted
