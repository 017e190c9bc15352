"""Sweep, search, explain and the Python API, against the mock server."""

import json
import re
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from pyarrow import parquet

import prony as api
from support.processes import PRONY, descendants, mock_server, prony, summary_in, title_of, until
from support.scripted import good, serving


def test_a_sweep_with_repeats_keeps_its_processes_and_writes_aiperfs_files(tmp_path):
    with serving(lambda _: good(0.02)) as server:
        line = "--concurrency 2,4 --request-count 12 --warmup-request-count 2 --num-profile-runs 2 --isl 8 --osl 6"
        done = prony(f"profile -u {server.url} {line} --artifact-dir {tmp_path} --slo latency.p99<1ms -o json")
    prompts = [request.body["messages"][0]["content"] for request in server.requests]
    assert (done.returncode, len(prompts), len(set(prompts)), len(server.probes)) == (3, 4 * 12 + 2 * 2, 52, 1)
    runs = [summary_in(folder) for folder in sorted(tmp_path.glob("profile_runs/trial_000[12]/concurrency_[24]"))]
    assert len(runs) == 4
    assert len({worker["worker"] for run in runs for worker in run["client"]["workers"]}) <= 4
    repeats = json.loads((tmp_path / "aggregate/concurrency_4/profile_export_aiperf_aggregate.json").read_text())
    mean = (runs[1]["request_latency"]["p99"] + runs[3]["request_latency"]["p99"]) / 2
    assert repeats["metrics"]["request_latency_p99"]["mean"] == pytest.approx(mean)
    assert json.loads(done.stdout)["points"][1]["metrics"]["request_latency"]["p99"] == pytest.approx(mean)
    sweep = json.loads((tmp_path / "aggregate/sweep_aggregate/profile_export_aiperf_sweep.json").read_text())
    assert [each["parameters"] for each in sweep["per_combination_metrics"]] == [{"concurrency": 2}, {"concurrency": 4}]
    assert not (tmp_path / ".run").exists()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_sweep_goes_on_and_a_finished_one_is_moved_aside(tmp_path, spawn, how):
    (tmp_path / "prompts.txt").write_text("".join(f"prompt {number}\n" for number in range(6)))
    with serving(lambda request: good(60 if request.turn == 8 else 0)) as server:
        line = (
            f"sweep -u {server.url} --concurrency 1,2,3 --input-file {tmp_path}/prompts.txt --artifact-dir {tmp_path}"
        )
        process = spawn([*PRONY, *line.split()])
        until(lambda: len(server.requests) >= 9)
        others = descendants(process.pid)
        process.send_signal(how)
        assert process.wait() == (130 if how == signal.SIGINT else -9)
        until(lambda: not any(map(title_of, others)))
        first = summary_in(tmp_path / "concurrency_1")["benchmark_id"]
        assert "Resuming" in prony(line).stderr
        assert summary_in(tmp_path / "concurrency_1")["benchmark_id"] == first
        assert [summary_in(tmp_path / f"concurrency_{n}")["ledger"]["succeeded"] for n in (1, 2, 3)] == [6] * 3
        assert prony(line, env={"PATH": ""}).returncode == 0
    [moved] = tmp_path.glob("earlier/*/concurrency_1")
    assert summary_in(moved)["benchmark_id"] == first != summary_in(tmp_path / "concurrency_1")["benchmark_id"]


def test_a_search_finds_the_batch_limit_and_says_when_nothing_passes(tmp_path):
    with mock_server("--max-batch", "3", "--step-ms", "400") as url:
        load = {"isl": 8, "osl": 2, "request_count": 8, "artifact_dir": tmp_path}
        found = api.search(url, slo="ttft.max<1000ms", over="concurrency", max=4, min=3, gpus=2, **load)
    assert (found.answer, found.confirmed) == (3, True)
    assert re.fullmatch(r"Holds up to a concurrency of 3; at 4 the max TTFT is [\d,]+ ms\.", found.sentence)
    assert found.output_tokens_per_second_per_gpu == found.output_tokens_per_second / 2
    with serving(lambda _: good(0.02)) as server:
        done = prony(f"search -u {server.url} --slo ttft.p50<1ms --artifact-dir {tmp_path} -o json")
    assert (done.returncode, json.loads(done.stdout)["answer"]) == (3, None)


def test_a_hopeless_trial_is_stopped_early(tmp_path):
    with mock_server("--max-batch", "2") as url:
        line = "--slo ttft.p99<2s --min 200 --max 200 --benchmark-duration 100 --isl 8 --osl 4"
        done = prony(f"search -u {url} {line} --artifact-dir {tmp_path}")
    assert done.returncode == 3
    assert "Stopped early" in summary_in(tmp_path / "search_iter_0001")["verdict_reasons"][0]
    explained = json.loads(prony(f"explain {tmp_path} -o json").stdout)
    assert explained["answer"].startswith("At the lowest load (rate 200), ")
    assert "incomplete" not in [each["id"] for each in explained["findings"]]


def test_a_run_is_sampled_explained_and_gated(tmp_path):
    with mock_server("--max-batch", "2", "--gpu-fault", "xid", "--fault-after", "0.5") as url:
        line = f"profile -u {url} --concurrency 8 --isl 16 --osl 16 --artifact-dir {tmp_path} --slice-duration 1"
        done = prony(
            f"{line} --gpu-telemetry {url}/dcgm --server-metrics-formats json jsonl csv parquet --slo ttft<5ms"
        )
        summary, explained = summary_in(tmp_path), json.loads(prony(f"explain {tmp_path} -o json").stdout)
        metrics = json.loads((tmp_path / "server_metrics_export.json").read_text())["metrics"]
        assert parquet.read_table(tmp_path / "server_metrics_export.parquet").num_rows > 0
        alone = prony(f"{line} --no-server-metrics -o junit --slo ttft<60s")
    assert done.returncode == 3
    assert re.search(r"Missed +ttft<5ms.*Finding +A GPU reported errors.*Xid 79", done.stdout, re.S)
    # A busy test machine can add the client to them.
    assert [each["id"] for each in explained["findings"] if each["id"] != "client-limited"][:2] == [
        "gpu-errors",
        "queueing",
    ]
    parts = {part["name"]: part["ms"] for part in explained["breakdown"][0]["parts"]}
    assert parts["queue"] > 0.5 * summary["time_to_first_token"]["avg"]
    assert metrics["vllm:generation_tokens"]["series"][0]["stats"]["total"] == 32 * 16
    assert 2 * 70 < summary["nvidia_average_gpu_power"]["avg"] < 2 * 560
    assert summary["nvidia_energy_per_output_token"]["avg"] == pytest.approx(
        1000 * summary["nvidia_total_gpu_energy"]["avg"] / 512
    )
    assert (alone.returncode, ElementTree.fromstring(alone.stdout).get("tests")) == (0, "3")
    assert re.search(r"queueing.*client's view alone", prony(f"explain {tmp_path}").stdout, re.S)


def test_the_python_api(mock, tmp_path):
    run = api.profile(
        mock, concurrency=2, isl=8, osl=4, extra_inputs={"ignore_eos": True}, artifact_dir=tmp_path / "run"
    )
    assert run.records()["output_sequence_length"].to_pylist() == [4] * 10
    assert run.summary == api.load(tmp_path / "run").summary
    sweep = api.sweep(mock, vary={"streaming": [True, False]}, isl=8, osl=[2, 3], artifact_dir=tmp_path / "sweep")
    assert ["time_to_first_token" in point.metrics for point in sweep.points] == [True, True, False, False]
    assert len(api.compare(sweep.folder, sweep.folder).comparisons) == 4
    with pytest.raises(api.PronyError, match="Did you mean --concurrency"):
        api.profile(mock, concurency=2)
    subprocess.run([sys.executable, "-c", "import prony, sys; assert 'numpy' not in sys.modules"], check=True)
