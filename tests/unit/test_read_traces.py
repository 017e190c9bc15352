"""Reading PyTorch traces: the stream of JSON, the intervals, the kernels' names, and files that are not traces."""

import gzip
import io
import json
import os
import random
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from prony_common.errors import UsageError
from prony_common.kernel_names import label, short_name
from prony_profiler.traces import recording, stream
from prony_profiler.traces.classes import class_of
from prony_profiler.traces.intervals import union
from prony_profiler.traces.reduce import read_traces
from prony_profiler.traces.stream import CutOff, Malformed, TraceStream
from support.kernel_traces import DECODE, GEMM, kernel, span, step, write
from support.processes import ROOT

PUBLIC = Path(os.environ.get("PRONY_SERVING_DATA", ROOT.parent / "shared" / "serving-data"))
AWKWARD = ["}, {", '"},{"', "\\", "]}", "é😀", '"traceEvents":[', "\n", "a" * 70, ""]


def shuffled(rng, fields):
    return dict(rng.sample(list(fields.items()), len(fields)))


def random_document(rng):
    def event(number):
        args = {"inputs": [{"a": rng.choice(AWKWARD)}, {"cat": "kernel"}, {}], "correlation": number}
        fields = {"cat": "kernel", "name": rng.choice(AWKWARD), "ts": rng.random() * 1e12, "args": args}
        return shuffled(rng, fields)

    events = [event(number) for number in range(rng.randrange(30))]
    others = {"cupti_version": 12345.678e3, "nested": {"traceEvents": [{}, {}]}, "later": [{"ts": 1}, {"ts": 2}]}
    layout = rng.choice([{}, {"indent": 2}, {"separators": (",", ":")}, {"separators": (" \r\n,\t", " : ")}])
    return events, json.dumps(
        shuffled(rng, others | {"traceEvents": events}), ensure_ascii=rng.random() < 0.5, **layout
    )


def events_of(text, chunk):
    reader = TraceStream(io.StringIO(text), chunk)
    return [(each.name, each.ts, each.args.correlation) for batch in reader.batches() for each in batch], reader.header


def test_any_layout_and_chunk_size_give_the_same_events():
    rng = random.Random(1)
    for _ in range(150):
        events, text = random_document(rng)
        expected = [(each["name"], each["ts"], each["args"]["correlation"]) for each in events]
        for chunk in (rng.randint(1, 40), rng.randint(40, 3000)):
            assert events_of(text, chunk) == (expected, {"cupti_version": 12345678})


def test_a_trace_that_ends_anywhere_early_is_cut_off():
    rng = random.Random(2)
    for _ in range(300):
        _, text = random_document(rng)
        with pytest.raises(CutOff):
            events_of(text[: rng.randrange(1, len(text))], rng.choice([7, 500, 1 << 20]))


def test_a_changed_character_is_refused_unless_it_is_still_json():
    rng = random.Random(3)
    refused = 0
    for _ in range(300):
        _, text = random_document(rng)
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice('{}[],:"x') + text[at + 1 :]
        try:
            json.loads(text, strict=False)
        except ValueError:
            refused += 1
            with pytest.raises(Malformed):
                list(TraceStream(io.StringIO(text), rng.choice([50, 2000])).batches())
    assert refused > 100


def test_intervals_agree_with_counting_each_moment():
    rng = np.random.default_rng(4)
    for _ in range(200):
        starts = np.sort(rng.integers(0, 100, rng.integers(0, 12)))
        ends = starts + rng.integers(0, 25, len(starts))
        moments = {moment for start, end in zip(starts, ends, strict=True) for moment in range(start, end)}
        joined = union(starts, ends)
        assert joined.length == len(moments)
        assert all(joined.starts[1:] > joined.ends[:-1])
        windows = np.sort(rng.integers(-10, 140, (2, 8)), axis=0)
        assert list(joined.within(*windows)) == [len(moments & set(range(*each))) for each in windows.T]


def test_memory_does_not_grow_with_events_that_are_not_kept():
    filler = json.dumps(span("python_function", "model.py(1): forward" * 20, 0, 1)) + ","
    text = io.StringIO('{"traceEvents":[' + filler * 30_000 + json.dumps(kernel(GEMM, 0, 5)[0]) + "]}")
    tracemalloc.start()
    found = recording.record(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(found.names) == [GEMM]
    assert peak < len(filler) * 30_000 / 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_trace_that_windows_saved_gives_the_same_answer(tmp_path, encoding):
    path = write(tmp_path / "a.json", step(DECODE, 0))
    clean = read_traces([path])
    path.write_text(json.dumps(json.loads(path.read_text()), indent=1), encoding, newline="\r\n")
    assert read_traces([path]) == clean


def test_names_that_are_not_valid_text_lose_no_kernel(tmp_path):
    path = write(tmp_path / "a.json", kernel("AAA", 0, 5) + kernel("\ud800", 5, 5))
    path.write_bytes(path.read_bytes().replace(b"AAA", b"a\xff\tb"))
    assert {each.name for each in read_traces([path]).kernels} == {"a\ufffd\tb", "?"}


GOOD = json.dumps({"traceEvents": step(DECODE, 0)}).encode()
PACKED = gzip.compress(GOOD)
REFUSED = {
    "is empty": b"",
    "is cut off.": GOOD[:-40],
    "is cut off": PACKED[:-20],
    "gzip data": PACKED[:-8] + bytes(8),
    "damaged at character 18": GOOD.replace(b"[{", b"[?", 1),
    "more follows": GOOD + GOOD,
    "Nsight Compute": (ROOT / "tests/data/ncu/raw.csv").read_bytes(),
    "Nsight Systems": b"NVIDIA Tegra Profiler Report 1\0\0",
    "an archive": b"PK\x03\x04",
    "it is not JSON": b"\x89PNG",
    "no list of traceEvents": b'{"request_count": 1}',
    "other than events": b"[1, 2]",
    "another tool's trace": b'{"traceEvents": [{"ph": "X", "cat": "v8", "name": "Run", "ts": 1, "dur": 2}]}',
    "nested too deeply": b"[" * 100_000,
    "valid ts and dur": b'[{"ph": "X", "cat": "kernel", "name": "a", "ts": NaN, "dur": 1}]',
}


@pytest.mark.parametrize("said", REFUSED)
def test_a_damaged_or_foreign_file_is_named_as_such(tmp_path, said):
    (tmp_path / "file").write_bytes(REFUSED[said])
    with pytest.raises(UsageError, match=said):
        read_traces([tmp_path / "file"])


def test_a_kernel_with_no_valid_time_is_left_out_with_a_warning(tmp_path):
    trace = read_traces([write(tmp_path / "a.json", kernel(GEMM, 0, 5) + kernel(GEMM, 9, -1) + kernel(GEMM, 9, None))])
    assert (trace.launches, trace.kernel_us) == (1, 5)
    assert "2 kernel(s) with no valid time" in trace.warnings[0]


def test_the_limits_refuse(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "MAX_VALUE", 1000)
    with pytest.raises(Malformed, match="value of over"):
        events_of(json.dumps([{"name": "a" * 5000}]), 100)
    monkeypatch.setattr(recording, "MAX_KEPT", 5)
    with pytest.raises(UsageError, match="over 5 kernels"):
        read_traces([write(tmp_path / "a.json", step(DECODE, 0))])


def test_vllm_on_a_cpu_has_steps_and_no_kernels():
    with pytest.raises(UsageError, match=r"The 2 traces .* no GPU kernel.* 6 step"):
        read_traces([ROOT / "tests/data/traces"])


NAMES = {
    "gemm": [
        "Cijk_Alik_Bljk_BBS_BH_MT256x32x64",
        "void cutlass::Kernel2<cutlass_80_tensorop_bf16_s16816gemm_relu_bf16_64x64>(Params)",
        "void cutlass::device_kernel<vllm::cutlass_3x_gemm_fp8_blockwise<cutlass::bfloat16_t> >(Params)",
        "_ZN7cutlass13device_kernelIN4vllm15enable_sm90_onlyINS_4gemm6kernel13GemmUniversalIN4cute5tupleIJiiiiEEE",
        "void deep_gemm::sm90_fp8_gemm_1d2d_impl<0u, 4096u, (deep_gemm::GemmType)0>(float*, int*)",
        "std::enable_if<!T7, void>::type internal::gemvx::kernel<int, float>(cublasGemvParams<float>)",
        "void marlin::Marlin<__half, 256>(int4 const*)",
        "_w8a8_block_fp8_matmul",
        "void wvSplitK_hf_sml_<__hip_bfloat16, 64>(int, int)",
        "_gemm_afp4wfp4_kernel_BLOCK_SIZE_M_32_GROUP_SIZE_M_1",
    ],
    "attention": [
        "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnFwdSm90<cutlass::gemm::A> > >(P)",
        "void flashinfer::BatchDecodeWithPagedKVCacheKernel<(flashinfer::PosEncodingMode)0>(Params)",
        "void flashinfer::PrefillWithKVCacheKernel<Traits>(Params)",
        "void flashinfer::mla::BatchMLAPagedAttentionKernel<Traits>(Params)",
        "void deep_gemm::sm90_fp8_paged_mqa_logits<1u>(unsigned int)",
        "_ZN7ck_tile6kentryILi2ENS_13FmhaFwdKernelINS_8PipelineEEEEEvT0_",
        "aiter::mla_a8w8_qh16_qseqlen1_gqaratio16_ps",
        "aiter::pa_bf16_pertokenFp8_gqa8_2tg_4w",
        "_fwd_grouped_kernel_stage1",
        "fused_recurrent_gated_delta_rule_fwd_kernel",
    ],
    "moe": [
        "fused_moe_kernel",
        "aiter::fmoe_bf16_blockscaleFp8_g1u1_vs_silu_1tg_32x256",
        "void marlin_moe_wna16::Marlin<__half>(int4 const*)",
        "void vllm::moe::topkGatingSoftmax<4, 128>(float const*)",
        "void deep_gemm::sm90_fp8_gemm_1d2d_impl<0u, 4096u, (deep_gemm::GemmType)2>(float*, int*)",
        "void cutlass::device_kernel<cutlass::gemm::kernel::GemmUniversal<cutlass::gemm::GroupProblemShape<A> > >(P)",
        "_ZN7ck_tile6kentryILi2ENS_16MoeSortingKernelINS_7ProblemEEEEEvT0_",
        "bmm_Bfloat16_E4m3E4m3_Fp32_t128x16x128u2_s8",
    ],
    "communication": [
        "ncclDevKernel_Generic_1(ncclDevKernelArgsStorage<4096ul>)",
        "void vllm::cross_device_reduce_1stage<__nv_bfloat16, 8>(vllm::RankData*)",
        "_ZN5aiter26cross_device_reduce_2stageIDF16bLi8EEEvPNS_8RankDataE",
        "void deep_ep::internode_ll::dispatch<true, false, 7168>(void*)",
        "void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot_lamport<A>(Params)",
    ],
    "small": [
        "void vllm::reshape_and_cache_flash_kernel<__nv_bfloat16>(__nv_bfloat16 const*)",
        "void vllm::concat_and_cache_mla_kernel<__nv_bfloat16>(__nv_bfloat16 const*)",
        "void flashinfer::norm::FusedAddRMSNormKernel<8u, __nv_bfloat16>(__nv_bfloat16*)",
        "void flashinfer::sampling::TopKTopPSamplingFromProbKernel<1024u>(float*)",
        "triton_red_fused_all_reduce_moe_forward_0",
        "void deep_gemm::transpose_fp32<512u>(float const*)",
        "layer_norm_fwd_kernel",
    ],
    "other": ["main_kernel", "void mine::step<cutlass::gemm::Shape>(AttentionParams)", "get_device_properties", ""],
}


@pytest.mark.parametrize("expected", NAMES)
def test_a_kernel_has_the_class_of_its_work(expected):
    assert {name: class_of(name) for name in NAMES[expected]} == dict.fromkeys(NAMES[expected], expected)


def test_a_kernel_is_named_by_its_function():
    guarded = "std::enable_if<(((8)>(0)))&&A<B>::exists, void>::type vllm::norm_kernel<c10::BFloat16, 8>(int*)"
    assert label(guarded) == "norm_kernel<BFloat16>"
    assert label("_ZN5aiter11norm_kernelIDF16bLi256ELi16ELb1EEEvPT0_") == "norm_kernel"
    assert label(NAMES["attention"][5]) == "kentry<FmhaFwdKernel>"
    assert short_name("void (anonymous namespace)::store<2048l>((anonymous namespace)::Params)") == "store"
    rng = random.Random(5)
    for _ in range(2000):
        name = "".join(rng.choices(["_Z", "N", "9", "12", "I", "<", ">", "(", ")", "[", " ", "::", "ab"], k=8))
        assert label(name)


@pytest.mark.skipif(not (PUBLIC / "torch-traces").exists(), reason="needs the published traces")
def test_published_traces_give_their_known_figures():
    answers = json.loads((PUBLIC / "expected.json").read_text())
    published = {name: each for name, each in answers.items() if name.startswith("torch-traces/")}
    assert published
    for name, expected in published.items():
        trace = read_traces([PUBLIC / name])
        assert (trace.launches, len(trace.kernels)) == (expected["kernels"], expected["distinct_kernels"])
        for key in ("kernel_us", "busy_us", "span_us"):
            assert getattr(trace, key) == pytest.approx(expected[key], abs=0.05)
        top = [(each["name"], each["count"], pytest.approx(each["us"], abs=0.002)) for each in expected["top"]]
        assert [(each.name, each.launches, each.kernel_us) for each in trace.kernels[:3]] == top
        assert trace.waits_for_cpu == ("eager" in name)
        assert (trace.stray_us > 400_000) == ("sglang" in name)
        assert trace.classes["other"] == 0
