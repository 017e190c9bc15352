"""The capture of traces from a real vLLM. On a CPU its traces have steps, but no kernels."""

import json

import pytest

from servers.stacks import COMMANDS, lists_a_model, started
from support.processes import prony, summary_in

pytestmark = [pytest.mark.skipif(not COMMANDS["vllm"], reason="no command in VLLM"), pytest.mark.timeout(1800)]


def test_each_run_reads_only_the_steps_that_it_caused(tmp_path):
    traces = tmp_path / "traces"
    config = {"profiler": "torch", "torch_profiler_dir": str(traces), "torch_profiler_with_stack": False}
    with started("vllm", ["--profiler-config", json.dumps(config)], tmp_path / "log", lists_a_model) as (port, _):
        for requests in (2, 1):
            run = tmp_path / str(requests)
            done = prony(
                f"profile -u http://127.0.0.1:{port} --isl 8 --osl 3 --extra-inputs ignore_eos:true",
                *f"--request-count {requests} --server-profiler --server-profiler-dir {traces}".split(),
                f"--artifact-dir={run}",
            )
            assert (done.returncode, summary_in(run)["ledger"]["succeeded"]) == (0, requests), done.stderr
            if (stored := run / "profile_export_kernels/profile.json").exists():
                assert json.loads(stored.read_text())["trace"]["phases"]["prefill"]["steps"] == requests
            else:
                assert f"only the CPU was recorded, with {3 * requests} step(s)" in done.stderr
