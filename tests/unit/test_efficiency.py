"""The shares of a GPU's peaks that a run reaches, and which GPUs count."""

import gzip
import json
from statistics import fmean
from types import SimpleNamespace

import pytest

from prony._commands import report
from prony._commands.explain import main
from prony_analysis.runs import only_run
from prony_analysis.timeline import Track
from prony_analysis.used_gpus import gpu_count
from prony_diagnosis.efficiency import assess, config_files
from prony_diagnosis.efficiency.assess import Assessor
from prony_diagnosis.efficiency.config_files import ConfigFiles
from prony_diagnosis.efficiency.fields import NoFigure
from prony_diagnosis.efficiency.hardware import Overrides
from prony_records import gpu_export
from prony_records.gpu_signals import Device
from support.processes import SHARED
from support.stored import sampled, store_run

CONFIG = {
    "model_type": "llama",
    "hidden_size": 2000,
    "intermediate_size": 5000,
    "num_hidden_layers": 20,
    "num_attention_heads": 20,
    "num_key_value_heads": 5,
    "vocab_size": 50_000,
}
LAYERS = 20 * (10_000_000 + 30_000_000)
HEAD = 100_000_000
WEIGHT_BYTES = 2 * (LAYERS + HEAD)
KV_BYTES = 20 * 2 * 500 * 2
# Ten requests decode at once, each with 1,050 tokens of context.
FIGURES = {
    "request_count": 100,
    "request_throughput": 10,
    "output_token_throughput": 1000,
    "total_token_throughput": 11_000,
    "input_sequence_length": 1000,
    "output_sequence_length": 100,
    "time_to_first_token": 50,
    "inter_token_latency": 10,
    "request_latency": 1040,
    "effective_decode_concurrency": 10,
}


def telemetry(*gpus):
    listed = {
        f"gpu_{n}": {"gpu_name": name, "gpu_uuid": str(n), "metrics": {"nvidia_gpu_utilization": {"max": busy}}}
        for n, (name, busy) in enumerate(gpus)
    }
    return {"telemetry_data": {"endpoints": {"host": {"gpus": listed}}}}


@pytest.fixture
def assessed(tmp_path, monkeypatch):
    monkeypatch.setattr(config_files, "config_on_hub", lambda _: ConfigFiles(CONFIG, None))

    def run(given=None, model="org/model", timeline=None, **summary):
        summary = {
            tag: {"avg": v} if tag in FIGURES or isinstance(v, int) else v for tag, v in (FIGURES | summary).items()
        }
        store_run(
            tmp_path, count=1, timeline=timeline, input_config={"models": {"items": [{"name": model}]}}, **summary
        )
        (tmp_path / "profile_export.jsonl").unlink()
        return Assessor(given or Overrides(gpu="A10G")).assess(only_run(tmp_path))

    return run


def test_the_shares_and_the_speed_that_the_hardware_allows(assessed):
    found = assessed()
    size = WEIGHT_BYTES + 10 * 1050 * KV_BYTES
    flops = 2 * LAYERS * 1000 + 2 * HEAD + 20 * 4 * 2000 * 1000**2 / 2
    assert found.decode.bandwidth_share == pytest.approx(size / 0.010 / 600e9)
    assert found.decode.allowed_tokens_per_second_per_user == pytest.approx(600e9 / size)
    assert found.prefill.flops_share == pytest.approx(flops / 0.050 / 70e12)
    assert (found.prefill.is_lower_bound, found.unknown) == (True, [])
    assert "taken to have one GPU" in found.assumptions[0]
    assert found.costs == {}


def test_each_replica_reads_all_the_weights(assessed):
    sharded = assessed(Overrides(gpu="A10G", gpus=2)).decode
    assert sharded.bandwidth_share == pytest.approx(assessed().decode.bandwidth_share / 2)
    stated = assessed(Overrides(gpu="A10G", gpus=2), servers=[{"url": "here", "tensor_parallel": 1}]).decode
    assert stated == assessed(Overrides(gpu="A10G", gpus=2, replicas=2)).decode
    assert stated.bandwidth_share == pytest.approx((WEIGHT_BYTES + 5 * 1050 * KV_BYTES) / 0.010 / 600e9)


def test_the_kv_type_and_speculation_change_what_a_step_reads(assessed):
    narrow = assessed(servers=[{"url": "here", "kv_cache_type": "fp8_e4m3"}]).decode
    assert narrow.bytes_per_step == WEIGHT_BYTES + 10 * 1050 * KV_BYTES / 2
    guessed = assessed(total_spec_decode_steps=100, total_accepted_draft_tokens=150, total_draft_tokens=300).decode
    assert guessed.bandwidth_share == pytest.approx(assessed().decode.bandwidth_share / 2.5)


def test_cached_tokens_and_the_queue_are_no_prefill(assessed):
    assert assessed(usage_prompt_cache_read_tokens=900).prefill.tokens == pytest.approx(100)
    assert assessed(time_to_first_token=5000, request_latency=6000).prefill.ms == 100  # one ends every 100 ms
    count = [0] * 11 + [100]
    signals = {"prefill_count": count, "prefill_seconds": [0.03 * n for n in count], "running": 10}
    timed = assessed(timeline=sampled([signals])).prefill
    assert (timed.ms, timed.is_lower_bound) == (pytest.approx(30), False)


def test_a_share_above_the_peak_says_that_an_input_is_wrong(assessed):
    found = assessed(inter_token_latency=1, time_to_first_token=2)
    assert not found.decode.is_possible
    assert not found.prefill.is_possible
    assert "an input is wrong" in found.decode.text


def test_a_share_near_the_peak_puts_all_in_doubt(assessed):
    assert assess.DOUBT not in assessed().assumptions
    for near in ({"inter_token_latency": 4}, {"time_to_first_token": 25}):
        found = assessed(**near)
        assert (found.decode.is_possible, found.prefill.is_possible) == (True, True)
        assert assess.DOUBT in found.assumptions


def test_replicas_with_no_count_of_gpus_have_one_each(assessed):
    found = assessed(Overrides(gpu="A10G", replicas=2))
    assert found.decode == assessed(Overrides(gpu="A10G", gpus=2, replicas=2)).decode
    assert "Each replica is taken to have one GPU" in found.assumptions[0]


@pytest.mark.parametrize("status", [401, 403, 404, 500, None])
def test_only_a_refusal_by_the_hub_points_to_a_token(monkeypatch, status):
    def fail(*_):
        error = OSError("it failed")
        error.response = status and SimpleNamespace(status_code=status)
        raise error

    monkeypatch.setattr(config_files, "_download", fail)
    with pytest.raises(NoFigure, match="of nobody/no-model: ") as raised:
        config_files.given_config("https://huggingface.co/nobody/no-model/blob/main/config.json")
    assert ("HF_TOKEN" in str(raised.value)) == (status in (401, 403, 404))


def test_a_report_has_costs_and_on_request_the_shares(assessed, tmp_path):
    def page(*flags):
        report.main([str(tmp_path), *flags])
        return (tmp_path / "report.html").read_text()

    found = assessed(Overrides(gpu="A10G", gpus=1))
    assert found.decode.text in page("--gpu", "A10G", "--gpus", "1")
    assert "does not know the peaks" in page("--gpu", "Z9")
    plain = page("--gpus", "1", "--gpu-hour-cost", "3.6")
    assert "</span> 1 per million output tokens" in plain
    assert "memory bandwidth" not in plain


def test_only_the_busy_gpus_of_a_node_count(assessed):
    found = assessed(Overrides(), **telemetry(("NVIDIA L4", 90), ("NVIDIA L4", 80), ("NVIDIA H200", 0)))
    assert (found.hardware.gpu, found.hardware.gpus) == ("L4", 2)
    assert found.costs == {"output_tokens_per_second_per_gpu": 500, "total_tokens_per_second_per_gpu": 5500}
    neighbour = telemetry(("NVIDIA L4", 90), ("NVIDIA L4", 80)) | {"servers": [{"tensor_parallel": 1}]}
    assert gpu_count(neighbour) == (None, "the server says that it has 1 GPU, but 2 were busy")


def test_tokens_per_joule_leave_out_an_idle_gpu_and_a_divided_one_has_no_count():
    def device(number, watts, busy, is_divided=False):
        track = Track("", "nvidia", "http://host/", [0, 10**9], {"power_w": [watts] * 2, "utilization": [busy] * 2})
        return Device(track, number, str(number), "NVIDIA L4", "host", is_divided)

    def summary_of(devices):
        read = {"endpoints": gpu_export.by_endpoint(devices, (0, 10**9))}
        return {"ledger": {"succeeded": 1}, "total_osl": {"avg": 600}, "telemetry_data": read}

    devices = [device(0, 200, 90), device(1, 100, 0)]
    found = gpu_export.energy_metrics(devices, [(0, 10**9)], summary_of(devices))
    assert (found["output_tokens_per_joule"]["avg"], found["nvidia_output_tokens_per_joule"]["avg"]) == (3, 2)
    assert gpu_count(summary_of(devices)) == (1, "the busy ones of 2 sampled")
    assert gpu_count(summary_of([device(0, 200, 90, is_divided=True)])).gpus is None


@pytest.mark.parametrize(
    ("given", "summary", "said"),
    [
        (Overrides(), {}, "Give --gpu"),
        (Overrides(), telemetry(("NVIDIA L4", 90), ("NVIDIA H200", 90)), "several kinds"),
        (Overrides(), telemetry(("NVIDIA L4", 0)), "No sampled GPU was busy"),
        (Overrides(), telemetry(("Mock GPU", 90)), "simulated"),
        (Overrides(gpu="Z9"), {}, "does not know the peaks"),
        (Overrides(gpu="L4", gpus=3, replicas=2), {}, "cannot be divided"),
        (Overrides(gpu="L4"), {"model": "org/model-AWQ"}, "name says AWQ"),
        (Overrides(gpu="L4"), {"servers": [{"kind": "llama.cpp"}]}, "GGUF"),
        (Overrides(gpu="L4"), {"request_count": 0}, "No request succeeded"),
    ],
)
def test_what_is_not_known_gives_no_share(assessed, given, summary, said):
    found = assessed(given, **summary)
    assert (found.decode, found.prefill) == (None, None)
    assert said in " ".join(found.unknown)


def test_the_command_gives_every_point_of_a_sweep(tmp_path, capsys):
    (config := tmp_path / "config.json").write_text(json.dumps(CONFIG))
    for load in (1, 4, 16):
        store_run(tmp_path / f"sweep/concurrency_{load}", count=40, concurrency=load)
    line = f"{tmp_path}/sweep --model-config {config} --gpu H100 --gpus 1 --gpu-hour-cost 2".split()
    main([*line, "-o", "json"])
    found = json.loads(capsys.readouterr().out)
    points = found["efficiency_by_point"]
    assert [point["label"] for point in points] == ["concurrency 1", "concurrency 4", "concurrency 16"]
    assert found["efficiency"] == points[-1]["efficiency"]
    assert points[0]["efficiency"]["decode"]["bandwidth_share"] == pytest.approx(
        WEIGHT_BYTES / 0.010 / 3350e9, rel=0.03
    )
    main(line)
    assert "H100 is taken to be the H100 SXM" in capsys.readouterr().out


def test_llama_on_a_real_a10g_reaches_76_percent(assessed):
    if not (folder := SHARED / "serving-data").exists():
        pytest.skip("the shared data is absent")
    path = folder / "measurements/a10g-llama8b/throughput_ramp_extended_vllm.json.gz"
    alone = json.loads(gzip.decompress(path.read_bytes()))["requests"][:150]
    gap = fmean((each["total_ms"] - each["ttft_ms"]) / (each["output_tokens"] - 1) for each in alone)
    figures = {"input_sequence_length": 17, "output_sequence_length": 256, "effective_decode_concurrency": 1}
    given = Overrides(str(folder / "model-configs/Llama-3.1-8B.json"), "NVIDIA A10G")
    assert round(assessed(given, inter_token_latency=gap, **figures).decode.bandwidth_share, 2) == 0.76
