"""What servers' metrics and routes mean: shared URLs, ranks, routers, renamed fields and settings."""

import json
import random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prony_analysis.servers import changed_settings
from prony_common.messages import Scrape
from prony_common.plan import SECOND, Source
from prony_common.servers.kinds import KINDS
from prony_common.servers.settings import TITLES, settings_in
from prony_records.gpu_signals import gpu_devices
from prony_records.samples import Readings
from prony_records.server_signals import server_settings, server_tracks
from prony_records.shared_url import is_shared
from prony_telemetry.describing import Describer
from prony_telemetry.exposition import Differ, Unreadable
from support.fixtures import DATA

NOW = 1_800_000_000


def read(*texts):
    """One reading each second. None is one that failed."""
    readings = Readings(Source(["http://host/metrics"]))
    differ = Differ()
    for number, text in enumerate(texts):
        at = (NOW + number) * SECOND
        result = ["it is away"] if text is None else [None, *differ.read(text)]
        readings.add(Scrape(0, readings.url, "sampler", number, at, 1, *result))
    return readings


def captured(name):
    return read((DATA / "metrics" / f"{name}.prom").read_text())


def latest(track):
    return {signal: values[-1] for signal, values in track.signals.items()}


def engine(tokens, start=None, label=""):
    text = f"vllm:generation_tokens_total{label} {tokens}\nvllm:prompt_tokens_total{label} {2 * tokens}\n"
    return text + (f"vllm:prompt_tokens_created {start}\n" if start else "")


@pytest.mark.parametrize(
    ("texts", "shared"),
    [
        ([engine(0), engine(50), engine(90)], False),
        ([engine(900), engine(950), engine(5), engine(40)], False),
        ([engine(9), None, engine(0), engine(30), None, engine(2), engine(70)], False),
        ([engine(900, NOW - 99), engine(950, NOW - 99), engine(5, NOW + 1.5)], False),
        ([engine(900), engine(10), engine(950)], True),
        ([engine(10), engine(900), engine(20), engine(910), engine(30)], True),
        ([engine(10, NOW - 99), engine(20, NOW - 98), engine(30, NOW - 98)], True),
        ([engine(10, NOW - 98), engine(900, NOW - 99)], True),
        ([engine(10 + n, label=f'{{pod="{n % 2}"}}') for n in range(5)], True),
    ],
)
def test_a_restart_is_told_from_several_processes(texts, shared):
    assert is_shared(read(*texts)) == shared


@pytest.mark.parametrize("seed", range(20))
def test_replicas_that_answer_at_random_are_noticed(seed):
    dice = random.Random(seed)
    pasts = [dice.randrange(10**6) for _ in range(dice.randint(2, 5))]
    assert is_shared(read(*(engine(dice.choice(pasts) + 10 * number) for number in range(20))))
    assert not is_shared(read(*(engine(pasts[0] + 10 * number) for number in range(20))))


def test_priorities_and_ranks_count_once():
    def reading(requests):
        lines = []
        for rank in (0, 1):
            for priority, running in (("", 5), ("0", 3), ("7", 2)):
                lines.append(f'sglang:num_running_reqs{{pp_rank="{rank}",priority="{priority}"}} {running}')
            lines.append(f'sglang:num_retracted_requests_total{{pp_rank="{rank}",priority=""}} {requests}')
        # A request's tokens are counted under its own priority alone.
        lines += [f'sglang:prompt_tokens_total{{priority="{each}"}} {100 * requests}' for each in ("", "7")]
        return "\n".join(lines)

    [track] = server_tracks(read(reading(0), reading(4)))
    assert latest(track) == {"running": 5, "preemptions": 4, "prompt_tokens": 800, "cache_queries": 800}


def test_dcgms_newer_names():
    fields = {
        "DEV_GPU_UTIL_RATIO": 87,
        "DEV_BOARD_POWER_WATTS": 410,
        "DEV_BOARD_POWER_LIMIT_ENFORCED_WATTS": 700,
        "DEV_GPU_TEMP_CELSIUS": 61,
        "DEV_MEMORY_TEMP_CELSIUS": 70,
        "DEV_SM_CLOCK_HERTZ": 1.9e9,
        "DEV_XID_ERROR": 79,
        "DEV_ROW_REMAP_FAILED": 1,
        "PROF_SM_UTIL_RATIO": 0.5,
        "PROF_TENSOR_UTIL_RATIO": 0.25,
    }
    [device] = gpu_devices(read("".join(f'DCGM_FI_{name}{{gpu="0"}} {value}\n' for name, value in fields.items())))
    assert latest(device.track) == {
        "utilization": 87,
        "power_w": 410,
        "power_limit_w": 700,
        "temperature_c": 61,
        "memory_temperature_c": 70,
        "clock_mhz": 1900,
        "xid": 79,
        "remap_failed": 1,
        "sm_utilization": 50,
        "tensor_utilization": 25,
    }


@pytest.mark.parametrize(("value", "beside", "percent"), [(1, "", 1), (0.87, "", 87), (1, "FB_USED_BYTES", 100)])
def test_dcgms_utilization_is_a_ratio_only_from_4_7(value, beside, percent):
    text = f'DCGM_FI_DEV_GPU_UTIL_RATIO{{gpu="0"}} {value}\nDCGM_FI_DEV_{beside or "FB_USED"}{{gpu="0"}} 5\n'
    [device] = gpu_devices(read(text))
    assert latest(device.track)["utilization"] == percent


@pytest.mark.parametrize("make", ["sglang-router", "vllm-router"])
def test_a_router_gives_the_load_on_each_worker(make):
    tracks = server_tracks(captured(make))
    assert [(track.kind, track.routed, set(track.signals)) for track in tracks] == [
        (make, True, {"healthy", "in_flight", "requests"})
    ] * 2
    assert len({track.name for track in tracks}) == 2


def test_a_worker_that_a_router_never_used_has_a_load_of_zero():
    known = 'smg_worker_health{worker="http://a"} 1\nsmg_worker_health{worker="http://b"} 1\n'
    tracks = server_tracks(read(*(known + f'smg_worker_cb_outcomes_total{{worker="http://a"}} {n}\n' for n in (0, 9))))
    assert {track.name: track.signals["requests"] for track in tracks} == {"a": [0, 9], "b": [0, 0]}


def test_settings_among_the_metrics():
    vllm, dynamo = (server_settings(each, server_tracks(each)) for each in map(captured, ("vllm-live", "dynamo-live")))
    assert [vllm[name] for name in ("kind", "kv_cache_tokens", "prefix_caching")] == ["vllm", 23296, True]
    assert [dynamo[name] for name in ("kind", "batch_requests", "kv_cache_tokens")] == ["dynamo", 256, 16384 * 64]
    assert "context_tokens" not in dynamo  # it gives 0


def described(routes, owner="", metrics=()):
    def text_at(url, _):
        route = url.removeprefix("http://host")
        if route not in routes:
            raise Unreadable("it answered 404")
        return json.dumps(routes[route])

    describer = Describer(SimpleNamespace(urls=["http://host/metrics"], text_at=text_at, metric_names=metrics), owner)
    describer.identify()
    return [{}, *describer.settings()][-1]


def test_a_setting_holds_no_secret_and_no_control_character():
    version = described({"/server_info": {"max_total_num_tokens": 9, "version": "\x1b[2J1.0 token=hush-hush"}})[
        "version"
    ]
    assert "1.0" in version
    assert "hush" not in version
    assert version.isprintable()


def test_only_named_fields_are_kept():
    answer = {
        "api_key": "hush-hush",
        "launch_command": "serve --api-key hush-hush",
        "max_total_num_tokens": 9000,
        "max_running_requests": None,
        "internal_states": [{"effective_max_running_requests_per_dp": 48}],
        "disable_radix_cache": True,
        "tp_size": {"api_key": "hush-hush"},
    }
    expected = {"kind": "sglang", "batch_requests": 48, "kv_cache_tokens": 9000, "prefix_caching": False}
    assert described({"/server_info": answer}) == expected
    assert described({"/get_server_info": answer}, metrics={"sglang:num_running_reqs"}) == expected


@pytest.mark.parametrize(
    ("routes", "owner", "settings"),
    [
        ({"/api/version": {"version": "0.24.0"}}, "someone", {"kind": "ollama", "version": "0.24.0"}),
        ({"/openapi.json": {"paths": {"/load_model": {}}}}, "", {"kind": "transformers"}),
        ({"/props": {"total_slots": 4}}, "", {"kind": "llama.cpp", "batch_requests": 4}),
        ({}, "tensorrt_llm", {"kind": "tensorrt-llm"}),
        ({"/openapi.json": {"paths": {}}}, "openai", {}),
    ],
)
def test_a_server_without_metrics_is_recognised(routes, owner, settings):
    assert described(routes, owner) == settings


KEYS = st.sampled_from(["version", "data", "0", "models", "context_length", "tp_size", "disable_radix_cache"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=300)


@given(st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=8))
def test_any_answer_gives_only_short_values(answer):
    for fields in (fields for kind in KINDS.values() for fields in kind.routes.values()):
        settings = settings_in(answer, fields)
        assert settings.keys() <= TITLES.keys()
        assert all(len(str(value)) <= 200 for value in settings.values())


def test_only_what_both_runs_know_can_have_changed():
    def run(*servers):
        return {"servers": list(servers)}

    old = {"kind": "vllm", "version": "1", "batch_requests": 256}
    assert changed_settings(run(old), run(old | {"batch_requests": 2})) == ["vLLM batch limit 256 → 2"]
    assert changed_settings(run(old), run({"kind": "vllm", "version": "1"}, {"kind": "dynamo"})) == []
    assert changed_settings(run(old), run({"kind": "sglang"})) == ["vLLM → SGLang"]
    assert changed_settings({}, run(old)) == changed_settings({"servers": "?"}, run(old)) == []
