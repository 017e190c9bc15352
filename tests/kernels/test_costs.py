"""Tokens per GPU, per joule and per dollar in runs and sweeps."""

import json

import pytest

from support.processes import mock_server, prony, summary_in


def test_a_sweep_has_costs_and_a_target_can_limit_what_telemetry_gives(tmp_path):
    with mock_server("--gpus", "2") as url:
        line = f"-u {url} --concurrency 1,4 --request-count 8 --isl 8 --osl 6 --gpus 4 --gpu-hour-cost 0.0009"
        targets = "nvidia_output_tokens_per_joule>0,cost<1000,tokens_per_gpu>0"
        done = prony(f"sweep {line} --gpu-telemetry {url}/dcgm --slo {targets} --artifact-dir {tmp_path} -o markdown")
    assert done.returncode == 0, done.stdout
    assert all(title in done.stdout for title in ("tokens/s/GPU", "cost/M tokens"))
    folder = tmp_path / "concurrency_4"
    summary = summary_in(folder)
    rate = summary["output_token_throughput"]["avg"]
    assert summary["server_gpus"] == {"gpus": 4, "source": "as given", "gpu_hour_cost": 0.0009}
    assert summary["output_tokens_per_second_per_gpu"]["avg"] == pytest.approx(rate / 4)
    assert summary["cost_per_million_output_tokens"]["avg"] == pytest.approx(1 / rate)
    assert [check["status"] for check in summary["outcome"]["targets"]] == ["pass"] * 3
    assert f"Cost per Million Output Tokens ($),{1 / rate:.6g}" in (folder / "profile_export_aiperf.csv").read_text()
    compared = json.loads(prony(f"compare {tmp_path}/concurrency_1 {folder} -o json").stdout)["comparisons"][0]
    assert "output_tokens_per_dollar" in [change["metric"] for change in compared["changes"]]
